//! Each ufunc in terms of the graph's scalar functions.

use std::f64::consts::PI;

use partita_base::{BinaryFn, DType, Failure, Func, Kind, UnaryFn};

use super::loops::is_comparison;
use crate::error::ensure;
use crate::{Array, Number, Operand, Order, Result, Tracer, Ufunc};

/// Records `ufunc` on operands converted to `dtype`.
pub(super) fn record(
    tracer: &Tracer,
    ufunc: Ufunc,
    operands: &[Operand],
    dtype: DType,
) -> Result<Array> {
    if is_comparison(ufunc)
        && let Some(result) = compare_integers(tracer, ufunc, operands, dtype)?
    {
        return Ok(result);
    }
    let x = &operands[0].to_array(tracer, dtype)?;
    let y = || operands[1].to_array(tracer, dtype);
    let binary = |func, a: &Array, b: &Array| tracer.map(Func::Binary(func), &[a, b]);
    match ufunc {
        Ufunc::Unary(func) => unary(func, x),
        Ufunc::Binary(BinaryFn::Pow) | Ufunc::FloatPower => power(x, &operands[1]),
        Ufunc::Binary(func) => binary(func, x, &y()?),
        Ufunc::Greater => binary(BinaryFn::Lt, &y()?, x),
        Ufunc::GreaterEqual => binary(BinaryFn::Le, &y()?, x),
        Ufunc::LogicalAnd => binary(BinaryFn::And, x, &y()?),
        Ufunc::LogicalOr => binary(BinaryFn::Or, x, &y()?),
        Ufunc::LogicalXor => binary(BinaryFn::Xor, x, &y()?),
        Ufunc::LogicalNot => unary(UnaryFn::Not, x),
        Ufunc::Positive => unchanged(x),
        Ufunc::Square => binary(BinaryFn::Mul, x, x),
        Ufunc::Reciprocal if dtype.is_integer() => integer_reciprocal(x),
        Ufunc::Reciprocal => (1.0 / x)?.cast(dtype),
        Ufunc::Fabs => unary(UnaryFn::Abs, x),
        Ufunc::Radians => x * (PI / 180.0),
        Ufunc::Degrees => x * (180.0 / PI),
        Ufunc::Expit => 1.0 / &((-x)?.exp()? + 1.0)?,
        Ufunc::Whole => unary(UnaryFn::Trunc, x),
        Ufunc::Fraction => tracer.select(x.isinf()?, 0.0, (x - x.trunc()?)?)?.copysign(x),
        Ufunc::Spacing => {
            let away = tracer.select(x.lt(0)?, f64::NEG_INFINITY, f64::INFINITY)?.cast(dtype)?;
            binary(BinaryFn::NextAfter, x, &away)? - x
        }
        Ufunc::Heaviside => Ok(tracer.select(x.eq(0)?, y()?, x.sign()?.maximum(0)?)?.into_result()),
    }
}

/// For zero, NumPy casts an infinity in C. This gives what that does on x86-64.
fn integer_reciprocal(x: &Array) -> Result<Array> {
    let of_zero = match x.dtype() {
        DType::I32 => i32::MIN.into(),
        DType::I64 => i64::MIN,
        _ => 0,
    };
    Ok(x.tracer().select(x.eq(0)?, of_zero, (1.0 / x)?.cast(x.dtype())?)?.into_result())
}

fn unchanged(x: &Array) -> Result<Array> {
    Ok(x.copy_in(Order::Keep)?.into_result())
}

fn filled(x: &Array, value: bool, dtype: DType) -> Result<Array> {
    Ok(x.full_like(value, dtype)?.into_result())
}

