//! Complex functions, with C99's branch cuts and special values.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use num_complex::{Complex64, c64};

use crate::{BinaryFn, DType, UnaryFn};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;
/// Past this size, 1 is lost beside a number's square.
const HUGE: f64 = 1e150;
/// Past this, `exp` nears overflow, and `exp(-x)` is lost beside it.
const EXP_LIMIT: f64 = 700.0;

/// NumPy's formulae for arrays on a CPU with fused multiply-adds, in the precision of `$real`.
macro_rules! arithmetic {
    ($name:ident, $real:ident) => {
        #[allow(clippy::unnecessary_cast, reason = "it narrows in one of the two precisions")]
        mod $name {
            use num_complex::{Complex64, c64};

            fn parts(z: Complex64) -> [$real; 2] {
                [z.re as $real, z.im as $real]
            }

            pub(super) fn multiply(a: Complex64, b: Complex64) -> Complex64 {
                let ([x, y], [u, v]) = (parts(a), parts(b));
                c64(x.mul_add(u, -(y * v)), x.mul_add(v, y * u))
            }

            /// Smith's division, which scales by the divisor's larger part.
            pub(super) fn divide(a: Complex64, b: Complex64) -> Complex64 {
                let ([x, y], [u, v]) = (parts(a), parts(b));
                if u == 0.0 && v == 0.0 {
                    a / 0.0
                } else if u.abs() >= v.abs() {
                    let ratio = v / u;
                    let scale = 1.0 / (u + v * ratio);
                    c64((x + y * ratio) * scale, (y - x * ratio) * scale)
                } else {
                    let ratio = u / v;
                    let scale = 1.0 / (v + u * ratio);
                    c64((x * ratio + y) * scale, (y * ratio - x) * scale)
                }
            }

            pub(super) fn size(z: Complex64) -> f64 {
                let [x, y] = parts(z).map($real::abs);
                if !z.is_finite() || x.max(y) == 0.0 {
                    return z.norm();
                }
                let ratio = x.min(y) / x.max(y);
                (ratio.mul_add(ratio, 1.0).sqrt() * x.max(y)).into()
            }
        }
    };
}

arithmetic!(single, f32);
arithmetic!(double, f64);

pub(super) fn unary(func: UnaryFn, dtype: DType, z: Complex64) -> Option<Complex64> {
    use UnaryFn::*;
    let Complex64 { re: x, im: y } = z;
    let truth = |value: bool| c64(f64::from(value), 0.0);
    let turned = c64(-y, x);
    let turn_back = |w: Complex64| c64(w.im, -w.re);
    Some(match func {
        Neg => -z,
        Abs if dtype == DType::C64 => single::size(z).into(),
        Abs => double::size(z).into(),
        Sign => sign(z),
        Conj => z.conj(),
        Real => x.into(),
        Imag => y.into(),
        Sqrt => sqrt(z),
        Exp => exp(z),
        Exp2 => exp(z * LN_2),
        Expm1 => c64(x.exp_m1() * y.cos() - 2.0 * (y / 2.0).sin().powi(2), x.exp() * y.sin()),
        Log => log(z),
        Log2 => log(z) * LOG2_E,
        Log10 => log(z) * LOG10_E,
        Log1p => c64((x + 1.0).hypot(y).ln(), y.atan2(x + 1.0)),
        Sin if y.is_infinite() && !x.is_finite() => c64(NAN, INFINITY),
        Sin => turn_back(sinh(turned)),
        Cos => cosh(turned),
        Tan => turn_back(tanh(turned)),
        Asin => turn_back(asinh(turned)),
        Acos => acos(z),
        Atan => turn_back(atanh(turned)),
        Sinh => sinh(z),
        Cosh => cosh(z),
        Tanh => tanh(z),
        Asinh => asinh(z),
        Acosh => {
            let angle = acos(z);
            c64(angle.im.abs(), angle.re.copysign(y))
        }
        Atanh => atanh(z),
        Rint => c64(x.round_ties_even(), y.round_ties_even()),
        IsNan => truth(z.is_nan()),
        IsInf => truth(has_infinity(z)),
        IsFinite => truth(z.is_finite()),
        Not | BitCount | Cbrt | Floor | Ceil | Trunc | SignBit | Erf | Erfc | LogGamma
        | Mantissa | Exponent | Bits => return None,
    })
}

