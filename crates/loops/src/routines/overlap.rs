//! Whether two arrays may share memory.

use crate::ArrayWords;

/// The first byte of an array with elements, and the one after its last.
#[inline]
pub(crate) fn extent(view: &ArrayWords, size: usize) -> (usize, usize) {
    let (mut low, mut high) = (view.data.addr(), view.data.addr() + size);
    for (&len, &stride) in view.shape.iter().zip(view.strides) {
        let reach = (len as isize - 1) * stride;
        low = low.wrapping_add_signed(reach.min(0));
        high = high.wrapping_add_signed(reach.max(0));
    }
    (low, high)
}

/// False only if no byte is in both. Each array comes with the size of its elements.
#[inline]
pub(crate) fn may_overlap(a: (&ArrayWords, usize), b: (&ArrayWords, usize)) -> bool {
    let ((a_low, a_high), (b_low, b_high)) = (extent(a.0, a.1), extent(b.0, b.1));
    a_low < b_high && b_low < a_high && !interleave(a, b)
}

/// Whether they lie at different places in some period, as two columns of a matrix do.
fn interleave((a, a_size): (&ArrayWords, usize), (b, b_size): (&ArrayWords, usize)) -> bool {
    let axes = [a, b].into_iter().flat_map(|view| view.shape.iter().zip(view.strides));
    let period =
        axes.filter(|(len, _)| **len > 1).fold(0, |all, (_, by)| gcd(all, by.unsigned_abs()));
    let distance = b.data.addr().wrapping_sub(a.data.addr()) as isize;
    period > 0 && {
        let within = distance.rem_euclid(period as isize) as usize;
        within >= a_size && within + b_size <= period
    }
}

fn gcd(mut a: usize, mut b: usize) -> usize {
    while b != 0 && a != b {
        (a, b) = (b, a % b);
    }
    a
}

/// Whether each element of one is the same element of the other.
#[inline]
pub(crate) fn is_same(a: (&ArrayWords, usize), b: (&ArrayWords, usize)) -> bool {
    let is_equal = || {
        let axes = a.0.shape.iter().zip(b.0.shape).zip(a.0.strides.iter().zip(b.0.strides));
        axes.into_iter().all(|((len, other), (by, other_by))| len == other && by == other_by)
    };
    a.0.data == b.0.data && a.1 == b.1 && a.0.shape.len() == b.0.shape.len() && is_equal()
}
