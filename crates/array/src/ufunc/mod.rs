//! NumPy's universal functions.

mod loops;
mod methods;
mod record;

use std::str::FromStr;

use partita_base::{BinaryFn, DType, Func, UnaryFn};
use partita_ir::Op;
use smallvec::SmallVec;

use crate::error::{ensure, error, tuple};
use crate::layout::common_axis_order;
use crate::{
    Array, Casting, Error, Form, Number, Operand, Result, Tracer, broadcast_shapes, result_type,
};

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

impl Tracer {
    /// Applies `ufunc`, computing in `dtype` if one is given.
    #[track_caller]
    pub fn ufunc(&self, ufunc: Ufunc, operands: &[Operand], dtype: Option<DType>) -> Result<Array> {
        self.note_caller();
        let arity = ufunc.arity();
        ensure!(operands.len() == arity, Type, "{} takes {arity} operands", ufunc.name());
        let dtype = loops::operand_type(ufunc, operands, dtype)?;
        record::record(self, ufunc, operands, dtype)
    }

    /// Applies `ufunc` as a Python operator does: on Python's own numbers it gives another.
    #[doc(hidden)]
    pub fn operator(&self, ufunc: Ufunc, operands: &[Operand]) -> Result<Array> {
        // NumPy turns `array ** 2` into `square`, whose type differs on bools.
        if let (Ufunc::Binary(BinaryFn::Pow), [Operand::Array(x), Operand::Number(Number::Int(2))]) =
            (ufunc, operands)
            && x.form() == Form::Array
        {
            return x.apply(Ufunc::Square);
        }
        let result = self.ufunc(ufunc, operands, None)?;
        if operands.iter().all(Operand::is_weak) { result.item(Form::Weak) } else { Ok(result) }
    }

    /// NumPy's `where`.
    #[track_caller]
    pub fn select(
        &self,
        condition: impl Into<Operand>,
        if_true: impl Into<Operand>,
        if_false: impl Into<Operand>,
    ) -> Result<Array> {
        self.note_caller();
        let choices = [if_true.into(), if_false.into()];
        let dtype = result_type(&choices);
        let condition = condition.into().to_array(self, DType::Bool)?;
        let (yes, no) = (choices[0].to_array(self, dtype)?, choices[1].to_array(self, dtype)?);
        self.map(Func::Select, &[&condition, &yes, &no])?.as_array()
    }

    /// Applies a scalar function to operands of the right types, broadcasting them.
    pub(crate) fn map(&self, func: Func, operands: &[&Array]) -> Result<Array> {
        let shapes: SmallVec<[&[usize]; 3]> = operands.iter().map(|x| x.shape()).collect();
        if shapes.iter().any(|shape| *shape != shapes[0]) {
            let shape = broadcast_shapes(&shapes)?;
            let spread = operands.iter().map(|x| x.broadcast_to(&shape));
            let spread = spread.collect::<Result<Vec<_>>>()?;
            return self.map(func, &spread.iter().collect::<SmallVec<[&Array; 3]>>());
        }
        let result = self.emit(Op::Map(func), operands)?;
        Ok(if result.ndim() > 1 {
            result.laid_out(&common_axis_order(operands))
        } else {
            result.into_result()
        })
    }
}

impl Array {
    /// Stores a result here, as NumPy's `out=` does, where `mask` is true or everywhere.
    #[doc(hidden)]
    pub fn store(&self, result: &Array, mask: Option<&Array>, casting: Casting) -> Result<()> {
        ensure!(self.is_writable(), Value, "output array is read-only");
        casting.ensure(result.dtype(), self.dtype())?;
        let shapes = [result.shape(), mask.map_or(&[], Array::shape), self.shape()];
        let shape = broadcast_shapes(&shapes)?;
        ensure!(
            shape[..] == *self.shape(),
            Value,
            "non-broadcastable output operand with shape {} doesn't match the broadcast shape {}",
            tuple(self.shape()),
            tuple(&shape)
        );
        let result = result.cast(self.dtype())?;
        match mask {
            None => self.assign(result),
            Some(mask) => {
                Casting::Safe.ensure(mask.dtype(), DType::Bool)?;
                self.assign(self.tracer().select(mask, result, self)?)
            }
        }
    }
}
