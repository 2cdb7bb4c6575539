//! Copies between views, and swaps of rows.

use crate::Matrix;
use crate::matrix::chunks;
use crate::vector::{MAX_LANES, Vector, prefetch};

/// Copies between views of one shape that do not overlap.
pub(crate) fn copy<V: Vector>(mut from: Matrix<'_, V::Element>, mut to: Matrix<'_, V::Element>) {
    assert!(from.shape() == to.shape());
    if to.column_stride() < 0 {
        (from, to) = (from.reversed_columns(), to.reversed_columns());
    }
    if to.row_stride() < 0 && to.columns() == 1 || to.row_stride() == -1 {
        (from, to) = (from.reversed_rows(), to.reversed_rows());
    }
    if !to.has_gapless_rows() || to.columns() == 1 {
        (from, to) = (from.transposed(), to.transposed());
    }
    if from.row_stride() == -1 {
        (from, to) = (from.reversed_rows(), to.reversed_rows());
    }
    if to.has_gapless_rows() && from.has_gapless_rows() {
        copy_rows::<V>(from, to);
    } else if to.has_gapless_rows() && from.has_gapless_columns() && from.rows() >= V::LANES {
        transpose::<V>(from.transposed(), to);
    } else {
        to.fill_with(|row, column| from.get(row, column));
    }
}

fn copy_rows<V: Vector>(from: Matrix<'_, V::Element>, to: Matrix<'_, V::Element>) {
    V::enter(
        #[inline(always)]
        move || {
            for row in 0..to.rows() {
                // SAFETY: both rows are gapless and have this length.
                unsafe { copy_run::<V>(from.address(row, 0), to.address(row, 0), to.columns()) };
            }
        },
    );
}

/// # Safety
/// `len` elements are valid to read at `from` and to write at `to`.
#[inline(always)]
pub(crate) unsafe fn copy_run<V: Vector>(from: *const V::Element, to: *mut V::Element, len: usize) {
    for part in chunks(len, V::LANES) {
        // SAFETY: the part lies inside both runs.
        unsafe {
            V::load_up_to(from.add(part.start), part.len())
                .store_up_to(to.add(part.start), part.len());
        }
    }
}

/// Stores the transpose of `from`. Both have gapless rows.
fn transpose<V: Vector>(from: Matrix<'_, V::Element>, to: Matrix<'_, V::Element>) {
    V::enter(
        #[inline(always)]
        move || {
            // Rows that are written side by side compete for cache sets, unless they lie close.
            let close = to.row_stride().unsigned_abs() * size_of::<V::Element>() <= 512;
            for band in chunks(from.columns(), if close { 128 } else { 32 }) {
                let ahead = if band.len() > 32 { V::LANES } else { 16 };
                for rows in chunks(from.rows(), V::LANES) {
                    for columns in chunks(band.len(), V::LANES) {
                        let column = band.start + columns.start;
                        let source = (from.address(rows.start, column), from.row_stride());
                        let target = (to.address(column, rows.start), to.row_stride());
                        for i in 0..V::LANES {
                            prefetch(from.address(rows.start + ahead + i, column));
                        }
                        // SAFETY: the square lies inside both views.
                        unsafe {
                            if rows.len() == V::LANES && columns.len() == V::LANES {
                                transpose_square::<V>(source, target, V::LANES, V::LANES);
                            } else {
                                transpose_square::<V>(source, target, rows.len(), columns.len());
                            }
                        }
                    }
                }
            }
        },
    );
}

/// # Safety
/// `from` and `to` are the starts and strides of valid gapless rows: `rows` of length `columns`,
/// and `columns` of length `rows`. Neither count is above the lanes of a vector.
#[inline(always)]
unsafe fn transpose_square<V: Vector>(
    (from, from_stride): (*mut V::Element, isize),
    (to, to_stride): (*mut V::Element, isize),
    rows: usize,
    columns: usize,
) {
    let mut square = [V::zero(); MAX_LANES];
    for (i, row) in square[..V::LANES].iter_mut().enumerate() {
        if i < rows {
            // SAFETY: this is one of the rows.
            *row = unsafe { V::load_up_to(from.offset(i as isize * from_stride), columns) };
        }
    }
    for _ in 0..V::LANES.ilog2() {
        let before = square;
        for i in 0..V::LANES / 2 {
            [square[2 * i], square[2 * i + 1]] = before[i].interleave(before[V::LANES / 2 + i]);
        }
    }
    for (i, row) in square[..V::LANES].iter().enumerate() {
        if i < columns {
            // SAFETY: this is one of the rows.
            unsafe { row.store_up_to(to.offset(i as isize * to_stride), rows) };
        }
    }
}

/// Swaps row `i` with row `pivots[i]`, for each `i` in turn.
pub(crate) fn swap_rows<V: Vector>(a: Matrix<'_, V::Element>, pivots: &[usize]) {
    assert!(pivots.len() <= a.rows() && pivots.iter().all(|&pivot| pivot < a.rows()));
    V::enter(
        #[inline(always)]
        move || {
            for (row, &pivot) in pivots.iter().enumerate() {
                if row != pivot {
                    swap_pair::<V>(a, row, pivot);
                }
            }
        },
    );
}

#[inline(always)]
pub(crate) fn swap_pair<V: Vector>(a: Matrix<'_, V::Element>, first: usize, second: usize) {
    assert!(first < a.rows() && second < a.rows());
    let mut done = 0;
    while a.has_gapless_rows() && done + V::LANES <= a.columns() {
        let (upper, lower) = (a.address(first, done), a.address(second, done));
        // SAFETY: a whole vector remains in both rows, which are gapless.
        unsafe {
            let kept = V::load(upper);
            V::load(lower).store(upper);
            kept.store(lower);
        }
        done += V::LANES;
    }
    for column in done..a.columns() {
        let kept = a.get(first, column);
        a.set(first, column, a.get(second, column));
        a.set(second, column, kept);
    }
}
