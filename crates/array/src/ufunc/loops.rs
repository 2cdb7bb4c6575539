//! Which of its loops NumPy picks for a ufunc: the type to which the operands convert.

use partita_base::{BinaryFn, DType, Kind, UnaryFn};

use crate::error::{ensure, error};
use crate::{Casting, Operand, Result, Ufunc, promote_types, result_type};

/// The types for which a ufunc has loops.
#[derive(Clone, Copy, PartialEq)]
enum Loops {
    All,
    /// Every type up to this kind.
    UpTo(Kind),
    /// As `UpTo`, but bools are refused.
    NoBool(Kind),
    /// As `UpTo`, but bools become `int8`.
    Widened(Kind),
    /// Floats up to this kind. Integers become the smallest float that holds them.
    Inexact(Kind),
    /// As `Inexact`, but integers become `float64`.
    Double(Kind),
    Logical,
}

fn loops(ufunc: Ufunc) -> Loops {
    use {BinaryFn::*, Kind::Float, Kind::Signed, Loops::*, Ufunc::*, UnaryFn::*};
    const ANY: Kind = Kind::Complex;
    match ufunc {
        Unary(Abs | Real | Imag | IsNan | IsInf | IsFinite) | Greater | GreaterEqual => All,
        Binary(Add | Mul | Min | Max | Fmin | Fmax | Eq | Ne | Lt | Le) => All,
        Unary(Floor | Ceil | Trunc | SignBit) => UpTo(Float),
        Unary(Not) | Binary(And | Or | Xor) => UpTo(Signed),
        Unary(Neg | Sign) | Binary(Sub) | Positive => NoBool(ANY),
        Binary(Gcd | Lcm) => NoBool(Signed),
        Unary(Conj) | Binary(Pow) | Square | Reciprocal => Widened(ANY),
        Binary(FloorDiv | Mod | Fmod) => Widened(Float),
        Unary(BitCount) | Binary(Shl | Shr) => Widened(Signed),
        Unary(Sqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Rint)
        | Unary(Sin | Cos | Tan | Asin | Acos | Atan)
        | Unary(Sinh | Cosh | Tanh | Asinh | Acosh | Atanh) => Inexact(ANY),
        Unary(Cbrt | Mantissa | Exponent | Bits)
        | Binary(Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Complex)
        | Fabs
        | Radians
        | Degrees
        | Spacing
        | Fraction
        | Whole
        | Heaviside => Inexact(Float),
        Binary(Div) | FloatPower => Double(ANY),
        Unary(Erf | Erfc | LogGamma) | Expit => Double(Float),
        LogicalNot | LogicalAnd | LogicalOr | LogicalXor => Logical,
    }
}

pub(super) fn is_comparison(ufunc: Ufunc) -> bool {
    use BinaryFn::{Eq, Le, Lt, Ne};
    matches!(ufunc, Ufunc::Binary(Eq | Ne | Lt | Le) | Ufunc::Greater | Ufunc::GreaterEqual)
}

/// The float in which NumPy computes on integers: the smallest that holds each operand.
fn smallest_float(ufunc: Ufunc, operands: &[Operand], common: DType) -> Result<DType> {
    let sizes = operands.iter().map(|x| if x.is_weak() { common } else { x.dtype() }.size());
    match sizes.max() {
        Some(1) => Err(error!(
            Unsupported,
            "{} of {common} gives float16 in NumPy, which Partita lacks; convert the operand with \
             .astype(float) first",
            ufunc.name()
        )),
        Some(2) => Ok(DType::F32),
        _ => Ok(DType::F64),
    }
}

/// The type in which `ufunc` computes, given the one that the caller `asked` for, if any.
pub(super) fn operand_type(
    ufunc: Ufunc,
    operands: &[Operand],
    asked: Option<DType>,
) -> Result<DType> {
    let undefined = || {
        let types: Vec<_> = operands.iter().map(|x| x.dtype().name()).collect();
        error!(
            Type,
            "ufunc '{}' not supported for the input types {}",
            ufunc.name(),
            types.join(", ")
        )
    };
    let mut operands = operands;
    if ufunc == Ufunc::Binary(BinaryFn::Ldexp) {
        if operands[1].dtype().is_inexact() || operands[1].dtype() == DType::U64 {
            return Err(undefined());
        }
        operands = &operands[..1];
    }
    // These give a type of their own, so the caller's says nothing about their operands.
    let gives_bool = is_comparison(ufunc)
        || loops(ufunc) == Loops::Logical
        || matches!(
            ufunc,
            Ufunc::Unary(UnaryFn::IsNan | UnaryFn::IsInf | UnaryFn::IsFinite | UnaryFn::SignBit)
        );
    ensure!(!gives_bool || asked.is_none_or(|asked| asked == DType::Bool), Type, "{}", undefined());
    let asked = asked.filter(|_| !gives_bool);
    let common = asked.unwrap_or_else(|| result_type(operands));
    let (chosen, highest) = match loops(ufunc) {
        Loops::All => (common, Kind::Complex),
        Loops::Logical => (DType::Bool, Kind::Complex),
        Loops::NoBool(_) if common == DType::Bool => return Err(undefined()),
        Loops::Widened(highest) if common == DType::Bool => (DType::I8, highest),
        Loops::Inexact(highest) if !common.is_inexact() && asked.is_none() => {
            (smallest_float(ufunc, operands, common)?, highest)
        }
        Loops::Inexact(highest) | Loops::Double(highest)
            if !common.is_inexact() || ufunc == Ufunc::FloatPower =>
        {
            (promote_types(common, DType::F64), highest)
        }
        Loops::UpTo(highest)
        | Loops::NoBool(highest)
        | Loops::Widened(highest)
        | Loops::Inexact(highest)
        | Loops::Double(highest) => (common, highest),
    };
    ensure!(
        !(chosen.is_complex() && matches!(ufunc, Ufunc::Unary(UnaryFn::Erf | UnaryFn::Erfc))),
        Unsupported,
        "{} of complex numbers is not supported; wrap it with partita.op",
        ufunc.name()
    );
    if chosen.kind() > highest || asked.is_some_and(|asked| asked != chosen) {
        return Err(undefined());
    }
    for operand in operands.iter().filter(|_| asked.is_some()) {
        if !(operand.is_weak() && operand.dtype().is_integer() && chosen.is_integer()) {
            Casting::SameKind.ensure(operand.dtype(), chosen)?;
        }
    }
    Ok(chosen)
}
