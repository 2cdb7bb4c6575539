//! Products that sum over pairs of axes.

use partita_base::{ReduceOp, Shape};

use crate::axes::resolve_axes;
use crate::error::{ensure, tuple};
use crate::{Array, Order, Over, Result};

/// Multiplies `a[batch, left, summed]` by `b[batch, summed, right]`, giving `[batch, left, right]`.
/// `batch` and `summed` count axes.
#[track_caller]
pub(crate) fn contract(a: &Array, b: &Array, batch: usize, summed: usize) -> Result<Array> {
    let (common, rest) = a.shape().split_at(batch);
    let (left, inner) = rest.split_at(rest.len() - summed);
    let right = &b.shape()[batch + summed..];
    let shape = [common, left, right].concat();
    // A product with nothing to sum, or with one sum per row, fuses better than a matrix product.
    if summed == 0 {
        let ones = |axes: &[usize]| vec![1; axes.len()];
        let a = a.reshape_to(&[common, left, &ones(right)].concat())?;
        return (a * b.reshape_to(&[common, &ones(left), right].concat())?)?.copy();
    }
    if left.is_empty() && right.is_empty() {
        let (terms, axes) = ((a * b)?, (batch as isize..a.ndim() as isize).collect::<Vec<_>>());
        return terms.reduce(ReduceOp::Sum, &Over::axes(&axes), Some(terms.dtype()))?.copy();
    }
    let [rows, depth, columns] = [left, inner, right].map(|axes| axes.iter().product());
    let a = a.reshape_to(&[common, &[rows, depth]].concat())?;
    let b = b.reshape_to(&[common, &[depth, columns]].concat())?;
    a.matmul(&b)?.reshape_to(&shape)?.copy()
}

impl Array {
    /// Sums products over the pairs `(axes[i], other_axes[i])`. The result has this array's other
    /// axes, and then those of `other`.
    #[track_caller]
    pub fn tensordot(&self, other: &Array, axes: &[isize], other_axes: &[isize]) -> Result<Array> {
        let ours = resolve_axes(axes, self.ndim())?;
        let theirs = resolve_axes(other_axes, other.ndim())?;
        let lengths = |x: &Array, axes: &[usize]| axes.iter().map(|&i| x.shape()[i]).collect();
        let [our_lengths, their_lengths]: [Shape; 2] =
            [lengths(self, &ours), lengths(other, &theirs)];
        ensure!(
            our_lengths == their_lengths,
            Value,
            "shapes {} and {} not aligned: shape-mismatch for sum over lengths {} and {}",
            tuple(self.shape()),
            tuple(other.shape()),
            tuple(&our_lengths),
            tuple(&their_lengths)
        );
        let free = |x: &Array, summed: &[usize]| -> Shape {
            (0..x.ndim()).filter(|axis| !summed.contains(axis)).collect()
        };
        let a = self.permuted(&[&free(self, &ours)[..], &ours].concat());
        let b = other.permuted(&[&theirs[..], &free(other, &theirs)].concat());
        contract(&a, &b, 0, ours.len())
    }

    /// NumPy's `dot`: sums over this array's last axis and the other's last but one.
    #[track_caller]
    pub fn dot(&self, other: &Array) -> Result<Array> {
        self.sum_last_with(other, if other.ndim() == 1 { -1 } else { -2 })
    }

    /// Sums products over the last axis of both arrays.
    #[track_caller]
    pub fn inner(&self, other: &Array) -> Result<Array> {
        self.sum_last_with(other, -1)
    }

    #[track_caller]
    fn sum_last_with(&self, other: &Array, axis: isize) -> Result<Array> {
        if self.ndim() == 0 || other.ndim() == 0 {
            return self * other;
        }
        Ok(self.tensordot(other, &[-1], &[axis])?.into_result())
    }

    /// The product of each element with each element of `other`, as a matrix.
    #[track_caller]
    pub fn outer(&self, other: &Array) -> Result<Array> {
        contract(&self.ravel(Order::C)?, &other.ravel(Order::C)?, 0, 0)
    }

    /// The conjugate transpose of each matrix of a stack.
    pub(crate) fn adjoint(&self) -> Result<Array> {
        let conjugate = if self.dtype().is_complex() { self.conj()? } else { self.clone() };
        conjugate.swapaxes(-1, -2)
    }
}
