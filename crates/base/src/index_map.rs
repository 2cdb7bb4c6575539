//! Views as maps of indices: slices, transposes, broadcasts, flips and diagonals in one form.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Region, Shape, Span, Strides};

/// The index along one source axis: `start + step * i`, for index `i` along view axis `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AxisMap {
    pub start: usize,
    pub step: isize,
    /// `None` fixes the index at `start`.
    pub from: Option<u8>,
}

impl AxisMap {
    pub fn fixed(index: usize) -> AxisMap {
        AxisMap { start: index, step: 0, from: None }
    }

    pub fn along(view_axis: usize, start: usize, step: isize) -> AxisMap {
        AxisMap { start, step, from: Some(view_axis as u8) }
    }

    /// The view axis that drives this source axis.
    pub fn view_axis(self) -> Option<usize> {
        self.from.map(usize::from)
    }

    fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(self.step * index as isize)
    }
}

/// Maps each index of a view to an index of its source.
///
/// A view axis that no source axis follows is a broadcast; one that two follow is a diagonal.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IndexMap {
    /// The view's shape.
    pub shape: Shape,
    /// One entry for each axis of the source.
    pub axes: SmallVec<[AxisMap; 3]>,
}

impl IndexMap {
    pub fn identity(shape: &[usize]) -> IndexMap {
        IndexMap::window(&Region::whole(shape))
    }

    /// The view of one box of the source.
    pub fn window(region: &Region) -> IndexMap {
        let axes = region.iter().enumerate().map(|(i, span)| AxisMap::along(i, span.start, 1));
        IndexMap { shape: region.shape(), axes: axes.collect() }
    }

    /// The view whose axis `i` is the source's axis `order[i]`.
    pub fn transpose(source: &[usize], order: &[usize]) -> IndexMap {
        let mut map = IndexMap::identity(source);
        for (view_axis, &source_axis) in order.iter().enumerate() {
            map.shape[view_axis] = source[source_axis];
            map.axes[source_axis] = AxisMap::along(view_axis, 0, 1);
        }
        map
    }

    /// The view that swaps the last two axes.
    pub fn matrix_transpose(source: &[usize]) -> IndexMap {
        let mut order: Shape = (0..source.len()).collect();
        order.swap(source.len() - 2, source.len() - 1);
        IndexMap::transpose(source, &order)
    }

    /// NumPy's broadcast of `source` to `shape`, if there is one.
    pub fn broadcast(source: &[usize], shape: &[usize]) -> Option<IndexMap> {
        let added = shape.len().checked_sub(source.len())?;
        let axis = |(i, &len): (usize, &usize)| match len {
            _ if len == shape[added + i] => Some(AxisMap::along(added + i, 0, 1)),
            1 => Some(AxisMap::fixed(0)),
            _ => None,
        };
        let axes = source.iter().enumerate().map(axis).collect::<Option<_>>()?;
        Some(IndexMap { shape: shape.into(), axes })
    }

    /// The map from the indices of `outer`, a view of this view, to this view's source.
    pub fn compose(&self, outer: &IndexMap) -> IndexMap {
        let through = |axis: &AxisMap| match axis.view_axis() {
            None => *axis,
            Some(middle) => {
                let next = outer.axes[middle];
                AxisMap { start: axis.at(next.start), step: axis.step * next.step, from: next.from }
            }
        };
        IndexMap { shape: outer.shape.clone(), axes: self.axes.iter().map(through).collect() }
    }

