//! Vectors as plain arrays, which the compiler maps to the target's baseline registers.

use std::array::from_fn;

use super::Vector;
use crate::Element;

#[derive(Clone, Copy)]
pub(crate) struct Portable<T, const N: usize>([T; N]);

/// Whether the baseline has 32 vector registers and a fused multiply-add.
const NEON: bool = cfg!(target_arch = "aarch64");

#[inline(always)]
fn add_product<T: Element>(sum: T, a: T, b: T) -> T {
    if !NEON || T::COMPLEX {
        sum + a * b
    } else if size_of::<T>() == size_of::<f32>() {
        T::from_real((a.real() as f32).mul_add(b.real() as f32, sum.real() as f32).into())
    } else {
        T::from_real(a.real().mul_add(b.real(), sum.real()))
    }
}

impl<T: Element, const N: usize> Portable<T, N> {
    #[inline(always)]
    fn pairwise(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        Portable(from_fn(|i| combine(self.0[i], other.0[i])))
    }

    #[inline(always)]
    fn lanes_where(self, other: Self, test: impl Fn(T, T) -> bool) -> u32 {
        (0..N).map(|i| u32::from(test(self.0[i], other.0[i])) << i).sum()
    }
}

impl<T: Element, const N: usize> Vector for Portable<T, N> {
    type Element = T;
    const LANES: usize = N;
    const TILE_VECTORS: usize = if NEON { 4 } else { 2 };

    #[inline(never)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(value: T) -> Self {
        Portable([value; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        Portable(unsafe { from.cast::<[T; N]>().read() })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements.
        Portable(from_fn(|i| if i < count { unsafe { from.add(i).read() } } else { T::ZERO }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { to.cast::<[T; N]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        for i in (0..N).filter(|&i| i < count) {
            // SAFETY: the caller vouches for `count` elements.
            unsafe { to.add(i).write(self.0[i]) }
        }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.pairwise(other, |a, b| a + b)
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.pairwise(other, |a, b| a * b)
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        Portable(from_fn(|i| add_product(self.0[i], a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn sub_product(self, a: Self, b: Self) -> Self {
        Portable(from_fn(|i| add_product(self.0[i], -a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn magnitude(self) -> Self {
        Portable(self.0.map(T::magnitude))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.pairwise(other, |a, b| if b.real() > a.real() { b } else { a })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.pairwise(other, |a, b| if b.real() < a.real() { b } else { a })
    }

    #[inline(always)]
    fn equal_lanes(self, other: Self) -> u32 {
        self.lanes_where(other, |a, b| a == b)
    }

    #[inline(always)]
    fn nan_lanes(self, other: Self) -> u32 {
        self.lanes_where(other, |a, b| a.widen().is_nan() || b.widen().is_nan())
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let lane = |i: usize| [self, other][i % 2].0[i / 2];
        [Portable(from_fn(lane)), Portable(from_fn(|i| lane(N + i)))]
    }
}
