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

/// Plans saved in folders, to be run elsewhere. A bundle holds only data, and is checked when read.
pub mod bundle {
    pub use partita_bundle::*;
}

/// The ranks of a job, for a program that also uses MPI itself.
pub mod comm {
    #[doc(hidden)]
    pub use partita_comm::*;
    #[doc(inline)]
    pub use partita_comm::{
        Absence, Communicator, Error, MAX_TAG, Result, Watch, prepare_to_finalize,
    };
}

/// Schedules task graphs that have no arrays.
///
/// ```
/// use partita::schedule::{Builder, Machine, Network, Options, solve};
///
/// let mut builder = Builder::new(Machine::distinct(["cpu", "gpu"]));
/// let bus = builder.network(Network::uniform(2, 0.5, 100.0));
/// let load = builder.task("load", |machine| [3.0, f64::INFINITY][machine]);
/// let train = builder.task("train", |machine| [9.0, 2.0][machine]);
/// builder.edge(load, train, 50.0, bus);
///
/// let solution = solve(&builder.build()?, &Options::default())?;
/// assert_eq!((solution.makespan, solution.optimal), (6.0, true));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub mod schedule {
    pub use partita_cluster::site::machines_in;
    pub use partita_sched::*;
    pub use partita_sched_io::{
        Machines, ReadError, Site, WriteError, gantt, json, linear_program, parse_problem,
        parse_schedule, read_problem, read_schedule, summary,
    };
}

/// The machines that plans are made for. See [`Cluster::topology`] and [`Cluster::described`].
pub mod topology {
    pub use partita_plan::{Abilities, Device, Groups, Link, Machine, Rank, Speed, Topology};
}

pub use partita_array as array;
pub use partita_array::{Array, Over, Request, Tracer, at};
pub use partita_base::{ArrayType, DType, Failure, FloatFlags};
pub use partita_bundle::{Bundle, load_plan};
pub use partita_cluster::{Cluster, World, parse_bytes, world};
pub use partita_compile::{Forecast, Rewrites, Scheduler, order, pricing};
pub use partita_dict::ArrayDict;
pub use partita_error::{Error, ErrorKind, Result};
pub use partita_plan::{Program, Slot};
pub use partita_pool::Pool;
pub use partita_runtime::device::Selection as DeviceSelection;
pub use partita_runtime::{DeviceUse, Element, Timing, Values, release_spare_memory};
pub use partita_session::{
    Argument, Inputs, Options, Outputs, Peers, Resident, Results, Run, StageRun,
};
pub use partita_typed::{Files, Plan, compile, compile_with_files, put, spmd};
pub use {ndarray, num_complex};
#[doc(inline)]
pub use {partita_dict as dict, partita_pool as pool, partita_report as report};

// For bindings to other languages, which deal in graphs and bytes.
#[doc(hidden)]
pub use {
    partita_cli as cli,
    partita_cluster::{Interrupt, site},
    partita_compile::{Chunking, Compiled, CompiledScript},
    partita_error::HostException,
    partita_ir::Graph,
    partita_runtime::device::look_for_cuda_in,
    partita_runtime::{
        Decoder, Destination, Draft, FileProblem, HiddenFolder, HostError, HostFunction, NewFile,
        Staging, StoredArray, exchange_folders,
    },
    partita_session::{
        Arguments, Function, Input, Output, Planned, Roles, interrupt_planning_when, meet, offer,
    },
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/rust.md")]
struct Manual;
