//! Reads scheduling problems, and writes schedules, charts and linear programs.

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![warn(unreachable_pub)]

mod read;
mod write;

pub use read::text::read_text;
pub use read::{
    Machines, ReadError, Site, parse_problem, parse_schedule, read_problem, read_schedule,
};
pub use write::{WriteError, gantt, json, linear_program, summary};

/// The version of the JSON of problems and of schedules. A file that gives none has version 1.
const FORMAT: u64 = 1;
