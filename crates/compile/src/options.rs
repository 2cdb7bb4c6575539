//! What the user can ask of the compiler.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::CompileError;
use crate::order::Rule;

/// How to compile a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub scheduler: Scheduler,
    /// The longest side of a tile, in elements. `None` chooses it by cost.
    pub tile: Option<usize>,
    /// The longest side of the blocks that a task streams through. `None` fits them to the cache.
    pub block: Option<usize>,
    pub rewrites: Rewrites,
    /// Rules for the order of each rank's instructions, earlier over later.
    pub order: Vec<Rule>,
}

/// How tasks get their machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scheduler {
    /// Simulates several placements and keeps the fastest.
    #[default]
    Auto,
    /// Heterogeneous earliest finish time, on every machine.
    Heft,
    /// Deals tasks out to the ranks in turn, whatever that costs.
    RoundRobin,
    /// Machines and order drawn from this seed, for tests. Its name is `random:SEED`.
    Random(u64),
}

/// Which rules may change the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rewrites {
    /// All of them. Results may round differently.
    #[default]
    Fast,
    /// Only those that change no bit.
    Exact,
    /// None: each task is one operation over one tile.
    None,
}

impl Scheduler {
    const NAMED: [Scheduler; 3] = [Scheduler::Auto, Scheduler::Heft, Scheduler::RoundRobin];
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scheduler::Auto => f.write_str("auto"),
            Scheduler::Heft => f.write_str("heft"),
            Scheduler::RoundRobin => f.write_str("round-robin"),
            Scheduler::Random(seed) => write!(f, "random:{seed}"),
        }
    }
}

impl FromStr for Scheduler {
    type Err = CompileError;

    fn from_str(name: &str) -> Result<Scheduler, CompileError> {
        match name.strip_prefix("random:").map(str::parse) {
            Some(Ok(seed)) => Ok(Scheduler::Random(seed)),
            _ => choose("scheduler", name, &Scheduler::NAMED),
        }
    }
}

impl fmt::Display for Rewrites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Rewrites::Fast => "fast",
            Rewrites::Exact => "exact",
            Rewrites::None => "none",
        })
    }
}

impl FromStr for Rewrites {
    type Err = CompileError;

    fn from_str(name: &str) -> Result<Rewrites, CompileError> {
        choose("rewrites", name, &[Rewrites::Fast, Rewrites::Exact, Rewrites::None])
    }
}

fn choose<T: Copy + fmt::Display>(option: &str, name: &str, all: &[T]) -> Result<T, CompileError> {
    all.iter().copied().find(|choice| choice.to_string() == name).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|choice| format!("\"{choice}\"")).collect();
        CompileError::Option(format!("{option} must be one of {}, not {name:?}", names.join(", ")))
    })
}
