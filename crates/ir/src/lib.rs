//! The graph of array operations, with its type and region rules.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod control;
mod envelope;
mod graph;
mod interpret;
mod op;
mod regions;
mod types;

pub use control::Control;
pub use envelope::{Channel, Direction, Envelope};
pub use graph::{Graph, Node, NodeId, Source, SourceId, ValueId};
pub use interpret::{InterpretError, Tensor, interpret};
pub use op::{HostCall, Linalg, Op};
pub use regions::{needed_region, shared_axes};
pub use types::{MAX_AXES, TypeError};
