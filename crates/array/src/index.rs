//! Indexing by integers, slices, new axes and ellipses, which gives views.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use partita_base::{AxisMap, IndexMap};
use partita_ir::MAX_AXES;

use crate::error::{ensure, error};
use crate::{Array, Result};

/// One entry of a subscript. Negative positions count from the end.
#[derive(Clone, Debug)]
pub enum Index {
    /// One position, which drops the axis.
    At(i64),
    /// `start:stop:step`, as in Python.
    Slice {
        /// The first position.
        start: Option<i64>,
        /// The position before which it ends.
        stop: Option<i64>,
        /// It may be negative, but not zero.
        step: i64,
    },
    /// Adds an axis of length 1.
    NewAxis,
    /// All the axes that the other entries leave.
    Ellipsis,
    /// Integer positions, or a mask.
    Array(Array),
}

/// A subscript from integers, ranges, arrays and [`Index`] values: `at![1..-1, .., 0]`.
#[macro_export]
macro_rules! at {
    ($($entry:expr),* $(,)?) => {
        &[$({
            #[allow(clippy::reversed_empty_ranges, reason = "a negative end counts from the back")]
            let entry = $entry;
            $crate::Index::from(entry)
        }),*]
    };
}

impl Index {
    /// A whole axis.
    pub const ALL: Index = Index::Slice { start: None, stop: None, step: 1 };

    /// A slice with another step. Other entries stay as they are.
    pub fn step(mut self, new_step: i64) -> Index {
        if let Index::Slice { step, .. } = &mut self {
            *step = new_step;
        }
        self
    }

    /// How many of the array's axes the entry addresses.
    pub(crate) fn axes(&self) -> usize {
        match self {
            Index::At(_) | Index::Slice { .. } => 1,
            Index::NewAxis | Index::Ellipsis => 0,
            Index::Array(mask) if mask.dtype() == partita_base::DType::Bool => mask.ndim(),
            Index::Array(_) => 1,
        }
    }
}

macro_rules! integer_indices {
    ($($int:ty)*) => {$(
        impl From<$int> for Index {
            fn from(position: $int) -> Index {
                Index::At(saturate(position))
            }
        }

        impl From<Range<$int>> for Index {
            fn from(Range { start, end }: Range<$int>) -> Index {
                Index::Slice { start: Some(saturate(start)), stop: Some(saturate(end)), step: 1 }
            }
        }

        impl From<RangeFrom<$int>> for Index {
            fn from(range: RangeFrom<$int>) -> Index {
                Index::Slice { start: Some(saturate(range.start)), stop: None, step: 1 }
            }
        }

        impl From<RangeTo<$int>> for Index {
            fn from(range: RangeTo<$int>) -> Index {
                Index::Slice { start: None, stop: Some(saturate(range.end)), step: 1 }
            }
        }
    )*};
}

integer_indices!(i32 i64 isize usize);

fn saturate(position: impl TryInto<i64>) -> i64 {
    position.try_into().unwrap_or(i64::MAX)
}

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Index {
        Index::ALL
    }
}

impl From<&Array> for Index {
    fn from(array: &Array) -> Index {
        Index::Array(array.clone())
    }
}

/// The first position and the length of a slice of an axis, by Python's rules.
fn resolve_slice(start: Option<i64>, stop: Option<i64>, step: i64, len: usize) -> (usize, usize) {
    let (len, step) = (len as i128, i128::from(step));
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |bound: i64| (i128::from(bound) + if bound < 0 { len } else { 0 }).clamp(low, high);
    let (first, end) = if step > 0 { (low, high) } else { (high, low) };
    let (first, end) = (start.map_or(first, clamp), stop.map_or(end, clamp));
    let distance = (end - first) * step.signum();
    if distance > 0 { (first as usize, ((distance - 1) / step.abs() + 1) as usize) } else { (0, 0) }
}

/// The position that `index` names along an axis.
pub(crate) fn resolve_position(index: i64, axis: usize, len: usize) -> Result<usize> {
    let position = if index < 0 { index + len as i64 } else { index };
    usize::try_from(position).ok().filter(|&position| position < len).ok_or_else(|| {
        error!(Index, "index {index} is out of bounds for axis {axis} with size {len}")
    })
}

impl Array {
    /// How many axes the key's ellipsis, or its end, leaves whole.
    pub(crate) fn unaddressed_axes(&self, key: &[Index]) -> Result<usize> {
        let ellipses = key.iter().filter(|entry| matches!(entry, Index::Ellipsis)).count();
        ensure!(ellipses <= 1, Index, "an index can only have a single ellipsis ('...')");
        let (ndim, used) = (self.ndim(), key.iter().map(Index::axes).sum());
        ndim.checked_sub(used).ok_or_else(|| {
            error!(
                Index,
                "too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
            )
        })
    }

    /// The view that `key` selects. Axes that arrays address stay whole.
    pub(crate) fn basic_view(&self, key: &[Index]) -> Result<Array> {
        let unaddressed = self.unaddressed_axes(key)?;
        let mut map = IndexMap::identity(&[]);
        let keep = |map: &mut IndexMap, count: usize| {
            for _ in 0..count {
                map.shape.push(self.shape()[map.axes.len()]);
                map.axes.push(AxisMap::along(map.shape.len() - 1, 0, 1));
            }
        };
        for entry in key {
            let axis = map.axes.len();
            match *entry {
                Index::At(index) => map.axes.push(AxisMap::fixed(resolve_position(
                    index,
                    axis,
                    self.shape()[axis],
                )?)),
                Index::Slice { start, stop, step } => {
                    ensure!(step != 0, Value, "slice step cannot be zero");
                    let (first, len) = resolve_slice(start, stop, step, self.shape()[axis]);
                    let step = if len > 1 { step as isize } else { 1 };
                    map.axes.push(AxisMap::along(map.shape.len(), first, step));
                    map.shape.push(len);
                }
                Index::NewAxis => map.shape.push(1),
                Index::Ellipsis => keep(&mut map, unaddressed),
                Index::Array(_) => keep(&mut map, entry.axes()),
            }
        }
        let rest = self.ndim() - map.axes.len();
        keep(&mut map, rest);
        ensure!(map.shape.len() <= MAX_AXES, Index, "the result has more than {MAX_AXES} axes");
        Ok(self.view(&map))
    }
}

pub(crate) fn has_arrays(key: &[Index]) -> bool {
    key.iter().any(|entry| matches!(entry, Index::Array(_)))
}

pub(crate) fn has_ellipsis(key: &[Index]) -> bool {
    key.iter().any(|entry| matches!(entry, Index::Ellipsis))
}
