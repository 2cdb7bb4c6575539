//! Schedules task graphs that have no arrays.
//!
//! ```
//! use partita::schedule::{Builder, Machine, Network, Options, solve};
//!
//! let mut builder = Builder::new(Machine::distinct(["cpu", "gpu"]));
//! let bus = builder.network(Network::uniform(2, 0.5, 100.0));
//! let load = builder.task("load", |machine| [3.0, f64::INFINITY][machine]);
//! let train = builder.task("train", |machine| [9.0, 2.0][machine]);
//! builder.edge(load, train, 50.0, bus);
//!
//! let solution = solve(&builder.build()?, &Options::default())?;
//! assert_eq!((solution.makespan, solution.optimal), (6.0, true));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use partita_sched::*;
pub use partita_sched_io::{
    Machines, ReadError, gantt, json, linear_program, parse_problem, parse_schedule, read_problem,
    read_schedule, summary,
};
