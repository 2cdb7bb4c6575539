//! Which loop runs each function on each type. Rare pairs run by their definition.

use std::marker::PhantomData;

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, Func, ReduceOp, UnaryFn};

use super::element::{Element, Float, Integer};
use super::loops::{self, Loop, binary, exact, guarded, ternary, unary};
use crate::map::Simd;
use crate::map::maths::{self, Follower, Recipe};

pub const COPY: Loop = loops::copy;

/// Evaluates the expression for `dtype`'s kind, with `T` as the type of one real part.
macro_rules! by_type {
    ($dtype:expr, $T:ident, $integer:expr, $float:expr, $complex:expr) => {
        by_type!(@match $dtype, $T,
            Bool u8 $integer, I8 i8 $integer, I16 i16 $integer, I32 i32 $integer, I64 i64 $integer,
            U8 u8 $integer, U16 u16 $integer, U32 u32 $integer, U64 u64 $integer,
            F32 f32 $float, F64 f64 $float, C64 f32 $complex, C128 f64 $complex)
    };
    (@match $dtype:expr, $T:ident, $($variant:ident $type:ident $value:expr),*) => {
        match $dtype {
            $(DType::$variant => {
                #[allow(unused)]
                type $T = $type;
                $value
            })*
        }
    };
}

pub fn apply(func: Func, dtype: DType, simd: Simd) -> Loop {
    let found = match func {
        Func::Unary(_) if dtype == DType::Bool => Some(unary(simd, |a: u8| u8::from(a == 0))),
        Func::Unary(func) => by_type!(
            dtype,
            T,
            integer_unary::<T>(func, simd),
            float_unary::<T>(func, simd),
            complex_unary::<T>(func, simd)
        ),
        Func::Binary(func) => by_type!(
            dtype,
            T,
            integer_binary::<T>(on_bits(func, dtype), simd),
            float_binary::<T>(func, simd),
            complex_binary::<T>(func, simd)
        ),
        Func::Select => {
            Some(by_type!(dtype, T, select::<T>(simd), select::<T>(simd), select::<Pair<T>>(simd)))
        }
        Func::Cast(target) if target == dtype => Some(COPY),
        Func::Cast(target) => by_type!(
            dtype,
            T,
            integer_cast::<T>(target, simd),
            float_cast::<T>(target, simd),
            complex_cast::<T>(target, simd)
        ),
    };
    let by_recipe = || match dtype {
        DType::F32 => maths::with_recipe(func, Looped::<f32>(simd, PhantomData)),
        DType::F64 => maths::with_recipe(func, Looped::<f64>(simd, PhantomData)),
        _ => None,
    };
    found.or_else(by_recipe).unwrap_or(exact)
}

/// Makes a recipe into a loop over `T`.
struct Looped<T>(Simd, PhantomData<T>);

impl<T: Float> Follower for Looped<T> {
    type Output = Loop;

    fn follow<R: Recipe>(self) -> Loop {
        guarded(
            self.0,
            #[inline(always)]
            |a: T, b: T| {
                let attempt = R::apply(a, b);
                (attempt.value, attempt.wrong == Some(true))
            },
        )
    }
}

pub fn mul_add(dtype: DType, simd: Simd) -> Loop {
    fn of<T: Float>(simd: Simd) -> Loop {
        ternary(simd, |a: T, b: T, c: T| a.mul_add(b, c))
    }
    if dtype == DType::F32 { of::<f32>(simd) } else { of::<f64>(simd) }
}

pub fn spread(dtype: DType, simd: Simd) -> Loop {
    use loops::spread;
    by_type!(dtype, T, spread::<T>(simd), spread::<T>(simd), spread::<Pair<T>>(simd))
}

pub fn reduce(op: ReduceOp, dtype: DType, simd: Simd) -> Loop {
    let found = by_type!(
        dtype,
        T,
        Some(integer_reduce::<T>(op, dtype, simd)),
        float_reduce::<T>(op, simd),
        (op == ReduceOp::Sum).then(|| loops::reduce(simd, |a: Pair<T>, b| a + b))
    );
    found.unwrap_or(loops::exact_reduce)
}

/// The function that does `func`'s work on the integers that stand for `dtype`.
fn on_bits(func: BinaryFn, dtype: DType) -> BinaryFn {
    if dtype == DType::Bool && func == BinaryFn::Add { BinaryFn::Or } else { func }
}

fn select<T: Element>(simd: Simd) -> Loop {
    ternary(simd, |condition: u8, yes: T, no: T| if condition != 0 { yes } else { no })
}

fn is_negative<T: Integer>(a: T) -> bool {
    T::SIGNED && a.widen() < 0
}

