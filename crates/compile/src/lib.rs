//! Turns a graph into a checked script of plans. It does no I/O, and reads no clock.
//!
//! | Module | Does |
//! |---|---|
//! | `script` | Fuses rounds, and cuts the graph at its loops and branches, with `spreading` for the arrays between |
//! | `stage` | Takes each of those graphs through the rest |
//! | `rewrite` | Finds the same results with less work |
//! | `budget` | Repeats what follows until the plan fits in memory |
//! | `tile` | Fuses operations into groups, and cuts those into tasks |
//! | `place` | Gives each task a machine, by simulating candidates |
//! | `split` | Makes each rank's instructions, which are then checked |

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod budget;
mod compiled;
mod error;
mod explain;
mod options;
pub mod order;
mod place;
pub mod pricing;
mod rewrite;
mod script;
mod split;
mod spreading;
mod stage;
mod tile;
mod units;
mod waits;

use partita_ir::Graph;
use partita_plan::Topology;

pub use compiled::{Compiled, Prediction};
pub use error::{CompileError, Need, Refusal, Shortage, TileError};
pub use options::{Chunking, Options, Rewrites, Scheduler};
pub use place::{Method, Trial};
pub use rewrite::may_reorder;
pub use script::{CompiledScript, Forecast, Request};
pub use split::split;
pub use stage::compile_tasks;
pub use tile::cost::step_work;
pub use units::{bytes, seconds};

/// Differs between any two builds whose plans, or whose serde forms of them, could.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("PLANNER_HASH"));

/// Plans `graph` for the machines of `topology`. The same arguments give the same script.
pub fn compile(
    graph: &Graph,
    topology: &Topology,
    request: &Request,
    options: &Options,
) -> Result<CompiledScript, CompileError> {
    script::plan(graph, topology, request, options)
}
