//! The loops that walk several operands of one shape together.
//!
//! Each back end builds a [`LoopNest`], and decides only which order of its axes suits the machine.

use smallvec::SmallVec;

/// One value for each operand.
pub type PerOperand<T> = SmallVec<[T; 8]>;

/// One loop of a [`LoopNest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopAxis {
    pub len: usize,
    /// How far each operand moves in one round, in the unit that the nest was made with.
    pub steps: PerOperand<isize>,
}

impl LoopAxis {
    /// Whether a step along this axis is a whole pass along `inner`, for every operand.
    fn continues(&self, inner: &LoopAxis) -> bool {
        self.steps.iter().zip(&inner.steps).all(|(&own, &step)| own == step * inner.len as isize)
    }

    /// The one loop that does what this does around `inner`, which it continues.
    fn around(&self, inner: LoopAxis) -> LoopAxis {
        LoopAxis { len: self.len * inner.len, ..inner }
    }
}

/// Nested loops. With none, the body runs once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoopNest {
    /// The outermost first.
    pub axes: SmallVec<[LoopAxis; 3]>,
}

impl LoopNest {
    /// The loops over `shape` in C order, less those of length 1. `steps` gives each operand's step
    /// along an axis of the shape.
    pub fn new<Steps: IntoIterator<Item = isize>>(
        shape: &[usize],
        steps: impl Fn(usize) -> Steps,
    ) -> LoopNest {
        let moving = shape.iter().enumerate().filter(|&(_, &len)| len != 1);
        let axes =
            moving.map(|(at, &len)| LoopAxis { len, steps: steps(at).into_iter().collect() });
        LoopNest { axes: axes.collect() }
    }

    /// How often the body runs.
    pub fn rounds(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// With the loop of the greatest `key` outermost. Equals keep their order.
    pub fn ordered_by<Key: Ord>(mut self, key: impl Fn(&LoopAxis) -> Key) -> LoopNest {
        self.axes.sort_by_key(|axis| std::cmp::Reverse(key(axis)));
        self
    }

    /// The loops that are `chosen`, and the others.
    pub fn partition(self, chosen: impl Fn(&LoopAxis) -> bool) -> [LoopNest; 2] {
        let (chosen, others) = self.axes.into_iter().partition(chosen);
        [chosen, others].map(|axes| LoopNest { axes })
    }

    /// With neighbours joined where every operand walks them as one. Elements keep their order.
    pub fn merged_in_order(self) -> LoopNest {
        let mut axes = SmallVec::<[LoopAxis; 3]>::new();
        for axis in self.axes {
            match axes.last_mut() {
                Some(outer) if outer.continues(&axis) => *outer = outer.around(axis),
                _ => axes.push(axis),
            }
        }
        LoopNest { axes }
    }

    /// With any loops joined that every operand can walk as one, each in the place of its later
    /// part. Elements may change their order.
    pub fn merged_freely(self) -> LoopNest {
        let mut axes = SmallVec::<[LoopAxis; 3]>::new();
        for mut axis in self.axes {
            while let Some(at) = axes.iter().position(|a| a.continues(&axis) || axis.continues(a)) {
                let other = axes.remove(at);
                axis = if other.continues(&axis) { other.around(axis) } else { axis.around(other) };
            }
            axes.push(axis);
        }
        LoopNest { axes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nest(shape: &[usize], operands: &[&[isize]]) -> LoopNest {
        LoopNest::new(shape, |axis| operands.iter().map(move |strides| strides[axis]))
    }

    #[test]
    fn loops_merge_only_if_every_operand_allows_it() {
        let given = nest(&[2, 1, 3, 4], &[&[12, 99, 4, 1], &[-3, 99, -1, 0]]);
        let merged = nest(&[6, 4], &[&[4, 1], &[-1, 0]]);
        assert_eq!(given.clone().merged_in_order(), merged);
        assert_eq!(given.merged_freely(), merged);
    }

    #[test]
    fn only_free_merging_changes_the_order_of_elements() {
        let transposed = nest(&[2, 4, 3], &[&[1, 6, 2]]);
        assert_eq!(transposed.clone().merged_in_order(), nest(&[2, 12], &[&[1, 2]]));
        assert_eq!(transposed.merged_freely(), nest(&[24], &[&[1]]));
    }

    #[test]
    fn ordering_keeps_equals_as_they_were() {
        let ordered = nest(&[2, 3, 4], &[&[1, 5, 1]]).ordered_by(|axis| axis.steps[0]);
        assert_eq!(ordered, nest(&[3, 2, 4], &[&[5, 1, 1]]));
    }
}
