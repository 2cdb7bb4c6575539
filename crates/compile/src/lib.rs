//! Turns a graph into a checked plan: rewrite, tile, place, split, check. It does no I/O.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod budget;
mod compiled;
mod explain;
mod options;
pub mod order;
mod place;
pub mod pricing;
mod rewrite;
mod split;
mod tile;
mod units;
mod waits;

use partita_ir::Graph;
use partita_plan::{Boundary, CheckError, Stalled, TaskGraph, Topology};

pub use compiled::Compiled;

pub use options::{Files, Options, Rewrites, Scheduler};
pub use rewrite::lean::remakeable;
pub use rewrite::may_reorder;
pub use split::split;
pub use tile::TileError;
pub use units::{bytes, seconds};

/// Why there is no plan.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// An option, the cluster or the boundary is not valid.
    #[error("{0}")]
    Option(String),
    /// No placement meets the user's limits.
    #[error("{0}")]
    Infeasible(String),
    /// One of the user's ordering rules or cost functions failed.
    #[error("{0}")]
    Rule(order::RuleError),
    /// The tiles are too small for the arrays.
    #[error(transparent)]
    TooManyTasks(#[from] tile::TileError),
    /// The compiler made a plan that the checker refused.
    #[error("the plan is unsound, which is a bug in Partita: {0}")]
    Unsound(#[from] CheckError),
    /// The compiler made a plan that the simulator could not finish.
    #[error("the plan deadlocks, which is a bug in Partita: {0}")]
    Stalled(#[from] Stalled),
}

/// Plans `graph` for the machines of `topology`. The same arguments give the same plan.
pub fn compile(
    graph: &Graph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    validate(options.files.arity(graph)?, topology, boundary, options)?;
    budget::plan(&rewrite::rewrite(graph, options), topology, boundary, options)
}

/// Plans tasks that have already been cut, whatever `options` say of tiles and rewrites.
pub fn compile_tasks(
    graph: &TaskGraph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    validate((graph.inputs.len(), graph.outputs.len()), topology, boundary, options)?;
    place::plan(&|_| Ok(graph.clone()), topology, boundary, options)
}

fn validate(
    arity: (usize, usize),
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<(), CompileError> {
    topology.validate().map_err(CompileError::Option)?;
    if options.tile == Some(0) || options.block == Some(0) {
        return Err(CompileError::Option("tile must be at least 1".into()));
    }
    if let Some(most) = options.pricing.max_makespan.filter(|most| most.is_nan() || *most < 0.0) {
        return Err(CompileError::Option(format!("max_makespan cannot be {most}")));
    }
    if let Some(rank) = boundary.named_ranks().find(|&rank| rank >= topology.ranks.len()) {
        return Err(CompileError::Option(format!("the cluster has no rank {rank}")));
    }
    let placed = (boundary.replicated.len(), boundary.outputs.len());
    if placed != arity {
        return Err(CompileError::Option(format!(
            "the graph has {} inputs and {} outputs, but the boundary places {} and {}",
            arity.0, arity.1, placed.0, placed.1
        )));
    }
    Ok(())
}
