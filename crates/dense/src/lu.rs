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
pub(crate) fn lu<V: Vector>(
    a: Matrix<'_, V::Element>,
    pivots: &mut [usize],
    workspace: &mut Workspace,
) {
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
    if n <= 8 || (n <= LEAF_COLUMNS && m * n * size_of::<V::Element>() <= LEAF_BYTES) {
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

/// Subtracts the earlier steps' terms from column `step`, from the diagonal down.
#[inline(always)]
fn update_column<V: Vector>(a: Matrix<'_, V::Element>, step: usize) {
    assert!(a.has_gapless_columns() && step < a.columns() && step < a.rows());
    if step == 0 {
        return;
    }
    let head = (a.rows() - step) % V::LANES;
    let mut row = step + head;
    // SAFETY: the head and the whole vectors after it end at the last row.
    unsafe {
        if head > 0 {
            update_vectors::<V, 1>(a, step, step, head);
        }
        while row + 4 * V::LANES <= a.rows() {
            update_vectors::<V, 4>(a, step, row, V::LANES);
            row += 4 * V::LANES;
        }
        while row < a.rows() {
            update_vectors::<V, 1>(a, step, row, V::LANES);
            row += V::LANES;
        }
    }
}

/// # Safety
/// `a` has gapless columns, more than `step` of them, and in each `COUNT` vectors of `lanes`
/// elements from `row` on.
#[inline(always)]
unsafe fn update_vectors<V: Vector, const COUNT: usize>(
    a: Matrix<'_, V::Element>,
    step: usize,
    row: usize,
    lanes: usize,
) {
    let (top, mut sums) = (a.address(0, step), [V::zero(); COUNT]);
    // SAFETY: the caller vouches for the vectors, and the factors lie above the diagonal.
    unsafe {
        for left in 0..step {
            let (terms, factor) = (a.address(0, left).add(row), V::splat(*top.add(left)));
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add_product(V::load_up_to(terms.add(i * V::LANES), lanes), factor);
            }
        }
        for (i, sum) in sums.into_iter().enumerate() {
            let place = top.add(row + i * V::LANES);
            let rest = V::load_up_to(place, lanes).sub_product(sum, V::splat(Element::ONE));
            rest.store_up_to(place, lanes);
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
        let (top, head, scale) = (column.address(0, 0), column.rows() % V::LANES, V::splat(scale));
        // SAFETY: the head and the whole vectors after it end at the last row.
        unsafe {
            V::load_first(top, head).mul(scale).store_first(top, head);
            for vector in 0..column.rows() / V::LANES {
                let place = top.add(head + vector * V::LANES);
                V::load(place).mul(scale).store(place);
            }
        }
    } else if pivot != Element::ZERO {
        column.fill_with(|row, _| column.get(row, 0).over(pivot));
    }
}
