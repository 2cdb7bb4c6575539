//! Places the tasks of a large cluster: each on its owner's rank, the most urgent first.
//!
//! A list scheduler would try each task on each rank. This takes time only for each dependency.

use partita_plan::{Dependency, Machine, Placement, Slot, TaskGraph, TaskId};

use super::Scope;
use super::shares::Owning;
use super::workload::Workload;

/// No task moves past more than this part of them all, since what it reads or makes must be kept.
const MOST_DELAY: usize = 64;

pub(super) struct Owners<'a> {
    work: &'a Workload<'a>,
    ranks: Vec<usize>,
    seconds: Vec<f64>,
}

impl<'a> Owners<'a> {
    pub(super) fn new(work: &'a Workload<'a>, scope: Scope) -> Owners<'a> {
        let owning = Owning::new(work.topology, work.boundary, scope.ranks);
        let rank = |task: &partita_plan::Task| {
            let owner = owning.rank(task.owner);
            let allowed = task.ranks.iter().flatten().filter(|&&it| it < work.topology.ranks.len());
            allowed.min_by_key(|it| it.abs_diff(owner)).copied().unwrap_or(owner)
        };
        let ranks: Vec<usize> = work.graph.tasks.iter().map(rank).collect();
        let seconds =
            work.tasks().map(|it| work.seconds(it, Machine::core(ranks[it.index()], 0))).collect();
        Owners { work, ranks, seconds }
    }

    /// The first task that its rank cannot run.
    pub(super) fn impossible(&self) -> Option<TaskId> {
        self.seconds.iter().position(|it| it.is_infinite()).map(TaskId::new)
    }

    /// The task that `to` waits for, and how long after its end that is over.
    fn wait(&self, dependency: &Dependency, to: TaskId) -> Option<(usize, f64)> {
        let (Workload { graph, topology, .. }, earlier) = (self.work, dependency.task()?);
        let is_over =
            |_: &_| graph.tasks[to.index()].exchange != graph.tasks[earlier.index()].exchange;
        if let Some(exchange) = graph.exchange_of(earlier).filter(is_over) {
            return Some((earlier.index(), exchange.seconds(graph, topology)));
        }
        let earlier = earlier.index();
        let (from, to) = (self.ranks[earlier], self.ranks[to.index()]);
        let sent = dependency.data().filter(|_| from != to).map_or(0.0, |(array, region)| {
            let link = self.work.topology.link(from, to);
            link.latency + self.work.graph.bytes(array, region) as f64 / link.bandwidth
        });
        Some((earlier, sent))
    }

    fn waits(&self, task: TaskId) -> impl Iterator<Item = (usize, f64)> {
        self.work.dependencies.of(task).iter().filter_map(move |it| self.wait(it, task))
    }

    /// Each task before all that wait for it, and otherwise by the longest chain that it begins.
    fn by_urgency(&self) -> Vec<TaskId> {
        let (mut order, mut chains): (Vec<_>, _) =
            (self.work.tasks().collect(), self.seconds.clone());
        for &task in order.iter().rev() {
            for (earlier, sent) in self.waits(task) {
                chains[earlier] =
                    chains[earlier].max(self.seconds[earlier] + sent + chains[task.index()]);
            }
        }
        order.sort_by(|a, b| chains[b.index()].total_cmp(&chains[a.index()]));
        let delay = order.len() / MOST_DELAY;
        let mut order: Vec<_> = order.into_iter().enumerate().collect();
        order.sort_by_key(|&(urgency, task)| {
            (urgency.clamp(task.index().saturating_sub(delay), task.index() + delay), task)
        });
        order.into_iter().map(|(_, task)| task).collect()
    }

    pub(super) fn place(&self, keeps_order: bool) -> Placement {
        let Workload { graph, topology, .. } = self.work;
        let mut order = if keeps_order { self.work.tasks().collect() } else { self.by_urgency() };
        let mut slots =
            vec![Slot { machine: Machine::core(0, 0), start: 0.0, end: 0.0 }; order.len()];
        // When each core of each rank is free, the earliest first.
        let mut free: Vec<Vec<(f64, usize)>> = topology
            .ranks
            .iter()
            .map(|it| (0..it.cores).map(|core| (0.0, core)).collect())
            .collect();
        for &task in &order {
            let rank = self.ranks[task.index()];
            let (cores, width) =
                (&mut free[rank], graph.tasks[task.index()].width.min(topology.ranks[rank].cores));
            let ready = self
                .waits(task)
                .map(|(earlier, sent)| slots[earlier].end + sent)
                .fold(0.0, f64::max);
            // It begins on the cores that are free, and takes over the others as they come free.
            let start = ready.max(cores[0].0);
            let mean = cores[..width].iter().map(|it| it.0.max(start)).sum::<f64>() / width as f64;
            let end = mean.max(start) + self.seconds[task.index()];
            slots[task.index()] = Slot { machine: Machine::core(rank, cores[0].1), start, end };
            cores[..width].iter_mut().for_each(|core| core.0 = core.0.max(end));
            cores.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        order.sort_by(|a, b| slots[a.index()].start.total_cmp(&slots[b.index()].start));
        Placement { slots, order: with_members_together(graph, order) }
    }
}

/// Moves the members of each exchange up to the first, which waits for all that they do.
fn with_members_together(graph: &TaskGraph, mut order: Vec<TaskId>) -> Vec<TaskId> {
    let (mut firsts, mut keys) = (vec![None; graph.exchanges.len()], vec![0; order.len()]);
    for (position, task) in order.iter().enumerate() {
        let first = |number: u32| *firsts[number as usize].get_or_insert(position);
        keys[task.index()] = graph.tasks[task.index()].exchange.map_or(position, first);
    }
    order.sort_by_key(|task| keys[task.index()]);
    order
}