    /// The same map with view axes of length 1 fixed, so that equal maps compare equal.
    pub fn canonical(mut self) -> IndexMap {
        for axis in &mut self.axes {
            if axis.step == 0 || axis.view_axis().is_none_or(|from| self.shape[from] == 1) {
                *axis = AxisMap::fixed(axis.start);
            }
        }
        self
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the view is all of `source`, unchanged.
    pub fn is_identity(&self, source: &[usize]) -> bool {
        let same =
            |(i, axis): (usize, &AxisMap)| source[i] == 1 || *axis == AxisMap::along(i, 0, 1);
        self.shape[..] == *source && self.axes.iter().enumerate().all(same)
    }

    /// Whether every index of the view lands inside `bounds`. Safe on untrusted numbers.
    pub fn fits(&self, bounds: &Region) -> bool {
        let empty = self.shape.contains(&0);
        let inside = |(axis, span): (&AxisMap, &Span)| {
            let Some(len) = axis.view_axis().map_or(Some(1), |i| self.shape.get(i).copied()) else {
                return false;
            };
            if empty {
                return true;
            }
            let first = axis.start as i128;
            let last = first.saturating_add(axis.step as i128 * (len as i128 - 1));
            first.min(last) >= span.start as i128 && first.max(last) < span.end as i128
        };
        self.axes.len() == bounds.len() && self.axes.iter().zip(bounds.iter()).all(inside)
    }

    /// Whether distinct indices of the view reach distinct elements.
    pub fn is_injective(&self) -> bool {
        let followed = |i| self.axes.iter().any(|a| a.view_axis() == Some(i) && a.step != 0);
        self.shape.contains(&0) || (0..self.shape.len()).all(|i| self.shape[i] == 1 || followed(i))
    }

    /// The smallest box of the source that holds a non-empty box of the view.
    pub fn image(&self, region: &Region) -> Region {
        let span = |axis: &AxisMap| {
            let from = axis.view_axis().map_or(Span::new(0, 1), |i| region[i]);
            let (first, last) = (axis.at(from.start), axis.at(from.end - 1));
            Span::new(first.min(last), first.max(last) + 1)
        };
        self.axes.iter().map(span).collect()
    }

    /// The smallest box of the source that holds the whole view, unless the view is empty.
    pub fn footprint(&self) -> Option<Region> {
        (!self.shape.contains(&0)).then(|| self.image(&Region::whole(&self.shape)))
    }

    /// The smallest box that holds a view with elements in these rounds, if it moves by `advance` in each.
    pub fn swept(&self, advance: &[isize], rounds: std::ops::Range<usize>) -> Region {
        let mut region = self.image(&Region::whole(&self.shape));
        for (span, &by) in region.iter_mut().zip(advance) {
            let [first, last] = [rounds.start, rounds.end - 1].map(|round| by * round as isize);
            let (start, end) = (span.start, span.end);
            *span = Span::new(
                start.wrapping_add_signed(first.min(last)),
                end.wrapping_add_signed(first.max(last)),
            );
        }
        region
    }

    /// The box of the view whose elements land in `region` of the source, unless none does.
    pub fn preimage(&self, region: &Region) -> Option<Region> {
        let mut found = Region::whole(&self.shape);
        for (axis, span) in self.axes.iter().zip(region.iter()) {
            let low = span.start as isize - axis.start as isize;
            let high = span.end as isize - 1 - axis.start as isize;
            let Some(from) = axis.view_axis().filter(|_| axis.step != 0) else {
                if low > 0 || high < 0 {
                    return None;
                }
                continue;
            };
            let (low, high) = if axis.step > 0 { (low, high) } else { (-high, -low) };
            let step = axis.step.abs();
            let (first, last) = (-(-low).div_euclid(step), high.div_euclid(step));
            let reach = Span::new(first.max(0) as usize, (last + 1).max(0) as usize);
            found[from] = found[from].intersect(reach);
        }
        (!found.is_empty()).then_some(found)
    }

    /// The offset and strides of the view, for a source whose `frame` lies in memory with `strides`.
    pub fn locate(&self, frame: &Region, strides: &[isize]) -> (isize, Strides) {
        let mut offset = 0;
        let mut view_strides: Strides = smallvec::smallvec![0; self.shape.len()];
        for ((axis, span), stride) in self.axes.iter().zip(frame.iter()).zip(strides) {
            offset += (axis.start as isize - span.start as isize) * stride;
            if let Some(from) = axis.view_axis().filter(|&from| self.shape[from] > 1) {
                view_strides[from] += axis.step * stride;
            }
        }
        (offset, view_strides)
    }
}

impl fmt::Debug for IndexMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = |axis: &AxisMap| match (axis.from, axis.start, axis.step) {
            (None, start, _) => format!("{start}"),
            (Some(from), 0, 1) => format!("i{from}"),
            (Some(from), start, 1) => format!("{start}+i{from}"),
            (Some(from), start, step) => format!("{start}{step:+}*i{from}"),
        };
        let indices: Vec<_> = self.axes.iter().map(index).collect();
        write!(f, "[{}] over {:?}", indices.join(", "), self.shape)
    }
}
