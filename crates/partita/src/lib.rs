//! Compiles array programs into schedules for cores and clusters.
//!
//! [`compile`] traces a closure over [`Array`]s, which follow NumPy's rules, and gives a [`Plan`].
//! A plan knows its time and memory before it runs, and is called with [`ndarray`] values.
//!
//! ```
//! use partita::ndarray::array;
//! use partita::{Argument, Array, Options};
//!
//! let x = array![[1.0, 2.0], [3.0, 4.0]];
//! let gram = |[x]: [Array; 1]| Ok([(x.t().matmul(&x)? + 1.0)?]);
//! let plan = partita::compile(gram, [x.spec()], &Options::default())?;
//! println!("{}", plan.explain());
//!
//! let results = plan.call(&[&x])?;
//! assert_eq!(results.view::<f64>(0)?, array![[11.0, 15.0], [15.0, 21.0]].into_dyn());
//! # Ok::<(), partita::Error>(())
//! ```
//!
//! The same program runs on every rank under `mpiexec`.
//!
//! | To | See |
//! |---|---|
//! | choose machines, tiles or a memory budget | [`Options`], [`Cluster`] |
//! | work on `.npy` files that are larger than memory | [`compile_with_files`] |
//! | keep arrays on their ranks between calls | [`put`], [`Resident`] |
//! | place messages by hand | [`spmd`] |
//! | save a plan and run it elsewhere | [`Plan::save`], [`load_plan`] |
//! | draw a plan beside its run | [`Plan::report`] |
//! | share arrays or hand out tasks | [`ArrayDict`], [`Pool`] |
//! | schedule a task graph that has no arrays | [`schedule`] |
//!
//! Items that these pages do not show serve the Python package and the command, and may change.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod bundle;
#[doc(hidden)]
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
mod measure;
mod memory;
mod options;
mod places;
mod plan;
mod planning;
pub mod pool;
mod progress;
mod pulse;
pub mod report;
#[allow(missing_docs)]
mod resident;
mod round;
mod saving;
pub mod schedule;
mod simulated;
pub mod site;
mod spmd;
mod sync;
mod world;

pub use bundle::{Bundle, load_plan};
pub use cluster::Cluster;
pub use dict::ArrayDict;
pub use error::{Error, ErrorKind, Result};
pub use files::{Files, compile_with_files};
pub use function::{Interrupt, Run, StageRun};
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
pub use partita_runtime::{DeviceUse, Element, Timing, Values, release_spare_memory};
pub use plan::{Argument, Plan, Results, compile};
pub use pool::Pool;
pub use resident::{Forecast, Resident, put};
pub use spmd::{Peers, spmd};
pub use world::{World, world};

// For bindings to other languages, which deal in graphs and bytes.
#[doc(hidden)]
pub use {
    error::HostException,
    function::{Arguments, Function, Roles},
    partita_runtime::{CallFiles, Draft, HostError, HostFunction, NewFile, Progress, StoredArray},
    planning::interrupt_planning_when,
    resident::Output,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
