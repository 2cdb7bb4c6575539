//! The operations that vector maths is written in.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// The layout of a float's bits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Single,
    Double,
}

impl Format {
    #[inline(always)]
    pub(crate) fn pick<T>(self, single: T, double: T) -> T {
        if self == Format::Single { single } else { double }
    }

    /// How many bits lie below the exponent.
    #[inline(always)]
    pub(crate) fn fraction_bits(self) -> u32 {
        self.pick(23, 52)
    }

    #[inline(always)]
    pub(crate) fn bias(self) -> f64 {
        self.pick(127.0, 1023.0)
    }

    /// The float from which up all floats are whole, and one apart.
    #[inline(always)]
    pub(crate) fn first_whole(self) -> f64 {
        (1u64 << self.fraction_bits()) as f64
    }

    #[inline(always)]
    pub(crate) fn sign_bit(self) -> u64 {
        self.pick(1 << 31, 1 << 63)
    }

    /// The bits of the float nearest to `value`.
    #[inline(always)]
    pub(crate) fn bits(self, value: f64) -> u64 {
        self.pick((value as f32).to_bits().into(), value.to_bits())
    }
}

/// One lane of a vector of floats. Code written for it has no branches.
///
/// Methods that make a constant take `self` only to learn where the constant belongs.
pub(crate) trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    type Mask: Copy
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;

    fn format(self) -> Format;
    fn constant_bits(self, bits: u64) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    fn rint(self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    fn and_bits(self, other: Self) -> Self;
    fn xor_bits(self, other: Self) -> Self;
    /// Adds the bits as integers.
    fn add_bits(self, other: Self) -> Self;
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32) -> Self;
    fn has_sign_bit(self) -> Self::Mask;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        self.constant_bits(self.format().bits(value))
    }

    /// The lesser of the two, or `other` if either is NaN. The instruction for this would raise a
    /// flag on NaN.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        Self::select(self.less(other), self, other)
    }

    /// The greater of the two, or `other` if either is NaN.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        Self::select(other.less(self), self, other)
    }

    /// `self * 2^k`, rounded once, for `self` near 1 and a whole `k` below twice the bias in size.
    #[inline(always)]
    fn scale(self, k: Self) -> Self {
        scale_in_two_steps(self, k)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and_bits(self.constant_bits(self.format().sign_bit() - 1))
    }

    /// The value, negated if `other` has its sign bit.
    #[inline(always)]
    fn times_sign(self, other: Self) -> Self {
        self.xor_bits(other.and_bits(self.constant(-0.0)))
    }

    #[inline(always)]
    fn copysign(self, other: Self) -> Self {
        self.abs().times_sign(other)
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.equals(self)
    }

    #[inline(always)]
    fn is_infinite(self) -> Self::Mask {
        self.abs().equals(self.constant(f64::INFINITY))
    }

    #[inline(always)]
    fn is_finite(self) -> Self::Mask {
        self.abs().less(self.constant(f64::INFINITY))
    }
}

/// `value`, or where it is `undefined` a NaN that raises the flag for one.
#[inline(always)]
pub(super) fn unless<R: Real>(undefined: R::Mask, value: R) -> R {
    let factor = R::select(undefined, value.constant(0.0), value.constant(1.0));
    R::select(undefined, factor * value.constant(f64::INFINITY), value)
}

/// `2^k` for a whole `k` in the range of normal exponents.
#[inline(always)]
pub(super) fn power_of_two<R: Real>(k: R) -> R {
    let format = k.format();
    (k + k.constant(format.first_whole() + format.bias())).shift_left(format.fraction_bits())
}

/// [`Real::scale`] by two factors, of which only the second can round.
#[inline(always)]
pub(crate) fn scale_in_two_steps<R: Real>(value: R, k: R) -> R {
    let half = (k * k.constant(0.5)).floor();
    value * power_of_two(half) * power_of_two(k - half)
}

macro_rules! floats {
    ($($float:ident $bits:ident $format:ident)*) => {$(
        impl Real for $float {
            type Mask = bool;

            #[inline(always)]
            fn format(self) -> Format { Format::$format }
            #[inline(always)]
            fn constant_bits(self, bits: u64) -> Self { Self::from_bits(bits as $bits) }
            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self { self.mul_add(factor, addend) }
            #[inline(always)]
            fn sqrt(self) -> Self { self.sqrt() }
            #[inline(always)]
            fn floor(self) -> Self { self.floor() }
            #[inline(always)]
            fn ceil(self) -> Self { self.ceil() }
            #[inline(always)]
            fn trunc(self) -> Self { self.trunc() }
            #[inline(always)]
            fn rint(self) -> Self { self.round_ties_even() }
            #[inline(always)]
            fn less(self, other: Self) -> bool { self < other }
            #[inline(always)]
            fn equals(self, other: Self) -> bool { self == other }
            #[inline(always)]
            fn select(mask: bool, yes: Self, no: Self) -> Self { if mask { yes } else { no } }
            #[inline(always)]
            fn and_bits(self, other: Self) -> Self { Self::from_bits(self.to_bits() & other.to_bits()) }
            #[inline(always)]
            fn xor_bits(self, other: Self) -> Self { Self::from_bits(self.to_bits() ^ other.to_bits()) }
            #[inline(always)]
            fn add_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits().wrapping_add(other.to_bits()))
            }
            #[inline(always)]
            fn shift_left(self, count: u32) -> Self { Self::from_bits(self.to_bits() << count) }
            #[inline(always)]
            fn shift_right(self, count: u32) -> Self { Self::from_bits(self.to_bits() >> count) }
            #[inline(always)]
            fn has_sign_bit(self) -> bool { self.is_sign_negative() }
        }
    )*};
}

floats!(f32 u32 Single f64 u64 Double);
