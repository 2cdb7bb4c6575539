//! Times that no simulated run of a task graph can beat.

use partita_plan::{CoreTime, Costs, TaskGraph, TaskId, Topology};

use super::scope::Scope;
use super::workload::{Purpose, Workload};
use crate::error::CompileError;

/// The time that the scope's cores, or else its memories, need for all the work. It counts only
/// the tasks that can run in the scope.
pub(super) fn capacity(
    graph: &TaskGraph,
    topology: &Topology,
    costs: &dyn Costs,
    scope: Scope,
) -> f64 {
    // Machines that are so unlike are bounded only by the scheduler.
    if scope.has_devices() {
        return 0.0;
    }
    let (mut busy, mut memory) = (0.0, 0.0);
    for (index, _) in graph.tasks.iter().enumerate().filter(|(_, task)| task.ranks.is_none()) {
        let times = (0..scope.ranks).map(|rank| costs.task(TaskId::new(index), rank));
        let least = |(busy, memory): (f64, f64), time: CoreTime| {
            (busy.min(time.total()), memory.min(time.memory))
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
