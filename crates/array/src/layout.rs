//! The strides that NumPy's array would have. They decide whether a reshape is a view or a copy.

use partita_base::{Shape, Strides};
use smallvec::smallvec;

use crate::Array;

/// An order of elements in memory, as in NumPy's `order` argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest.
    C,
    /// The first index varies fastest.
    Fortran,
    /// Fortran's if the source is in that order, and otherwise C's.
    Any,
    /// As near to the source's as possible.
    Keep,
}

/// The byte strides of a gapless array whose axes, from slowest to fastest, are `axes`.
pub(crate) fn packed_strides(shape: &[usize], itemsize: usize, axes: &[usize]) -> Strides {
    let mut strides: Strides = smallvec![0; shape.len()];
    let mut stride = itemsize as isize;
    for &axis in axes.iter().rev() {
        strides[axis] = stride;
        stride *= shape[axis].max(1) as isize;
    }
    strides
}

/// The axes of an elementwise result from slowest to fastest, given operands with its axes.
/// An axis moves ahead of another only if all operands that have an opinion agree.
pub(crate) fn common_axis_order(operands: &[&Array]) -> Shape {
    let step =
        |x: &Array, axis: usize| if x.shape()[axis] > 1 { x.strides()[axis].abs() } else { 0 };
    let is_slower = |axis: usize, other: usize| {
        let pairs = operands.iter().map(|x| (step(x, axis), step(x, other)));
        let opinions = pairs.filter(|&(a, b)| a != 0 && b != 0);
        opinions.map(|(a, b)| a > b).reduce(|a, b| a && b)
    };
    let mut axes: Shape = (0..operands[0].ndim()).collect();
    for from in (0..axes.len()).rev() {
        let mut to = from;
        for later in from + 1..axes.len() {
            match is_slower(axes[later], axes[from]) {
                Some(true) => to = later,
                Some(false) => break,
                None => {}
            }
        }
        axes[from..=to].rotate_left(1);
    }
    axes
}

/// The strides under which the same memory has `new_shape` in C order, if there are any.
pub(crate) fn reshaped_strides(array: &Array, new_shape: &[usize]) -> Option<Strides> {
    // Runs of axes that are evenly spaced in memory, fastest first, as (length, stride).
    let mut runs: Vec<(usize, isize)> = Vec::new();
    for (&len, &stride) in array.shape().iter().zip(array.strides()).rev().filter(|a| *a.0 != 1) {
        match runs.last_mut() {
            Some((run, step)) if *run as isize * *step == stride => *run *= len,
            _ => runs.push((len, stride)),
        }
    }
    let mut runs = runs.into_iter();
    let (mut left, mut stride) = (1, array.dtype().size() as isize);
    let mut strides: Strides = smallvec![0; new_shape.len()];
    for (axis, &len) in new_shape.iter().enumerate().rev() {
        if left == 1 && len > 1 {
            (left, stride) = runs.next()?;
        }
        if len == 0 || left % len != 0 {
            return None;
        }
        strides[axis] = stride;
        (left, stride) = (left / len, stride * len as isize);
    }
    Some(strides)
}

impl Array {
    /// The axes from slowest to fastest in a copy made with `order`.
    pub(crate) fn axis_order(&self, order: Order) -> Shape {
        let mut axes: Shape = (0..self.ndim()).collect();
        match order {
            Order::C => {}
            Order::Any | Order::Keep if self.is_contiguous(Order::C) => {}
            Order::Any if !self.is_contiguous(Order::Fortran) => {}
            Order::Fortran | Order::Any => axes.reverse(),
            Order::Keep => axes.sort_by_key(|&axis| -self.strides()[axis].abs()),
        }
        axes
    }

    /// Whether NumPy's array would be gapless in `order`. `Any` and `Keep` accept C's and Fortran's.
    pub fn is_contiguous(&self, order: Order) -> bool {
        if matches!(order, Order::Any | Order::Keep) {
            return self.is_contiguous(Order::C) || self.is_contiguous(Order::Fortran);
        }
        let packed = packed_strides(self.shape(), self.dtype().size(), &self.axis_order(order));
        let fits = |axis: usize| self.shape()[axis] == 1 || self.strides()[axis] == packed[axis];
        self.size() == 0 || (0..self.ndim()).all(fits)
    }
}