fn integer_unary<T: Integer>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    let negated = |a: T| T::wrap(a.widen().wrapping_neg());
    Some(match func {
        Neg => unary(simd, negated),
        Abs => unary(simd, move |a: T| if is_negative(a) { negated(a) } else { a }),
        Not => unary(simd, |a: T| T::wrap(!a.widen())),
        Sign => {
            unary(simd, |a: T| T::wrap(if is_negative(a) { -1 } else { (a.widen() != 0).into() }))
        }
        BitCount | Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10
        | Log1p | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh
        | Atanh | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc
        | LogGamma | Mantissa | Exponent => return None,
    })
}

fn sum<T: Integer>(a: T, b: T) -> T {
    T::wrap(a.widen().wrapping_add(b.widen()))
}

fn product<T: Integer>(a: T, b: T) -> T {
    T::wrap(a.widen().wrapping_mul(b.widen()))
}

fn power<T: Integer>(mut base: T, exponent: T) -> T {
    let mut value = T::wrap((!is_negative(exponent)).into());
    let mut bits = exponent.widen() as u64;
    while bits != 0 {
        value = if bits & 1 == 1 { product(value, base) } else { value };
        (base, bits) = (product(base, base), bits >> 1);
    }
    value
}

/// The quotient rounded down, and its remainder. Both are 0 when `b` is.
fn floor_divide<T: Integer>(a: T, b: T) -> (T, T) {
    let (a, b) = (a.widen(), b.widen());
    let (quotient, rest) = match b {
        0 => (0, 0),
        _ if T::SIGNED => (a.wrapping_div(b), a.wrapping_rem(b)),
        _ => ((a as u64 / b as u64) as i64, (a as u64 % b as u64) as i64),
    };
    let rounded_up = T::SIGNED && rest != 0 && (rest < 0) != (b < 0);
    (T::wrap(quotient - i64::from(rounded_up)), T::wrap(if rounded_up { rest + b } else { rest }))
}

fn integer_binary<T: Integer>(func: BinaryFn, simd: Simd) -> Option<Loop> {
    use BinaryFn::*;
    let fits = |count: T| (count.widen() as u64) < T::BITS.into();
    Some(match func {
        Add => binary(simd, sum::<T>),
        Sub => binary(simd, |a: T, b| T::wrap(a.widen().wrapping_sub(b.widen()))),
        Mul => binary(simd, product::<T>),
        FloorDiv => binary(Simd::Scalar, |a: T, b| floor_divide(a, b).0),
        Mod => binary(Simd::Scalar, |a: T, b| floor_divide(a, b).1),
        Min | Fmin => binary(simd, T::min),
        Max | Fmax => binary(simd, T::max),
        And => binary(simd, |a: T, b| T::wrap(a.widen() & b.widen())),
        Or => binary(simd, |a: T, b| T::wrap(a.widen() | b.widen())),
        Xor => binary(simd, |a: T, b| T::wrap(a.widen() ^ b.widen())),
        Shl => {
            binary(simd, move |a: T, b| T::wrap(if fits(b) { a.widen() << b.widen() } else { 0 }))
        }
        Shr => binary(simd, move |a: T, b| {
            T::wrap(match fits(b) {
                true if T::SIGNED => a.widen() >> b.widen(),
                true => (a.widen() as u64 >> b.widen()) as i64,
                false => -i64::from(is_negative(a)),
            })
        }),
        Eq => binary(simd, |a: T, b| u8::from(a == b)),
        Ne => binary(simd, |a: T, b| u8::from(a != b)),
        Lt => binary(simd, |a: T, b| u8::from(a < b)),
        Le => binary(simd, |a: T, b| u8::from(a <= b)),
        Pow => binary(Simd::Scalar, power::<T>),
        Div | Fmod | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2
        | Gcd | Lcm | Complex => return None,
    })
}

fn integer_reduce<T: Integer>(op: ReduceOp, dtype: DType, simd: Simd) -> Loop {
    use loops::reduce;
    match op {
        ReduceOp::Sum if dtype != DType::Bool => reduce(simd, sum::<T>),
        ReduceOp::Prod => reduce(simd, product::<T>),
        ReduceOp::Min | ReduceOp::Fmin => reduce(simd, T::min),
        ReduceOp::Max | ReduceOp::Fmax => reduce(simd, T::max),
        ReduceOp::And => reduce(simd, |a: T, b| T::wrap(a.widen() & b.widen())),
        ReduceOp::Or | ReduceOp::Sum => reduce(simd, |a: T, b| T::wrap(a.widen() | b.widen())),
        ReduceOp::Xor => reduce(simd, |a: T, b| T::wrap(a.widen() ^ b.widen())),
    }
}

