//! The one entry point that combines the heuristics, the search and the exact solver.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use crate::board::Board;
use crate::heuristics::on_one_machine;
use crate::search::{Budget, search};
use crate::{Problem, Schedule, Unroutable, cpop, exact, grid, heft, lower_bound, peft};

/// Up to this many tasks, a proof is likely enough for `Auto` to spend its time on one.
const PROVABLE_TASKS: usize = 36;

/// One step of the exact solver takes about as long as this many of the search.
const PROOF_STEP: u64 = 64;

/// A way to find a schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The best of the heuristics and of one machine alone, improved by local search, and on small
    /// problems by the exact solver.
    #[default]
    Auto,
    /// Only [`heft`].
    Heft,
    /// Only [`cpop`].
    Cpop,
    /// Only [`peft`].
    Peft,
    /// As `Auto`, but with a short search, and the exact solver on every problem that it can hold.
    Exact,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Algorithm] =
        &[Algorithm::Auto, Algorithm::Heft, Algorithm::Cpop, Algorithm::Peft, Algorithm::Exact];

    /// Its name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Algorithm::Auto => "auto",
            Algorithm::Heft => "heft",
            Algorithm::Cpop => "cpop",
            Algorithm::Peft => "peft",
            Algorithm::Exact => "exact",
        }
    }
}

impl FromStr for Algorithm {
    type Err = SolveError;

    fn from_str(name: &str) -> Result<Algorithm, SolveError> {
        let found =
            Algorithm::ALL.iter().copied().find(|known| known.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let names: Vec<_> = Algorithm::ALL.iter().map(|known| known.name()).collect();
            let names = names.join(", ");
            SolveError::Option(format!("the algorithm must be one of {names}, not {name:?}"))
        })
    }
}

/// How to solve a problem. Start from the default, and set fields or chain methods.
///
/// Without a time limit, the same problem, seed and steps give the same schedule on any number of
/// threads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The way to find the schedule.
    pub algorithm: Algorithm,
    /// HEFT and the lower bound always finish, however short this is.
    pub time_limit: Option<Duration>,
    /// The moves that the search may try, and the like effort for the exact solver. With neither
    /// limit, `Auto` makes a modest effort, and `Exact` goes on until it has a proof.
    pub steps: Option<u64>,
    /// For the search's random choices.
    pub seed: u64,
    /// By default, one for each core.
    pub threads: Option<NonZero<usize>>,
    /// A schedule that takes longer is an error.
    pub max_makespan: Option<f64>,
}

impl Options {
    /// Sets [`Options::algorithm`].
    #[must_use]
    pub fn with_algorithm(self, algorithm: Algorithm) -> Options {
        Options { algorithm, ..self }
    }

    /// Sets [`Options::time_limit`].
    #[must_use]
    pub fn with_time_limit(self, time_limit: impl Into<Option<Duration>>) -> Options {
        Options { time_limit: time_limit.into(), ..self }
    }

    /// Sets [`Options::steps`].
    #[must_use]
    pub fn with_steps(self, steps: impl Into<Option<u64>>) -> Options {
        Options { steps: steps.into(), ..self }
    }

    /// Sets [`Options::seed`].
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Options {
        Options { seed, ..self }
    }

    /// Sets [`Options::threads`].
    #[must_use]
    pub fn with_threads(self, threads: impl Into<Option<NonZero<usize>>>) -> Options {
        Options { threads: threads.into(), ..self }
    }

    /// Sets [`Options::max_makespan`].
    #[must_use]
    pub fn with_max_makespan(self, max_makespan: impl Into<Option<f64>>) -> Options {
        Options { max_makespan: max_makespan.into(), ..self }
    }
}

/// A schedule, and how far it can be from the best.
#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    /// Where and when each task runs.
    pub schedule: Schedule,
    /// When the last task ends.
    pub makespan: f64,
    /// No schedule is shorter.
    pub lower_bound: f64,
    /// Whether it is proven that no schedule is shorter.
    pub optimal: bool,
}

impl Solution {
    /// The most that a better schedule could save, as a share of the makespan.
    pub fn gap(&self) -> f64 {
        if self.optimal { 0.0 } else { 1.0 - self.lower_bound / self.makespan }
    }
}

/// The best so far. The makespan is infinite until there is a schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// Of the best schedule so far.
    pub makespan: f64,
    /// No schedule is shorter.
    pub lower_bound: f64,
}

