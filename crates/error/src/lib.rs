//! The one error type of the public API. It can travel between ranks.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

use std::fmt;

use partita_base::Failure;
use partita_compile::CompileError;
use partita_plan::TaskId;
use partita_runtime::device::DeviceError;
use partita_runtime::{FileError, FileProblem, HostError, RunError};

use serde::{Deserialize, Serialize};

/// A result whose error is an [`Error`] by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The values were at fault, as with a singular matrix.
    Data(Failure),
    /// The host program raised; this is its own encoding of the error, or empty.
    Host(Vec<u8>),
    /// A file could not be read or written, or changed meanwhile. This is the system's `errno`.
    File(Option<i32>),
    /// A file holds no array that can be used.
    Format,
    /// The function could not be traced.
    Trace,
    /// An option or a cluster is not valid.
    Option,
    /// The arguments do not suit the plan.
    Argument,
    /// No plan meets the limits that were set.
    Infeasible,
    /// The ranks did not make the same call.
    Disagreement,
    /// Hand-placed messages do not fit together.
    Message,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A device or its driver is missing, or has failed.
    Device,
    /// The caller stopped it, as with Ctrl-C.
    Interrupted,
    /// MPI could not start, or another rank has left or not arrived.
    Communication,
    /// A fault in Partita itself.
    Internal,
}

/// An error of the host program, with a form that its other ranks can raise too.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
#[doc(hidden)]
pub struct HostException {
    pub message: String,
    pub encoded: Vec<u8>,
    pub original: Option<HostError>,
}

/// Why planning or a call failed. In a collective call every rank gets the same one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Debug, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    line: Option<String>,
    rank: Option<usize>,
    /// Of several ranks' errors, the least is reported.
    precedence: Precedence,
    #[serde(skip)]
    cause: Option<HostError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Precedence {
    WholeCall,
    Task(TaskId),
    /// It only follows from another rank's error.
    Consequence,
}

impl Error {
    /// An error with no place, such as a pool's task may return.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        let (message, precedence) = (message.to_string(), Precedence::WholeCall);
        Error(Box::new(Details { kind, message, line: None, rank: None, precedence, cause: None }))
    }

    #[doc(hidden)]
    pub fn at_path(path: &std::path::Path, cause: &std::io::Error) -> Error {
        let kind = match cause.kind() {
            std::io::ErrorKind::InvalidData => ErrorKind::Format,
            _ => ErrorKind::File(cause.raw_os_error()),
        };
        Error::new(kind, format!("{}: {cause}", path.display()))
    }

    /// An error that the host program raised.
    #[doc(hidden)]
    pub fn from_host(cause: HostError) -> Error {
        let message = cause.to_string();
        let (encoded, cause) = match cause.downcast::<HostException>() {
            Ok(exception) => (exception.encoded, exception.original),
            Err(other) => (Vec::new(), Some(other)),
        };
        let mut error = Error::new(ErrorKind::Host(encoded), message);
        error.0.cause = cause;
        error
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// What went wrong, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The line of the user's program, as `file:line`.
    pub fn line(&self) -> Option<&str> {
        self.0.line.as_deref()
    }

    /// The rank on which it arose, if there are several and one was the cause.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The line and the rank in words, if either is known.
    pub fn place(&self) -> Option<String> {
        match (self.line(), self.rank()) {
            (Some(line), Some(rank)) => Some(format!("at {line}, on rank {rank}")),
            (Some(line), None) => Some(format!("at {line}")),
            (None, rank) => rank.map(|rank| format!("on rank {rank}")),
        }
    }

    /// Gathers one result from each rank: all the values, or the error that explains the others.
    #[doc(hidden)]
    pub fn of_ranks<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
        let several = results.len() > 1;
        let mut values = Vec::with_capacity(results.len());
        let mut first: Option<Error> = None;
        for (rank, result) in results.into_iter().enumerate() {
            match result {
                Ok(value) => values.push(value),
                Err(mut error) => {
                    error.0.rank = several.then_some(rank);
                    if first.as_ref().is_none_or(|first| error.0.precedence < first.0.precedence) {
                        first = Some(error);
                    }
                }
            }
        }
        first.map_or(Ok(values), Err)
    }

    /// The same error, but for what the host program raised.
    #[doc(hidden)]
    pub fn copy(&self) -> Error {
        let (kind, message, line) =
            (self.0.kind.clone(), self.0.message.clone(), self.0.line.clone());
        Error(Box::new(Details { kind, message, line, cause: None, ..*self.0 }))
    }

    /// The same error, reported only if no rank has one that could explain it.
    #[doc(hidden)]
    pub fn into_consequence(mut self) -> Error {
        self.0.precedence = Precedence::Consequence;
        self
    }

    fn in_task(mut self, task: TaskId, line: String) -> Error {
        self.0.precedence = Precedence::Task(task);
        self.0.line = Some(line);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.place().map_or(Ok(()), |place| write!(f, " ({place})"))
    }
}

