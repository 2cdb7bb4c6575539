//! Runs checked plans.
//!
//! [`Executable::new`] binds one rank's program to kernels and offsets, once. An [`Executor`] owns
//! the rank's threads and arena, and runs any number of executables, one at a time.
//! [`Runnable::drive`] takes it through the loops and branches of a script of them.

#![deny(unsafe_code)]
#![warn(unreachable_pub)]

mod away;
mod bind;
#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod dataflow;
pub mod device;
mod error;
mod executable;
mod executor;
mod file;
mod mirrors;
mod script;
mod workers;

pub use away::Away;
pub use buffer::{Element, Rehearsal, Values, as_bytes, release_spare_memory};
pub use error::{HostError, RunError};
pub use executable::Executable;
pub use executor::{Call, DeviceUse, Executor, Finished, HostFunction, Progress, Reserved};
pub use file::{
    CallFiles, Decoder, Destination, Draft, DraftAddress, FileError, FileProblem, HiddenFolder,
    NewFile, Staging, StoredArray, exchange_folders,
};
pub use mirrors::Identity;
pub use partita_plan::Timing;
pub use script::{Driven, Escort, Held, Runnable, Setting, StageTimes, Usage};
