//! The vector operations on which every routine is written, once for all instruction sets.
//!
//! Only the constructors of [`crate::Routines`] name a type that needs a CPU feature, after
//! detecting it. That is why the arithmetic is safe to call.

mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

pub(crate) use portable::Portable;

use crate::Element;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A register of elements. Use it only in code that is inlined into [`Vector::enter`].
pub(crate) trait Vector: Copy + 'static {
    type Element: Element;
    /// A power of two.
    const LANES: usize;
    /// How many vectors wide a tile of six rows can be and stay in registers: 2 or 4.
    const TILE_VECTORS: usize;

    /// Calls `body` from a function that is compiled for this instruction set.
    fn enter<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: Self::Element) -> Self;

    /// # Safety
    /// A whole vector is valid to read at `from`.
    unsafe fn load(from: *const Self::Element) -> Self;

    /// Fills the lanes from `count` on with zero.
    ///
    /// # Safety
    /// `count` elements, at most a whole vector, are valid to read at `from`.
    unsafe fn load_first(from: *const Self::Element, count: usize) -> Self;

    /// # Safety
    /// A whole vector is valid to write at `to`.
    unsafe fn store(self, to: *mut Self::Element);

    /// # Safety
    /// `count` elements, at most a whole vector, are valid to write at `to`.
    unsafe fn store_first(self, to: *mut Self::Element, count: usize);

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
    /// `self - a * b`.
    fn sub_product(self, a: Self, b: Self) -> Self;
    /// See [`Element::magnitude`].
    fn magnitude(self) -> Self;
    /// Each lane of `other` whose real part is greater, and otherwise that of `self`.
    fn max(self, other: Self) -> Self;
    /// Each lane of `other` whose real part is less, and otherwise that of `self`.
    fn min(self, other: Self) -> Self;
    /// One bit for each lane that is equal in both.
    fn equal_lanes(self, other: Self) -> u32;
    /// One bit for each lane that is NaN in either.
    fn nan_lanes(self, other: Self) -> u32;
    /// The lanes of both, in turns.
    fn interleave(self, other: Self) -> [Self; 2];

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Element::ZERO)
    }

    #[inline(always)]
    fn first_lane(self) -> Self::Element {
        let mut lanes = [Self::Element::ZERO; MAX_LANES];
        // SAFETY: the array holds the widest vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes[0]
    }

    /// Combines all lanes, and gives the total in each.
    #[inline(always)]
    fn fold(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        for _ in 0..Self::LANES.ilog2() {
            let [low, high] = self.interleave(self);
            self = combine(low, high);
        }
        self
    }

    /// [`Vector::load_first`], without the cost of a mask where `count` is a vector or more.
    ///
    /// # Safety
    /// `count` elements are valid to read at `from`.
    #[inline(always)]
    unsafe fn load_up_to(from: *const Self::Element, count: usize) -> Self {
        // SAFETY: neither reads more than `count` elements.
        unsafe {
            if count >= Self::LANES { Self::load(from) } else { Self::load_first(from, count) }
        }
    }

    /// [`Vector::store_first`], without the cost of a mask where `count` is a vector or more.
    ///
    /// # Safety
    /// `count` elements are valid to write at `to`.
    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut Self::Element, count: usize) {
        // SAFETY: neither writes more than `count` elements.
        unsafe { if count >= Self::LANES { self.store(to) } else { self.store_first(to, count) } }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
