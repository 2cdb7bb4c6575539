//! The four element types.

use std::ops::{Add, Mul, Neg, Sub};

use num_complex::{Complex32, Complex64};

/// A real or complex float. Every bit pattern is a value, and zero bits are zero.
pub trait Element:
    sealed::Sealed
    + Copy
    + PartialEq
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + Send
    + Sync
    + 'static
{
    const ZERO: Self;
    const ONE: Self;
    const COMPLEX: bool;

    fn widen(self) -> Complex64;

    /// Rounds; a real type drops the imaginary part.
    fn narrow(value: Complex64) -> Self;

    /// `self / divisor`, with no overflow on the way to a result that is in range.
    fn over(self, divisor: Self) -> Self;

    fn conjugate(self) -> Self;

    /// `|re| + |im|`, the size by which LAPACK picks pivots.
    fn magnitude(self) -> Self;

    /// `1 / self`, if that is finite and so can stand in for a division.
    #[inline(always)]
    fn reciprocal(self) -> Option<Self> {
        let reciprocal = Self::ONE.over(self);
        reciprocal.widen().is_finite().then_some(reciprocal)
    }

    #[inline(always)]
    fn real(self) -> f64 {
        self.widen().re
    }

    #[inline(always)]
    fn from_real(value: f64) -> Self {
        Self::narrow(value.into())
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($real:ident, $complex:ident) => {
        impl sealed::Sealed for $real {}
        impl sealed::Sealed for $complex {}

        impl Element for $real {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const COMPLEX: bool = false;

            #[inline(always)]
            fn widen(self) -> Complex64 {
                Complex64::new(self.into(), 0.0)
            }

            #[inline(always)]
            fn narrow(value: Complex64) -> Self {
                value.re as $real
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }
        }

        impl Element for $complex {
            const ZERO: Self = $complex::ZERO;
            const ONE: Self = $complex::ONE;
            const COMPLEX: bool = true;

            #[inline(always)]
            fn widen(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }

            #[inline(always)]
            fn narrow(value: Complex64) -> Self {
                $complex::new(value.re as $real, value.im as $real)
            }

            /// Smith's method.
            fn over(self, divisor: Self) -> Self {
                let $complex { re, im } = divisor;
                if im == 0.0 {
                    self / re
                } else if re.abs() >= im.abs() {
                    self * $complex::new(1.0, -im / re) / (re + im * (im / re))
                } else {
                    self * $complex::new(re / im, -1.0) / (im + re * (re / im))
                }
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.l1_norm().into()
            }
        }
    };
}

elements!(f32, Complex32);
elements!(f64, Complex64);
