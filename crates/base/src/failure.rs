//! The ways in which a well-formed program can fail on its data.

use serde::{Deserialize, Serialize};

/// An error that depends on the values, so that only a run can raise it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A solve met a zero pivot.
    #[error("Singular matrix")]
    Singular,
    /// A Cholesky factorisation failed.
    #[error("Matrix is not positive definite")]
    NotPositiveDefinite,
    /// The named decomposition gave up.
    #[error("{0} did not converge")]
    NoConvergence(String),
    /// A computed index lies outside its axis.
    #[error("index {index} is out of bounds for an axis with size {size}")]
    IndexOutOfRange { index: i64, size: usize },
    /// A value that NumPy refuses with a `ValueError`.
    #[error("{0}")]
    BadValue(String),
    /// A number that does not fit, which is an `OverflowError`.
    #[error("{0}")]
    Overflow(String),
    /// What Python refuses with a `ZeroDivisionError`.
    #[error("{0}")]
    ZeroDivision(String),
    /// Reordered products have left the range of floats. A call answers this by running again in
    /// the written order, so its caller never sees it.
    #[doc(hidden)]
    #[error("reordered products have overflowed or underflowed")]
    Reordered,
}
