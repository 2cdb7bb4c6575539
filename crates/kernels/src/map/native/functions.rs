//! The instructions for each function. `None` means that there are none for its types.

use partita_base::{BinaryFn, DType, Func, UnaryFn};

use super::isa::opcodes;
use super::lane::{Flags, Lane, Writer};
use super::listing::Width;
use crate::map::maths::{self, Attempt, Follower, Real as _, Recipe};

/// A vector of any type.
#[derive(Clone, Copy)]
pub(super) enum Typed<'a> {
    Number(Lane<'a>),
    Bool(Flags<'a>),
}

use Typed::{Bool, Number};

impl<'a> Typed<'a> {
    pub(super) fn number(self) -> Option<Lane<'a>> {
        if let Number(lane) = self { Some(lane) } else { None }
    }
}

/// The width of a type that generated code can hold in lanes.
pub(super) fn width(dtype: DType) -> Option<Width> {
    match dtype {
        DType::F32 | DType::I32 => Some(Width::Four),
        DType::F64 | DType::I64 => Some(Width::Eight),
        _ => None,
    }
}

/// The value, and the lanes in which it is wrong. `dtype` is that of the last argument.
pub(super) fn apply<'a>(
    writer: Writer<'a>,
    func: Func,
    dtype: DType,
    args: &[Typed<'a>],
) -> Option<(Typed<'a>, Option<Flags<'a>>)> {
    let exact = match (func, args) {
        (Func::Unary(_), &[Bool(a)]) => Some(Bool(!a)),
        (Func::Unary(func), &[Number(a)]) if dtype.is_float() => float_unary(func, a),
        (Func::Unary(func), &[Number(a)]) => integer_unary(func, a).map(Number),
        (Func::Binary(func), &[Bool(a), Bool(b)]) => bool_binary(func, a, b).map(Bool),
        (Func::Binary(func), &[Number(a), Number(b)]) if dtype.is_float() => {
            float_binary(func, a, b)
        }
        (Func::Binary(func), &[Number(a), Number(b)]) => integer_binary(func, a, b),
        (Func::Select, &[Bool(mask), Number(a), Number(b)]) => {
            Some(Number(Lane::select(mask, a, b)))
        }
        (Func::Select, &[Bool(mask), Bool(a), Bool(b)]) => Some(Bool(mask & a | !mask & b)),
        (Func::Cast(target), &[Number(a)]) if dtype.is_float() && target.is_integer() => {
            let Attempt { value, wrong } = truncate(a, width(target)?);
            return Some((Number(value), wrong));
        }
        (Func::Cast(target), &[a]) => cast(writer, a, dtype, target),
        (Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_), _) => None,
    };
    if exact.is_some() || !dtype.is_float() {
        return Some((exact?, None));
    }
    let inline = Inline(args.first()?.number()?, args.last()?.number()?);
    maths::with_recipe(func, inline).map(|Attempt { value, wrong }| (Number(value), wrong))
}

/// Follows a recipe on these arguments.
struct Inline<'a>(Lane<'a>, Lane<'a>);

impl<'a> Follower for Inline<'a> {
    type Output = Attempt<Lane<'a>>;

    fn follow<R: Recipe>(self) -> Self::Output {
        R::apply(self.0, self.1)
    }
}

