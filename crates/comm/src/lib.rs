//! Moves bytes between ranks, over threads or MPI.
//!
//! A [`Communicator`] is one rank's end of a group. It knows nothing of arrays or plans.
//!
//! ```
//! use partita_comm::{Communicator, Watch};
//!
//! std::thread::scope(|scope| {
//!     for comm in Communicator::threads(2).unwrap() {
//!         scope.spawn(move || {
//!             let all = comm.all_gather(vec![comm.rank() as u8], &Watch::default()).unwrap();
//!             assert_eq!(all, [[0], [1]]);
//!         });
//!     }
//! });
//! ```
//!
//! A transport only delivers packets in order. Matching, chunking, duplicates and the news that
//! a rank has left are built above it, so they work alike on threads and on every MPI.

#![warn(unreachable_pub)]

mod bell;
mod belt;
mod bulk;
mod collective;
mod command;
mod communicator;
mod cores;
mod engine;
mod error;
mod matcher;
mod mpi;
mod reduction;
mod segment;
mod threads;
mod transport;
mod watch;
mod window;

pub use communicator::{Communicator, DEFAULT_CHUNK_BYTES, MAX_TAG};
pub use cores::CoreShare;
pub use error::{Error, Result};
pub use mpi::{
    Family, Launcher, MpiLibrary, abort_job, launcher, load_mpi, preload_mpi, prepare_to_finalize,
};
pub use reduction::Operand;
pub use segment::Segment;
pub use watch::{Absence, Watch};
pub use window::{SharedBytes, Window};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in this crate guards state that a panic could leave half changed.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
