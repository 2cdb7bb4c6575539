//! The exponential, and the functions made from it.

use std::f64::consts::LOG2_E;

use super::polynomials::EXP;
use super::real::power_of_two;
use super::{LN_2, Real};

/// `x` limited to just past where `exp` overflows and underflows. NaN stays.
#[inline(always)]
fn clamp<R: Real>(x: R) -> R {
    let limit = x.format().pick(105.0, 747.0);
    x.constant(-limit).greater(x.constant(limit).lesser(x))
}

/// A whole `k` and a small `r` such that `x = k ln 2 + r`.
#[inline(always)]
fn reduce<R: Real>(x: R) -> (R, R) {
    let k = (x * x.constant(LOG2_E)).rint();
    let (high, low) = LN_2.parts(x);
    (k, (-k).mul_add(low, (-k).mul_add(high, x)))
}

/// `exp(r)` for a reduced `r`.
#[inline(always)]
fn exp_near_zero<R: Real>(r: R) -> R {
    let one = r.constant(1.0);
    EXP.at(r).mul_add(r, one).mul_add(r, one)
}

/// `exp(r) - 1` for a reduced `r`.
#[inline(always)]
fn expm1_near_zero<R: Real>(r: R) -> R {
    EXP.at(r).mul_add(r * r, r)
}

#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    let (k, r) = reduce(clamp(x));
    exp_near_zero(r).scale(k)
}

#[inline(always)]
pub fn tanh<R: Real>(x: R) -> R {
    let size = x.constant(20.0).lesser(x.abs());
    let (k, r) = reduce(size + size);
    let power = power_of_two(k);
    let grown = expm1_near_zero(r).mul_add(power, power - x.constant(1.0));
    (grown / (grown + x.constant(2.0))).times_sign(x)
}
