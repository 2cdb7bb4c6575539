//! The exponential, and the functions made from it.

use std::f64::consts::LOG2_E;

use super::polynomials::{ERF, ERFC, EXP, EXP_FINE, SINH};
use super::real::power_of_two;
use super::{LN_2, Real};

/// `x` limited to `-limit..=limit`. NaN stays.
#[inline(always)]
fn clamp<R: Real>(x: R, limit: f64) -> R {
    R::select(x.constant(limit).less(x.abs()), x.constant(limit).times_sign(x), x)
}

/// Past this size, `exp` has overflowed or underflowed.
#[inline(always)]
fn exp_limit<R: Real>(x: R) -> f64 {
    x.format().pick(105.0, 747.0)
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

/// The same value. A subnormal one raises underflow, also if scaling has lost none of its bits.
#[inline(always)]
fn inexact<R: Real>(value: R) -> R {
    value.mul_add(value.constant(f64::EPSILON / 256.0), value)
}

#[inline(always)]
pub(crate) fn exp<R: Real>(x: R) -> R {
    let (k, r) = reduce(clamp(x, exp_limit(x)));
    inexact(exp_near_zero(r).scale(k))
}

#[inline(always)]
pub(super) fn tanh<R: Real>(x: R) -> R {
    let size = x.constant(20.0).lesser(x.abs());
    let (k, r) = reduce(size + size);
    let power = power_of_two(k);
    let grown = expm1_near_zero(r).mul_add(power, power - x.constant(1.0));
    (grown / (grown + x.constant(2.0))).times_sign(x)
}

/// `exp(high + low)`, so nearly correctly rounded that a result which is a float comes out exact.
#[inline(always)]
pub(super) fn exp_of_sum<R: Real>(high: R, low: R) -> R {
    let (x, one) = (clamp(high, exp_limit(high)), high.constant(1.0));
    let low = R::select(x.equals(high), low, x.constant(0.0));
    let k = (x * x.constant(LOG2_E)).rint();
    let (ln_2, ln_2_low) = LN_2.parts(x);
    let (r_high, r_low) = ((-k).mul_add(ln_2, x), (-k).mul_add(ln_2_low, low));
    let (r, head) = (r_high + r_low, one + r_high);
    inexact((head + ((one - head) + r_high + EXP_FINE.at(r).mul_add(r * r, r_low))).scale(k))
}

#[inline(always)]
pub(super) fn exp2<R: Real>(x: R) -> R {
    let x = clamp(x, exp_limit(x) * LOG2_E);
    let k = x.rint();
    inexact(exp_near_zero((x - k) * x.constant(LN_2.0)).scale(k))
}

#[inline(always)]
pub(super) fn expm1<R: Real>(x: R) -> R {
    let highest = x.constant(x.format().pick(89.0, 710.0));
    let (k, r) = reduce(x.constant(-50.0).greater(highest.lesser(x)));
    // `2^k` itself overflows a little before the result does.
    let power = power_of_two(k - x.constant(1.0));
    let half = expm1_near_zero(r).mul_add(power, power - x.constant(0.5));
    R::select(x.abs().less(x.constant(1e-20)), x, half + half)
}

/// `exp(|x|) / 2` and `exp(-|x|) / 2`.
#[inline(always)]
fn half_exps<R: Real>(x: R) -> (R, R) {
    let (k, r) = reduce(x.constant(exp_limit(x)).lesser(x.abs()));
    let large = exp_near_zero(r).scale(k - x.constant(1.0));
    (large, x.constant(0.25) / large)
}

#[inline(always)]
pub(super) fn sinh<R: Real>(x: R) -> R {
    let ((large, small), size) = (half_exps(x), x.abs());
    R::select(size.less(x.constant(1.0)), SINH.odd_series(size, x * x), large - small).times_sign(x)
}

#[inline(always)]
pub(super) fn cosh<R: Real>(x: R) -> R {
    let (large, small) = half_exps(x);
    large + small
}

/// `erfc(min(|x|, limit))`.
#[inline(always)]
fn erfc_of_size<R: Real>(x: R, limit: f64) -> R {
    let (x, one, two) = (x.constant(limit).lesser(x.abs()), x.constant(1.0), x.constant(2.0));
    let excess = ERFC.at((x / (x + x.constant(x.format().pick(2.0, 4.0)))).mul_add(two, -one));
    // `(1 + excess) / (1 + 2x)`, refined once so that neither sum is rounded.
    let inverse = one / x.mul_add(two, one);
    let rough = excess.mul_add(inverse, inverse);
    let ratio = (((-rough).mul_add(x + x, one) - rough) + excess).mul_add(inverse, rough);
    let square = x * x;
    let (k, r) = reduce(-square);
    expm1_near_zero(r - x.mul_add(x, -square)).mul_add(ratio, ratio).scale(k)
}

#[inline(always)]
pub(super) fn erf<R: Real>(x: R) -> R {
    let (size, one) = (x.abs(), x.constant(1.0));
    let far = one - erfc_of_size(x, 6.0);
    let near = one.lesser(size);
    R::select(size.less(one), ERF.at(near * near).mul_add(size, size), far).times_sign(x)
}

#[inline(always)]
pub(super) fn erfc<R: Real>(x: R) -> R {
    let tail = erfc_of_size(x, x.format().pick(10.25, 27.5));
    R::select(x.less(x.constant(0.0)), x.constant(2.0) - tail, tail)
}
