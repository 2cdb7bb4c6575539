//! The loops for complex numbers.

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, Func, UnaryFn};
use partita_dense::Simd;

use crate::map::interpreter::element::Float;
use crate::map::interpreter::loops::{Loop, binary, guarded, judge, unary};
use crate::map::maths;

pub(super) fn complex_unary<T: Float>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    Some(match func {
        Neg => unary(simd, |a: Pair<T>| Pair::new(-a.re, -a.im)),
        Conj => unary(simd, |a: Pair<T>| Pair::new(a.re, -a.im)),
        Real => unary(simd, |a: Pair<T>| a.re),
        Imag => unary(simd, |a: Pair<T>| a.im),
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
        | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc | LogGamma | Mantissa
        | Exponent | Bits => return None,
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
            |a: Pair<T>, b: Pair<T>| {
                let re = a.re.mul_add(b.re, -(a.im * b.im));
                (Pair::new(re, a.re.mul_add(b.im, a.im * b.re)), false)
            },
        ),
        Div => binary(simd, complex_divide::<T>),
        Eq => binary(simd, |a: Pair<T>, b| u8::from(a == b)),
        Ne => binary(simd, |a: Pair<T>, b| u8::from(a != b)),
        FloorDiv | Mod | Fmod | Pow | Min | Max | Fmin | Fmax | Atan2 | Hypot | CopySign
        | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr
        | Lt | Le | Complex => return None,
    })
}

pub(super) fn complex_cast<T: Float>(target: DType, simd: Simd) -> Option<Loop> {
    match target {
        DType::C64 => Some(unary(simd, convert::<T, f32>)),
        DType::C128 => Some(unary(simd, convert::<T, f64>)),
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
        _ if result.is_integer() || func.minds_nan(dtype) => judge(simd, |_: Pair<T>, _, ()| true),
        Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_) => return None,
    })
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
