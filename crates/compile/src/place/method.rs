//! The ways to place a task graph.

use std::fmt;
use std::num::NonZero;

use partita_plan::{Machine, Placement, TaskId};
use partita_sched::{Algorithm, Options, SolveError, cpop, heft, list_schedule, peft, solve};
use serde::{Deserialize, Serialize};

use super::devices;
use super::scope::Scope;
use super::workload::{Purpose, Workload};
use crate::error::CompileError;

/// A few seconds' worth. Steps, unlike seconds, give the same plan every time.
const EXACT_STEPS: u64 = 6_000_000;

/// The shares of the fastest rank, by which the others are measured.
const SHARES: f64 = 65536.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub enum Method {
    /// Tasks in the order in which they were made, which keeps values short-lived.
    ProgramOrder,
    Heft,
    Peft,
    Cpop,
    /// Local search for this many steps.
    Search(u64),
    Exact,
    /// Each rank takes one stretch of every operation's tiles.
    OwnerComputes,
    /// The same stretches, in program order.
    OwnersInOrder,
    RoundRobin,
    Random(u64),
    /// Devices take all that they can run, so that values stay on them. A greedy method sees only
    /// the first upload.
    DevicesFirst,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Method::ProgramOrder => "in program order",
            Method::Heft => "by HEFT",
            Method::Peft => "by PEFT",
            Method::Cpop => "by CPOP",
            Method::Search(_) => "by local search",
            Method::Exact => "by local search and the exact solver",
            Method::OwnerComputes => "in one block for each rank",
            Method::OwnersInOrder => "in one block for each rank, in program order",
            Method::RoundRobin => "round-robin",
            Method::Random(_) => "at random",
            Method::DevicesFirst => "on devices where they can run",
        })
    }
}

impl Method {
    pub(super) fn place(self, work: &Workload, scope: Scope) -> Result<Placement, CompileError> {
        let mut random =
            fastrand::Rng::with_seed(if let Method::Random(seed) = self { seed } else { 0 });
        let sites = scope.sites(work.topology);
        let wishes: Vec<Option<Machine>> = match self {
            Method::ProgramOrder
            | Method::Heft
            | Method::Peft
            | Method::Cpop
            | Method::Search(_)
            | Method::Exact => Vec::new(),
            Method::OwnerComputes | Method::OwnersInOrder => {
                owners(work, scope).into_iter().map(|rank| Some(sites[rank])).collect()
            }
            Method::RoundRobin => {
                work.tasks().map(|task| Some(sites[task.index() % sites.len()])).collect()
            }
            Method::Random(_) => {
                work.tasks().map(|_| Some(sites[random.usize(..sites.len())])).collect()
            }
            Method::DevicesFirst => devices::owners(work, scope),
        };
        let wish = |task: TaskId| wishes.get(task.index()).copied().flatten();
        let posed = work.pose(scope, &wish, Purpose::Placing)?;
        let problem = &posed.problem;
        let search = |algorithm, steps: u64| {
            let options = Options::default()
                .with_algorithm(algorithm)
                .with_steps(steps)
                .with_threads(NonZero::new(1));
            solve(problem, &options).map(|solution| solution.schedule)
        };
        let listed = |priority: &mut dyn FnMut(usize) -> f64| {
            list_schedule(problem, &(0..problem.task_count()).map(priority).collect::<Vec<_>>())
        };
        let schedule = match self {
            Method::Heft | Method::OwnerComputes | Method::DevicesFirst => {
                heft(problem).map_err(SolveError::from)
            }
            Method::Peft => peft(problem).map_err(SolveError::from),
            Method::Cpop => cpop(problem).map_err(SolveError::from),
            Method::Search(steps) => search(Algorithm::Auto, steps),
            Method::Exact => search(Algorithm::Exact, EXACT_STEPS),
            Method::ProgramOrder | Method::OwnersInOrder | Method::RoundRobin => {
                listed(&mut |_| 0.0).map_err(SolveError::from)
            }
            Method::Random(_) => listed(&mut |_| random.f64()).map_err(SolveError::from),
        };
        let schedule = schedule.map_err(|error| match error {
            SolveError::Unroutable(cut) => work.cut_off(cut.task),
            other => CompileError::Option(other.to_string()),
        })?;
        Ok(work.placement(&posed, &schedule))
    }
}

/// The rank that owns each task. A faster rank gets a longer run of each operation's parts, unless
/// the parts follow the pieces of spread arrays.
fn owners(work: &Workload, scope: Scope) -> Vec<usize> {
    let tasks = work.graph.tasks.iter();
    if work.boundary.is_spread() {
        return tasks.map(|task| task.owner.among(scope.ranks)).collect();
    }
    let capacity = |rank: usize| {
        let seconds = work.tasks().map(|task| work.seconds(task, Machine::core(rank, 0)));
        let (count, total) = seconds
            .filter(|seconds| seconds.is_finite())
            .fold((0.0, f64::MIN_POSITIVE), |(count, total), next| (count + 1.0, total + next));
        scope.cores(work.topology, rank) as f64 * (count / total).min(1e30)
    };
    let capacities: Vec<f64> = (0..scope.ranks).map(capacity).collect();
    let most = capacities.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let mut total = 0;
    let end = |capacity: &f64| {
        total += (capacity / most * SHARES).round() as usize;
        total
    };
    let ends: Vec<usize> = capacities.iter().map(end).collect();
    let owner = |share: usize| ends.partition_point(|&end| end <= share).min(scope.ranks - 1);
    tasks.map(|task| owner(task.owner.among(total))).collect()
}
