//! Float functions without branches, so that they run in vectors.
//!
//! Each is within 4 ULP, and gives NumPy's value on zeros, infinities and NaN.

mod exponential;
mod logarithm;
mod polynomials;
mod real;

pub use self::exponential::{exp, tanh};
pub use self::logarithm::log;
pub use self::real::Real;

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

#[inline(always)]
pub fn sign<R: Real>(x: R) -> R {
    let (zero, one) = (x.constant(0.0), x.constant(1.0));
    R::select(zero.less(x.abs()), one.times_sign(x), x.abs())
}

#[inline(always)]
pub fn minimum<R: Real>(a: R, b: R) -> R {
    R::select(a.is_nan(), a, a.lesser(b))
}

#[inline(always)]
pub fn maximum<R: Real>(a: R, b: R) -> R {
    R::select(a.is_nan(), a, a.greater(b))
}

#[inline(always)]
pub fn fmin<R: Real>(a: R, b: R) -> R {
    R::select(b.is_nan(), a, a.lesser(b))
}

#[inline(always)]
pub fn fmax<R: Real>(a: R, b: R) -> R {
    R::select(b.is_nan(), a, a.greater(b))
}
