//! Reads scheduling problems, and writes schedules, charts and linear programs.

#![forbid(unsafe_code)]

mod read;
mod write;

pub use read::{Machines, ReadError, parse_problem, read_problem};
pub use write::{gantt, json, linear_program, summary};
