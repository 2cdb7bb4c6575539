//! What the user can ask of the compiler.

use std::fmt;
use std::str::FromStr;

use partita_base::Shape;
use serde::{Deserialize, Serialize};

use crate::error::CompileError;
use crate::order::Rule;
use crate::pricing::Pricing;

/// How to compile a graph.
#[derive(Clone, Debug, Default, Hash)]
pub struct Options {
    pub scheduler: Scheduler,
    /// The longest side of a tile, in elements. `None` chooses it by cost.
    pub tile: Option<usize>,
    /// The longest side of the blocks that a task streams through. `None` fits them to the cache.
    pub block: Option<usize>,
    /// The cache that each core has to itself, if that is known.
    pub cache_bytes: Option<usize>,
    pub rewrites: Rewrites,
    /// Whether products of matrices and inverses stay in the written order, whatever that costs.
    pub keeps_order: bool,
    /// Rules for the order of each rank's instructions, earlier over later.
    pub order: Vec<Rule>,
    /// The most bytes that a rank may allocate.
    pub memory: Option<usize>,
    pub chunks: Vec<Chunking>,
    /// The most cores of each rank that may work.
    pub most_cores: Option<usize>,
    pub pricing: Pricing,
}

/// Says that a loaded array of some shape is stored in chunks. It only guides the choice of tiles.
#[derive(Clone, Debug, Hash)]
pub struct Chunking {
    pub shape: Shape,
    pub chunk: Shape,
}

impl Options {
    /// Whether planning calls functions of the user's, which no hash can stand for.
    pub fn calls_back(&self) -> bool {
        self.pricing.comptime.is_some() || self.pricing.commtime.is_some() || !self.order.is_empty()
    }
}

/// How tasks get their machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Scheduler {
    /// Simulates several placements and keeps the fastest.
    #[default]
    Auto,
    /// Heterogeneous earliest finish time, on every machine.
    Heft,
    /// Gives each rank one stretch of tiles, in the tasks' own order, which needs least memory.
    InOrder,
    /// Predict earliest finish time, which looks one task ahead.
    Peft,
    /// Critical path on a processor.
    Cpop,
    /// Local search and then the exact solver, each for a fixed number of steps.
    Exact,
    /// Deals tasks out to the ranks in turn, whatever that costs.
    RoundRobin,
    /// Machines and order drawn from this seed, for tests. Its name is `random:SEED`.
    Random(u64),
}

/// Which rules may change the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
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
    const NAMED: [Scheduler; 7] = [
        Scheduler::Auto,
        Scheduler::Heft,
        Scheduler::Peft,
        Scheduler::Cpop,
        Scheduler::Exact,
        Scheduler::InOrder,
        Scheduler::RoundRobin,
    ];
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scheduler::Auto => f.write_str("auto"),
            Scheduler::Heft => f.write_str("heft"),
            Scheduler::InOrder => f.write_str("in-order"),
            Scheduler::Peft => f.write_str("peft"),
            Scheduler::Cpop => f.write_str("cpop"),
            Scheduler::Exact => f.write_str("exact"),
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
