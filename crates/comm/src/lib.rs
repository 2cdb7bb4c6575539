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

#![warn(missing_docs)]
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

use communicator::DEFAULT_CHUNK_BYTES;
pub use communicator::{Communicator, MAX_TAG};
pub use error::{Error, Result};
pub use mpi::{abort_job, prepare_to_finalize};
pub use watch::{Absence, Watch};

// For the runtime, the dictionary, the pool and the command.
#[doc(hidden)]
pub use {
    cores::CoreShare,
    mpi::{Family, Launcher, MpiLibrary, launcher, load_mpi, preload_mpi},
    reduction::Operand,
    segment::Segment,
    window::{SharedBytes, Window},
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in this crate guards state that a panic could leave half changed.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
