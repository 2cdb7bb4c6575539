//! Float functions without branches, so that they run in vectors.
//!
//! Each is within 4 ULP, and gives NumPy's value on zeros, infinities and NaN.
//!
//! Generated code has only the flags that these formulae raise. So each raises what NumPy reports,
//! and on ordinary values or NaN raises nothing else, even in a branch that it does not select.

mod arithmetic;
mod exponential;
mod logarithm;
mod polynomials;
mod real;
mod trigonometry;

use partita_base::{BinaryFn, Func, UnaryFn};

pub(super) use self::arithmetic::{fmax, fmin, maximum, minimum, sign};
pub(super) use self::exponential::exp;
pub(super) use self::real::Real;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use self::real::{Format, scale_in_two_steps};
pub(super) use self::trigonometry::{cos, sin};

/// A value, and the lanes in which it is wrong. Those are rare, and get the function's definition.
pub(super) struct Attempt<R: Real> {
    pub value: R,
    pub wrong: Option<R::Mask>,
}

impl<R: Real> From<R> for Attempt<R> {
    #[inline(always)]
    fn from(value: R) -> Self {
        Attempt { value, wrong: None }
    }
}

/// One function, for any kind of lane. A function of one argument ignores the second.
pub(super) trait Recipe {
    fn apply<R: Real>(a: R, b: R) -> Attempt<R>;
}

/// What follows a recipe: a loop of the interpreter, or generated code.
pub(super) trait Follower {
    type Output;
    fn follow<T: Recipe>(self) -> Self::Output;
}

/// Hands `follower` the recipe for `func` on floats, if there is one.
pub(super) fn with_recipe<C: Follower>(func: Func, follower: C) -> Option<C::Output> {
    use self::{arithmetic as a, exponential as e, logarithm as l, trigonometry as t};
    macro_rules! recipe {
        ($function:path) => {
            recipe!(|x, _y| $function(x))
        };
        ($function:path, 2) => {
            recipe!(|x, y| $function(x, y))
        };
        (|$x:ident, $y:ident| $value:expr) => {{
            struct This;
            impl Recipe for This {
                #[inline(always)]
                fn apply<R: real::Real>($x: R, $y: R) -> Attempt<R> {
                    $value.into()
                }
            }
            Some(follower.follow::<This>())
        }};
    }
    match func {
        Func::Unary(func) => {
            use UnaryFn::*;
            match func {
                Floor => recipe!(R::floor),
                Ceil => recipe!(R::ceil),
                Trunc => recipe!(R::trunc),
                Rint => recipe!(R::rint),
                Exp => recipe!(e::exp),
                Exp2 => recipe!(e::exp2),
                Expm1 => recipe!(e::expm1),
                Sinh => recipe!(e::sinh),
                Cosh => recipe!(e::cosh),
                Tanh => recipe!(e::tanh),
                Erf => recipe!(e::erf),
                Erfc => recipe!(e::erfc),
                Log => recipe!(l::log),
                Log2 => recipe!(l::log2),
                Log10 => recipe!(l::log10),
                Log1p => recipe!(l::log1p),
                Asinh => recipe!(l::asinh),
                Acosh => recipe!(l::acosh),
                Atanh => recipe!(l::atanh),
                Cbrt => recipe!(l::cbrt),
                Sin => recipe!(t::sin),
                Cos => recipe!(t::cos),
                Tan => recipe!(t::tan),
                Asin => recipe!(t::asin),
                Acos => recipe!(t::acos),
                Atan => recipe!(t::atan),
                Neg | Abs | Sign | Not | BitCount | Conj | Real | Imag | Sqrt | IsNan | IsInf
                | IsFinite | SignBit | LogGamma | Mantissa | Exponent | Bits => None,
            }
        }
        Func::Binary(func) => {
            use BinaryFn::*;
            match func {
                FloorDiv => recipe!(a::floor_divide, 2),
                Mod => recipe!(a::remainder, 2),
                Fmod => recipe!(a::fmod, 2),
                Hypot => recipe!(a::hypot, 2),
                Pow => recipe!(l::pow, 2),
                LogAddExp => recipe!(l::log_add_exp, 2),
                Atan2 => recipe!(t::atan2, 2),
                Add | Sub | Mul | Div | Min | Max | Fmin | Fmax | CopySign | NextAfter | Ldexp
                | LogAddExp2 | Gcd | Lcm | And | Or | Xor | Shl | Shr | Eq | Ne | Lt | Le
                | Complex => None,
            }
        }
        Func::Select | Func::Cast(_) => None,
    }
}

/// Coefficients for each format, from the highest power down.
struct Polynomial {
    single: &'static [f64],
    double: &'static [f64],
}

impl Polynomial {
    #[inline(always)]
    fn at<R: Real>(&self, x: R) -> R {
        let coefficients = x.format().pick(self.single, self.double);
        let mut value = x.constant(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            value = value.mul_add(x, x.constant(coefficient));
        }
        value
    }

    /// `x + x³ p(x²)`.
    #[inline(always)]
    fn odd_series<R: Real>(&self, x: R, square: R) -> R {
        self.at(square).mul_add(x * square, x)
    }
}

/// A constant to twice the precision of `f64`.
#[derive(Clone, Copy)]
struct Precise(f64, f64);

impl Precise {
    /// The nearest float in the format of `like`, and the nearest to what is left.
    #[inline(always)]
    fn parts<R: Real>(self, like: R) -> (R, R) {
        let high = like.format().pick(f64::from(self.0 as f32), self.0);
        (like.constant(high), like.constant(self.0 - high + self.1))
    }
}

const LN_2: Precise = Precise(std::f64::consts::LN_2, 2.319_046_813_846_299_6e-17);
