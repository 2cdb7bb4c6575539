//! Norms of vectors and matrices.

use crate::axes::resolve_axes;
use crate::error::{ensure, error};
use crate::{Array, Over, Result};

/// NumPy's `ord`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Norm {
    /// The root of the sum of squares, over any number of axes.
    Euclidean,
    /// The p-norm of a vector, or for 1, 2 and infinity the norm that it induces on a matrix.
    /// A negative order takes the least value where a positive one takes the greatest.
    Order(f64),
    /// The root of the sum of a matrix's squares.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
}

/// The greatest of values that are not negative, or for a negative `order` the least.
fn extreme(x: &Array, order: f64, over: &Over) -> Result<Array> {
    match over.count(x)? {
        _ if order < 0.0 => x.min(over),
        0 => x.sum(over),
        _ => x.max(over),
    }
}

impl Array {
    /// The norm of the vectors along one axis, or of the matrices along two.
    #[track_caller]
    pub fn norm(&self, norm: Norm, over: &Over) -> Result<Array> {
        self.tracer().note_caller();
        let x = self.cast(self.mean_type())?;
        let axes = over.axes.clone().unwrap_or_else(|| (0..self.ndim() as isize).collect());
        let kept = resolve_axes(&axes, self.ndim())?;
        ensure!(
            matches!(axes.len(), 1 | 2) || (norm == Norm::Euclidean && over.axes.is_none()),
            Value,
            "Improper number of dimensions to norm."
        );
        let last = Over::axis(-1);
        let lines = || x.moveaxis(&axes, &[-2, -1][2 - axes.len()..]);
        let result = match (norm, axes.len()) {
            (Norm::Euclidean, _) | (Norm::Order(2.0), 1) | (Norm::Frobenius, 2) => {
                x.abs_squared()?.sum(&Over::axes(&axes))?.sqrt()
            }
            (Norm::Order(0.0), 1) => lines()?.ne(0)?.cast(x.dtype().real())?.sum(&last),
            (Norm::Order(p), 1) if p.is_infinite() => extreme(&lines()?.abs()?, p, &last),
            (Norm::Order(p), 1) => lines()?.abs()?.pow(p)?.sum(&last)?.pow(1.0 / p),
            (Norm::Order(p), _) if p.abs() == 2.0 => extreme(&lines()?.svdvals()?, p, &last),
            (Norm::Order(p), _) if p.abs() == 1.0 || p.is_infinite() => {
                let summed = Over::axis(if p.is_infinite() { -1 } else { -2 });
                extreme(&lines()?.abs()?.sum(&summed)?, p, &last)
            }
            (Norm::Nuclear, 2) => lines()?.svdvals()?.sum(&last),
            (_, 1) => Err(error!(Value, "Invalid norm order for vectors.")),
            _ => Err(error!(Value, "Invalid norm order for matrices.")),
        }?;
        if !over.keepdims || kept.is_empty() {
            return Ok(result);
        }
        result.expand_dims(&axes)
    }
}
