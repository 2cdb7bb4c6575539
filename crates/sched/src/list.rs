//! List scheduling: tasks are taken by priority, and each goes where it ends first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::gaps::{Fit, Gaps};
use crate::{Problem, Schedule, Slot, routes};

/// Missing links leave a task no machine that its inputs can reach and its results can leave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "missing links cut task {name:?} off from its neighbours; {}",
    if *proven { "it is proven that no schedule exists" } else { "a schedule may still exist" }
)]
#[non_exhaustive]
pub struct Unroutable {
    /// Its number.
    pub task: usize,
    /// Its name.
    pub name: String,
    /// Whether it is certain that no schedule exists.
    pub proven: bool,
}

/// Every task once: of those whose inputs have been listed, the one with the highest priority
/// comes next, and the lowest number breaks a tie. Priorities are not negative.
pub(crate) fn by_priority(problem: &Problem, priority: &[f64]) -> Vec<usize> {
    let entry = |task: usize| (priority[task].abs().to_bits(), Reverse(task));
    let tasks = 0..problem.task_count();
    let mut waiting: Vec<_> = tasks.clone().map(|task| problem.inputs(task).len()).collect();
    let mut ready: BinaryHeap<_> = tasks.filter(|&task| waiting[task] == 0).map(entry).collect();
    let mut order = Vec::with_capacity(problem.task_count());
    while let Some((_, Reverse(task))) = ready.pop() {
        order.push(task);
        for edge in problem.outputs(task) {
            waiting[edge.task()] -= 1;
            if waiting[edge.task()] == 0 {
                ready.push(entry(edge.task()));
            }
        }
    }
    order
}

/// Places tasks in `order`, each in the first idle stretch that holds it, on the machine with the
/// least end plus `penalty(task, machine)`. The lowest machine breaks a tie.
pub(crate) fn place(
    problem: &Problem,
    order: &[usize],
    penalty: impl Fn(usize, usize) -> f64,
) -> Result<Schedule, Unroutable> {
    if let Some(schedule) = place_greedily(problem, order, penalty) {
        return Ok(schedule);
    }
    let sites = routes::sites(problem)?;
    let penalty =
        |task: usize, machine: usize| only_if(problem.machines()[machine].site == sites[task]);
    Ok(place_greedily(problem, order, penalty).expect("the sites are linked"))
}

/// The penalty that forbids a machine unless `allowed`.
pub(crate) fn only_if(allowed: bool) -> f64 {
    if allowed { 0.0 } else { f64::INFINITY }
}

/// As [`place`], but gives up when earlier choices leave a task no machine.
pub(crate) fn place_greedily(
    problem: &Problem,
    order: &[usize],
    penalty: impl Fn(usize, usize) -> f64,
) -> Option<Schedule> {
    let machines = problem.machines();
    let narrowest = problem.costs.iter().copied().fold(f64::INFINITY, f64::min);
    let mut idle = vec![Gaps::new(narrowest); machines.len()];
    let mut slots = vec![Slot::default(); problem.task_count()];
    let mut ready = vec![0.0; problem.sites];
    for &task in order {
        ready.fill(problem.release(task));
        for edge in problem.inputs(task) {
            let Slot { machine, end, .. } = slots[edge.task()];
            problem.network(edge).deliver(edge.size, machines[machine].site, end, &mut ready);
        }
        let costs = problem.costs_by_kind(task);
        let mut best: (f64, usize, Option<Fit>) = (f64::INFINITY, 0, None);
        // The best place after all tasks is cheap to find, and cuts short the searches for gaps.
        for (index, machine) in machines.iter().enumerate() {
            let fit = idle[index].append(ready[machine.site]);
            let score = fit.start + costs[machine.kind] + penalty(task, index);
            if score < best.0 {
                best = (score, index, Some(fit));
            }
        }
        for (index, machine) in machines.iter().enumerate() {
            let (ready, cost, penalty) =
                (ready[machine.site], costs[machine.kind], penalty(task, index));
            let wins = |start: f64| (start + cost + penalty, index) < (best.0, best.1);
            if wins(ready) {
                let latest = best.0 * (1.0 + 4.0 * f64::EPSILON) - cost - penalty;
                if let Some(fit) = idle[index].insert(ready, cost, latest)
                    && wins(fit.start)
                {
                    best = (fit.start + cost + penalty, index, Some(fit));
                }
            }
        }
        let (machine, fit) = (best.1, best.2?);
        let end = fit.start + problem.cost(task, machine);
        idle[machine].occupy(fit, end);
        slots[task] = Slot { machine, start: fit.start, end };
    }
    Some(Schedule { slots })
}
