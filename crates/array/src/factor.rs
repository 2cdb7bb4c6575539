//! Inverses, determinants, factorisations and least squares. All but the last take stacks.

use partita_base::{DType, Failure, Triangle};
use partita_ir::{Linalg, Op};

use crate::error::{ensure, error};
use crate::linalg::linalg_type;
use crate::promote::widest;
use crate::{Array, Over, Result, at};

/// The factors of `u @ diag(s) @ vh`. The singular values descend.
#[derive(Clone, Debug)]
pub struct Svd {
    /// The left singular vectors, as columns.
    pub u: Array,
    /// The singular values.
    pub s: Array,
    /// The right singular vectors, as conjugated rows.
    pub vh: Array,
}

/// What NumPy's `lstsq` gives.
#[derive(Clone, Debug)]
pub struct LeastSquares {
    /// The best fit of least norm.
    pub solution: Array,
    /// The squared error of each column, for a tall matrix. NumPy gives none if the rank is not
    /// full, so a run that uses them then fails.
    pub residuals: Array,
    /// The rank of the matrix.
    pub rank: Array,
    /// Those of the matrix, descending.
    pub singular_values: Array,
}

impl Array {
    #[track_caller]
    fn factored<const N: usize>(&self, kind: Linalg) -> Result<[Array; N]> {
        self.tracer().note_caller();
        self.matrix_shape()?;
        let results = self.tracer().emit_all(Op::Linalg(kind), &[&self.cast(self.mean_type())?])?;
        results.try_into().map_err(|_| error!(Value, "{kind:?} does not have {N} results"))
    }

    #[track_caller]
    fn identity(&self, dtype: DType) -> Result<Array> {
        let side = self.square_side()?;
        self.tracer().eye(dtype, side, side, 0)
    }

    /// The inverse. The run fails if the matrix is singular.
    #[track_caller]
    pub fn inv(&self) -> Result<Array> {
        self.solve(&self.identity(self.mean_type())?)
    }

    /// The product of `exponent` copies of the matrix, or of its inverse.
    #[track_caller]
    pub fn matrix_power(&self, exponent: isize) -> Result<Array> {
        self.square_side()?;
        if exponent == 0 {
            return self.identity(self.dtype())?.broadcast_to(self.shape())?.copy();
        }
        let base = if exponent < 0 { self.inv()? } else { self.clone() };
        let (exponent, mut power) = (exponent.unsigned_abs(), base.clone());
        for bit in (0..exponent.ilog2()).rev() {
            power = power.matmul(&power)?;
            if exponent >> bit & 1 == 1 {
                power = power.matmul(&base)?;
            }
        }
        Ok(power)
    }

    /// The determinant's sign and the logarithm of its magnitude, in double precision.
    #[track_caller]
    fn wide_slogdet(&self) -> Result<[Array; 2]> {
        let (side, tracer, last) = (self.square_side()?, self.tracer(), Over::axis(-1));
        let [factors, pivots] = self.in_double()?.factored(Linalg::Lu)?;
        let diagonal = factors.diagonal(0, -2, -1)?;
        let swaps = tracer.select(pivots.eq(tracer.arange(side)?)?, 1.0, -1.0)?;
        // NumPy counts a real NaN as positive.
        let signs = match diagonal.dtype().is_complex() {
            true => diagonal.sign()?,
            false => tracer.select(diagonal.isnan()?, 1.0, diagonal.sign()?)?,
        };
        Ok([(signs * swaps)?.prod(&last)?, diagonal.abs()?.log()?.sum(&last)?])
    }

    /// The determinant's sign and the logarithm of its magnitude.
    #[track_caller]
    pub fn slogdet(&self) -> Result<[Array; 2]> {
        let ([sign, logarithm], dtype) = (self.wide_slogdet()?, self.mean_type());
        Ok([sign.cast(dtype)?, logarithm.cast(dtype.real())?])
    }

    /// The determinant. Logarithms keep the partial products from overflowing.
    #[track_caller]
    pub fn det(&self) -> Result<Array> {
        let [sign, logarithm] = self.wide_slogdet()?;
        (sign * logarithm.exp()?)?.cast(self.mean_type())
    }

    /// `q` and `r`. With `complete`, `q` is square.
    #[track_caller]
    pub fn qr(&self, complete: bool) -> Result<[Array; 2]> {
        self.factored(Linalg::Qr { complete })
    }

    /// A square matrix that has `triangle` of this Hermitian one in its lower triangle.
    fn as_lower(&self, triangle: Triangle) -> Result<Array> {
        self.square_side()?;
        if triangle == Triangle::Lower { Ok(self.clone()) } else { self.adjoint() }
    }

    /// The ascending eigenvalues, and the eigenvectors as columns, from one triangle of a
    /// Hermitian matrix.
    #[track_caller]
    pub fn eigh(&self, triangle: Triangle) -> Result<[Array; 2]> {
        self.as_lower(triangle)?.factored(Linalg::Eigh { vectors: true })
    }

    /// The eigenvalues of [`Array::eigh`].
    #[track_caller]
    pub fn eigvalsh(&self, triangle: Triangle) -> Result<Array> {
        let [values] = self.as_lower(triangle)?.factored(Linalg::Eigh { vectors: false })?;
        Ok(values)
    }

    /// The singular value decomposition. With `full`, `u` and `vh` are square.
    #[track_caller]
    pub fn svd(&self, full: bool) -> Result<Svd> {
        let [s, u, vh] = self.factored(Linalg::Svd { vectors: true, full })?;
        Ok(Svd { u, s, vh })
    }

    /// The singular values, descending.
    #[track_caller]
    pub fn svdvals(&self) -> Result<Array> {
        let [values] = self.factored(Linalg::Svd { vectors: false, full: false })?;
        Ok(values)
    }