impl std::error::Error for Error {
    /// What a host function raised, on the rank that ran it.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Error {
        match error {
            RunError::Data { failure, task, line } => {
                Error::new(ErrorKind::Data(failure.clone()), failure).in_task(task, line)
            }
            RunError::Host { error, task, line } => Error::from_host(error).in_task(task, line),
            RunError::File(error) => error.into(),
            RunError::Device(error) => error.into(),
            RunError::BadCall(_) => Error::new(ErrorKind::Argument, error),
            RunError::OutOfMemory(_) => Error::new(ErrorKind::OutOfMemory, error),
            RunError::Interrupted => Error::new(ErrorKind::Interrupted, error),
            RunError::PeerFailed(_) | RunError::Transfer(partita_comm::Error::Left(_)) => {
                Error::new(ErrorKind::Communication, error).into_consequence()
            }
            RunError::Transfer(_) => Error::new(ErrorKind::Communication, error),
            RunError::Internal(_) => Error::new(ErrorKind::Internal, error),
        }
    }
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Error {
        match error {
            DeviceError::OutOfMemory { .. } => Error::new(ErrorKind::OutOfMemory, error),
            _ => Error::new(ErrorKind::Device, error),
        }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Error {
        let kind = match error.problem {
            FileProblem::Host(cause) => return Error::from_host(cause),
            FileProblem::Io(ref cause) => ErrorKind::File(cause.raw_os_error()),
            FileProblem::Changed => ErrorKind::File(None),
            FileProblem::Format(_) => ErrorKind::Format,
        };
        Error::new(kind, error)
    }
}

impl From<partita_array::Error> for Error {
    fn from(error: partita_array::Error) -> Error {
        Error::new(ErrorKind::Trace, error)
    }
}

impl From<CompileError> for Error {
    fn from(error: CompileError) -> Error {
        let kind = match error {
            CompileError::Rule(cause) => return Error::from_host(cause),
            CompileError::Option(_) => ErrorKind::Option,
            CompileError::Control { .. } => ErrorKind::Trace,
            CompileError::Infeasible(_) | CompileError::TooManyTasks(_) => ErrorKind::Infeasible,
            CompileError::Unsound(_) | CompileError::Stalled(_) => ErrorKind::Internal,
        };
        Error::new(kind, error)
    }
}

impl From<partita_comm::Error> for Error {
    fn from(error: partita_comm::Error) -> Error {
        let kind = match error {
            partita_comm::Error::Interrupted => ErrorKind::Interrupted,
            partita_comm::Error::OutOfStep { .. } => ErrorKind::Disagreement,
            _ => ErrorKind::Communication,
        };
        Error::new(kind, error)
    }
}

impl From<partita_plan::MessageError> for Error {
    fn from(error: partita_plan::MessageError) -> Error {
        Error::new(ErrorKind::Message, error)
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Error {
        let hint = "do all ranks run the same version of Partita?";
        Error::new(ErrorKind::Internal, format!("a message could not be read ({error}): {hint}"))
    }
}
