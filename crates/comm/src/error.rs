//! What can go wrong between ranks.

use std::fmt;
use std::time::Duration;

use crate::transport::MAX_TAG;

/// The result of talking to other ranks.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong between ranks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's own line names its fields")]
pub enum Error {
    /// A group of `size` has no such `rank`.
    #[error("there is no rank {rank} in a group of {size}")]
    BadRank { rank: usize, size: usize },
    /// The tag is above [`MAX_TAG`].
    #[error("tag {0} is out of range: tags go from 0 to {MAX_TAG}")]
    BadTag(u32),
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(String),
    /// With this `tag`, `peer` sent `sent` bytes to a receive that `expected` another number.
    #[error("rank {peer} sent {sent} bytes with tag {tag}, but {expected} were expected")]
    SizeMismatch { peer: usize, tag: u32, sent: usize, expected: usize },
    /// This rank is in the collective step `ours`, and `peer` is in `theirs`.
    #[error("ranks are out of step: this one is in {ours} while rank {peer} is in {theirs}")]
    OutOfStep { peer: usize, ours: &'static str, theirs: &'static str },
    /// This rank, which was awaited, has closed its end or exited.
    #[error("rank {0} has exited or given up, and this rank was waiting for it")]
    Left(usize),
    /// A `rank` called [`abort`](crate::Communicator::abort) with this `code`.
    #[error("rank {rank} aborted with code {code}")]
    Aborted { rank: usize, code: i32 },
    /// The wait outlasted [`Watch::fail_after`](crate::Watch::fail_after).
    #[error("gave up: {0}")]
    Timeout(Absence),
    /// [`Watch::interrupted`](crate::Watch::interrupted) ended the wait.
    #[error("interrupted while waiting for other ranks")]
    Interrupted,
    /// This end has been closed.
    #[error("this communicator is closed, or was abandoned in the middle of a collective step")]
    Closed,
    /// MPI could not be found, loaded or started, or does not belong to the launcher.
    #[error("{0}")]
    Setup(String),
    /// The MPI function `call` failed with this `message`.
    #[error("{call} failed: {message}")]
    Mpi { call: &'static str, message: String },
    /// The operating system refused a thread or memory.
    #[error("{0}")]
    System(String),
}

/// The ranks that a wait still lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Absence {
    /// The rank that waits.
    pub rank: usize,
    /// Ascending. It is empty if the wait does not know whom it lacks.
    pub missing: Vec<usize>,
    /// How long it has waited so far.
    pub waited: Duration,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "rank {} has waited {:.1} s", self.rank, self.waited.as_secs_f64())?;
        let names: Vec<_> = self.missing.iter().take(SHOWN).map(usize::to_string).collect();
        let names = names.join(", ");
        match self.missing.len() {
            0 => Ok(()),
            1 => write!(f, " for rank {names}, which has not arrived"),
            2..=SHOWN => write!(f, " for ranks {names}, which have not arrived"),
            n => write!(f, " for ranks {names} and {} more, which have not arrived", n - SHOWN),
        }
    }
}
