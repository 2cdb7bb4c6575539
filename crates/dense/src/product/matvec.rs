//! Products of a matrix and a vector, which read the matrix once and in the order of its memory.

use super::{Product, with_staged};
use crate::matrix::chunks;
use crate::vector::{Vector, prefetch};
use crate::{Element, Matrix, Workspace};

/// The longest run of a vector that is worked on at once. It bounds both the cache that the
/// vector takes and the length of each running sum.
const RUN: usize = 2048;

/// How many rows or columns of the matrix are read together.
const GROUP: usize = 4;

/// How far ahead of the current element to prefetch, in a matrix of gapless `lines`.
///
/// Short lines are too short for the CPU to predict, and callers walk on through the same array.
#[inline(always)]
fn lookahead<T: Copy>(lines: Matrix<'_, T>) -> isize {
    let groups = (4096 / (GROUP * lines.columns() * size_of::<T>())).min(16) + 1;
    (groups * GROUP) as isize * lines.row_stride()
}

/// Multiplies a non-empty `a` by the column `x` into the column `y`.
pub(super) fn matvec<V: Vector>(
    [a, x, y]: [Matrix<'_, V::Element>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    let by_columns = !a.has_gapless_rows() || a.columns() == 1;
    let by_columns = by_columns && a.has_gapless_columns() && a.rows() > 1;
    let stage_a = !by_columns && !a.has_gapless_rows();
    for inner in chunks(a.columns(), RUN) {
        let how = how.continued(inner.start);
        let (a, x) = (a.column_range(inner.clone()), x.row_range(inner).transposed());
        if by_columns {
            for rows in chunks(a.rows(), RUN) {
                let (a, y) = (a.row_range(rows.clone()), y.row_range(rows));
                sum_columns::<V>([a, x, y], how, workspace);
            }
            continue;
        }
        with_staged::<V>(x, !x.has_gapless_rows(), workspace, |x, workspace| {
            for rows in chunks(a.rows(), if stage_a { 16 } else { a.rows() }) {
                let (a, y) = (a.row_range(rows.clone()), y.row_range(rows));
                with_staged::<V>(a, stage_a, workspace, |a, _| dot_rows::<V>([a, x, y], how));
            }
        });
    }
}

#[inline(always)]
fn deliver<T: Element>(sum: T, y: Matrix<'_, T>, row: usize, how: Product) {
    let signed = sum * how.sign();
    y.set(row, 0, if how.accumulate { y.get(row, 0) + signed } else { signed });
}

/// `a` has gapless rows, as has the single row `x`.
fn dot_rows<V: Vector>([a, x, y]: [Matrix<'_, V::Element>; 3], how: Product) {
    V::enter(
        #[inline(always)]
        move || {
            let (grouped, ahead) = (a.rows() / GROUP * GROUP, lookahead(a));
            for row in (0..grouped).step_by(GROUP) {
                let sums = dots::<V, GROUP, 2>(a.row_range(row..row + GROUP), x, ahead);
                for (i, sum) in sums.into_iter().enumerate() {
                    deliver(sum, y, row + i, how);
                }
            }
            for row in grouped..a.rows() {
                deliver(dots::<V, 1, 4>(a.row_range(row..row + 1), x, 0)[0], y, row, how);
            }
        },
    );
}

/// The product of each of `ROWS` gapless rows with `x`, in `CHAINS` independent sums each.
#[inline(always)]
fn dots<V: Vector, const ROWS: usize, const CHAINS: usize>(
    a: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    ahead: isize,
) -> [V::Element; ROWS] {
    let len = a.columns();
    assert!(a.rows() == ROWS && x.shape() == [1, len]);
    assert!(a.has_gapless_rows() && x.has_gapless_rows());
    let mut sums = [[V::zero(); ROWS]; CHAINS];
    let mut done = 0;
    while done + CHAINS * V::LANES <= len {
        for chain in &mut sums {
            // SAFETY: a whole vector remains.
            unsafe { add_terms(chain, a, x, done, V::LANES, ahead) };
            done += V::LANES;
        }
    }
    while done < len {
        // SAFETY: this many elements remain.
        unsafe { add_terms(&mut sums[0], a, x, done, len - done, ahead) };
        done += V::LANES;
    }
    let mut totals = [V::Element::ZERO; ROWS];
    for (i, total) in totals.iter_mut().enumerate() {
        let mut sum = sums[0][i];
        for chain in &sums[1..] {
            sum = sum.add(chain[i]);
        }
        *total = sum.fold(V::add).first_lane();
    }
    totals
}

/// # Safety
/// `a` has `ROWS` rows, and both have gapless rows with `count` elements from `start` on.
#[inline(always)]
unsafe fn add_terms<V: Vector, const ROWS: usize>(
    sums: &mut [V; ROWS],
    a: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    start: usize,
    count: usize,
    ahead: isize,
) {
    // SAFETY: the caller vouches for these elements.
    unsafe {
        let factor = V::load_up_to(x.address(0, 0).add(start), count);
        for (i, sum) in sums.iter_mut().enumerate() {
            let place = a.address(i, 0).add(start);
            prefetch(place.wrapping_offset(ahead));
            *sum = sum.add_product(factor, V::load_up_to(place, count));
        }
    }
}

/// Adds up the gapless columns of `a`, each times its element of the single row `x`.
fn sum_columns<V: Vector>(
    [a, x, y]: [Matrix<'_, V::Element>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    let lines = a.transposed();
    workspace.with_slice(a.rows().next_multiple_of(V::LANES), |sums, _| {
        V::enter(
            #[inline(always)]
            move || {
                sums.fill(V::Element::ZERO);
                let (grouped, ahead) = (lines.rows() / GROUP * GROUP, lookahead(lines));
                for line in (0..grouped).step_by(GROUP) {
                    add_lines::<V, GROUP>(sums, lines, x, line, ahead);
                }
                for line in grouped..lines.rows() {
                    add_lines::<V, 1>(sums, lines, x, line, ahead);
                }
                for (row, &sum) in sums[..y.rows()].iter().enumerate() {
                    deliver(sum, y, row, how);
                }
            },
        );
    });
}

/// Adds `COUNT` gapless rows of `lines` from `first` on, each times its element of `x`.
#[inline(always)]
fn add_lines<V: Vector, const COUNT: usize>(
    sums: &mut [V::Element],
    lines: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    first: usize,
    ahead: isize,
) {
    let (lines, len) = (lines.row_range(first..first + COUNT), lines.columns());
    assert!(lines.has_gapless_rows() && sums.len() >= len.next_multiple_of(V::LANES));
    let mut factors = [V::zero(); COUNT];
    for (i, factor) in factors.iter_mut().enumerate() {
        *factor = V::splat(x.get(0, first + i));
    }
    for part in chunks(len, V::LANES) {
        // SAFETY: the part lies inside each line, and `sums` is padded to whole vectors.
        unsafe {
            let mut sum = V::load(sums.as_ptr().add(part.start));
            for (i, &factor) in factors.iter().enumerate() {
                let place = lines.address(i, 0).add(part.start);
                prefetch(place.wrapping_offset(ahead));
                sum = sum.add_product(factor, V::load_up_to(place, part.len()));
            }
            sum.store(sums.as_mut_ptr().add(part.start));
        }
    }
}
