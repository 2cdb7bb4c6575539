//! The strides that NumPy's array would have. They decide whether a reshape is a view or a copy.

use partita_base::Strides;
use smallvec::smallvec;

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

/// The strides under which the same memory has `new_shape` in C order, if there are any.
pub(crate) fn reshaped_strides(
    shape: &[usize],
    strides: &[isize],
    itemsize: usize,
    new_shape: &[usize],
) -> Option<Strides> {
    // Runs of axes that are evenly spaced in memory, fastest first, as (length, stride).
    let mut runs: Vec<(usize, isize)> = Vec::new();
    for (&len, &stride) in shape.iter().zip(strides).rev().filter(|a| *a.0 != 1) {
        match runs.last_mut() {
            Some((run, step)) if *run as isize * *step == stride => *run *= len,
            _ => runs.push((len, stride)),
        }
    }
    let mut runs = runs.into_iter();
    let (mut left, mut stride) = (1, itemsize as isize);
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