    /// The pseudo-inverse, without the singular values up to `cutoff` times the largest.
    #[track_caller]
    pub fn pinv(&self, cutoff: &Array) -> Result<Array> {
        let svd = self.svd(false)?;
        svd.solve(&svd.significant(cutoff)?, &svd.u.adjoint()?)
    }

    /// The shortest `x` that minimises the norm of `self @ x - b`. Singular values up to `cutoff`
    /// times the largest count as zero.
    #[track_caller]
    pub fn lstsq(&self, b: &Array, cutoff: &Array) -> Result<LeastSquares> {
        let dtype = linalg_type(&[self, b]);
        // NumPy's cutoff is that of double precision, whatever the operands are.
        let (a, targets) = (self.cast(widest(dtype))?, b.cast(widest(dtype))?);
        let targets = if b.ndim() == 1 { targets.expand_dims(&[1])? } else { targets };
        ensure!(a.ndim() == 2 && targets.ndim() == 2, LinAlg, "Array must be two-dimensional");
        let [rows, columns] = a.matrix_shape()?;
        ensure!(rows == targets.shape()[0], LinAlg, "Incompatible dimensions");

        let svd = a.svd(false)?;
        let significant = svd.significant(cutoff)?;
        let rank = significant.sum(&Over::all())?.cast(DType::I32)?;
        let solution = svd.solve(&significant, &svd.u.adjoint()?.matmul(&targets)?)?;
        let mut residuals = self.tracer().zeros(dtype.real(), &[0])?;
        if rows > columns {
            let errors = (a.matmul(&solution)? - targets)?.abs_squared()?;
            residuals = errors.sum(&Over::axis(0))?.cast(dtype.real())?;
            let message = "lstsq has no residuals, since the matrix does not have full rank; \
                           compute them as `a @ x - b`";
            residuals.check_if_used(&rank.lt(columns)?, Failure::BadValue(message.into()))?;
        }
        let solution = if b.ndim() == 1 { solution.squeeze(Some(&[1]))? } else { solution };
        let (solution, singular_values) = (solution.cast(dtype)?, svd.s.cast(dtype.real())?);
        Ok(LeastSquares { solution, residuals, rank, singular_values })
    }

    /// Solves with one triangle of this matrix. The run fails if its diagonal holds a zero.
    #[track_caller]
    pub fn solve_triangular(&self, b: &Array, triangle: Triangle, unit: bool) -> Result<Array> {
        let x = self.solve_by(Linalg::TriangularSolve { triangle, unit_diagonal: unit }, b)?;
        if !unit && x.size() > 0 {
            self.tracer().check(&self.diagonal(0, -2, -1)?.eq(0)?, Failure::Singular)?;
        }
        Ok(x)
    }

    /// The packed factors of a square matrix, and the row that was swapped at each step.
    #[doc(hidden)]
    #[track_caller]
    pub fn lu_factor(&self) -> Result<[Array; 2]> {
        self.square_side()?;
        self.factored(Linalg::Lu)
    }

    /// Solves for the columns of `b` with what [`Array::lu_factor`] gave.
    #[doc(hidden)]
    #[track_caller]
    pub fn lu_solve(&self, pivots: &Array, b: &Array) -> Result<Array> {
        self.tracer().note_caller();
        self.tracer().emit(Op::Linalg(Linalg::LuSolve), &[self, &pivots.cast(DType::I64)?, b])
    }

    /// As [`Array::solve_triangular`], but a zero on the diagonal only gives infinities.
    #[doc(hidden)]
    #[track_caller]
    pub fn substitute(&self, b: &Array, triangle: Triangle, unit: bool) -> Result<Array> {
        self.solve_by(Linalg::TriangularSolve { triangle, unit_diagonal: unit }, b)
    }

    /// Solves for the columns of `b` with the matrix whose diagonals are the rows of this one, the
    /// last `below` of them under the main one. The run fails if it is singular.
    #[doc(hidden)]
    #[track_caller]
    pub fn solve_banded(&self, b: &Array, below: usize) -> Result<Array> {
        self.tracer().note_caller();
        self.tracer().emit(Op::Linalg(Linalg::BandedSolve { below }), &[self, b])
    }

    /// Solves with the matrix whose Cholesky factor lies in one triangle of this one.
    #[track_caller]
    pub fn cho_solve(&self, b: &Array, triangle: Triangle) -> Result<Array> {
        let kind = |triangle| Linalg::TriangularSolve { triangle, unit_diagonal: false };
        let lower = self.as_lower(triangle)?;
        let upper = if triangle == Triangle::Upper { self.clone() } else { self.adjoint()? };
        let columns = if b.ndim() == 1 { b.expand_dims(&[1])? } else { b.clone() };
        let half = lower.solve_by(kind(Triangle::Lower), &columns)?;
        let x = upper.solve_by(kind(Triangle::Upper), &half)?;
        if b.ndim() == 1 { x.squeeze(Some(&[-1])) } else { Ok(x) }
    }
}

impl Svd {
    /// Which singular values exceed `cutoff` times the largest.
    fn significant(&self, cutoff: &Array) -> Result<Array> {
        let largest = self.s.get(at![crate::Index::Ellipsis, ..1])?;
        self.s.gt((cutoff.expand_dims(&[-1])? * largest)?)
    }

    /// Finishes a solve whose right side has been multiplied by the adjoint of `u`.
    fn solve(&self, significant: &Array, projected: &Array) -> Result<Array> {
        let reciprocals = self.s.tracer().select(significant, (1.0 / &self.s)?, 0.0)?;
        self.vh.adjoint()?.matmul(&(reciprocals.expand_dims(&[-1])? * projected)?)
    }
}
