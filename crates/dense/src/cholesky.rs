//! Cholesky factorisation, by recursion on the diagonal.

use crate::copy::copy;
use crate::product::matmul;
use crate::solve::solve_lower;
use crate::vector::Vector;
use crate::{Element, Matrix, Product, Workspace};

/// The largest matrix that is factored column by column.
const LEAF_SIDE: usize = 32;
/// The widest panel, which bounds the scratch memory.
const PANEL: usize = 256;

/// A diagonal element of the factor would be zero or imaginary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotPositiveDefinite;

/// Replaces the lower triangle with its factor, and the rest with zeros.
/// A NaN spreads through the factor and is no error, as in NumPy.
pub(crate) fn cholesky<V: Vector>(
    a: Matrix<'_, V::Element>,
    workspace: &mut Workspace,
) -> Result<(), NotPositiveDefinite> {
    assert!(a.rows() == a.columns());
    factor::<V>(a, workspace)?;
    for row in 0..a.rows() {
        a.block(row..row + 1, row + 1..a.columns()).fill_with(|_, _| Element::ZERO);
    }
    Ok(())
}

fn factor<V: Vector>(
    mut a: Matrix<'_, V::Element>,
    workspace: &mut Workspace,
) -> Result<(), NotPositiveDefinite> {
    while a.rows() > LEAF_SIDE {
        let n = a.rows();
        let half = (n / 2).next_multiple_of(LEAF_SIDE).min(PANEL);
        let (corner, below) = (a.block(0..half, 0..half), a.block(half..n, 0..half));
        a = a.block(half..n, half..n);
        factor::<V>(corner, workspace)?;
        workspace.with_matrix([half, n - half], |adjoint, workspace| {
            copy_adjoint::<V>(below, adjoint);
            solve_lower::<V>(corner, adjoint, false, workspace);
            copy_adjoint::<V>(adjoint, below);
            let how = Product { lower_only: true, ..Product::SUBTRACT };
            matmul::<V>([below, adjoint, a], how, workspace);
        });
    }
    workspace.with_slice(LEAF_SIDE * LEAF_SIDE, |scratch, _| {
        let (n, padded) = (a.rows(), a.rows().next_multiple_of(V::LANES));
        let staged = Matrix::row_major(scratch, n, padded).transposed();
        staged.row_range(n..padded).fill_with(|_, _| Element::ZERO);
        copy::<V>(a, staged.row_range(0..n));
        factor_columns::<V>(staged)?;
        copy::<V>(staged.row_range(0..n), a);
        Ok(())
    })
}

fn copy_adjoint<V: Vector>(from: Matrix<'_, V::Element>, to: Matrix<'_, V::Element>) {
    copy::<V>(from.transposed(), to);
    if V::Element::COMPLEX {
        to.fill_with(|row, column| to.get(row, column).conjugate());
    }
}

/// Factors a matrix whose gapless columns are padded to whole vectors. It leaves anything above
/// the diagonal.
fn factor_columns<V: Vector>(a: Matrix<'_, V::Element>) -> Result<(), NotPositiveDefinite> {
    assert!(a.has_gapless_columns() && a.rows().is_multiple_of(V::LANES));
    V::enter(
        #[inline(always)]
        move || {
            for column in 0..a.columns() {
                let rows = (column / V::LANES * V::LANES..a.rows()).step_by(V::LANES);
                for row in rows.clone() {
                    // SAFETY: a whole vector remains in every column from `row` on.
                    unsafe {
                        let mut rest = V::load(a.address(row, column));
                        for left in 0..column {
                            let factor = V::splat(a.get(column, left).conjugate());
                            rest = rest.sub_product(V::load(a.address(row, left)), factor);
                        }
                        rest.store(a.address(row, column));
                    }
                }
                let square = a.get(column, column).real();
                if square <= 0.0 {
                    return Err(NotPositiveDefinite);
                }
                let scale = V::splat(Element::from_real(1.0 / square.sqrt()));
                for place in rows.map(|row| a.address(row, column)) {
                    // SAFETY: as above.
                    unsafe { V::load(place).mul(scale).store(place) };
                }
                a.set(column, column, Element::from_real(square.sqrt()));
            }
            Ok(())
        },
    )
}
