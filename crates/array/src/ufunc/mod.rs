//! NumPy's universal functions.

mod apply;
mod loops;
mod methods;
mod record;

use std::str::FromStr;

use partita_base::{BinaryFn, DType, UnaryFn};

use crate::error::error;
use crate::{Error, Operand, Result};

/// An elementwise function with NumPy's rules for the types of its operands.
///
/// Each is parsed from its name in NumPy or SciPy, and most have no other name here.
///
/// ```
/// # use partita_array::Tracer;
/// # let x = Tracer::new().arange(3)?;
/// let angle = x.apply_with("arctan2".parse()?, 1.0)?;
/// # Ok::<(), partita_array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ufunc {
    /// One of the graph's functions of one element.
    #[doc(hidden)]
    Unary(UnaryFn),
    /// One of the graph's functions of two elements.
    #[doc(hidden)]
    Binary(BinaryFn),
    /// `+x`.
    Positive,
    /// `x * x`.
    Square,
    /// `1 / x`, in the type of `x`.
    Reciprocal,
    /// The absolute value, as a float.
    Fabs,
    /// From degrees to radians.
    Radians,
    /// From radians to degrees.
    Degrees,
    /// The step to the next float.
    Spacing,
    /// `1 / (1 + exp(-x))`.
    Expit,
    /// Whether it is zero.
    LogicalNot,
    /// The first result of `modf`.
    Fraction,
    /// The second result of `modf`.
    Whole,
    /// `x > y`.
    Greater,
    /// `x >= y`.
    GreaterEqual,
    /// Whether neither is zero.
    LogicalAnd,
    /// Whether either is not zero.
    LogicalOr,
    /// Whether just one is zero.
    LogicalXor,
    /// A power in double precision.
    FloatPower,
    /// 0 where `x` is negative, `y` where it is zero, and 1 where it is positive.
    Heaviside,
}

/// The ufuncs that are not one scalar function of the graph, and second names of some that are.
const NAMES: &[(&str, Ufunc)] = &[
    ("positive", Ufunc::Positive),
    ("square", Ufunc::Square),
    ("reciprocal", Ufunc::Reciprocal),
    ("fabs", Ufunc::Fabs),
    ("radians", Ufunc::Radians),
    ("deg2rad", Ufunc::Radians),
    ("degrees", Ufunc::Degrees),
    ("rad2deg", Ufunc::Degrees),
    ("spacing", Ufunc::Spacing),
    ("expit", Ufunc::Expit),
    ("logical_not", Ufunc::LogicalNot),
    ("modf_fraction", Ufunc::Fraction),
    ("modf_whole", Ufunc::Whole),
    ("greater", Ufunc::Greater),
    ("greater_equal", Ufunc::GreaterEqual),
    ("logical_and", Ufunc::LogicalAnd),
    ("logical_or", Ufunc::LogicalOr),
    ("logical_xor", Ufunc::LogicalXor),
    ("float_power", Ufunc::FloatPower),
    ("heaviside", Ufunc::Heaviside),
];

impl Ufunc {
    /// Every ufunc, under its name in NumPy or SciPy.
    pub fn all() -> impl Iterator<Item = (&'static str, Ufunc)> {
        let unary = UnaryFn::ALL.iter().map(|&func| (func.name(), Ufunc::Unary(func)));
        let binary = BinaryFn::ALL.iter().map(|&func| (func.name(), Ufunc::Binary(func)));
        unary.chain(binary).chain(NAMES.iter().copied())
    }

    /// The name in NumPy or SciPy.
    pub fn name(self) -> &'static str {
        Ufunc::all().find(|&(_, ufunc)| ufunc == self).map_or("ufunc", |(name, _)| name)
    }

    /// The type to which NumPy converts these operands.
    #[doc(hidden)]
    pub fn operand_type(self, operands: &[Operand]) -> Result<DType> {
        loops::operand_type(self, operands, None)
    }

    /// The number of operands.
    pub fn arity(self) -> usize {
        use Ufunc::*;
        match self {
            Unary(_) | Positive | Square | Reciprocal | Fabs | Radians | Degrees | Spacing
            | Expit | LogicalNot | Fraction | Whole => 1,
            Binary(_) | Greater | GreaterEqual | LogicalAnd | LogicalOr | LogicalXor
            | FloatPower | Heaviside => 2,
        }
    }
}

impl FromStr for Ufunc {
    type Err = Error;

    fn from_str(name: &str) -> Result<Ufunc> {
        let found = Ufunc::all().find(|&(known, _)| known == name);
        found
            .map(|(_, ufunc)| ufunc)
            .ok_or_else(|| error!(Value, "there is no ufunc named {name:?}"))
    }
}