fn integer_cast<T: Integer>(target: DType, simd: Simd) -> Option<Loop> {
    Some(match target {
        DType::Bool => unary(simd, |a: T| u8::from(a.widen() != 0)),
        DType::I8 | DType::U8 => unary(simd, |a: T| a.widen() as u8),
        DType::I16 | DType::U16 => unary(simd, |a: T| a.widen() as i16),
        DType::I32 | DType::U32 => unary(simd, |a: T| a.widen() as i32),
        DType::I64 | DType::U64 => unary(simd, T::widen),
        DType::F32 => unary(simd, T::to_f32),
        DType::F64 => unary(simd, T::to_f64),
        DType::C128 => unary(simd, |a: T| Pair::new(a.to_f64(), 0.0)),
        DType::C64 => return None,
    })
}

fn float_unary<T: Float>(func: UnaryFn, simd: Simd) -> Option<Loop> {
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
        Not | BitCount | Conj | Real | Imag | Cbrt | Exp2 | Expm1 | Log2 | Log10 | Log1p | Sin
        | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Erf | Erfc
        | LogGamma | Mantissa | Exponent | Floor | Ceil | Trunc | Rint | Exp | Log | Tanh => {
            return None;
        }
    })
}

fn float_binary<T: Float>(func: BinaryFn, simd: Simd) -> Option<Loop> {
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
        FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | NextAfter | Ldexp | LogAddExp
        | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr => return None,
    })
}

fn float_reduce<T: Float>(op: ReduceOp, simd: Simd) -> Option<Loop> {
    use loops::reduce;
    Some(match op {
        ReduceOp::Sum => reduce(simd, |a: T, b| a + b),
        ReduceOp::Prod => reduce(simd, |a: T, b| a * b),
        ReduceOp::Min => reduce(simd, maths::minimum::<T>),
        ReduceOp::Max => reduce(simd, maths::maximum::<T>),
        ReduceOp::Fmin => reduce(simd, maths::fmin::<T>),
        ReduceOp::Fmax => reduce(simd, maths::fmax::<T>),
        ReduceOp::And | ReduceOp::Or | ReduceOp::Xor => return None,
    })
}

fn float_cast<T: Float>(target: DType, simd: Simd) -> Option<Loop> {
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

fn complex_unary<T: Float>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    Some(match func {
        Neg => unary(simd, |a: Pair<T>| Pair::new(-a.re, -a.im)),
        Conj => unary(simd, |a: Pair<T>| Pair::new(a.re, -a.im)),
        Real => unary(simd, |a: Pair<T>| a.re),
        Imag => unary(simd, |a: Pair<T>| a.im),
        Abs => guarded(
            simd,
            #[inline(always)]
            |a: Pair<T>, ()| (maths::hypot(a.re, a.im), false),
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
        | Exponent => return None,
    })
}

fn complex_binary<T: Float>(func: BinaryFn, simd: Simd) -> Option<Loop> {
    use BinaryFn::*;
    Some(match func {
        Add => binary(simd, |a: Pair<T>, b| Pair::new(a.re + b.re, a.im + b.im)),
        Sub => binary(simd, |a: Pair<T>, b| Pair::new(a.re - b.re, a.im - b.im)),
        Mul => binary(simd, |a: Pair<T>, b| {
            convert::<f64, T>(convert::<T, f64>(a) * convert::<T, f64>(b))
        }),
        Div => {
            binary(simd, |a: Pair<T>, b| convert::<f64, T>(complex_divide(convert(a), convert(b))))
        }
        Eq => binary(simd, |a: Pair<T>, b| u8::from(a == b)),
        Ne => binary(simd, |a: Pair<T>, b| u8::from(a != b)),
        FloorDiv | Mod | Fmod | Pow | Min | Max | Fmin | Fmax | Atan2 | Hypot | CopySign
        | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr
        | Lt | Le | Complex => return None,
    })
}

fn complex_cast<T: Float>(target: DType, simd: Simd) -> Option<Loop> {
    match target {
        DType::C64 => Some(unary(simd, convert::<T, f32>)),
        DType::C128 => Some(unary(simd, convert::<T, f64>)),
        _ => None,
    }
}

#[inline(always)]
fn convert<T: Float, Out: Float>(a: Pair<T>) -> Pair<Out> {
    Pair::new(Out::round_from(a.re.into()), Out::round_from(a.im.into()))
}

/// Smith's division, without branches.
#[inline(always)]
fn complex_divide(a: Pair<f64>, b: Pair<f64>) -> Pair<f64> {
    let wide = b.re.abs() >= b.im.abs();
    let (large, small) = if wide { (b.re, b.im) } else { (b.im, b.re) };
    let ratio = small / large;
    let (re, im) = if wide { (1.0, ratio) } else { (ratio, 1.0) };
    let quotient =
        Pair::new(a.re * re + a.im * im, a.im * re - a.re * im) * (1.0 / (large + small * ratio));
    if large == 0.0 && small == 0.0 { a * f64::INFINITY } else { quotient }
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
