//! The Rust types that stand for elements in loops.

use num_complex::Complex;

use crate::map::maths::Real;

/// A type for which any bits are a value. Bools are `u8`.
pub(super) trait Element: Copy {
    /// Whether it deserves a loop for each instruction set.
    const COMMON: bool;
    /// Whether the order of a reduction matters, so that the compiler will not choose it.
    const ROUNDS: bool = false;
}

impl Element for () {
    const COMMON: bool = true;
}

/// An integer, which converts to and from `i64` as a C cast does.
pub(super) trait Integer: Element + Ord {
    const BITS: u32;
    const SIGNED: bool;
    fn widen(self) -> i64;
    fn wrap(value: i64) -> Self;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

macro_rules! integers {
    ($($name:ident $common:literal)*) => {$(
        impl Element for $name {
            const COMMON: bool = $common;
        }

        impl Integer for $name {
            const BITS: u32 = $name::BITS;
            const SIGNED: bool = $name::MIN != 0;
            fn widen(self) -> i64 { self as i64 }
            fn wrap(value: i64) -> Self { value as Self }
            fn to_f32(self) -> f32 { self as f32 }
            fn to_f64(self) -> f64 { self as f64 }
        }
    )*};
}

integers!(i8 false i16 false i32 true i64 true u8 true u16 false u32 false u64 false);

/// `f32` or `f64`.
pub(super) trait Float: Element + Real<Mask = bool> + PartialOrd + Into<f64> {
    fn round_from(value: f64) -> Self;
}

macro_rules! floats {
    ($($name:ident)*) => {$(
        impl Element for $name {
            const COMMON: bool = true;
            const ROUNDS: bool = true;
        }

        impl Float for $name {
            fn round_from(value: f64) -> Self { value as Self }
        }
    )*};
}

floats!(f32 f64);

impl<T: Float> Element for Complex<T> {
    const COMMON: bool = size_of::<T>() == 8;
    const ROUNDS: bool = true;
}
