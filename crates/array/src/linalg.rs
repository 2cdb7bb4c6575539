//! Matrix products, solves and the Cholesky factor.

use partita_base::{DType, Shape};
use partita_ir::{Linalg, Op};

use crate::axes::broadcast_shapes;
use crate::error::{ensure, tuple};
use crate::promote::widest;
use crate::{Array, Result, promote_types};

/// The type in which `numpy.linalg` works on these arrays. It takes integers as `float64`.
pub(crate) fn linalg_type(arrays: &[&Array]) -> DType {
    arrays.iter().map(|array| array.mean_type()).fold(DType::F32, promote_types)
}

/// Two stacks of matrices, converted to `dtype` and broadcast to common batch axes.
pub(crate) fn common_batch(a: &Array, b: &Array, dtype: DType) -> Result<[Array; 2]> {
    let batch = broadcast_shapes(&[&a.shape()[..a.ndim() - 2], &b.shape()[..b.ndim() - 2]])?;
    let spread = |x: &Array| {
        let shape: Shape = batch.iter().chain(&x.shape()[x.ndim() - 2..]).copied().collect();
        x.cast(dtype)?.broadcast_to(&shape)
    };
    Ok([spread(a)?, spread(b)?])
}

impl Array {
    /// The rows and columns of a stack of matrices.
    pub(crate) fn matrix_shape(&self) -> Result<[usize; 2]> {
        let ndim = self.ndim();
        ensure!(
            ndim >= 2,
            LinAlg,
            "{ndim}-dimensional array given. Array must be at least two-dimensional"
        );
        Ok([self.shape()[ndim - 2], self.shape()[ndim - 1]])
    }

    /// The side of a stack of square matrices.
    pub(crate) fn square_side(&self) -> Result<usize> {
        let [rows, columns] = self.matrix_shape()?;
        ensure!(rows == columns, LinAlg, "Last 2 dimensions of the array must be square");
        Ok(rows)
    }

    /// NumPy's `@`: vectors count as rows on the left and columns on the right, and stacks broadcast.
    #[track_caller]
    pub fn matmul(&self, other: &Array) -> Result<Array> {
        self.tracer().note_caller();
        ensure!(
            self.ndim().min(other.ndim()) > 0,
            Value,
            "matmul: an operand does not have enough dimensions"
        );
        let a = if self.ndim() == 1 { self.expand_dims(&[0])? } else { self.clone() };
        let b = if other.ndim() == 1 { other.expand_dims(&[1])? } else { other.clone() };
        let (columns, rows) = (a.matrix_shape()?[1], b.matrix_shape()?[0]);
        ensure!(
            columns == rows,
            Value,
            "matmul: shapes {} and {} have a mismatch in their core dimension (size {rows} is \
             different from {columns})",
            tuple(self.shape()),
            tuple(other.shape())
        );
        let [a, b] = common_batch(&a, &b, promote_types(a.dtype(), b.dtype()))?;
        let product = self.tracer().emit(Op::MatMul, &[&a, &b])?;
        let added = [(self, -2), (other, -1)].into_iter().filter(|(x, _)| x.ndim() == 1);
        let added: Vec<isize> = added.map(|(_, axis)| axis).collect();
        Ok(product.squeeze(Some(&added))?.into_result())
    }

    /// The `x` for which `self @ x` is `b`. The run fails if the matrix is singular.
    #[track_caller]
    pub fn solve(&self, b: &Array) -> Result<Array> {
        self.solve_by(Linalg::Solve, b)
    }

    /// Records a solve of the given kind. `b` is one vector or a stack of matrices.
    #[track_caller]
    pub(crate) fn solve_by(&self, kind: Linalg, b: &Array) -> Result<Array> {
        self.tracer().note_caller();
        let side = self.square_side()?;
        let columns = if b.ndim() == 1 { b.expand_dims(&[1])? } else { b.clone() };
        ensure!(
            columns.matrix_shape().is_ok_and(|[rows, _]| rows == side),
            Value,
            "solve: shapes {} and {} have a mismatch in their core dimension",
            tuple(self.shape()),
            tuple(b.shape())
        );
        // NumPy solves in double precision. Triangular solves are SciPy's, which does not.
        let dtype = linalg_type(&[self, b]);
        let working = if kind == Linalg::Solve { widest(dtype) } else { dtype };
        let [a, columns] = common_batch(self, &columns, working)?;
        let x = self.tracer().emit(Op::Linalg(kind), &[&a, &columns])?.cast(dtype)?;
        if b.ndim() == 1 { x.squeeze(Some(&[-1])) } else { Ok(x) }
    }

    /// The lower Cholesky factor. The run fails if the matrix is not positive definite.
    #[track_caller]
    pub fn cholesky(&self) -> Result<Array> {
        self.tracer().note_caller();
        self.square_side()?;
        self.tracer()
            .emit(Op::Linalg(Linalg::Cholesky), &[&self.in_double()?])?
            .cast(self.mean_type())
    }

    /// The array in the precision in which NumPy factorises, whatever it returns.
    pub(crate) fn in_double(&self) -> Result<Array> {
        self.cast(widest(self.mean_type()))
    }
}
