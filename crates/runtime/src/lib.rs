//! Runs checked plans.
//!
//! [`Executable::new`] binds one rank's program to kernels and offsets, once. An [`Executor`] owns
//! the rank's threads and arena, and runs any number of executables, one at a time.

#![deny(unsafe_code)]
#![warn(unreachable_pub)]

mod bind;
#[allow(unsafe_code)]
mod buffer;
mod dataflow;
pub mod device;
mod error;
mod executable;
mod executor;
mod file;
mod mirrors;
mod workers;

pub use buffer::{Element, Values, as_bytes, release_spare_memory};
pub use error::{HostError, RunError};
pub use executable::Executable;
pub use executor::{Call, DeviceUse, Executor, Finished, HostFunction, Progress, Reserved};
pub use file::{CallFiles, Draft, DraftAddress, FileError, FileProblem, NewFile, StoredArray};
pub use mirrors::Identity;
pub use partita_plan::Timing;
