//! The loops for floats that need no recipe of [`maths`].

use std::f64::consts::LOG2_E;

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, Func, ReduceOp, UnaryFn};
use partita_dense::Simd;

use crate::map::interpreter::element::{Float, Integer};
use crate::map::interpreter::loops::{self, Loop, binary, guarded, unary};
use crate::map::maths;

pub(super) fn float_unary<T: Float>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    Some(match func {
        Neg => unary(simd, |a: T| -a),
        Abs => unary(simd, T::abs),
        Sign => unary(simd, maths::sign::<T>),
        Sqrt => unary(simd, T::sqrt),
        IsNan => unary(simd, |a: T| u8::from(a.is_nan())),
        IsInf => unary(simd, |a: T| u8::from(a.is_infinite())),
        IsFinite => unary(simd, |a: T| u8::from(a.is_finite())),
        SignBit => unary(simd, |a: T| u8::from(a.has_sign_bit())),
        Mantissa => guarded(simd, |a: T, ()| (T::round_from(split(a.into()).0), !is_normal(a))),
        Exponent => guarded(simd, |a: T, ()| (split(a.into()).1, !is_normal(a))),
        LogGamma => unary(Simd::Scalar, |a: T| {
            let x: f64 = a.into();
            if x == f64::NEG_INFINITY { a } else { T::round_from(libm::lgamma(x)) }
        }),
        Not | BitCount | Conj | Real | Imag | Cbrt | Exp2 | Expm1 | Log2 | Log10 | Log1p | Sin
        | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Erf | Erfc
        | Bits | Floor | Ceil | Trunc | Rint | Exp | Log | Tanh => {
            return None;
        }
    })
}

pub(super) fn float_binary<T: Float>(func: BinaryFn, simd: Simd) -> Option<Loop> {
    use BinaryFn::*;
    Some(match func {
        Add => binary(simd, |a: T, b| a + b),
        Sub => binary(simd, |a: T, b| a - b),
        Mul => binary(simd, |a: T, b| a * b),
        Div => binary(simd, |a: T, b| a / b),
        Min => binary(simd, maths::minimum::<T>),
        Max => binary(simd, maths::maximum::<T>),
        Fmin => binary(simd, maths::fmin::<T>),
        Fmax => binary(simd, maths::fmax::<T>),
        CopySign => binary(simd, T::copysign),
        Complex => binary(simd, Pair::<T>::new),
        Eq => binary(simd, |a: T, b| u8::from(a == b)),
        Ne => binary(simd, |a: T, b| u8::from(a != b)),
        Lt => binary(simd, |a: T, b| u8::from(a < b)),
        Le => binary(simd, |a: T, b| u8::from(a <= b)),
        NextAfter => guarded(simd, |a: T, b: T| {
            // The definition raises the underflow of a result that is not normal.
            let least =
                if size_of::<T>() == 4 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            (next_after(a, b), !a.is_finite() | (a.abs() <= a.constant(least)) | b.is_nan())
        }),
        LogAddExp2 => binary(Simd::Scalar, |a: T, b: T| {
            let ratio: f64 = T::round_from(f64::exp2(-f64::abs((a - b).into()))).into();
            let (a, b): (f64, f64) = (a.into(), b.into());
            T::round_from(if a == b { a + 1.0 } else { a.max(b) + ratio.ln_1p() * LOG2_E })
        }),
        Ldexp => guarded(simd, |a: T, b: T| {
            let (a, b): (f64, f64) = (a.into(), b.into());
            let is_small = (b.abs() <= 1000.0) & (b == b.trunc());
            let b = if is_small { b } else { 0.0 };
            // The sum's last bits are the biased exponent.
            let power = f64::from_bits((b + (2f64.powi(52) + 1023.0)).to_bits() << 52);
            (T::round_from(a * power), !is_small)
        }),
        FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | LogAddExp | Gcd | Lcm | And | Or | Xor
        | Shl | Shr => return None,
    })
}

