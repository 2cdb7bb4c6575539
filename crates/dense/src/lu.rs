//! LU factorisation with partial pivoting, by recursion on the columns.

use crate::copy::{copy, swap_pair, swap_rows};
use crate::extreme::pivot;
use crate::product::matmul;
use crate::solve::solve_lower;
use crate::vector::Vector;
use crate::{Element, Matrix, Product, Workspace};

/// The widest panel that is moved to column-major scratch, where pivots are cheap to find.
const STAGED_COLUMNS: usize = 32;
/// A panel of up to this many bytes stays in the first-level cache while it is eliminated.
const LEAF_BYTES: usize = 16 << 10;

/// Factors `a`, which is no wider than it is tall. Step `i` swaps rows `i` and `pivots[i]`.
pub fn lu<V: Vector>(a: Matrix<'_, V::Element>, pivots: &mut [usize], workspace: &mut Workspace) {
    assert!(a.rows() >= a.columns() && pivots.len() == a.columns());
    let [m, n] = a.shape();
    if n <= STAGED_COLUMNS && !a.has_gapless_columns() {
        // The columns end on whole vectors, since it is their starts that move down.
        let padded = m.next_multiple_of(V::LANES);
        return workspace.with_matrix([n, padded], |staged, workspace| {
            let staged = staged.transposed().row_range(padded - m..padded);
            copy::<V>(a, staged);
            lu::<V>(staged, pivots, workspace);
            copy::<V>(staged, a);
        });
    }
    if n <= 4 || (n <= STAGED_COLUMNS && m * n * size_of::<V::Element>() <= LEAF_BYTES) {
        return eliminate::<V>(a, pivots);
    }
    let half = (n / 2).next_multiple_of(if n > STAGED_COLUMNS { STAGED_COLUMNS } else { 4 });
    let (left, right) = (a.column_range(0..half), a.column_range(half..n));
    let (left_pivots, right_pivots) = pivots.split_at_mut(half);
    lu::<V>(left, left_pivots, workspace);
    swap_rows::<V>(right, left_pivots);
    let (top, rest, below) =
        (right.row_range(0..half), right.row_range(half..m), left.row_range(half..m));
    solve_lower::<V>(left.row_range(0..half), top, true, workspace);
    matmul::<V>([below, top, rest], Product::SUBTRACT, workspace);
    lu::<V>(rest, right_pivots, workspace);
    swap_rows::<V>(below, right_pivots);
    right_pivots.iter_mut().for_each(|pivot| *pivot += half);
}

/// Gaussian elimination on a panel with gapless columns.
fn eliminate<V: Vector>(a: Matrix<'_, V::Element>, pivots: &mut [usize]) {
    assert!(a.has_gapless_columns());
    V::enter(
        #[inline(always)]
        move || {
            let [m, n] = a.shape();
            for (step, chosen) in pivots.iter_mut().enumerate() {
                // SAFETY: the column is gapless, and nothing writes to it while the slice lives.
                let column = unsafe { std::slice::from_raw_parts(a.address(step, step), m - step) };
                *chosen = step + pivot::<V>(column);
                let diagonal = a.get(*chosen, step);
                swap_pair::<V>(a, step, *chosen);
                let rest = a.block(step..m, step..n);
                let scale = diagonal.reciprocal().unwrap_or_else(|| divide_column(rest));
                subtract_outer_product::<V>(rest, scale);
            }
        },
    );
}

/// Divides the first column by a pivot with no reciprocal, unless it is zero. Gives the scale
/// that remains to be applied.
#[cold]
fn divide_column<T: Element>(a: Matrix<'_, T>) -> T {
    let diagonal = a.get(0, 0);
    if diagonal != T::ZERO {
        (1..a.rows()).for_each(|row| a.set(row, 0, a.get(row, 0).over(diagonal)));
    }
    T::ONE
}

/// Scales the first column below the diagonal, and subtracts its product with the first row.
#[inline(always)]
fn subtract_outer_product<V: Vector>(a: Matrix<'_, V::Element>, scale: V::Element) {
    let head = (a.rows() - 1) % V::LANES;
    // SAFETY: the columns are gapless, and the head and the whole vectors end at their last row.
    unsafe {
        if head > 0 {
            update_rows::<V>(a, scale, 1, head);
        }
        let mut row = 1 + head;
        while row < a.rows() {
            update_rows::<V>(a, scale, row, V::LANES);
            row += V::LANES;
        }
    }
}

/// # Safety
/// `a` has gapless columns with `count` rows, at most a vector, from `first` on.
#[inline(always)]
unsafe fn update_rows<V: Vector>(
    a: Matrix<'_, V::Element>,
    scale: V::Element,
    first: usize,
    count: usize,
) {
    // SAFETY: the caller vouches for these rows of every column.
    unsafe {
        let place = a.address(0, 0).add(first);
        let multipliers = V::load_up_to(place, count).mul(V::splat(scale));
        multipliers.store_up_to(place, count);
        for column in 1..a.columns() {
            let top = a.address(0, column);
            // Unfused, so that a row which is a multiple of another more often cancels exactly.
            let change = multipliers.mul(V::splat(-*top));
            V::load_up_to(top.add(first), count).add(change).store_up_to(top.add(first), count);
        }
    }
}
