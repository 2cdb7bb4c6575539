//! Compiles array programs into schedules for cores and clusters.
//!
//! ```
//! use partita::ndarray::array;
//! use partita::{Argument, Options};
//!
//! let x = array![[1.0, 2.0], [3.0, 4.0]];
//! let plan = partita::compile(|[x]| Ok([(x.t().matmul(&x)? + 1.0)?]), [x.spec()], &Options::default())?;
//! let results = plan.call(&[&x])?;
//! assert_eq!(results.view::<f64>(0)?, array![[11.0, 15.0], [15.0, 21.0]].into_dyn());
//! # Ok::<(), partita::Error>(())
//! ```
//!
//! The same program runs on every rank under `mpiexec`.

#![forbid(unsafe_code)]

pub mod bundle;
pub mod cli;
mod cluster;
mod collective;
mod devices;
pub mod dict;
mod error;
mod files;
mod function;
mod in_process;
mod launch;
pub mod measure;
mod memory;
mod options;
mod places;
mod plan;
mod planning;
pub mod pool;
mod progress;
mod pulse;
pub mod report;
mod resident;
mod round;
mod saving;
pub mod schedule;
mod simulated;
pub mod site;
mod spmd;
mod world;

pub use bundle::{Bundle, load_plan};
pub use cluster::Cluster;
pub use dict::ArrayDict;
pub use error::{Error, ErrorKind, HostException, Result};
pub use files::{Files, compile_with_files};
pub use function::{Arguments, Function, Interrupt, Roles, Run, StageRun};
pub use memory::parse_bytes;
pub use ndarray;
pub use options::{Inputs, Options, Outputs};
pub use partita_array as array;
pub use partita_array::{Array, Over, Request, Tracer, at};
pub use partita_base::{ArrayType, DType, Failure};
pub use partita_comm as comm;
pub use partita_compile::pricing;
pub use partita_compile::{Compiled, Rewrites, Scheduler, order};
pub use partita_ir::Graph;
pub use partita_plan::{Program, Slot, Topology};
pub use partita_runtime::device::Selection as DeviceSelection;
pub use partita_runtime::{CallFiles, Draft, NewFile, StoredArray};
pub use partita_runtime::{
    Element, HostError, HostFunction, Progress, Timing, Values, release_spare_memory,
};
pub use plan::{Argument, Plan, Results, compile};
pub use planning::interrupt_planning_when;
pub use pool::Pool;
pub use resident::{Forecast, Output, Resident, put};
pub use spmd::{Peers, spmd};
pub use world::{World, world};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
