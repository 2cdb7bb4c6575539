//! Why a run did not give results.

use partita_base::Failure;
use partita_plan::TaskId;

/// What a function of the host program raised.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// Why one rank's part of a run failed. Lines are the user's, as `file:line`.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{failure} (at {line})")]
    Data { failure: Failure, task: TaskId, line: String },
    #[error("{error} (at {line})")]
    Host { error: HostError, task: TaskId, line: String },
    #[error(transparent)]
    File(#[from] crate::FileError),
    #[error(transparent)]
    Device(#[from] partita_device::DeviceError),
    /// The caller's arrays or functions do not suit the plan.
    #[error("{0}")]
    BadCall(String),
    #[error("could not allocate {0} bytes")]
    OutOfMemory(usize),
    #[error("the run was interrupted")]
    Interrupted,
    /// The rank that was to send a value had failed; its own error says why.
    #[error("rank {0} failed before it could send a value")]
    PeerFailed(usize),
    #[error("a transfer failed: {0}")]
    Transfer(partita_comm::Error),
    /// A fault in Partita itself, such as a panic in a kernel.
    #[error("internal error: {0}")]
    Internal(String),
}

impl From<partita_comm::Error> for RunError {
    fn from(error: partita_comm::Error) -> RunError {
        match error {
            partita_comm::Error::SizeMismatch { peer, sent: 0, .. } => RunError::PeerFailed(peer),
            error => RunError::Transfer(error),
        }
    }
}

impl RunError {
    /// The task whose values caused the error, if one did.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            RunError::Data { task, .. } | RunError::Host { task, .. } => Some(*task),
            _ => None,
        }
    }

    /// Turns a panic in `action` into an error.
    pub fn catch<T>(action: impl FnOnce() -> T) -> Result<T, RunError> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(action)).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            RunError::Internal(text.unwrap_or("a panic with no message").to_owned())
        })
    }
}
