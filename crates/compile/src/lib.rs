//! Turns a graph into a checked plan: rewrite, tile, place, split, check. It does no I/O.

mod compiled;
mod explain;
mod options;
mod place;
pub mod rewrite;
pub mod split;
pub mod tile;

use partita_ir::Graph;
use partita_plan::{Boundary, CheckError, Topology};

pub use compiled::Compiled;
pub use options::{Options, Rewrites, Scheduler};

/// Why there is no plan.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    /// An option, the cluster or the boundary is not valid.
    #[error("{0}")]
    Option(String),
    /// No placement meets the user's limits.
    #[error("{0}")]
    Infeasible(String),
    /// The compiler made a plan that the checker refused.
    #[error("the plan is unsound, which is a bug in Partita: {0}")]
    Unsound(#[from] CheckError),
}

/// Plans `graph` for the machines of `topology`. The same arguments give the same plan.
pub fn compile(
    graph: &Graph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    if options.tile == Some(0) {
        return Err(CompileError::Option("tile must be at least 1".into()));
    }
    let graph = rewrite::rewrite(graph, options.rewrites);
    place::plan(&graph, topology, boundary, options)
}