pub(super) fn float_reduce<T: Float>(op: ReduceOp, simd: Simd) -> Option<Loop> {
    use loops::reduce;
    Some(match op {
        ReduceOp::Sum => reduce(simd, |a: T, b| a + b),
        ReduceOp::Prod => loops::reduce_in_order(|a: T, b| a * b),
        ReduceOp::Min => reduce(simd, maths::minimum::<T>),
        ReduceOp::Max => reduce(simd, maths::maximum::<T>),
        ReduceOp::Fmin => reduce(simd, maths::fmin::<T>),
        ReduceOp::Fmax => reduce(simd, maths::fmax::<T>),
        ReduceOp::And | ReduceOp::Or | ReduceOp::Xor => return None,
    })
}

pub(super) fn float_cast<T: Float>(target: DType, simd: Simd) -> Option<Loop> {
    fn truncate<T: Float, Out: Integer>(simd: Simd) -> Loop {
        guarded(simd, |a: T, ()| {
            let limit = if Out::BITS < 64 { 2f64.powi(31) } else { 2f64.powi(63) };
            let fits = a.abs() < a.constant(limit);
            let value: f64 = if fits { a.into() } else { 0.0 };
            // SAFETY: the value is finite and within the range of the type that it becomes.
            let whole = unsafe {
                if Out::BITS < 64 {
                    value.to_int_unchecked::<i32>().into()
                } else {
                    value.to_int_unchecked()
                }
            };
            (Out::wrap(whole), !fits)
        })
    }
    Some(match target {
        DType::Bool => unary(simd, |a: T| u8::from(a != a.constant(0.0))),
        DType::I8 | DType::U8 => truncate::<T, u8>(simd),
        DType::I16 | DType::U16 => truncate::<T, i16>(simd),
        DType::I32 | DType::U32 => truncate::<T, i32>(simd),
        DType::I64 | DType::U64 => truncate::<T, i64>(simd),
        DType::F32 => unary(simd, |a: T| a.into() as f32),
        DType::F64 => unary(simd, |a: T| -> f64 { a.into() }),
        DType::C64 => unary(simd, |a: T| Pair::new(a.into() as f32, 0.0)),
        DType::C128 => unary(simd, |a: T| Pair::<f64>::new(a.into(), 0.0)),
    })
}

/// The judge of a function that can have errors.
pub(super) fn judge_float<T: Float>(func: Func, dtype: DType, simd: Simd) -> Option<Loop> {
    use UnaryFn::{Abs, Ceil, Floor, Neg, Rint, Sign, Trunc};
    let result = func.result(&[dtype]).or(func.result(&[dtype; 2]))?;
    Some(match func {
        Func::Cast(target) if target.is_integer() => {
            loops::judge(simd, |a: T, _, ()| !a.abs().less(a.constant(2f64.powi(31))))
        }
        Func::Unary(Neg | Abs | Sign | Floor | Ceil | Trunc | Rint) => return None,
        _ if result != dtype => return None,
        _ if func.minds_nan(dtype) => loops::judge(simd, |_: T, _, made: T| !made.is_finite()),
        Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_) => {
            loops::judge(simd, |a: T, b, made: T| !made.is_finite() & !a.is_nan() & !b.is_nan())
        }
    })
}

/// Whether it is normal in double precision.
#[inline(always)]
fn is_normal<T: Float>(a: T) -> bool {
    let size = f64::abs(a.into());
    (f64::MIN_POSITIVE..=f64::MAX).contains(&size)
}

/// `frexp` of a normal number.
#[inline(always)]
fn split(a: f64) -> (f64, i32) {
    let (bits, exponent) = (a.to_bits(), f64::INFINITY.to_bits());
    (f64::from_bits(bits & !exponent | 0.5f64.to_bits()), ((bits & exponent) >> 52) as i32 - 1022)
}

/// For an `a` that is finite and not zero.
#[inline(always)]
fn next_after<T: Float>(a: T, b: T) -> T {
    let (a, b): (f64, f64) = (a.into(), b.into());
    let step = i32::from(a != b) * if (a < b) == (a > 0.0) { 1 } else { -1 };
    T::round_from(match size_of::<T>() {
        4 => f32::from_bits((a as f32).to_bits().wrapping_add_signed(step)).into(),
        _ => f64::from_bits(a.to_bits().wrapping_add_signed(step.into())),
    })
}
