//! Sorting, and searching in what is sorted. NaN comes last.

use partita_base::DType;
use partita_ir::Op;

use crate::error::ensure;
use crate::{Array, Order, Over, Result, promote_types};

/// Up to this length, comparing with every element beats a binary search, which does not fuse.
const LINEAR_SEARCH_LEN: usize = 32;

/// Where among equal elements a search ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before the first.
    Left,
    /// After the last.
    Right,
}

/// Whether `a` sorts strictly before `b`.
fn precedes(a: &Array, b: &Array) -> Result<Array> {
    if a.dtype().is_inexact() { a.lt(b)? | (b.isnan()? & a.eq(a)?)? } else { a.lt(b) }
}

impl Array {
    /// A sorted copy.
    #[track_caller]
    pub fn sort(&self, axis: isize) -> Result<Array> {
        Ok(self.sorted(axis, false)?.laid_out(&self.axis_order(Order::Keep)))
    }

    /// The positions that sort an axis. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: isize) -> Result<Array> {
        self.sorted(axis, true)
    }

    #[track_caller]
    fn sorted(&self, axis: isize, indices: bool) -> Result<Array> {
        self.tracer().note_caller();
        let rows = self.moveaxis(&[axis], &[-1])?;
        self.tracer().emit(Op::Sort { indices }, &[&rows])?.moveaxis(&[-1], &[axis])?.copy()
    }

    /// The elements of this vector at `int64` positions.
    pub(crate) fn elements_at(&self, positions: &Array) -> Result<Array> {
        self.tracer().emit(Op::Gather, &[self, positions])
    }

    /// The positions in this ascending vector at which `values` would keep it in order.
    #[track_caller]
    pub fn searchsorted(&self, values: &Array, side: Side) -> Result<Array> {
        self.tracer().note_caller();
        ensure!(self.ndim() == 1, Value, "searchsorted needs a one-dimensional array");
        let dtype = promote_types(self.dtype(), values.dtype());
        let (sorted, values) = (self.cast(dtype)?, values.cast(dtype)?);
        let is_passed = |element: &Array, value: &Array| match side {
            Side::Left => precedes(element, value),
            Side::Right => !precedes(value, element)?,
        };
        if self.size() <= LINEAR_SEARCH_LEN {
            return is_passed(&sorted, &values.expand_dims(&[-1])?)?.sum(&Over::axis(-1));
        }
        // The answer is one of the `candidates` positions from `first` on.
        let mut first = self.tracer().zeros(DType::I64, values.shape())?;
        let mut candidates = self.size() + 1;
        while candidates > 1 {
            let half = candidates / 2;
            let passed = is_passed(&sorted.elements_at(&(&first + (half - 1))?)?, &values)?;
            first = self.tracer().select(passed, (&first + half)?, first)?;
            candidates -= half;
        }
        Ok(first.into_result())
    }
}
