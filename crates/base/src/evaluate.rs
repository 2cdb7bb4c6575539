//! The plain meaning of every scalar function, as NumPy 2 has it.
//!
//! Integers are worked on as `i128` and wrapped; floats as `f64` and rounded.

mod complex;

use std::f64::consts::{LN_2, LOG2_E};

use num_complex::Complex64;

use crate::{BinaryFn, DType, Func, Kind, Scalar, UnaryFn};

impl Func {
    /// The function's value on `args`.
    ///
    /// # Panics
    /// If [`Func::result`] does not allow the types of `args`.
    pub fn apply(self, args: &[Scalar]) -> Scalar {
        let value = match (self, args) {
            (Func::Unary(func), &[arg]) => unary(func, arg),
            (Func::Binary(func), &[a, b]) if a.dtype() == b.dtype() => binary(func, a, b),
            (Func::Select, &[condition, yes, no]) => {
                Some(if condition.is_true() { yes } else { no })
            }
            (Func::Cast(dtype), &[arg]) => Some(arg.cast(dtype)),
            (Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_), _) => None,
        };
        value.unwrap_or_else(|| panic!("{} is not defined on {args:?}", self.name()))
    }
}

fn unary(func: UnaryFn, arg: Scalar) -> Option<Scalar> {
    let result = func.result(arg.dtype())?;
    Some(match arg.dtype().kind() {
        _ if func == UnaryFn::Bits => Scalar::from_bytes(result, arg.as_bytes()),
        Kind::Bool => Scalar::from_bool(!arg.is_true()),
        Kind::Signed | Kind::Unsigned => Scalar::from_int(result, int_unary(func, arg.to_int())?),
        Kind::Float => Scalar::from_f64(result, float_unary(func, arg.to_f64())?),
        Kind::Complex => {
            Scalar::from_complex(result, complex::unary(func, arg.dtype(), arg.to_complex())?)
        }
    })
}

fn binary(func: BinaryFn, a: Scalar, b: Scalar) -> Option<Scalar> {
    let dtype = a.dtype();
    let result = func.result(dtype)?;
    Some(match dtype.kind() {
        Kind::Bool | Kind::Signed | Kind::Unsigned => {
            Scalar::from_int(result, int_binary(func, a.to_int(), b.to_int())?)
        }
        Kind::Float if func == BinaryFn::Complex => {
            Scalar::from_complex(result, Complex64::new(a.to_f64(), b.to_f64()))
        }
        Kind::Float => Scalar::from_f64(result, float_binary(func, dtype, a.to_f64(), b.to_f64())?),
        Kind::Complex => Scalar::from_complex(
            result,
            complex::binary(func, dtype, a.to_complex(), b.to_complex())?,
        ),
    })
}

fn int_unary(func: UnaryFn, x: i128) -> Option<i128> {
    use UnaryFn::*;
    Some(match func {
        Neg => -x,
        Abs => x.abs(),
        Sign => x.signum(),
        Not => !x,
        BitCount => x.abs().count_ones().into(),
        Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p
        | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh
        | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc
        | LogGamma | Mantissa | Exponent | Bits => return None,
    })
}

fn int_binary(func: BinaryFn, a: i128, b: i128) -> Option<i128> {
    use BinaryFn::*;
    // A negative or over-wide count shifts every bit out.
    let count = if (0..64).contains(&b) { b } else { 64 };
    let rounds_up = || a % b != 0 && (a < 0) != (b < 0);
    Some(match func {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        FloorDiv | Mod | Fmod | Lcm if b == 0 => 0,
        FloorDiv => a / b - i128::from(rounds_up()),
        Mod => a % b + if rounds_up() { b } else { 0 },
        Fmod => a % b,
        Pow => u64::try_from(b).map_or(0, |exponent| wrapping_power(a as u64, exponent).into()),
        Min | Fmin => a.min(b),
        Max | Fmax => a.max(b),
        Gcd => gcd(a, b),
        Lcm => (a.abs() / gcd(a, b)).wrapping_mul(b.abs()),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << count,
        Shr => a >> count,
        Eq => (a == b).into(),
        Ne => (a != b).into(),
        Lt => (a < b).into(),
        Le => (a <= b).into(),
        Div | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Complex => {
            return None;
        }
    })
}

fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut product = 1u64;
    while exponent != 0 {
        if exponent & 1 == 1 {
            product = product.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    product
}

fn gcd(a: i128, b: i128) -> i128 {
    let (mut a, mut b) = (a.unsigned_abs() as u64, b.unsigned_abs() as u64);
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.into()
}

fn float_unary(func: UnaryFn, x: f64) -> Option<f64> {
    use UnaryFn::*;
    Some(match func {
        Neg => -x,
        Abs => x.abs(),
        Sign if x == 0.0 => 0.0,
        Sign => x.signum(),
        Sqrt => x.sqrt(),
        Cbrt => libm::cbrt(x),
        Exp => x.exp(),
        Exp2 => x.exp2(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Rint => x.round_ties_even(),
        IsNan => x.is_nan().into(),
        IsInf => x.is_infinite().into(),
        IsFinite => x.is_finite().into(),
        SignBit => x.is_sign_negative().into(),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        LogGamma if x == f64::NEG_INFINITY => x,
        LogGamma => libm::lgamma(x),
        Mantissa => libm::frexp(x).0,
        Exponent => libm::frexp(x).1.into(),
        Not | BitCount | Conj | Real | Imag | Bits => return None,
    })
}

fn float_binary(func: BinaryFn, dtype: DType, a: f64, b: f64) -> Option<f64> {
    use BinaryFn::*;
    let either = |first: bool| if first { a } else { b };
    Some(match func {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        FloorDiv => floor_divide(dtype, a, b),
        Mod => match a % b {
            0.0 => 0.0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        Fmod => a % b,
        Pow => a.powf(b),
        Min => either(a < b || a.is_nan()),
        Max => either(a > b || a.is_nan()),
        Fmin => either(a < b || b.is_nan()),
        Fmax => either(a > b || b.is_nan()),
        Atan2 => a.atan2(b),
        Hypot => a.hypot(b),
        CopySign => a.copysign(b),
        NextAfter if a == b => b,
        NextAfter if dtype == DType::F32 => libm::nextafterf(a as f32, b as f32).into(),
        NextAfter => libm::nextafter(a, b),
        Ldexp => libm::ldexp(a, b as i32),
        LogAddExp if a == b => a + LN_2,
        LogAddExp => a.max(b) + round(dtype, (-round(dtype, a - b).abs()).exp()).ln_1p(),
        LogAddExp2 if a == b => a + 1.0,
        LogAddExp2 => a.max(b) + round(dtype, (-round(dtype, a - b).abs()).exp2()).ln_1p() * LOG2_E,
        Eq => (a == b).into(),
        Ne => (a != b).into(),
        Lt => (a < b).into(),
        Le => (a <= b).into(),
        Gcd | Lcm | And | Or | Xor | Shl | Shr | Complex => return None,
    })
}

fn round(dtype: DType, x: f64) -> f64 {
    if dtype == DType::F32 { f64::from(x as f32) } else { x }
}

/// The quotient that goes with `remainder`, each step rounded to `dtype`.
fn floor_divide(dtype: DType, a: f64, b: f64) -> f64 {
    let round = |x| round(dtype, x);
    if b == 0.0 {
        return a / b;
    }
    let rest = a % b;
    let mut quotient = round(round(a - rest) / b);
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) {
        quotient = round(quotient - 1.0);
    }
    if quotient == 0.0 {
        return 0.0f64.copysign(a / b);
    }
    let floor = quotient.floor();
    if quotient - floor > 0.5 { floor + 1.0 } else { floor }
}

#[cfg(test)]
mod tests;
