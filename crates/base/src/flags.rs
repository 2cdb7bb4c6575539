//! Floating-point errors, as NumPy counts them.

use std::ops::{BitAnd, BitOr, BitOrAssign};

use serde::{Deserialize, Serialize};

use crate::scalar::truncate;
use crate::{BinaryFn, DType, Func, Scalar, UnaryFn};

/// A set of floating-point errors: those that `np.errstate` names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatFlags(u8);

impl FloatFlags {
    /// No error.
    pub const NONE: FloatFlags = FloatFlags(0);
    /// A division by zero, or another pole such as the logarithm of zero.
    pub const DIVIDE: FloatFlags = FloatFlags(1);
    /// A result too large for its type.
    pub const OVERFLOW: FloatFlags = FloatFlags(2);
    /// A result so small that it has lost digits.
    pub const UNDERFLOW: FloatFlags = FloatFlags(4);
    /// A new NaN, or a float that fits no integer.
    pub const INVALID: FloatFlags = FloatFlags(8);

    /// The set with these of NumPy's bits. Others are dropped.
    pub const fn from_bits(bits: u8) -> FloatFlags {
        FloatFlags(bits & 15)
    }

    /// NumPy's bits: divide 1, overflow 2, underflow 4 and invalid 8.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether it has every error of `other`.
    pub fn contains(self, other: FloatFlags) -> bool {
        self & other == other
    }

    fn when(self, condition: bool) -> FloatFlags {
        if condition { self } else { FloatFlags::NONE }
    }
}

impl BitOr for FloatFlags {
    type Output = FloatFlags;

    fn bitor(self, other: FloatFlags) -> FloatFlags {
        FloatFlags(self.0 | other.0)
    }
}

impl BitAnd for FloatFlags {
    type Output = FloatFlags;

    fn bitand(self, other: FloatFlags) -> FloatFlags {
        FloatFlags(self.0 & other.0)
    }
}

impl BitOrAssign for FloatFlags {
    fn bitor_assign(&mut self, other: FloatFlags) {
        self.0 |= other.0;
    }
}

impl FromIterator<FloatFlags> for FloatFlags {
    fn from_iter<I: IntoIterator<Item = FloatFlags>>(parts: I) -> FloatFlags {
        parts.into_iter().fold(FloatFlags::NONE, BitOr::bitor)
    }
}

impl Func {
    /// The errors that NumPy reports where the function gives `result` on `args`. Values alone do
    /// not show an underflow, so that is left out.
    pub fn errors(self, args: &[Scalar], result: Scalar) -> FloatFlags {
        use BinaryFn::{FloorDiv, Fmod, Mod};
        let (first, last) = (args[0], args[args.len() - 1]);
        match self {
            Func::Cast(dtype) if dtype.is_integer() && first.dtype().is_inexact() => {
                FloatFlags::INVALID.when(truncate(first.to_f64(), dtype).is_err())
            }
            Func::Binary(func @ (FloorDiv | Mod | Fmod)) if first.dtype().is_integer() => {
                let wraps = func == FloorDiv && last.to_int() == -1 && result == first;
                FloatFlags::DIVIDE.when(!last.is_true())
                    | FloatFlags::OVERFLOW.when(wraps && first.is_true())
            }
            // SciPy's functions have errors of their own, which are off by default.
            Func::Unary(UnaryFn::LogGamma) => FloatFlags::NONE,
            Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_) => {
                self.errors_of_floats(args, result)
            }
        }
    }

    fn errors_of_floats(self, args: &[Scalar], result: Scalar) -> FloatFlags {
        use {BinaryFn as B, UnaryFn as U};
        let values = || args.iter().map(|arg| arg.to_complex());
        let (value, has_nan) = (result.to_complex(), values().any(|arg| arg.is_nan()));
        let is_pole = match self {
            Func::Unary(func) => {
                matches!(func, U::Log | U::Log2 | U::Log10 | U::Log1p | U::Atan | U::Atanh)
            }
            Func::Binary(B::Div | B::FloorDiv) => !args[1].is_true(),
            Func::Binary(B::Pow) => !args[0].is_true(),
            Func::Binary(_) | Func::Select | Func::Cast(_) => false,
        };
        let is_infinite = value.re.is_infinite() || value.im.is_infinite();
        let infinity = match is_pole {
            true => FloatFlags::DIVIDE,
            // NumPy goes on to subtract the quotient's floor from it.
            false => {
                FloatFlags::OVERFLOW | FloatFlags::INVALID.when(self == Func::Binary(B::FloorDiv))
            }
        };
        // The second argument of `nextafter` is only a direction.
        let sizes = if self == Func::Binary(B::NextAfter) { 1 } else { 2 };
        infinity.when(is_infinite && values().take(sizes).all(|arg| arg.is_finite()))
            | FloatFlags::INVALID.when(if has_nan {
                self.minds_nan(args[0].dtype())
            } else {
                value.is_nan()
            })
    }

    /// Whether NumPy reports even a NaN that comes in, because its loop compares with it.
    pub fn minds_nan(self, dtype: DType) -> bool {
        use BinaryFn::{Div, Le, LogAddExp, LogAddExp2, Lt};
        matches!(self, Func::Binary(LogAddExp | LogAddExp2))
            || dtype.is_complex() && matches!(self, Func::Binary(Div | Lt | Le))
    }
}