pub(super) fn binary(
    func: BinaryFn,
    dtype: DType,
    a: Complex64,
    b: Complex64,
) -> Option<Complex64> {
    use BinaryFn::*;
    let truth = |value: bool| c64(f64::from(value), 0.0);
    let either = |first: bool| if first { a } else { b };
    let less = |a: Complex64, b: Complex64| {
        !a.is_nan() && !b.is_nan() && (a.re < b.re || (a.re == b.re && a.im < b.im))
    };
    Some(match func {
        Add => a + b,
        Sub => a - b,
        Mul if dtype == DType::C64 => single::multiply(a, b),
        Mul => double::multiply(a, b),
        Div if dtype == DType::C64 => single::divide(a, b),
        Div => double::divide(a, b),
        Pow => power(a, b),
        Min => either(a.is_nan() || less(a, b) || a == b),
        Max => either(a.is_nan() || less(b, a) || a == b),
        Fmin => either(b.is_nan() || less(a, b) || a == b),
        Fmax => either(b.is_nan() || less(b, a) || a == b),
        Eq => truth(a == b),
        Ne => truth(a != b),
        Lt => truth(less(a, b)),
        Le => truth(less(a, b) || a == b),
        FloorDiv | Mod | Fmod | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp
        | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr | Complex => return None,
    })
}

fn has_infinity(z: Complex64) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

fn sign(z: Complex64) -> Complex64 {
    match (z.re.is_infinite(), z.im.is_infinite()) {
        (true, false) => c64(z.re.signum(), 0.0),
        (false, true) => c64(0.0, z.im.signum()),
        _ if z == Complex64::ZERO => Complex64::ZERO,
        _ => z / z.norm(),
    }
}

fn power(base: Complex64, exponent: Complex64) -> Complex64 {
    if exponent == Complex64::ZERO {
        return Complex64::ONE;
    }
    if base == Complex64::ZERO {
        return if exponent.re > 0.0 { Complex64::ZERO } else { c64(NAN, NAN) };
    }
    if exponent.im != 0.0 || exponent.re.abs() >= 100.0 || exponent.re.fract() != 0.0 {
        return exp(infinite_product(exponent, log(base)));
    }
    match exponent.re as i32 {
        1 => base,
        2 => base * base,
        3 => base * (base * base),
        whole => {
            let (mut product, mut square) = (Complex64::ONE, base);
            for bit in 0..7 {
                if (whole.abs() >> bit) & 1 == 1 {
                    product *= square;
                }
                square *= square;
            }
            if whole < 0 { double::divide(Complex64::ONE, product) } else { product }
        }
    }
}

/// C's product, which stays infinite where the plain formula gives only NaN.
fn infinite_product(a: Complex64, b: Complex64) -> Complex64 {
    let plain = a * b;
    if !(plain.re.is_nan() && plain.im.is_nan() && (has_infinity(a) || has_infinity(b))) {
        return plain;
    }
    let direction = |z: Complex64| {
        let part = |x: f64| match has_infinity(z) || x.is_nan() {
            true => f64::from(x.is_infinite()).copysign(x),
            false => x,
        };
        c64(part(z.re), part(z.im))
    };
    direction(a) * direction(b) * INFINITY
}

fn sqrt(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if y.is_infinite() {
        return c64(INFINITY, y);
    }
    if z == Complex64::ZERO {
        return c64(0.0, y);
    }
    let scale = match x.abs().max(y.abs()) {
        size if size > 1e300 => 0.5,
        size if size < 1e-300 => 2f64.powi(54),
        _ => 1.0,
    };
    let scaled = z * (scale * scale);
    let large = ((scaled.re.abs() + scaled.norm()) / 2.0).sqrt() / scale;
    let small = y / (2.0 * large);
    if x >= 0.0 { c64(large, small) } else { c64(small.abs(), large.copysign(y)) }
}

/// `factor * exp(x)`, without the early overflow of `exp`.
fn times_exp(factor: Complex64, x: f64) -> Complex64 {
    if x > EXP_LIMIT {
        let third = (x / 3.0).exp();
        let first = x - 2.0 * (x / 3.0);
        return factor * if x.is_finite() { first.exp() } else { x } * third * third;
    }
    factor * x.exp()
}

fn exp(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if y == 0.0 {
        c64(x.exp(), y)
    } else if x.is_infinite() && !y.is_finite() {
        if x > 0.0 { c64(x, NAN) } else { c64(0.0, 0.0f64.copysign(y)) }
    } else {
        times_exp(Complex64::cis(y), x)
    }
}