fn float_unary(func: UnaryFn, a: Lane<'_>) -> Option<Typed<'_>> {
    use UnaryFn::*;
    Some(match func {
        Neg => Number(-a),
        Abs => Number(a.abs()),
        Sign => Number(maths::sign(a)),
        Sqrt => Number(a.sqrt()),
        IsNan => Bool(a.is_nan()),
        IsInf => Bool(a.is_infinite()),
        IsFinite => Bool(a.is_finite()),
        SignBit => Bool(a.has_sign_bit()),
        Not | BitCount | Conj | Real | Imag | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10
        | Log1p | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh
        | Atanh | Floor | Ceil | Trunc | Rint | Erf | Erfc | LogGamma | Mantissa | Exponent
        | Bits => {
            return None;
        }
    })
}

fn float_binary<'a>(func: BinaryFn, a: Lane<'a>, b: Lane<'a>) -> Option<Typed<'a>> {
    use BinaryFn::*;
    Some(match func {
        Add => Number(a + b),
        Sub => Number(a - b),
        Mul => Number(a * b),
        Div => Number(a / b),
        Min => Number(maths::minimum(a, b)),
        Max => Number(maths::maximum(a, b)),
        Fmin => Number(maths::fmin(a, b)),
        Fmax => Number(maths::fmax(a, b)),
        CopySign => Number(a.copysign(b)),
        Eq => Bool(a.equals(b)),
        Ne => Bool(!a.equals(b)),
        Lt => Bool(a.less(b)),
        Le => Bool(a.below(b, true)),
        FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | NextAfter | Ldexp | LogAddExp
        | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr | Complex => return None,
    })
}

fn integer_unary(func: UnaryFn, a: Lane<'_>) -> Option<Lane<'_>> {
    use UnaryFn::*;
    let negated = || a.constant_bits(0).with(opcodes::INT_SUBTRACT, a);
    Some(match func {
        Neg => negated(),
        Abs => Lane::select(a.has_sign_bit(), negated(), a),
        Not => a.xor_bits(a.constant_bits(u64::MAX)),
        Sign | BitCount | Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2
        | Log10 | Log1p | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh
        | Acosh | Atanh | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit
        | Erf | Erfc | LogGamma | Mantissa | Exponent | Bits => return None,
    })
}

fn integer_binary<'a>(func: BinaryFn, a: Lane<'a>, b: Lane<'a>) -> Option<Typed<'a>> {
    use BinaryFn::*;
    let greater = |a: Lane<'a>, b| a.test(opcodes::INT_GREATER, b, None);
    Some(match func {
        Add => Number(a.add_bits(b)),
        Sub => Number(a.with(opcodes::INT_SUBTRACT, b)),
        Mul if a.width == Width::Eight && !a.writer.has_masks() => return None,
        Mul => Number(a.commuted(opcodes::INT_MULTIPLY, b)),
        Min | Fmin => Number(Lane::select(greater(a, b), b, a)),
        Max | Fmax => Number(Lane::select(greater(a, b), a, b)),
        And => Number(a.and_bits(b)),
        Or => Number(a.commuted(opcodes::OR, b)),
        Xor => Number(a.xor_bits(b)),
        Eq => Bool(a.test(opcodes::INT_EQUAL, b, None)),
        Ne => Bool(!a.test(opcodes::INT_EQUAL, b, None)),
        Lt => Bool(greater(b, a)),
        Le => Bool(!greater(a, b)),
        Div | FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | CopySign | NextAfter | Ldexp
        | LogAddExp | LogAddExp2 | Gcd | Lcm | Shl | Shr | Complex => return None,
    })
}

fn bool_binary<'a>(func: BinaryFn, a: Flags<'a>, b: Flags<'a>) -> Option<Flags<'a>> {
    use BinaryFn::*;
    Some(match func {
        And | Mul | Min | Fmin => a & b,
        Or | Add | Max | Fmax => a | b,
        Xor | Ne => a ^ b,
        Eq => !(a ^ b),
        Lt => !a & b,
        Le => !a | b,
        Sub | Div | FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | CopySign | NextAfter | Ldexp
        | LogAddExp | LogAddExp2 | Gcd | Lcm | Shl | Shr | Complex => return None,
    })
}

fn cast<'a>(writer: Writer<'a>, a: Typed<'a>, source: DType, target: DType) -> Option<Typed<'a>> {
    let a = match a {
        _ if source == target => return Some(a),
        Number(a) => a,
        Bool(a) => {
            let zero = writer.splat(width(target)?, 0);
            let one = if target.is_float() { zero.constant(1.0) } else { zero.constant_bits(1) };
            return Some(Number(Lane::select(a, one, zero)));
        }
    };
    match (source, target) {
        (DType::F32 | DType::F64, DType::Bool) => Some(Bool(!a.equals(a.constant(0.0)))),
        (_, DType::Bool) => Some(Bool(!a.is_zero_bits())),
        (_, DType::I32 | DType::I64) => Some(Number(a.resize(width(target)?))),
        (DType::F32, DType::F64) => Some(Number(a.convert(opcodes::F32_TO_F64, Width::Eight))),
        (DType::F64, DType::F32) => Some(Number(a.convert(opcodes::F64_TO_F32, Width::Four))),
        (DType::I32 | DType::I64, DType::F32 | DType::F64) => {
            a.to_float(width(target)?).map(Number)
        }
        _ => None,
    }
}

/// Converts floats to integers of `width`.
fn truncate(a: Lane<'_>, width: Width) -> Attempt<Lane<'_>> {
    let (value, bits) = a.to_integer(width);
    Attempt { value, wrong: Some(!a.abs().less(a.constant(2f64.powi(bits)))) }
}
