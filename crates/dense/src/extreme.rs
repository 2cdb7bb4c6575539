//! The position of the largest or least element.

use crate::vector::Vector;
use crate::{Element, Matrix};

/// The elements that one unrolled pass covers: one for each bit of a word.
const RUN: usize = 64;

/// Stores the position of each row's first NaN, or else first extreme, in the column `found`.
/// The rows are real, gapless and not empty.
pub(crate) fn arg_extreme<V: Vector>(x: Matrix<'_, V::Element>, found: Matrix<'_, i64>, max: bool) {
    assert!(x.has_gapless_rows() && x.columns() > 0 && found.shape() == [x.rows(), 1]);
    V::enter(
        #[inline(always)]
        move || {
            for i in 0..x.rows() {
                // SAFETY: the row is gapless, and nothing writes to it while the slice lives.
                let row = unsafe { std::slice::from_raw_parts(x.address(i, 0), x.columns()) };
                let position = if max { first::<V, true>(row) } else { first::<V, false>(row) };
                found.set(i, 0, position as i64);
            }
        },
    );
}

#[inline(always)]
fn better<V: Vector, const MAX: bool>(best: V, other: V) -> V {
    if MAX { best.max(other) } else { best.min(other) }
}

/// The vector at `start`, or the row's last if too few elements remain, and where it starts.
#[inline(always)]
fn window<V: Vector>(row: &[V::Element], start: usize) -> (V, usize) {
    assert!(row.len() >= V::LANES);
    let start = start.min(row.len() - V::LANES);
    // SAFETY: a whole vector remains from `start` on.
    (unsafe { V::load(row.as_ptr().add(start)) }, start)
}

#[inline(always)]
fn first<V: Vector, const MAX: bool>(row: &[V::Element]) -> usize {
    if row.len() < V::LANES {
        return first_by_element::<V::Element, MAX>(row);
    }
    let (mut best, mut nan) = (window::<V>(row, 0).0, 0);
    let (runs, _) = row.as_chunks::<RUN>();
    for run in runs {
        (best, nan) = survey::<V, MAX>(run, 0, (best, nan));
    }
    (best, nan) = survey::<V, MAX>(row, runs.len() * RUN, (best, nan));
    if nan != 0 {
        return first_by_element::<V::Element, MAX>(row);
    }
    position::<V, false>(row, best.fold(better::<V, MAX>))
}

/// Extends the best lanes, and the bits that tell of a NaN, over the row from `start` on.
#[inline(always)]
fn survey<V: Vector, const MAX: bool>(
    row: &[V::Element],
    mut start: usize,
    (mut best, mut nan): (V, u32),
) -> (V, u32) {
    while start < row.len() {
        let (a, b) = (window::<V>(row, start).0, window::<V>(row, start + V::LANES).0);
        nan |= a.nan_lanes(b);
        best = better::<V, MAX>(best, better::<V, MAX>(a, b));
        start += 2 * V::LANES;
    }
    (best, nan)
}

fn first_by_element<T: Element, const MAX: bool>(row: &[T]) -> usize {
    let (mut best, mut position) = (row[0].real(), 0);
    for (i, value) in row.iter().map(|value| value.real()).enumerate() {
        if value.is_nan() {
            return i;
        }
        if if MAX { value > best } else { value < best } {
            (best, position) = (value, i);
        }
    }
    position
}

/// The first element whose value, or magnitude, is `wanted`; 0 if there is none. The row is at
/// least a vector long. It branches only once for each run, as the place is unpredictable.
#[inline(always)]
fn position<V: Vector, const MAGNITUDE: bool>(row: &[V::Element], wanted: V) -> usize {
    let (runs, _) = row.as_chunks::<RUN>();
    for (i, run) in runs.iter().enumerate() {
        let found = matches::<V, MAGNITUDE>(run, wanted);
        if found != 0 {
            return i * RUN + found.trailing_zeros() as usize;
        }
    }
    let start = (runs.len() * RUN).min(row.len() - V::LANES);
    match matches::<V, MAGNITUDE>(&row[start..], wanted) {
        0 => 0,
        found => start + found.trailing_zeros() as usize,
    }
}

/// One bit for each element that matches, of at least a vector and at most a run.
#[inline(always)]
fn matches<V: Vector, const MAGNITUDE: bool>(run: &[V::Element], wanted: V) -> u64 {
    let (mut found, mut start) = (0, 0);
    while start < run.len() {
        let (values, at) = window::<V>(run, start);
        let values = if MAGNITUDE { values.magnitude() } else { values };
        found |= u64::from(values.equal_lanes(wanted)) << at;
        start += V::LANES;
    }
    found
}

/// The first element of largest magnitude. As in LAPACK, a NaN counts only if it comes first.
#[inline(always)]
pub(crate) fn pivot<V: Vector>(column: &[V::Element]) -> usize {
    if column.len() < V::LANES {
        let size = |i: usize| column[i].magnitude().real();
        return (1..column.len()).fold(0, |best, i| if size(i) > size(best) { i } else { best });
    }
    let mut largest = [V::splat(column[0].magnitude()); 2];
    let mut start = 0;
    while start < column.len() {
        for chain in &mut largest {
            *chain = chain.max(window::<V>(column, start).0.magnitude());
            start += V::LANES;
        }
    }
    position::<V, true>(column, largest[0].max(largest[1]).fold(V::max))
}
