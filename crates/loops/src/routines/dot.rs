//! The product of two real vectors, which loops take too often for a kernel to be prepared.

use std::ops::{Add, Mul};

/// How many running sums a gapless product keeps: enough to hide the time of an addition.
const SUMS: usize = 16;

pub(crate) trait Real: Copy + Default + Add<Output = Self> + Mul<Output = Self> {}
impl Real for f32 {}
impl Real for f64 {}

/// The first element of a vector, and its stride in bytes.
type Vector = (*const u8, isize);

/// # Safety
/// Both are valid vectors of `T`, of this length.
pub(crate) unsafe extern "C" fn dot<T: Real>(
    a: *const u8,
    a_stride: isize,
    b: *const u8,
    b_stride: isize,
    len: usize,
) -> T {
    let (a, b) = ((a, a_stride), (b, b_stride));
    // SAFETY: the caller's contract is passed on, and the processor has what is asked of it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len >= SUMS
            && b.1 == size_of::<T>() as isize
            && a.1.abs() == b.1
            && is_x86_feature_detected!("avx2")
        {
            return gapless(a.0, a.1 < 0, b.0, len);
        }
        finish([T::default(); 4], a, b, 0..len)
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn gapless<T: Real>(a: *const u8, is_flipped: bool, b: *const u8, len: usize) -> T {
    let size = size_of::<T>() as isize;
    // SAFETY: the caller vouches for both vectors.
    unsafe {
        match is_flipped {
            true => long((a, -size), (b, size), len),
            false => long((a, size), (b, size), len),
        }
    }
}

#[inline(always)]
unsafe fn term<T: Real>(a: Vector, b: Vector, at: usize) -> T {
    // SAFETY: the caller vouches for this element of each.
    unsafe {
        a.0.offset(at as isize * a.1).cast::<T>().read()
            * b.0.offset(at as isize * b.1).cast::<T>().read()
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn long<T: Real>(a: Vector, b: Vector, len: usize) -> T {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // The processor's own prefetching stops at the end of each page.
    const AHEAD: usize = 256;
    let mut sums = [T::default(); SUMS];
    // SAFETY: the caller vouches for `len` elements of each, and a prefetch touches nothing.
    unsafe {
        for start in (0..len / SUMS).map(|at| at * SUMS) {
            for lane in (0..SUMS).step_by(64 / size_of::<T>()) {
                _mm_prefetch(
                    a.0.wrapping_offset((start + lane + AHEAD) as isize * a.1).cast(),
                    _MM_HINT_T0,
                );
            }
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + term(a, b, start + lane);
            }
        }
        let mut fewer = [T::default(); 4];
        for (at, sum) in fewer.iter_mut().enumerate() {
            *sum = (sums[at] + sums[at + 4]) + (sums[at + 8] + sums[at + 12]);
        }
        finish(fewer, a, b, len / SUMS * SUMS..len)
    }
}

/// Adds the remaining terms to four running sums, and those together.
#[inline(always)]
unsafe fn finish<T: Real>(
    mut sums: [T; 4],
    a: Vector,
    b: Vector,
    mut rest: std::ops::Range<usize>,
) -> T {
    // SAFETY: the caller vouches for the rest of each.
    unsafe {
        while rest.len() >= 4 {
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + term(a, b, rest.start + lane);
            }
            rest.start += 4;
        }
        rest.fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, at| sum + term(a, b, at))
    }
}
