//! Schedules task graphs on unequal machines. It knows tasks, machines and costs, and no arrays.
//!
//! A machine runs one task at a time, without pre-emption. A task starts after its release time
//! and after each of its inputs has arrived. Transfers do not contend.

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![warn(unreachable_pub)]

mod board;
mod bound;
mod builder;
mod exact;
mod gaps;
mod grid;
mod heuristics;
mod list;
mod network;
mod problem;
mod routes;
mod schedule;
mod search;
mod solve;

pub use bound::lower_bound;
pub use builder::{Builder, NetworkId, ProblemError};
pub use heuristics::{cpop, heft, list_schedule, peft};
pub use list::Unroutable;
pub use network::Network;
pub use problem::{Edge, Machine, Problem};
pub use schedule::{Schedule, Slot, Violation};
pub use solve::{
    Algorithm, Options, Progress, Solution, SolveError, TooSlow, solve, solve_watched,
};
