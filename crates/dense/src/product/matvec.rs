//! Products of a matrix and a vector, which read the matrix once, along its gapless lines.
//!
//! Lines that are read together come from distant parts of the matrix. Each part is then one long
//! stream, and a core fetches several such streams faster than one, or than many short ones.

use super::{Product, with_staged};
use crate::matrix::chunks;
use crate::vector::{Vector, prefetch};
use crate::workspace::LINE;
use crate::{Element, Matrix, Workspace};

/// The longest run of a vector that is worked on at once. It bounds both the cache that the
/// vector takes and the length of each running sum.
const RUN: usize = 4096;

/// How many lines of the matrix are read together, at most.
const GROUP: usize = 8;

/// From this many bytes on, a line is long enough for the CPU's own prefetching.
const LONG_LINE: usize = 2048;

/// How many bytes ahead of a stream to prefetch.
const LOOKAHEAD: usize = 512;

/// The most vectors of sums that stay in 32 registers.
const SHORT_LINE: usize = 16;

/// The distance to the element that a stream of gapless `lines` reaches `bytes` later, or soon after.
#[inline(always)]
fn lookahead<T: Copy>(lines: Matrix<'_, T>, bytes: usize) -> isize {
    match lines.columns() * size_of::<T>() {
        line @ 1..LONG_LINE => bytes.div_ceil(line) as isize * lines.row_stride(),
        _ => (LOOKAHEAD / size_of::<T>()) as isize,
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
            for rows in chunks(a.rows(), if stage_a { GROUP } else { a.rows() }) {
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
            for rows in chunks(a.rows(), GROUP) {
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
            let mut done = 0;
            if a.columns() * size_of::<V::Element>() >= LONG_LINE {
                done = dot_groups::<V, GROUP, 1>([a, x, y], done, None, how);
            }
            done = dot_groups::<V, 4, 2>([a, x, y], done, Some(lookahead(a, LOOKAHEAD)), how);
            dot_groups::<V, 1, 4>([a, x, y], done, None, how);
        },
    );
}

/// Does all the whole groups of `ROWS` rows from `first` on, and gives the first row that is left.
#[inline(always)]
fn dot_groups<V: Vector, const ROWS: usize, const CHAINS: usize>(
    [a, x, y]: [Matrix<'_, V::Element>; 3],
    first: usize,
    ahead: Option<isize>,
    how: Product,
) -> usize {
    let groups = (a.rows() - first) / ROWS;
    for row in first..first + groups {
        let sums = dots::<V, ROWS, CHAINS>(a.spaced_rows(row, groups, ROWS), x, ahead);
        for (i, sum) in sums.into_iter().enumerate() {
            deliver(sum, y, row + i * groups, how);
        }
    }
    first + groups * ROWS
}

/// The product of each of `ROWS` gapless rows with `x`, in `CHAINS` independent sums each.
#[inline(always)]
fn dots<V: Vector, const ROWS: usize, const CHAINS: usize>(
    a: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    ahead: Option<isize>,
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
    ahead: Option<isize>,
) {
    // SAFETY: the caller vouches for these elements.
    unsafe {
        let factor = V::load_up_to(x.address(0, 0).add(start), count);
        for (i, sum) in sums.iter_mut().enumerate() {
            let place = a.address(i, 0).add(start);
            if let Some(ahead) = ahead {
                prefetch(place.wrapping_offset(ahead));
            }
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
                if V::TILE_VECTORS > 2 && lines.columns() / V::LANES <= SHORT_LINE {
                    sum_short_lines::<V>(sums, lines, x, lookahead(lines, GROUP * LOOKAHEAD));
                } else {
                    let (groups, ahead) = (lines.rows() / GROUP, lookahead(lines, LOOKAHEAD));
                    for line in 0..groups {
                        add_lines::<V, GROUP>(sums, lines, x, [line, groups], ahead);
                    }
                    for line in groups * GROUP..lines.rows() {
                        add_lines::<V, 1>(sums, lines, x, [line, 1], ahead);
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

/// Adds `COUNT` gapless rows of `lines`, `step` apart from `first` on, each times its element of `x`.
#[inline(always)]
fn add_lines<V: Vector, const COUNT: usize>(
    sums: &mut [V::Element],
    lines: Matrix<'_, V::Element>,
    x: Matrix<'_, V::Element>,
    [first, step]: [usize; 2],
    ahead: isize,
) {
    let (lines, len) = (lines.spaced_rows(first, step, COUNT), lines.columns());
    assert!(lines.has_gapless_rows() && sums.len() >= len.next_multiple_of(V::LANES));
    let mut factors = [V::zero(); COUNT];
    for (i, factor) in factors.iter_mut().enumerate() {
        *factor = V::splat(x.get(0, first + i * step));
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
