//! Arrays made inside a trace. None of them is allocated while tracing.

use std::sync::Arc;

use partita_base::{ArrayType, DType, Scalar};
use partita_ir::Op;

use crate::error::ensure;
use crate::{Array, Operand, Order, Result, Tracer, at};

impl Tracer {
    /// One typed element.
    #[doc(hidden)]
    pub fn scalar(&self, scalar: Scalar) -> Result<Array> {
        let mut state = self.state();
        let value = state.scalar(scalar)?;
        Ok(Array::fresh(self, &mut state, value).into_result())
    }

    /// An array with fixed elements, given in C order and native byte order.
    #[track_caller]
    pub fn constant(&self, dtype: DType, shape: &[usize], bytes: Arc<[u8]>) -> Result<Array> {
        self.note_caller();
        if shape.is_empty() && bytes.len() == dtype.size() {
            return self.scalar(Scalar::from_bytes(dtype, &bytes))?.as_array();
        }
        self.emit(Op::Constant { ty: ArrayType::new(dtype, shape), bytes }, &[])
    }

    /// A new array that is filled with `value`.
    #[track_caller]
    pub fn full(&self, dtype: DType, shape: &[usize], value: impl Into<Operand>) -> Result<Array> {
        self.note_caller();
        value.into().assigned_as(self, dtype)?.broadcast_to(shape)?.copy()
    }

    /// A new array of zeros.
    #[track_caller]
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.full(dtype, shape, 0)
    }

    /// A new array of ones.
    #[track_caller]
    pub fn ones(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.full(dtype, shape, 1)
    }

    /// The `int64` values `0..len`.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Result<Array> {
        self.note_caller();
        self.emit(Op::Iota(len), &[])
    }

    /// What NumPy's `Generator.random` draws from a PCG64 in this [state](partita_base::pcg64).
    #[doc(hidden)]
    #[track_caller]
    pub fn pcg64(&self, state: &Array, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.note_caller();
        if shape.contains(&0) {
            return self.zeros(dtype, shape);
        }
        self.emit(Op::Pcg64(ArrayType::new(dtype, shape)), &[state])
    }

    /// A matrix with ones on the diagonal that lies `offset` columns right of the main one.
    #[track_caller]
    pub fn eye(&self, dtype: DType, rows: usize, columns: usize, offset: i64) -> Result<Array> {
        let mut row = self.arange(rows)?;
        if offset != 0 {
            row = (row + offset)?;
        }
        row.expand_dims(&[1])?.eq(self.arange(columns)?)?.cast(dtype)
    }
}

impl Array {
    /// A new array of this one's shape and layout.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Operand>, dtype: DType) -> Result<Array> {
        let filled = self.tracer().full(dtype, self.shape(), value)?;
        Ok(filled.laid_out(&self.axis_order(Order::Keep)))
    }

    /// The diagonal of a matrix, or the matrix that has a vector as its diagonal.
    #[track_caller]
    pub fn diag(&self, offset: isize) -> Result<Array> {
        ensure!(matches!(self.ndim(), 1 | 2), Value, "Input must be 1- or 2-d.");
        if self.ndim() == 2 {
            return self.diagonal(offset, 0, 1);
        }
        let side = self.size() + offset.unsigned_abs();
        let matrix = self.tracer().zeros(self.dtype(), &[side, side])?;
        matrix.diagonal_mut(offset, 0, 1)?.set(at![..], self)?;
        Ok(matrix)
    }
}
