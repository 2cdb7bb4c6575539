//! Products of a matrix and a vector, which read the matrix once and in the order of its memory.

use super::{Product, with_staged};
use crate::matrix::chunks;
use crate::vector::{Vector, prefetch};
use crate::workspace::LINE;
use crate::{Element, Matrix, Workspace};

/// The longest run of a vector that is worked on at once. It bounds both the cache that the
/// vector takes and the length of each running sum.
const RUN: usize = 2048;

/// How many rows of the matrix are read together.
const ROW_GROUP: usize = 4;
/// How many columns of the matrix are read together.
const COLUMN_GROUP: usize = 8;

/// The most vectors of sums that stay in 32 registers.
const SHORT_LINE: usize = 16;

/// How far ahead of the current element to prefetch, in a matrix of gapless `lines`.
///
/// Short lines are too short for the CPU to predict, and callers walk on through the same array.
#[inline(always)]
fn lookahead<T: Copy>(lines: Matrix<'_, T>, group: usize) -> isize {
    match lines.columns() * size_of::<T>() {
        ..256 => 32 * lines.row_stride(),
        256..2048 => 8 * lines.row_stride(),
        _ if group == ROW_GROUP => group as isize * lines.row_stride(),
        _ => 512 / size_of::<T>() as isize,
    }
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

/// Multiplies by each of the few columns of `b` in turn, while some rows of `a` are in cache.
pub(super) fn column_by_column<V: Vector>(
    [a, b, c]: [Matrix<'_, V::Element>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    for inner in chunks(a.columns(), RUN) {
        let how = how.continued(inner.start);
        let (a, b) = (a.column_range(inner.clone()), b.row_range(inner).transposed());
        with_staged::<V>(b, !b.has_gapless_rows(), workspace, |b, _| {
            for rows in chunks(a.rows(), 2 * ROW_GROUP) {
                for column in chunks(c.columns(), 1) {
                    let (x, y) = (b.row_range(column.clone()), c.block(rows.clone(), column));
                    dot_rows::<V>([a.row_range(rows.clone()), x, y], how);
                }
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
            let (grouped, ahead) = (a.rows() / ROW_GROUP * ROW_GROUP, lookahead(a, ROW_GROUP));
            for row in (0..grouped).step_by(ROW_GROUP) {
                let sums = dots::<V, ROW_GROUP, 2>(a.row_range(row..row + ROW_GROUP), x, ahead);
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
                let (grouped, ahead) =
                    (lines.rows() / COLUMN_GROUP * COLUMN_GROUP, lookahead(lines, COLUMN_GROUP));
                if V::TILE_VECTORS > 2 && lines.columns() / V::LANES <= SHORT_LINE {
                    sum_short_lines::<V>(sums, lines, x, ahead);
                } else {
                    for line in (0..grouped).step_by(COLUMN_GROUP) {
                        add_lines::<V, COLUMN_GROUP>(sums, lines, x, line, ahead);
                    }
                    for line in grouped..lines.rows() {
                        add_lines::<V, 1>(sums, lines, x, line, ahead);
                    }
                }
                for (row, &sum) in sums[..y.rows()].iter().enumerate() {
                    deliver(sum, y, row, how);
                }
            },
        );
    });
}

/// Sums the gapless rows of `lines`, each times its element of `x`, with the sums in registers.
#[inline(always)]
fn sum_short_lines<V: Vector>(
    sums: &mut [V::Element],
    lines: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    ahead: isize,
) {
    let (vectors, rest) = (lines.columns() / V::LANES, lines.columns() % V::LANES);
    assert!(lines.has_gapless_rows() && vectors <= SHORT_LINE && sums.len() >= lines.columns());
    let (mut whole, mut last) = ([V::zero(); SHORT_LINE], V::zero());
    // SAFETY: the whole vectors and the rest make up one line, and `sums` is as long.
    unsafe {
        for line in 0..lines.rows() {
            let (start, factor) = (lines.address(line, 0), V::splat(x.get(0, line)));
            for (j, sum) in whole.iter_mut().enumerate() {
                if j < vectors {
                    prefetch(start.add(j * V::LANES).wrapping_offset(ahead));
                    *sum = sum.add_product(factor, V::load(start.add(j * V::LANES)));
                }
            }
            prefetch(start.add(vectors * V::LANES).wrapping_offset(ahead));
            last = last.add_product(factor, V::load_first(start.add(vectors * V::LANES), rest));
        }
        for (j, sum) in whole.into_iter().enumerate() {
            if j < vectors {
                sum.store(sums.as_mut_ptr().add(j * V::LANES));
            }
        }
        last.store_first(sums.as_mut_ptr().add(vectors * V::LANES), rest);
    }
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
    let mut done = 0;
    // Two vectors at a time, so that narrow ones prefetch each cache line once.
    while done + 2 * V::LANES <= len {
        // SAFETY: two whole vectors remain.
        unsafe {
            add_part(sums, lines, &factors, done, V::LANES, Some(ahead));
            let again = (size_of::<V>() >= LINE).then_some(ahead);
            add_part(sums, lines, &factors, done + V::LANES, V::LANES, again);
        }
        done += 2 * V::LANES;
    }
    while done < len {
        // SAFETY: this many elements remain, and `sums` is padded to whole vectors.
        unsafe { add_part(sums, lines, &factors, done, len - done, Some(ahead)) };
        done += V::LANES;
    }
}

/// # Safety
/// From `start` on, `sums` has a whole vector, and `COUNT` gapless `lines` have `count` elements.
#[inline(always)]
unsafe fn add_part<V: Vector, const COUNT: usize>(
    sums: &mut [V::Element],
    lines: Matrix<'_, V::Element>,
    factors: &[V; COUNT],
    start: usize,
    count: usize,
    ahead: Option<isize>,
) {
    // SAFETY: the caller vouches for these elements.
    unsafe {
        let mut sum = V::load(sums.as_ptr().add(start));
        for (i, &factor) in factors.iter().enumerate() {
            let place = lines.address(i, 0).add(start);
            if let Some(ahead) = ahead {
                prefetch(place.wrapping_offset(ahead));
            }
            sum = sum.add_product(factor, V::load_up_to(place, count));
        }
        sum.store(sums.as_mut_ptr().add(start));
    }
}
