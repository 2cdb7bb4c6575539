//! Times that no schedule can beat.

use crate::{Edge, Problem};

/// The most entries in a table of tasks by machines that a bound may build or sweep often.
const TABLE_LIMIT: usize = 1 << 22;

/// A makespan that no schedule of `problem` can beat.
pub fn lower_bound(problem: &Problem) -> f64 {
    let heads = margins(problem, Side::Before);
    let tails = margins(problem, Side::After);
    let work = weighted_work(problem);
    let paths = heads.through.max(tails.through);
    paths.max(crowding(&work, &heads.least, &tails.least)).max(crowding(
        &work,
        &tails.least,
        &heads.least,
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

struct Margins {
    /// The time that must pass on that side of each task.
    least: Vec<f64>,
    /// The longest of those with the task's own time.
    through: f64,
}

/// Longest paths with as many machines of each sort as wanted. Where the table is small enough,
/// a path pays the fastest link each time it changes site.
fn margins(problem: &Problem, side: Side) -> Margins {
    let tasks = problem.task_count();
    let by_site = (tasks + problem.edge_count()) * problem.machines().len() <= TABLE_LIMIT;
    let sites = if by_site { problem.sites } else { 1 };
    let links: Vec<_> = problem.networks.iter().map(|network| network.best_link()).collect();
    let hop = |edge: &Edge| {
        let (latency, bandwidth) = links[edge.network as usize];
        latency + edge.size / bandwidth
    };
    let mut ends = vec![f64::INFINITY; tasks * sites];
    let mut best_ends = vec![0.0; tasks];
    let mut least = vec![0.0; tasks];
    let mut ready = vec![0.0; sites];
    for step in 0..tasks {
        let task = problem.order()[if side == Side::Before { step } else { tasks - 1 - step }];
        let (edges, floor) = match side {
            Side::Before => (problem.inputs(task), problem.release(task)),
            Side::After => (problem.outputs(task), 0.0),
        };
        ready.fill(floor);
        for edge in edges {
            let moved = best_ends[edge.task()] + hop(edge);
            for (ready, stayed) in ready.iter_mut().zip(&ends[edge.task() * sites..]) {
                *ready = ready.max(stayed.min(moved));
            }
        }
        let row = &mut ends[task * sites..(task + 1) * sites];
        if by_site {
            for (index, machine) in problem.machines().iter().enumerate() {
                let site = machine.site;
                row[site] = row[site].min(ready[site] + problem.cost(task, index));
            }
        } else {
            row[0] = ready[0] + problem.least_cost(task);
        }
        let usable = ready.iter().zip(&*row).filter(|(_, end)| end.is_finite());
        least[task] = usable.map(|(&ready, _)| ready).fold(f64::INFINITY, f64::min);
        best_ends[task] = row.iter().copied().fold(f64::INFINITY, f64::min);
    }
    Margins { least, through: best_ends.into_iter().fold(0.0, f64::max) }
}

/// For each task, a share of all machines' time that it uses up wherever it runs.
///
/// Under any weights on the machines that add up to 1, the weighted mean of their busy times is at
/// least the sum of each task's least weighted cost. This looks for weights that make that large.
fn weighted_work(problem: &Problem) -> Vec<f64> {
    let counts = problem.machines_per_kind();
    let cheapest = |task: usize, weights: &[f64]| {
        let costs = problem.costs_by_kind(task).iter().zip(weights).enumerate();
        let weighted = costs.map(|(kind, (cost, weight))| (cost * weight, kind));
        weighted.fold((f64::INFINITY, 0), |best, next| if next.0 < best.0 { next } else { best })
    };
    let normalised = |mut weights: Vec<f64>| {
        let total: f64 = weights.iter().zip(&counts).map(|(weight, &n)| weight * n as f64).sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        weights
    };
    let mut weights = normalised(speeds(problem));
    let mut best = (-1.0, weights.clone());
    let affordable = (TABLE_LIMIT / problem.costs.len().max(1)).clamp(1, 100);
    for round in 0..if problem.kinds == 1 { 1 } else { affordable } {
        let mut loads = vec![0.0; problem.kinds];
        let mut total = 0.0;
        for task in 0..problem.task_count() {
            let (work, kind) = cheapest(task, &weights);
            total += work;
            loads[kind] += problem.costs_by_kind(task)[kind] / counts[kind] as f64;
        }
        if total > best.0 {
            best = (total, weights.clone());
        }
        if total == 0.0 {
            break;
        }
        let step = 0.5 * 0.94f64.powi(round as i32);
        let raised = weights
            .iter()
            .zip(loads)
            .map(|(weight, load)| weight * (1.0 + step * (load / total - 1.0).min(1.0)));
        weights = normalised(raised.collect());
    }
    (0..problem.task_count()).map(|task| cheapest(task, &best.1).0).collect()
}

/// How fast each kind of machine is over the tasks that it can run. None is quite zero.
fn speeds(problem: &Problem) -> Vec<f64> {
    let mut totals = vec![(0.0, 0.0); problem.kinds];
    for task in 0..problem.task_count() {
        let least = problem.least_cost(task);
        for (total, &cost) in totals.iter_mut().zip(problem.costs_by_kind(task)) {
            if cost.is_finite() {
                *total = (total.0 + least, total.1 + cost);
            }
        }
    }
    // `max` also replaces the NaN of a kind that has nothing to run.
    totals.into_iter().map(|(least, own)| (least / own).max(1e-12)).collect()
}

/// The tasks that cannot start before some time must all fit between then and their least tail.
fn crowding(work: &[f64], heads: &[f64], tails: &[f64]) -> f64 {
    let mut tasks: Vec<_> = (0..work.len()).collect();
    tasks.sort_unstable_by(|&a, &b| heads[b].total_cmp(&heads[a]));
    let (mut total, mut tail, mut bound) = (0.0, f64::INFINITY, 0.0f64);
    for task in tasks {
        total += work[task];
        tail = tail.min(tails[task]);
        bound = bound.max(heads[task] + total + tail);
    }
    bound
}
