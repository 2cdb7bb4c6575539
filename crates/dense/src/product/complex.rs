//! Complex products as real ones.
//!
//! A gapless complex row is a real row of twice the length. So `c = a @ b` is the real product of
//! `a` with a matrix that has two rows for each row of `b`: that row, and `i` times that row.

use num_complex::Complex64;

use super::{Product, is_trivial};
use crate::matrix::chunks;
use crate::{Dense, Element, Matrix, Workspace};

/// The elements in the block of `b` that is doubled at once, and its greatest width.
const BLOCK: usize = WIDTH * WIDTH;
const WIDTH: usize = 128;

pub(crate) fn complex_matmul<T: Element>(
    operands: [Matrix<'_, T>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    if const { size_of::<T>() == size_of::<Complex64>() } {
        multiply::<T, f64>(operands, how, workspace);
    } else {
        multiply::<T, f32>(operands, how, workspace);
    }
}

/// `R` is the type of each part of a `T`.
fn multiply<T: Element, R: Dense>(
    [mut a, mut b, mut c]: [Matrix<'_, T>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    if is_trivial([a, b, c], how) {
        return;
    }
    // Doubling `b` costs the same however few rows use it, but less than transposing it.
    let lies_by_rows = c.rows() > 1 && b.has_gapless_rows() && c.has_gapless_rows();
    let prefers_columns = c.columns() > c.rows() && c.rows() < 8 && !lies_by_rows
        || !c.has_gapless_rows() && c.has_gapless_columns() && c.columns() >= 8;
    if prefers_columns && !how.lower_only {
        (a, b, c) = (b.transposed(), a.transposed(), c.transposed());
    }
    if c.columns() == 1 && !a.has_gapless_rows() && a.has_gapless_columns() {
        return sum_columns::<T, R>([a, b, c], how, workspace);
    }
    let depth = if a.has_gapless_rows() { BLOCK / b.columns().clamp(16, WIDTH) } else { WIDTH };
    with_gapless_rows(c, true, workspace, &mut |c, workspace| {
        for inner in chunks(a.columns(), depth) {
            let (a, b) = (a.column_range(inner.clone()), b.row_range(inner.clone()));
            with_gapless_rows(a, false, workspace, &mut |a, workspace| {
                multiply_blocks::<T, R>([a, b, c], how.continued(inner.start), workspace);
            });
        }
    });
}

fn times_i<T: Element>(z: T) -> T {
    T::narrow(Complex64::new(-z.widen().im, z.real()))
}

/// Adds up the gapless columns of `a`, times the real parts of `x` and times its imaginary parts.
fn sum_columns<T: Element, R: Dense>(
    [a, x, y]: [Matrix<'_, T>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    workspace.with_matrix::<T, ()>([2, a.rows()], |sums, workspace| {
        let operands = [parts(x).transposed(), parts(a.transposed()), parts(sums)];
        (R::routines().matmul)(
            operands,
            Product { negate: how.negate, ..Product::STORE },
            workspace,
        );
        y.fill_with(|row, _| {
            let sum = sums.get(0, row) + times_i(sums.get(1, row));
            if how.accumulate { y.get(row, 0) + sum } else { sum }
        });
    });
}

fn with_gapless_rows<T: Element>(
    matrix: Matrix<'_, T>,
    written: bool,
    workspace: &mut Workspace,
    body: &mut dyn FnMut(Matrix<'_, T>, &mut Workspace),
) {
    if matrix.has_gapless_rows() {
        return body(matrix, workspace);
    }
    workspace.with_matrix(matrix.shape(), |staged, workspace| {
        staged.fill_with(|i, j| matrix.get(i, j));
        body(staged, workspace);
        if written {
            matrix.fill_with(|i, j| staged.get(i, j));
        }
    });
}

/// `a` and `c` have gapless rows.
fn multiply_blocks<T: Element, R: Dense>(
    [a, b, c]: [Matrix<'_, T>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    for columns in chunks(b.columns(), WIDTH) {
        let rows = if how.lower_only { columns.start.min(c.rows()) } else { 0 }..c.rows();
        let (a, c) = (a.row_range(rows.clone()), c.block(rows, columns.clone()));
        let b = b.column_range(columns);
        workspace.with_matrix([2 * b.rows(), b.columns()], |doubled, workspace| {
            for row in 0..b.rows() {
                let [same, turned] = [2 * row, 2 * row + 1].map(|at| doubled.row_range(at..at + 1));
                same.fill_with(|_, column| b.get(row, column));
                turned.fill_with(|_, column| times_i(same.get(0, column)));
            }
            let how = Product { lower_only: false, ..how };
            (R::routines().matmul)([a, doubled, c].map(parts), how, workspace);
        });
    }
}

/// The real and imaginary parts of a complex matrix with gapless rows, side by side.
fn parts<T: Element, R: Element>(matrix: Matrix<'_, T>) -> Matrix<'_, R> {
    assert!(T::COMPLEX && size_of::<T>() == 2 * size_of::<R>() && matrix.has_gapless_rows());
    let shape = [matrix.rows(), 2 * matrix.columns()];
    // SAFETY: the view covers the same bytes, and any bits make an element.
    unsafe { Matrix::from_raw(matrix.address(0, 0).cast(), shape, [2 * matrix.row_stride(), 1]) }
}