/// Applies `func`, also to the types on which the graph leaves it out because it is trivial.
fn unary(func: UnaryFn, x: &Array) -> Result<Array> {
    use UnaryFn::*;
    if func.result(x.dtype()).is_some() {
        return x.tracer().map(Func::Unary(func), &[x]);
    }
    match func {
        IsNan | IsInf => filled(x, false, DType::Bool),
        IsFinite => filled(x, true, DType::Bool),
        SignBit => x.lt(0),
        Imag => filled(x, false, x.dtype()),
        Neg | Abs | Sign | Not | BitCount | Conj | Real | Sqrt | Cbrt | Exp | Exp2 | Expm1
        | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh
        | Tanh | Asinh | Acosh | Atanh | Floor | Ceil | Trunc | Rint | Erf | Erfc | LogGamma
        | Mantissa | Exponent | Bits => unchanged(x),
    }
}

fn power(base: &Array, exponent: &Operand) -> Result<Array> {
    const NEGATIVE: &str = "Integers to negative integer powers are not allowed.";
    let (tracer, dtype) = (base.tracer(), base.dtype());
    if let Operand::Number(number) = exponent {
        let value = number.to_scalar(dtype)?.to_complex();
        ensure!(dtype.is_inexact() || value.re >= 0.0 || base.size() == 0, Value, "{NEGATIVE}");
        // NumPy computes these without `pow`, which shows in the last bit and at infinity.
        match (value.re, value.im) {
            (2.0, 0.0) => return tracer.map(Func::Binary(BinaryFn::Mul), &[base, base]),
            (1.0, 0.0) => return unchanged(base),
            (0.5, 0.0) if base.form() == crate::Form::Array => return base.sqrt(),
            (-1.0, 0.0) if dtype.is_inexact() => return 1.0 / base,
            _ => {}
        }
    }
    let converted = exponent.to_array(tracer, dtype)?;
    let result = tracer.map(Func::Binary(BinaryFn::Pow), &[base, &converted])?;
    let may_be_negative = matches!(exponent, Operand::Array(x) if x.dtype().kind() == Kind::Signed);
    if dtype.is_integer() && may_be_negative && result.size() > 0 {
        tracer.check(&converted.lt(0)?, Failure::BadValue(NEGATIVE.into()))?;
    }
    Ok(result)
}

/// NumPy compares integers exactly, even where no type holds both sides.
fn compare_integers(
    tracer: &Tracer,
    ufunc: Ufunc,
    operands: &[Operand],
    dtype: DType,
) -> Result<Option<Array>> {
    if !operands.iter().all(|x| x.dtype().is_integer()) {
        return Ok(None);
    }
    // The answer when the operand on `side` is the smaller, or else the larger.
    let answer = |side: usize, smaller: bool| match ufunc {
        Ufunc::Binary(BinaryFn::Lt | BinaryFn::Le) => smaller == (side == 0),
        Ufunc::Greater | Ufunc::GreaterEqual => smaller != (side == 0),
        other => other == Ufunc::Binary(BinaryFn::Ne),
    };
    for side in 0..2 {
        match (&operands[side], &operands[1 - side]) {
            (Operand::Number(number), Operand::Array(other))
                if number.to_scalar(dtype).is_err() =>
            {
                let negative = matches!(number, Number::Int(..0) | Number::HugeInt(..0.0));
                return filled(other, answer(side, negative), DType::Bool).map(Some);
            }
            (Operand::Array(signed), Operand::Array(other))
                if signed.dtype().kind() == Kind::Signed && other.dtype() == DType::U64 =>
            {
                let mut unsigned = operands.to_vec();
                unsigned[side] = signed.astype(DType::U64)?.into();
                let compared = tracer.ufunc(ufunc, &unsigned, None)?;
                let result = tracer.select(signed.lt(0)?, answer(side, true), compared)?;
                return Ok(Some(result.into_result()));
            }
            (Operand::Array(weak), Operand::Array(_)) if operands[side].is_weak() => {
                let mut strong = operands.to_vec();
                strong[side] = weak.as_array()?.into();
                return tracer.ufunc(ufunc, &strong, None).map(Some);
            }
            _ => {}
        }
    }
    Ok(None)
}