fn log(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (large, small) = if x < y { (y, x) } else { (x, y) };
    let size = if large > 1e300 {
        (large / 2.0).hypot(small / 2.0).ln() + LN_2
    } else if large < 1e-300 {
        (z * 2f64.powi(54)).norm().ln() - 54.0 * LN_2
    } else if (0.7..1.5).contains(&large) && small.is_finite() {
        small.mul_add(small, (large - 1.0) * (large + 1.0)).ln_1p() / 2.0
    } else {
        z.norm().ln()
    };
    c64(size, z.arg())
}

fn sinh(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if y == 0.0 {
        c64(x.sinh(), y)
    } else if !y.is_finite() && (x == 0.0 || x.is_infinite()) {
        c64(if x == 0.0 { x } else { INFINITY }, NAN)
    } else if x.abs() > EXP_LIMIT {
        times_exp(c64(x.signum() * y.cos(), y.sin()) / 2.0, x.abs())
    } else {
        c64(x.sinh() * y.cos(), x.cosh() * y.sin())
    }
}

fn cosh(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if y == 0.0 {
        c64(x.cosh(), y * 1f64.copysign(x))
    } else if !y.is_finite() && x == 0.0 {
        c64(NAN, 0.0)
    } else if !y.is_finite() && x.is_infinite() {
        c64(INFINITY, NAN)
    } else if x.abs() > EXP_LIMIT {
        times_exp(c64(y.cos(), x.signum() * y.sin()) / 2.0, x.abs())
    } else {
        c64(x.cosh() * y.cos(), x.sinh() * y.sin())
    }
}

fn tanh(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if y == 0.0 {
        c64(x.tanh(), y)
    } else if !y.is_finite() && x.is_infinite() {
        c64(x.signum(), 0.0f64.copysign(y))
    } else if !y.is_finite() {
        c64(if x == 0.0 { x } else { NAN }, NAN)
    } else if x.abs() > 22.0 {
        c64(x.signum(), 4.0 * y.sin() * y.cos() * (-2.0 * x.abs()).exp())
    } else {
        c64(x.sinh() * x.cosh(), y.sin() * y.cos()) / (x.sinh().powi(2) + y.cos().powi(2))
    }
}

/// Whether `asinh` and `acos` equal the logarithm of `2z`, but for signs.
fn is_far(z: Complex64) -> bool {
    z.re.abs() > HUGE || z.im.abs() > HUGE
}

// The inverse functions follow Kahan's formulae, which keep the signs of zeros on the cuts.
fn asinh(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if is_far(z) {
        return c64((log(z).re + LN_2).copysign(x), y.atan2(x.abs()));
    }
    if x.is_nan() && y == 0.0 {
        return z;
    }
    let (a, b) = (sqrt(c64(1.0 + y, -x)), sqrt(c64(1.0 - y, x)));
    c64(libm::asinh(a.re * b.im - b.re * a.im), y.atan2(a.re * b.re - a.im * b.im))
}

fn acos(z: Complex64) -> Complex64 {
    let Complex64 { re: x, im: y } = z;
    if is_far(z) {
        return c64(y.abs().atan2(x), (log(z).re + LN_2).copysign(-y));
    }
    if x == 0.0 && y.is_nan() {
        return c64(FRAC_PI_2, y);
    }
    let (a, b) = (sqrt(c64(1.0 - x, -y)), sqrt(c64(1.0 + x, y)));
    c64(2.0 * a.re.atan2(b.re), libm::asinh(b.re * a.im - b.im * a.re))
}

fn atanh(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (re, im) = if has_infinity(z) || (is_far(z) && !z.is_nan()) {
        let half = (z / 2.0).norm();
        let re = if has_infinity(z) { 0.0 } else { x / 4.0 / half / half };
        (re, if y.is_nan() { y } else { FRAC_PI_2 })
    } else if x == 0.0 {
        (x, y.atan())
    } else if x == 1.0 && y < 1.0 / HUGE {
        ((LN_2 - y.ln()) / 2.0, if y == 0.0 { y } else { FRAC_PI_2 / 2.0 })
    } else {
        let re = (4.0 * x / ((1.0 - x).powi(2) + y * y)).ln_1p() / 4.0;
        (re, (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y) / 2.0)
    };
    c64(re.copysign(z.re), im.copysign(z.im))
}
