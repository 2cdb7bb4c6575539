//! The position of the largest or least element.

use crate::vector::Vector;
use crate::{Element, Matrix};

/// Stores the position of each row's first NaN, or else first extreme, in the column `found`.
/// The rows are real, gapless and not empty.
pub fn arg_extreme<V: Vector>(x: Matrix<'_, V::Element>, found: Matrix<'_, i64>, max: bool) {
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
    let mut start = 0;
    while start < row.len() {
        let (a, b) = (window::<V>(row, start).0, window::<V>(row, start + V::LANES).0);
        nan |= a.nan_lanes(b);
        best = better::<V, MAX>(best, better::<V, MAX>(a, b));
        start += 2 * V::LANES;
    }
    if nan != 0 {
        return first_by_element::<V::Element, MAX>(row);
    }
    position::<V, false>(row, best.fold(better::<V, MAX>))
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
/// least a vector long. It branches only once for each 64 elements, as the place is unpredictable.
#[inline(always)]
fn position<V: Vector, const MAGNITUDE: bool>(row: &[V::Element], wanted: V) -> usize {
    let mut base = 0;
    while base < row.len() {
        base = base.min(row.len() - V::LANES);
        let (mut matches, mut start) = (0u64, base);
        while start < row.len().min(base + 64) {
            let (values, at) = window::<V>(row, start);
            let values = if MAGNITUDE { values.magnitude() } else { values };
            matches |= u64::from(values.equal_lanes(wanted)) << (at - base);
            start += V::LANES;
        }
        if matches != 0 {
            return base + matches.trailing_zeros() as usize;
        }
        base += 64;
    }
    0
}

/// The first element of largest magnitude. As in LAPACK, a NaN counts only if it comes first.
#[inline(always)]
pub fn pivot<V: Vector>(column: &[V::Element]) -> usize {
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
