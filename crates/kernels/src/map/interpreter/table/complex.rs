//! The loops for complex numbers.

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, Func, ReduceOp, UnaryFn};
use partita_dense::Simd;

use crate::map::interpreter::element::Float;
use crate::map::interpreter::loops::{
    Loop, binary, guarded, judge, reduce, reduce_in_order, unary,
};
use crate::map::maths;

pub(super) fn complex_unary<T: Float>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    Some(match func {
        Neg => unary(simd, |a: Pair<T>| Pair::new(-a.re, -a.im)),
        Conj => unary(simd, |a: Pair<T>| Pair::new(a.re, -a.im)),
        Real => unary(simd, |a: Pair<T>| a.re),
        Imag => unary(simd, |a: Pair<T>| a.im),
        IsNan => unary(simd, |a: Pair<T>| u8::from(has_nan(a))),
        IsInf => unary(simd, |a: Pair<T>| u8::from(a.re.is_infinite() | a.im.is_infinite())),
        IsFinite => unary(simd, |a: Pair<T>| u8::from(a.re.is_finite() & a.im.is_finite())),
        Abs => guarded(
            simd,
            #[inline(always)]
            |a: Pair<T>, ()| (complex_size(a), false),
        ),
        Exp => guarded(
            simd,
            #[inline(always)]
            |a: Pair<T>, ()| complex_exp(a),
        ),
        Sqrt => guarded(
            simd,
            #[inline(always)]
            |a: Pair<T>, ()| complex_sqrt(a),
        ),
        Sign | Not | BitCount | Cbrt | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos
        | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Floor | Ceil
        | Trunc | Rint | SignBit | Erf | Erfc | LogGamma | Mantissa | Exponent | Bits => {
            return None;
        }
    })
}

pub(super) fn complex_binary<T: Float>(func: BinaryFn, simd: Simd) -> Option<Loop> {
    use BinaryFn::*;
    Some(match func {
        Add => binary(simd, |a: Pair<T>, b| Pair::new(a.re + b.re, a.im + b.im)),
        Sub => binary(simd, |a: Pair<T>, b| Pair::new(a.re - b.re, a.im - b.im)),
        Mul => guarded(
            simd,
            #[inline(always)]
            |a: Pair<T>, b: Pair<T>| (product(a, b), false),
        ),
        Div => binary(simd, complex_divide::<T>),
        Eq => binary(simd, |a: Pair<T>, b| u8::from(a == b)),
        Ne => binary(simd, |a: Pair<T>, b| u8::from(a != b)),
        Lt => binary(simd, |a: Pair<T>, b| u8::from(precedes(a, b))),
        Le => binary(simd, |a: Pair<T>, b| u8::from(precedes(a, b) | (a == b))),
        Min => binary(simd, extreme::<T, false, true>),
        Max => binary(simd, extreme::<T, true, true>),
        Fmin => binary(simd, extreme::<T, false, false>),
        Fmax => binary(simd, extreme::<T, true, false>),
        FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp
        | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr | Complex => return None,
    })
}

pub(super) fn complex_reduce<T: Float>(op: ReduceOp, simd: Simd) -> Option<Loop> {
    Some(match op {
        ReduceOp::Sum => reduce(simd, |a: Pair<T>, b| Pair::new(a.re + b.re, a.im + b.im)),
        ReduceOp::Prod => reduce_in_order(product::<T>),
        ReduceOp::Min => reduce_in_order(extreme::<T, false, true>),
        ReduceOp::Max => reduce_in_order(extreme::<T, true, true>),
        ReduceOp::Fmin => reduce_in_order(extreme::<T, false, false>),
        ReduceOp::Fmax => reduce_in_order(extreme::<T, true, false>),
        ReduceOp::And | ReduceOp::Or | ReduceOp::Xor => return None,
    })
}

pub(super) fn complex_cast<T: Float>(target: DType, simd: Simd) -> Option<Loop> {
    match target {
        DType::C64 => Some(unary(simd, convert::<T, f32>)),
        DType::C128 => Some(unary(simd, convert::<T, f64>)),
        DType::Bool => Some(unary(simd, |a: Pair<T>| {
            u8::from((a.re != a.re.constant(0.0)) | (a.im != a.re.constant(0.0)))
        })),
        DType::F32 => Some(unary(simd, |a: Pair<T>| a.re.into() as f32)),
        DType::F64 => Some(unary(simd, |a: Pair<T>| -> f64 { a.re.into() })),
        _ => None,
    }
}

