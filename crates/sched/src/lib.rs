//! Schedules task graphs on unequal machines. It knows tasks, machines and costs, and no arrays.
//!
//! A machine runs one task at a time, without pre-emption. A task starts after its release time
//! and after each of its inputs has arrived. Transfers do not contend.

mod bound;
mod builder;
mod gaps;
mod heuristics;
mod list;
mod network;
mod problem;
mod schedule;

pub use bound::lower_bound;
pub use builder::{Builder, NetworkId, ProblemError};
pub use heuristics::{heft, list_schedule};
pub use list::Stranded;
pub use network::Network;
pub use problem::{Edge, Machine, Problem};
pub use schedule::{Schedule, Slot, Violation};
