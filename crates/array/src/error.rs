//! Why an operation cannot be recorded.

use partita_base::Failure;
use partita_ir::InterpretError;

/// The result of recording an operation.
pub type Result<T> = std::result::Result<T, Error>;

/// A misuse found while tracing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What sort of misuse it is.
    pub kind: ErrorKind,
    /// What is wrong, in words.
    pub message: String,
}

/// The first six are the exceptions that NumPy raises for the same call; it accepts the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// `ValueError`, as for shapes that do not fit.
    Value,
    /// `TypeError`.
    Type,
    /// `IndexError`.
    Index,
    /// `AxisError`.
    Axis,
    /// `OverflowError`: a number does not fit its dtype.
    Overflow,
    /// `ZeroDivisionError`, as for weights that sum to zero.
    ZeroDivision,
    /// `LinAlgError`.
    LinAlg,
    /// No graph expresses the operation.
    Unsupported,
    /// The result's shape depends on the data.
    DynamicShape,
    /// The array belongs to another trace, or to one that has ended.
    Escaped,
    /// The graph has outgrown [`MAX_NODES`](crate::MAX_NODES).
    TooLong,
}

impl From<partita_ir::TypeError> for Error {
    fn from(error: partita_ir::TypeError) -> Error {
        Error { kind: ErrorKind::Value, message: error.0 }
    }
}

impl From<&Failure> for Error {
    fn from(failure: &Failure) -> Error {
        let kind = match failure {
            Failure::IndexOutOfRange { .. } => ErrorKind::Index,
            Failure::Overflow(_) => ErrorKind::Overflow,
            Failure::ZeroDivision(_) => ErrorKind::ZeroDivision,
            Failure::Singular | Failure::NotPositiveDefinite | Failure::NoConvergence(_) => {
                ErrorKind::LinAlg
            }
            _ => ErrorKind::Value,
        };
        Error { kind, message: failure.to_string() }
    }
}

impl From<InterpretError> for Error {
    fn from(error: InterpretError) -> Error {
        match &error {
            InterpretError::Failed { failure, .. } => failure.into(),
            InterpretError::Unsupported { .. } | InterpretError::BadInput(_) => {
                Error { kind: ErrorKind::Unsupported, message: error.to_string() }
            }
        }
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error { kind: $crate::ErrorKind::$kind, message: format!($($message)*) }
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err($crate::error::error!($($error)*));
        }
    };
}

pub(crate) use {ensure, error};

/// A shape as NumPy prints it in errors.
pub(crate) fn tuple<T: ToString>(shape: &[T]) -> String {
    let lengths: Vec<_> = shape.iter().map(T::to_string).collect();
    format!("({}{})", lengths.join(","), if shape.len() == 1 { "," } else { "" })
}