/// Why there is no schedule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SolveError {
    /// An option is not valid.
    #[error("{0}")]
    Option(String),
    /// Links are missing.
    #[error(transparent)]
    Unroutable(#[from] Unroutable),
    /// No schedule is short enough.
    #[error(transparent)]
    TooSlow(TooSlow),
}

/// No schedule was found within [`Options::max_makespan`].
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct TooSlow {
    /// The makespan that was asked for.
    pub limit: f64,
    /// The shortest that was found.
    pub best: f64,
    /// Whether it is certain that none exists.
    pub proven: bool,
}

impl fmt::Display for TooSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TooSlow { limit, best, proven } = *self;
        match proven {
            true => write!(f, "it is proven that no schedule ends by {limit}")?,
            false => write!(f, "no schedule that ends by {limit} was found, though one may exist")?,
        }
        write!(f, "; the best found ends at {best}")
    }
}

/// Schedules `problem`.
pub fn solve(problem: &Problem, options: &Options) -> Result<Solution, SolveError> {
    run(problem, options, &board(options)?)
}

/// As [`solve`], but calls `watch` on this thread several times a second. Once that returns
/// `false`, the work stops as at a time limit.
pub fn solve_watched(
    problem: &Problem,
    options: &Options,
    watch: &mut dyn FnMut(Progress) -> bool,
) -> Result<Solution, SolveError> {
    let board = &board(options)?;
    let (working, finished) = channel::<()>();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || {
            let _working = working;
            run(problem, options, board)
        });
        while finished.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            if !watch(board.progress()) {
                board.stop();
                break;
            }
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn board(options: &Options) -> Result<Board, SolveError> {
    if let Some(most) = options.max_makespan.filter(|most| most.is_nan() || *most < 0.0) {
        return Err(SolveError::Option(format!("the largest makespan cannot be {most}")));
    }
    let deadline = options.time_limit.and_then(|limit| Instant::now().checked_add(limit));
    Ok(Board::new(deadline, options.max_makespan))
}

fn run(problem: &Problem, options: &Options, board: &Board) -> Result<Solution, SolveError> {
    board.offer(&match options.algorithm {
        Algorithm::Cpop => cpop(problem)?,
        Algorithm::Peft => peft(problem)?,
        Algorithm::Auto | Algorithm::Heft | Algorithm::Exact => heft(problem)?,
    });
    // Some optimal schedule ends on a whole tick.
    let (bound, makespan) = (lower_bound(problem), board.progress().makespan);
    let tick = grid::tick(problem, makespan).filter(|&tick| tick > 0.0);
    board.raise_bound(tick.map_or(bound, |tick| grid::ticks_up(bound, tick) * tick));
    if matches!(options.algorithm, Algorithm::Auto | Algorithm::Exact) {
        improve(problem, options, board);
    }
    let (Progress { makespan, lower_bound }, proven) = (board.progress(), board.is_settled());
    if let Some(limit) = options.max_makespan.filter(|_| !board.is_acceptable()) {
        return Err(SolveError::TooSlow(TooSlow { limit, best: makespan, proven }));
    }
    let lower_bound = if proven { makespan } else { lower_bound };
    Ok(Solution { schedule: board.best(), makespan, lower_bound, optimal: proven })
}

fn improve(problem: &Problem, options: &Options, board: &Board) {
    on_one_machine(problem).inspect(|schedule| board.offer(schedule));
    for heuristic in [peft, cpop] {
        if !board.is_over()
            && let Ok(schedule) = heuristic(problem)
        {
            board.offer(&schedule);
        }
    }
    let tasks = problem.task_count();
    let insists = options.algorithm == Algorithm::Exact;
    let proves = exact::fits(problem) && (insists || tasks <= PROVABLE_TASKS);
    // More steps than this seldom find anything that the exact solver would not.
    let ample = (1000 * (tasks as u64).pow(2)).min(8_000_000);
    let unlimited = options.steps.is_none() && board.deadline.is_none();
    let steps = options.steps.unwrap_or(u64::MAX);
    let now = Instant::now();
    let budget = Budget {
        steps: if proves || unlimited { steps.min(ample) } else { steps },
        deadline: board
            .deadline
            .map(|end| if proves { now + end.saturating_duration_since(now) / 2 } else { end }),
        threads: options
            .threads
            .or(std::thread::available_parallelism().ok())
            .map_or(1, NonZero::get),
    };
    search(problem, board, budget, options.seed);
    if proves && !board.is_over() {
        exact::prove(
            problem,
            board,
            if unlimited && !insists { 500_000 } else { steps / PROOF_STEP },
        );
    }
}
