//! The loops for integers.

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, ReduceOp, UnaryFn};
use partita_dense::Simd;

use crate::map::interpreter::element::Integer;
use crate::map::interpreter::loops::{self, Loop, binary, unary};

fn is_negative<T: Integer>(a: T) -> bool {
    T::SIGNED && a.widen() < 0
}

fn magnitude<T: Integer>(a: T) -> u64 {
    if T::SIGNED { a.widen().unsigned_abs() } else { a.widen() as u64 }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

pub(super) fn integer_unary<T: Integer>(func: UnaryFn, simd: Simd) -> Option<Loop> {
    use UnaryFn::*;
    let negated = |a: T| T::wrap(a.widen().wrapping_neg());
    Some(match func {
        Neg => unary(simd, negated),
        Abs => unary(simd, move |a: T| if is_negative(a) { negated(a) } else { a }),
        Not => unary(simd, |a: T| T::wrap(!a.widen())),
        Sign => {
            unary(simd, |a: T| T::wrap(if is_negative(a) { -1 } else { (a.widen() != 0).into() }))
        }
        BitCount => unary(simd, |a: T| magnitude(a).count_ones() as u8),
        Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p
        | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh
        | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc
        | LogGamma | Mantissa | Exponent | Bits => return None,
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

pub(super) fn integer_binary<T: Integer>(func: BinaryFn, simd: Simd) -> Option<Loop> {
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
        Gcd => binary(Simd::Scalar, |a: T, b| T::wrap(gcd(magnitude(a), magnitude(b)) as i64)),
        Lcm => binary(Simd::Scalar, |a: T, b: T| {
            let (a, b) = (magnitude(a), magnitude(b));
            T::wrap(a.checked_div(gcd(a, b)).unwrap_or(0).wrapping_mul(b) as i64)
        }),
        Div | Fmod | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2
        | Complex => return None,
    })
}

pub(super) fn integer_reduce<T: Integer>(op: ReduceOp, simd: Simd) -> Loop {
    use loops::reduce;
    match op {
        ReduceOp::Sum => reduce(simd, sum::<T>),
        ReduceOp::Prod => reduce(simd, product::<T>),
        ReduceOp::Min | ReduceOp::Fmin => reduce(simd, T::min),
        ReduceOp::Max | ReduceOp::Fmax => reduce(simd, T::max),
        ReduceOp::And => reduce(simd, |a: T, b| T::wrap(a.widen() & b.widen())),
        ReduceOp::Or => reduce(simd, |a: T, b| T::wrap(a.widen() | b.widen())),
        ReduceOp::Xor => reduce(simd, |a: T, b| T::wrap(a.widen() ^ b.widen())),
    }
}

pub(super) fn integer_cast<T: Integer>(target: DType, simd: Simd) -> Option<Loop> {
    Some(match target {
        DType::Bool => unary(simd, |a: T| u8::from(a.widen() != 0)),
        DType::I8 | DType::U8 => unary(simd, |a: T| a.widen() as u8),
        DType::I16 | DType::U16 => unary(simd, |a: T| a.widen() as i16),
        DType::I32 | DType::U32 => unary(simd, |a: T| a.widen() as i32),
        DType::I64 | DType::U64 => unary(simd, T::widen),
        DType::F32 => unary(simd, T::to_f32),
        DType::F64 => unary(simd, T::to_f64),
        DType::C128 => unary(simd, |a: T| Pair::new(a.to_f64(), 0.0)),
        DType::C64 => unary(simd, |a: T| Pair::new(a.to_f32(), 0.0)),
    })
}
