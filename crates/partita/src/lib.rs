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
//! | find an operation | [`Array`], [`Tracer`] |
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
#![warn(missing_docs, unreachable_pub)]

mod argument;
pub mod bundle;
#[doc(hidden)]
pub mod cli;
mod cluster;
mod collective;
mod devices;
pub mod dict;
mod error;
mod files;
mod forecast;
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
mod rank_threads;
pub mod report;
mod resident;
mod results;
mod round;
mod run;
mod saving;
pub mod schedule;
mod shelf;
mod simulated;
#[doc(hidden)]
pub mod site;
mod spmd;
mod sync;
mod world;

/// The ranks of a job, for a program that also uses MPI itself.
pub mod comm {
    #[doc(hidden)]
    pub use partita_comm::*;
    #[doc(inline)]
    pub use partita_comm::{
        Absence, Communicator, Error, MAX_TAG, Result, Watch, prepare_to_finalize,
    };
}

/// The machines that plans are made for. See [`Cluster::topology`] and [`Cluster::described`].
pub mod topology {
    pub use partita_plan::{Abilities, Device, Groups, Link, Machine, Rank, Speed, Topology};
}

pub use argument::Argument;
pub use bundle::{Bundle, load_plan};
pub use cluster::Cluster;
pub use dict::ArrayDict;
pub use error::{Error, ErrorKind, Result};
pub use files::{Files, compile_with_files};
pub use forecast::Forecast;
pub use memory::parse_bytes;
pub use options::{Inputs, Options, Outputs};
pub use partita_array as array;
pub use partita_array::{Array, Over, Request, Tracer, at};
pub use partita_base::{ArrayType, DType, Failure, FloatFlags};
pub use partita_compile::pricing;
pub use partita_compile::{Rewrites, Scheduler, order};
pub use partita_plan::{Program, Slot};
pub use partita_runtime::device::Selection as DeviceSelection;
pub use partita_runtime::{DeviceUse, Element, Timing, Values, release_spare_memory};
pub use plan::{Plan, compile};
pub use pool::Pool;
pub use resident::{Resident, put};
pub use results::Results;
pub use run::{Run, StageRun};
pub use spmd::{Peers, spmd};
pub use world::{World, world};
pub use {ndarray, num_complex};

// For bindings to other languages, which deal in graphs and bytes.
#[doc(hidden)]
pub use {
    error::HostException,
    function::{Arguments, Function, Interrupt, Output, Roles},
    partita_compile::Compiled,
    partita_ir::Graph,
    partita_runtime::{CallFiles, Draft, HostError, HostFunction, NewFile, Progress, StoredArray},
    planning::interrupt_planning_when,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
