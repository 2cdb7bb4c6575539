//! Times that no simulated run of a task graph can beat.

use partita_plan::{CoreTime, Costs, ModelCosts, TaskGraph, TaskId, Topology};

use super::scope::Scope;
use super::workload::{Purpose, Workload};
use crate::error::CompileError;
use crate::pricing::Prices;

/// The time that the scope's cores, or else its memories, need for all the work. It counts only
/// the tasks that can run in the scope.
pub(super) fn capacity(
    graph: &TaskGraph,
    topology: &Topology,
    costs: &Prices,
    scope: Scope,
) -> f64 {
    // Machines that are so unlike are bounded only by the scheduler.
    if scope.has_devices() {
        return 0.0;
    }
    let (mut busy, mut memory, model) = (0.0, 0.0, ModelCosts { graph, topology });
    let kinds = kinds(topology, costs, scope);
    for (index, _) in graph.tasks.iter().enumerate().filter(|(_, task)| task.ranks.is_none()) {
        let times = kinds.iter().map(|&rank| {
            (costs.task(TaskId::new(index), rank), model.width(TaskId::new(index), rank) as f64)
        });
        let least = |(busy, memory): (f64, f64), (time, cores): (CoreTime, f64)| {
            (busy.min(time.total() * cores), memory.min(time.memory * cores))
        };
        let least = times.fold((f64::INFINITY, f64::INFINITY), least);
        if least.0.is_finite() {
            (busy, memory) = (busy + least.0, memory + least.1);
        }
    }
    let cores: usize = (0..scope.ranks).map(|rank| scope.cores(topology, rank)).sum();
    let streams: f64 = topology.ranks[..scope.ranks].iter().map(|rank| rank.streams()).sum();
    (busy / cores as f64).max(memory / streams)
}

/// The larger of [`capacity`] and the scheduler's bound.
pub(super) fn lower_bound(work: &Workload, scope: Scope) -> Result<f64, CompileError> {
    let posed = work.pose(scope, &|_| None, Purpose::Bounding)?;
    let capacity = capacity(work.graph, work.topology, work.costs, scope);
    Ok(partita_sched::lower_bound(&posed.problem).max(capacity))
}

/// The same with the longest chain of tasks, for a cluster on which no problem can be posed.
pub(super) fn of_large(work: &Workload, scope: Scope) -> f64 {
    let (kinds, mut ends) = (kinds(work.topology, work.costs, scope), Vec::<f64>::new());
    for task in work.tasks() {
        let least =
            kinds.iter().map(|&rank| work.costs.task(task, rank).total()).fold(f64::MAX, f64::min);
        let reads = work.dependencies.of(task).iter().filter(|it| it.data().is_some());
        ends.push(
            least + reads.filter_map(|it| Some(ends[it.task()?.index()])).fold(0.0, f64::max),
        );
    }
    ends.into_iter().fold(capacity(work.graph, work.topology, work.costs, scope), f64::max)
}

/// The scope's ranks, but for those on which tasks take as long as on the one before.
fn kinds(topology: &Topology, costs: &Prices, scope: Scope) -> Vec<usize> {
    let kind = |rank: usize| (topology.ranks[rank].speed, topology.ranks[rank].cores);
    let is_new = |&rank: &usize| rank == 0 || costs.has_own_times() || kind(rank) != kind(rank - 1);
    (0..scope.ranks).filter(is_new).collect()
}
