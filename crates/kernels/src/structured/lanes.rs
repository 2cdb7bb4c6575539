//! Real elements as the keys that [`quicksort`](super::quicksort) takes, and back.

use partita_dense::Matrix;

use super::number::Keyed;
use super::quicksort::Key;
use super::vectorised::vectorised;

const SHORTEST_VECTORISED: usize = 32;

pub(super) trait Laned: Keyed {
    type Lane: Key;

    /// A key that orders as the element does. NaN gives the greatest.
    fn lane(self) -> Self::Lane;
    fn from_lane(lane: Self::Lane) -> Self;

    /// Whether sorting its key may lose some of its bits.
    fn is_blurred(self) -> bool {
        false
    }

    /// Gives the sorted keys of `originals` their zeros and NaNs back, in their first order.
    fn restore(_originals: impl Iterator<Item = Self> + Clone, _sorted: &mut [Self::Lane]) {}
}

macro_rules! integers {
    ($($integer:ty: $lane:ty, $flipped:expr;)*) => {$(
        impl Laned for $integer {
            type Lane = $lane;

            fn lane(self) -> $lane {
                self as $lane ^ $flipped
            }

            fn from_lane(lane: $lane) -> Self {
                (lane ^ $flipped) as Self
            }
        }
    )*};
}

integers! {
    i8: i32, 0; i16: i32, 0; i32: i32, 0; i64: i64, 0;
    u8: i32, 0; u16: i32, 0; u32: i32, i32::MIN; u64: i64, i64::MIN;
}

macro_rules! floats {
    ($($float:ty)*) => {$(
        impl Laned for $float {
            type Lane = $float;

            fn lane(self) -> Self {
                if self < Self::INFINITY { self } else { Self::INFINITY }
            }

            fn from_lane(lane: Self) -> Self {
                lane
            }

            fn is_blurred(self) -> bool {
                self.is_nan() | (self.to_bits() == Self::to_bits(-0.0))
            }

            fn restore(originals: impl Iterator<Item = Self> + Clone, sorted: &mut [Self]) {
                let mut next_zero = sorted.partition_point(|&it| it < 0.0);
                let mut next_nan = sorted.len() - originals.clone().filter(|it| it.is_nan()).count();
                for value in originals.filter(|&it| it.is_nan() || it == 0.0) {
                    let next = if value.is_nan() { &mut next_nan } else { &mut next_zero };
                    sorted[*next] = value;
                    *next += 1;
                }
            }
        }
    )*};
}

floats!(f32 f64);

pub(super) fn elements<T: Copy>(row: Matrix<'_, T>) -> impl Iterator<Item = T> + Clone {
    (0..row.columns()).map(move |i| row.get(0, i))
}

/// Fills `lanes` with the keys of a row as long, and says whether any is blurred.
pub(super) fn read_lanes<T: Laned>(row: Matrix<'_, T>, lanes: &mut [T::Lane]) -> bool {
    assert!(row.shape() == [1, lanes.len()]);
    if !row.has_gapless_rows() || lanes.len() < SHORTEST_VECTORISED {
        return fill(lanes, elements(row));
    }
    // SAFETY: the row is gapless, and is an operand that nothing writes.
    let row = unsafe { std::slice::from_raw_parts(row.address(0, 0), row.columns()) };
    vectorised(
        #[inline(always)]
        move || fill(lanes, row.iter().copied()),
    )
}

#[inline(always)]
fn fill<T: Laned>(lanes: &mut [T::Lane], values: impl Iterator<Item = T>) -> bool {
    let mut is_blurred = false;
    for (lane, value) in lanes.iter_mut().zip(values) {
        is_blurred |= value.is_blurred();
        *lane = value.lane();
    }
    is_blurred
}

pub(super) fn write_lanes<T: Laned>(lanes: &[T::Lane], row: Matrix<'_, T>) {
    assert!(row.shape() == [1, lanes.len()]);
    if row.has_gapless_rows() && !row.is_empty() {
        // SAFETY: the row is gapless, and is an output that overlaps nothing.
        let row = unsafe { std::slice::from_raw_parts_mut(row.address(0, 0), row.columns()) };
        row.iter_mut().zip(lanes).for_each(|(it, &lane)| *it = T::from_lane(lane));
    } else {
        row.fill_with(|_, i| T::from_lane(lanes[i]));
    }
}

/// Memory for keys of any type, which only grows.
#[derive(Default)]
pub(super) struct LaneBuffer(Vec<u64>);

impl LaneBuffer {
    /// `len` keys of any value.
    pub(super) fn take<K: Key>(&mut self, len: usize) -> &mut [K] {
        let words = (len * size_of::<K>()).div_ceil(size_of::<u64>());
        if self.0.len() < words {
            self.0 = Vec::new();
            self.0 = vec![0; words];
        }
        // SAFETY: the words are aligned for any key and cover `len`, and any bits make a key.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }
}
