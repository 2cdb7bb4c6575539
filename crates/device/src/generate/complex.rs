//! The functions of complex numbers that transforms need around them, as the cores compute them.

use partita_base::{BinaryFn, UnaryFn};

pub(super) fn unary(func: UnaryFn) -> &'static str {
    use UnaryFn::*;
    match func {
        Neg => "y.re = -a.re; y.im = -a.im;",
        Conj => "y.re = a.re; y.im = -a.im;",
        Real => "y = a.re;",
        Imag => "y = a.im;",
        Abs => {
            "T large = fmax(fabs(a.re), fabs(a.im)), ratio = fmin(fabs(a.re), fabs(a.im)) / large;
            y = isfinite(a.re) && isfinite(a.im) && large != 0
                ? sqrt(fma(ratio, ratio, (T)1)) * large : hypot(a.re, a.im);"
        }
        // A large exponent is taken in thirds, since its product with a cosine may still be finite.
        Exp => {
            "double x = a.re, turn = a.im, re = cos(turn), im = sin(turn);
            if (turn == 0) { re = exp(x); im = turn; }
            else if (isinf(x) && !isfinite(turn)) { re = x > 0 ? x : 0; im = x > 0 ? im : copysign(0.0, turn); }
            else if (x > 700) {
                double third = exp(x / 3), first = isfinite(x) ? exp(x - 2 * (x / 3)) : x;
                re = re * first * third * third; im = im * first * third * third;
            } else { re *= exp(x); im *= exp(x); }
            y.re = re; y.im = im;"
        }
        IsNan => "y = isnan(a.re) || isnan(a.im);",
        IsInf => "y = isinf(a.re) || isinf(a.im);",
        IsFinite => "y = isfinite(a.re) && isfinite(a.im);",
        Sign | Not | BitCount | Sqrt | Cbrt | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin
        | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Floor
        | Ceil | Trunc | Rint | SignBit | Erf | Erfc | LogGamma | Mantissa | Exponent | Bits => {
            unreachable!("the device's capabilities were checked")
        }
    }
}

pub(super) fn binary(func: BinaryFn) -> &'static str {
    use BinaryFn::*;
    match func {
        Add => "y.re = a.re + b.re; y.im = a.im + b.im;",
        Sub => "y.re = a.re - b.re; y.im = a.im - b.im;",
        Mul => "y.re = fma(a.re, b.re, -(a.im * b.im)); y.im = fma(a.re, b.im, a.im * b.re);",
        Div => {
            "if (b.re == 0 && b.im == 0) { y.re = a.re / fabs(b.re); y.im = a.im / fabs(b.re); }
            else if (fabs(b.re) >= fabs(b.im)) {
                T ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
                y.re = (a.re + a.im * ratio) * scale; y.im = (a.im - a.re * ratio) * scale;
            } else {
                T ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);
                y.re = (a.re * ratio + a.im) * scale; y.im = (a.im * ratio - a.re) * scale;
            }"
        }
        Eq => "y = a.re == b.re && a.im == b.im;",
        Ne => "y = a.re != b.re || a.im != b.im;",
        FloorDiv | Mod | Fmod | Pow | Min | Max | Fmin | Fmax | Atan2 | Hypot | CopySign
        | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr
        | Lt | Le | Complex => unreachable!("the device's capabilities were checked"),
    }
}
