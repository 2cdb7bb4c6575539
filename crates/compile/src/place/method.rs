//! The ways to place a task graph.

use std::fmt;

use partita_plan::{Placement, TaskId};
use partita_sched::{heft, list_schedule};
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use super::workload::{Purpose, Workload};
use crate::CompileError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Method {
    /// Tasks in the order in which they were made, which keeps values short-lived.
    ProgramOrder,
    Heft,
    /// Each rank takes one stretch of every operation's tiles.
    OwnerComputes,
    /// The same stretches, in program order.
    OwnersInOrder,
    RoundRobin,
    Random(u64),
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Method::ProgramOrder => "in program order",
            Method::Heft => "by HEFT",
            Method::OwnerComputes => "in one block for each rank",
            Method::OwnersInOrder => "in one block for each rank, in program order",
            Method::RoundRobin => "round-robin",
            Method::Random(_) => "at random",
        })
    }
}

impl Method {
    pub(super) fn place(self, work: &Workload, scope: Scope) -> Result<Placement, CompileError> {
        let mut random =
            fastrand::Rng::with_seed(if let Method::Random(seed) = self { seed } else { 0 });
        let ranks: Vec<usize> = match self {
            Method::ProgramOrder | Method::Heft => Vec::new(),
            Method::OwnerComputes | Method::OwnersInOrder => owners(work, scope),
            Method::RoundRobin => (0..scope.ranks).cycle().take(work.graph.tasks.len()).collect(),
            Method::Random(_) => work.tasks().map(|_| random.usize(..scope.ranks)).collect(),
        };
        let wish = |task: TaskId| ranks.get(task.index()).copied();
        let posed = work.pose(scope, &wish, Purpose::Placing)?;
        let problem = &posed.problem;
        let schedule = match self {
            Method::Heft | Method::OwnerComputes => heft(problem),
            Method::ProgramOrder | Method::OwnersInOrder | Method::RoundRobin => {
                list_schedule(problem, &vec![0.0; problem.tasks()])
            }
            Method::Random(_) => {
                let priority: Vec<_> = (0..problem.tasks()).map(|_| random.f64()).collect();
                list_schedule(problem, &priority)
            }
        };
        let schedule = schedule.map_err(|error| CompileError::Infeasible(error.to_string()))?;
        Ok(work.placement(&posed, &schedule))
    }
}

/// The rank whose stretch of positions holds each task. A faster rank gets a longer stretch.
fn owners(work: &Workload, scope: Scope) -> Vec<usize> {
    let capacity = |rank: usize| {
        let seconds = |rank| work.tasks().map(move |task| work.seconds(task, rank));
        let (count, total) = seconds(rank)
            .filter(|seconds| seconds.is_finite())
            .fold((0.0, f64::MIN_POSITIVE), |(count, total), next| (count + 1.0, total + next));
        scope.cores(work.topology, rank) as f64 * (count / total).min(1e30)
    };
    let mut ends: Vec<f64> = (0..scope.ranks).map(capacity).collect();
    (1..ends.len()).for_each(|rank| ends[rank] += ends[rank - 1]);
    let total = ends[scope.ranks - 1];
    // A position such as 1/3 may have been rounded to just below the start of its stretch.
    let owner = |position: f32| {
        let point = (f64::from(position) + 1e-6) * total;
        ends.partition_point(|&end| end <= point).min(scope.ranks - 1)
    };
    work.graph.tasks.iter().map(|task| owner(task.position)).collect()
}
