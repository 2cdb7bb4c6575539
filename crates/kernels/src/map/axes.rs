//! A map's axes, reduced to as few as its layouts allow.

use partita_base::Layout;
use smallvec::SmallVec;

/// One value for each operand.
pub(super) type PerOperand<T> = SmallVec<[T; 8]>;

#[derive(Clone)]
pub(super) struct Axis {
    pub len: usize,
    /// The distance between neighbours, in bytes.
    pub steps: PerOperand<isize>,
}

impl Axis {
    /// Whether a step along this axis is a whole pass along `inner`, for every operand.
    fn continues(&self, inner: &Axis) -> bool {
        self.steps.iter().zip(&inner.steps).all(|(&own, &step)| own == step * inner.len as isize)
    }

    fn distance(&self) -> usize {
        self.steps.iter().fold(0, |sum, step| sum.saturating_add(step.unsigned_abs()))
    }
}

/// The axes longer than 1, merged where they can be, with the longest steps first.
pub(super) fn simplify(operands: &[Layout]) -> SmallVec<[Axis; 3]> {
    let mut axes = SmallVec::<[Axis; 3]>::new();
    for (at, &len) in operands[0].shape.iter().enumerate().filter(|&(_, &len)| len != 1) {
        let steps = operands.iter().map(|layout| layout.strides[at] * layout.dtype.size() as isize);
        let mut axis = Axis { len, steps: steps.collect() };
        while let Some(found) = axes.iter().position(|a| a.continues(&axis) || axis.continues(a)) {
            let other = axes.remove(found);
            let len = axis.len * other.len;
            axis = Axis { len, ..if other.continues(&axis) { axis } else { other } };
        }
        axes.push(axis);
    }
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.distance()));
    axes
}
