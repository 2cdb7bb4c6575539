//! What can go wrong between ranks.

use crate::{Absence, MAX_TAG};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no rank {rank} in a group of {size}")]
    BadRank { rank: usize, size: usize },
    #[error("tag {0} is out of range: tags go from 0 to {MAX_TAG}")]
    BadTag(u32),
    #[error("{0}")]
    Invalid(String),
    #[error("rank {peer} sent {sent} bytes with tag {tag}, but {expected} were expected")]
    SizeMismatch { peer: usize, tag: u32, sent: usize, expected: usize },
    #[error("ranks are out of step: this one is in {ours} while rank {peer} is in {theirs}")]
    OutOfStep { peer: usize, ours: &'static str, theirs: &'static str },
    #[error("rank {0} has exited or given up, and this rank was waiting for it")]
    Left(usize),
    #[error("rank {rank} aborted with code {code}")]
    Aborted { rank: usize, code: i32 },
    #[error("gave up: {0}")]
    Timeout(Absence),
    #[error("interrupted while waiting for other ranks")]
    Interrupted,
    #[error("this communicator is closed, or was abandoned in the middle of a collective step")]
    Closed,
    /// MPI could not be found, loaded or started, or does not belong to the launcher.
    #[error("{0}")]
    Setup(String),
    #[error("{call} failed: {message}")]
    Mpi { call: &'static str, message: String },
    /// The operating system refused a thread or memory.
    #[error("{0}")]
    System(String),
}