/// The judge of a function that can have errors.
pub(super) fn judge_complex<T: Float>(func: Func, dtype: DType, simd: Simd) -> Option<Loop> {
    use UnaryFn::{Conj, Neg};
    let result = func.result(&[dtype]).or(func.result(&[dtype; 2]))?;
    Some(match func {
        Func::Unary(Neg | Conj) => return None,
        _ if result == dtype => {
            judge(simd, |_: Pair<T>, _, made: Pair<T>| !made.re.is_finite() | !made.im.is_finite())
        }
        _ if result.is_integer() => judge(simd, |_: Pair<T>, _, ()| true),
        _ if func.minds_nan(dtype) => judge(simd, |a: Pair<T>, b, ()| has_nan(a) | has_nan(b)),
        Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_) => return None,
    })
}

#[inline(always)]
fn has_nan<T: Float>(a: Pair<T>) -> bool {
    a.re.is_nan() | a.im.is_nan()
}

/// By real parts first. Nothing precedes or follows a NaN.
#[inline(always)]
fn precedes<T: Float>(a: Pair<T>, b: Pair<T>) -> bool {
    !has_nan(a) & !has_nan(b) & ((a.re < b.re) | (a.re == b.re) & (a.im < b.im))
}

#[inline(always)]
fn extreme<T: Float, const MAX: bool, const NAN_WINS: bool>(a: Pair<T>, b: Pair<T>) -> Pair<T> {
    // The usual case of a reduction, which a branch predicts.
    if (if MAX { b.re < a.re } else { a.re < b.re }) && !a.im.is_nan() && !b.im.is_nan() {
        return a;
    }
    let is_better = if MAX { precedes(b, a) } else { precedes(a, b) };
    if is_better || has_nan(if NAN_WINS { a } else { b }) || a == b { a } else { b }
}

#[inline(always)]
fn product<T: Float>(a: Pair<T>, b: Pair<T>) -> Pair<T> {
    Pair::new(a.re.mul_add(b.re, -(a.im * b.im)), a.re.mul_add(b.im, a.im * b.re))
}

#[inline(always)]
fn convert<T: Float, Out: Float>(a: Pair<T>) -> Pair<Out> {
    Pair::new(Out::round_from(a.re.into()), Out::round_from(a.im.into()))
}

/// Smith's division, without branches.
#[inline(always)]
fn complex_divide<T: Float>(a: Pair<T>, b: Pair<T>) -> Pair<T> {
    let (zero, one, infinity) =
        (a.re.constant(0.0), a.re.constant(1.0), a.re.constant(f64::INFINITY));
    let wide = b.re.abs() >= b.im.abs();
    let (large, small) = if wide { (b.re, b.im) } else { (b.im, b.re) };
    let ratio = small / large;
    let (re, im) = if wide { (one, ratio) } else { (ratio, one) };
    let scale = one / (large + small * ratio);
    if large == zero && small == zero {
        Pair::new(a.re * infinity, a.im * infinity)
    } else {
        Pair::new((a.re * re + a.im * im) * scale, (a.im * re - a.re * im) * scale)
    }
}

#[inline(always)]
fn complex_size<T: Float>(a: Pair<T>) -> T {
    let (x, y, one) = (a.re.abs(), a.im.abs(), a.re.constant(1.0));
    let (large, small) = if x < y { (y, x) } else { (x, y) };
    let ratio = small / if large == a.re.constant(0.0) { one } else { large };
    let size = ratio.mul_add(ratio, one).sqrt() * large;
    if x.is_infinite() | y.is_infinite() { a.re.constant(f64::INFINITY) } else { size }
}

/// The value, and whether it is wrong.
#[inline(always)]
fn complex_exp<T: Float>(a: Pair<T>) -> (Pair<T>, bool) {
    let Pair { re, im } = convert::<T, f64>(a);
    let (size, cos, sin) = (maths::exp(re), maths::cos(im), maths::sin(im));
    let ordinary = (re.abs() < 700.0) & !im.is_nan() & (sin.wrong != Some(true));
    (convert(Pair::new(size * cos.value, size * sin.value)), !ordinary)
}

/// The value, and whether it is wrong.
#[inline(always)]
fn complex_sqrt<T: Float>(a: Pair<T>) -> (Pair<T>, bool) {
    let Pair { re, im } = convert::<T, f64>(a);
    let norm = re.hypot(im);
    let large = ((re.abs() + norm) / 2.0).sqrt();
    let small = im / (2.0 * large);
    let (re, im) = if re >= 0.0 { (large, small) } else { (small.abs(), large.copysign(im)) };
    (convert(Pair::new(re, im)), !(1e-290..1e290).contains(&norm))
}
