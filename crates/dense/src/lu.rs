//! LU factorisation with partial pivoting, by recursion on the columns.

use crate::copy::{copy, swap_pair, swap_rows};
use crate::extreme::pivot;
use crate::product::matmul;
use crate::solve::solve_lower;
use crate::vector::Vector;
use crate::{Element, Matrix, Product, Workspace};

/// The widest panel that is moved to column-major scratch, where pivots are cheap to find.
const STAGED_COLUMNS: usize = 32;
/// The widest panel that is eliminated column by column.
const LEAF_COLUMNS: usize = 16;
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
    if n <= 4 || (n <= LEAF_COLUMNS && m * n * size_of::<V::Element>() <= LEAF_BYTES) {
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

/// Crout's elimination on a panel with gapless columns.
///
/// Each element's terms are summed before they are subtracted, as in OpenBLAS. So the small
/// singular matrices that give NumPy a pivot of exactly zero nearly always give one here.
fn eliminate<V: Vector>(a: Matrix<'_, V::Element>, pivots: &mut [usize]) {
    let [m, n] = a.shape();
    assert!(a.has_gapless_columns() && m >= n && pivots.len() == n);
    V::enter(
        #[inline(always)]
        move || {
            for (step, chosen) in pivots.iter_mut().enumerate() {
                update_column::<V>(a, step);
                // SAFETY: the column is gapless, and nothing writes to it while the slice lives.
                let column = unsafe { std::slice::from_raw_parts(a.address(step, step), m - step) };
                *chosen = step + pivot::<V>(column);
                let diagonal = a.get(*chosen, step);
                swap_pair::<V>(a, step, *chosen);
                divide::<V>(a.block(step + 1..m, step..step + 1), diagonal);
                update_row::<V>(a, step);
            }
        },
    );
}

/// Cuts `start..end` into whole vectors, after a shorter first part if some elements remain.
#[inline(always)]
fn parts<V: Vector>(mut start: usize, end: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        let part = (start, (end - start).checked_sub(1)? % V::LANES + 1);
        start += part.1;
        Some(part)
    })
}

/// Subtracts the earlier steps' terms from column `step`, from the diagonal down.
#[inline(always)]
fn update_column<V: Vector>(a: Matrix<'_, V::Element>, step: usize) {
    assert!(a.has_gapless_columns() && step < a.columns() && step < a.rows());
    if step == 0 {
        return;
    }
    let (factors, stride) = (a.address(0, step), a.column_stride());
    for (row, count) in parts::<V>(step, a.rows()) {
        // SAFETY: these rows lie inside every column, and the factors above the diagonal.
        unsafe {
            let mut sum = V::zero();
            for left in 0..step {
                let terms = a.address(0, 0).add(row).offset(left as isize * stride);
                sum = sum.add_product(V::load_up_to(terms, count), V::splat(*factors.add(left)));
            }
            let place = factors.add(row);
            let rest = V::load_up_to(place, count).sub_product(sum, V::splat(Element::ONE));
            rest.store_up_to(place, count);
        }
    }
}

/// Subtracts the earlier steps' terms from row `step`, right of the diagonal.
#[inline(always)]
fn update_row<V: Vector>(a: Matrix<'_, V::Element>, step: usize) {
    assert!(a.has_gapless_columns() && step < a.columns() && step < a.rows());
    for column in step + 1..a.columns() {
        let (top, mut sum) = (a.address(0, column), V::zero());
        // SAFETY: no index is above `step`, but for the column's own.
        unsafe {
            for left in 0..step {
                sum = sum.add_product(V::splat(*a.address(step, left)), V::splat(*top.add(left)));
            }
            *top.add(step) = *top.add(step) - sum.first_lane();
        }
    }
}

/// Divides a gapless column by a pivot, unless that is zero.
#[inline(always)]
fn divide<V: Vector>(column: Matrix<'_, V::Element>, pivot: V::Element) {
    assert!(column.has_gapless_columns() && column.columns() == 1);
    if let Some(scale) = pivot.reciprocal() {
        for (row, count) in parts::<V>(0, column.rows()) {
            // SAFETY: these rows lie inside the column.
            unsafe {
                let place = column.address(0, 0).add(row);
                V::load_up_to(place, count).mul(V::splat(scale)).store_up_to(place, count);
            }
        }
    } else if pivot != Element::ZERO {
        column.fill_with(|row, _| column.get(row, 0).over(pivot));
    }
}
