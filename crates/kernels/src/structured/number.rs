//! What the structured kernels need of each element type. A bool is a `u8`.

use num_complex::{Complex32, Complex64};

/// An element type of which every bit pattern is a value.
pub(super) trait Number: Copy + Default + PartialEq + Send + Sync + 'static {
    /// Integers wrap.
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Complex values go by real part first. Neither may be NaN.
    fn precedes(self, other: Self) -> bool;
    fn has_nan(self) -> bool;
}

/// A type that maps to `u64` in the order of a sort. All NaNs share the last key, and both zeros
/// share one key.
pub(super) trait Keyed: Number {
    fn key(self) -> u64;
}

const TOP_BIT: u64 = 1 << 63;

macro_rules! integers {
    ($bias:expr; $($integer:ty)*) => {$(
        impl Number for $integer {
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn precedes(self, other: Self) -> bool {
                self < other
            }

            fn has_nan(self) -> bool {
                false
            }
        }

        impl Keyed for $integer {
            fn key(self) -> u64 {
                (self as u64).wrapping_add($bias)
            }
        }
    )*};
}

integers!(0; u8 u16 u32 u64);
integers!(TOP_BIT; i8 i16 i32 i64);

macro_rules! inexact {
    ($($inexact:ty: $order:expr;)*) => {$(
        impl Number for $inexact {
            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn times(self, other: Self) -> Self {
                self * other
            }

            fn precedes(self, other: Self) -> bool {
                $order(self) < $order(other)
            }

            fn has_nan(self) -> bool {
                self.is_nan()
            }
        }
    )*};
}

inexact! {
    f32: std::convert::identity;
    f64: std::convert::identity;
    Complex32: |z: Self| (z.re, z.im);
    Complex64: |z: Self| (z.re, z.im);
}

fn copies_of_top_bit(word: u64) -> u64 {
    (word as i64 >> 63) as u64
}

impl Keyed for f64 {
    fn key(self) -> u64 {
        // Adding zero turns -0.0 into 0.0.
        let bits = (self + 0.0).to_bits();
        // Signs are random, so nothing here may branch.
        (bits ^ (copies_of_top_bit(bits) | TOP_BIT)) | u64::from(self.is_nan()).wrapping_neg()
    }
}

impl Keyed for f32 {
    fn key(self) -> u64 {
        f64::from(self).key()
    }
}

/// Evaluates `$body` with `$alias` naming the type that is listed for `$dtype`, or else `$other`.
macro_rules! with_type {
    ($dtype:expr, $alias:ident in [$($($name:ident)|+: $type:ty),*] => $body:expr, $other:expr) => {
        match $dtype {
            $($(partita_base::DType::$name)|+ => {
                type $alias = $type;
                $body
            })*
            _ => $other,
        }
    };
}

/// [`with_type`] for floats and complex values.
macro_rules! with_inexact {
    ($dtype:expr, $alias:ident => $body:expr, $other:expr) => {
        super::number::with_type!($dtype, $alias in [
            F32: f32, F64: f64, C64: num_complex::Complex32, C128: num_complex::Complex64
        ] => $body, $other)
    };
}

/// [`with_type`] for bools and integers.
macro_rules! with_integer {
    ($dtype:expr, $alias:ident => $body:expr, $other:expr) => {
        super::number::with_type!($dtype, $alias in [
            Bool | U8: u8, U16: u16, U32: u32, U64: u64, I8: i8, I16: i16, I32: i32, I64: i64
        ] => $body, $other)
    };
}

/// [`with_type`] for bools and integers, where the sign makes no difference.
macro_rules! with_bits {
    ($dtype:expr, $alias:ident => $body:expr, $other:expr) => {
        super::number::with_type!($dtype, $alias in [
            Bool | U8 | I8: u8, U16 | I16: u16, U32 | I32: u32, U64 | I64: u64
        ] => $body, $other)
    };
}

pub(super) use {with_bits, with_inexact, with_integer, with_type};
