//! Why there is no plan.

use std::fmt;

use partita_ir::Source;
use partita_plan::{CheckError, Stalled};

use crate::units::{bytes, seconds};

/// What one of the user's ordering rules or cost functions raised.
pub type RuleError = Box<dyn std::error::Error + Send + Sync>;

/// The most tasks in one plan.
pub(crate) const MAX_TASKS: usize = 4_000_000;

/// The tiles are too small for the arrays.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the plan would have more than {MAX_TASKS} tasks; use a larger `tile`, or leave it out")]
pub struct TileError;

/// Why there is no plan.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// An option, the cluster or the boundary is not valid.
    #[error("{0}")]
    Option(String),
    /// The graph's loops and branches do not fit together.
    #[error("{line}: {problem}")]
    Control { line: Source, problem: &'static str },
    /// No placement meets the user's limits.
    #[error(transparent)]
    Infeasible(#[from] Refusal),
    /// One of the user's ordering rules or cost functions failed.
    #[error("{0}")]
    Rule(RuleError),
    /// The tiles are too small for the arrays.
    #[error(transparent)]
    TooManyTasks(#[from] TileError),
    /// The compiler made a plan that the checker refused.
    #[error("the plan is unsound, which is a bug in Partita: {0}")]
    Unsound(#[from] CheckError),
    /// The compiler made a plan that the simulator could not finish.
    #[error("the plan deadlocks, which is a bug in Partita: {0}")]
    Stalled(#[from] Stalled),
}

/// The limit that no plan meets.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Memory(Box<Shortage>),
    #[error(
        "no plan fits in the memory of device {device} of rank {rank}: the leanest needs {}, and \
         it has {} for a plan. Use a smaller `tile`",
        bytes(*.need),
        bytes(*.room)
    )]
    DeviceMemory { rank: usize, device: usize, need: usize, room: usize },
    #[error(
        "the best plan found takes {}, but max_makespan is {}; {}, as the lower bound is {}",
        seconds(*.makespan),
        seconds(*.limit),
        if .lower_bound > .limit {
            "it is proven that no schedule of its tasks meets that"
        } else {
            "a schedule that meets that may still exist"
        },
        seconds(*.lower_bound)
    )]
    TooSlow { makespan: f64, lower_bound: f64, limit: f64 },
    #[error(
        "no rank of the cluster can run {task}{}",
        if *.has_devices { "; a device needs the kernels for a task, and the memory for its tiles" } else { "" }
    )]
    NoMachine { task: String, has_devices: bool },
    #[error(
        "commtime forbids a transfer that {}",
        .needed_for.as_ref().map_or("the plan needs".into(), |what| format!("is needed for {what}"))
    )]
    Forbidden { needed_for: Option<String> },
    #[error(
        "the plan would have more than {most} {what}. Keep large results on their ranks with \
         outputs=\"resident\", leave out `tile` and `scheduler`, or plan for fewer ranks"
    )]
    TooLarge { most: usize, what: &'static str },
}

/// How the memory of a rank's host falls short.
#[derive(Debug)]
pub struct Shortage {
    pub budget: usize,
    /// What earlier stages have taken of it, and the loop that needs that, if it is one.
    pub kept: usize,
    pub in_loop: Option<Source>,
    /// `None` if nothing was left to plan with.
    pub leanest: Option<Need>,
}

/// What a plan needs on its fullest rank, and what holds the most of that.
#[derive(Debug)]
pub struct Need {
    pub bytes: usize,
    /// `None` if there is only one.
    pub rank: Option<usize>,
    pub held: usize,
    pub holder: String,
    pub line: Source,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no plan fits in the memory budget of {} for each rank: ", bytes(self.budget))?;
        if self.kept > 0 {
            match &self.in_loop {
                Some(line) => {
                    write!(f, "the state of the loop at {line} and the values that outlast it")?
                }
                None => write!(f, "the values that outlast a branch")?,
            }
            write!(f, " take {}", bytes(self.kept))?;
        }
        let Some(Need { bytes: need, rank, held, holder, line }) = &self.leanest else {
            return Ok(());
        };
        write!(
            f,
            "{}the leanest needs {}{}, of which {} hold {holder} at {line}. Raise `memory`, or pass \
             large results to `partita.save`",
            if self.kept > 0 { "; beside them " } else { "" },
            bytes(*need),
            rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default(),
            bytes(*held),
        )
    }
}
