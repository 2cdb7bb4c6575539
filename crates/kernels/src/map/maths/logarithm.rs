//! The logarithm, and the functions made from it.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::Real;
use super::polynomials::LOG;

/// A whole `e` and an `f` between `√½ - 1` and `√2 - 1` such that `x = 2^e (1 + f)`.
///
/// Where the logarithm is not finite, `e` is that logarithm. `f` is always finite.
#[inline(always)]
fn split<R: Real>(x: R) -> (R, R) {
    let format = x.format();
    let (fraction_bits, whole) = (format.fraction_bits(), format.first_whole());
    let tiny = x.less(x.constant_bits(1 << fraction_bits));
    let normal = R::select(tiny, x * x.constant(whole), x);
    // Adding to the bits makes those from √2 up carry into the exponent.
    let lowest = format.bits(FRAC_1_SQRT_2);
    let moved = normal.add_bits(x.constant_bits(format.bits(1.0) - lowest));
    let fraction = moved.and_bits(x.constant_bits((1 << fraction_bits) - 1));
    let f = fraction.add_bits(x.constant_bits(lowest)) - x.constant(1.0);
    let offset = whole + format.bias();
    let offset = R::select(tiny, x.constant(offset + f64::from(fraction_bits)), x.constant(offset));
    let e = moved.shift_right(fraction_bits).xor_bits(x.constant(whole)) - offset;

    let (zero, infinity) = (x.constant(0.0), x.constant(f64::INFINITY));
    let e = R::select(x.less(infinity), e, x);
    let undefined = R::select(x.equals(zero), x.constant(f64::NEG_INFINITY), x.constant(f64::NAN));
    (R::select(zero.less(x), e, undefined), f)
}

/// `log(1 + f)` for an `f` from [`split`], by the series in `s = f / (2 + f)`.
#[inline(always)]
fn log_near_one<R: Real>(f: R) -> R {
    let s = f / (f + f.constant(2.0));
    let square = s * s;
    LOG.at(square).mul_add(square, -f).mul_add(s, f)
}

#[inline(always)]
pub fn log<R: Real>(x: R) -> R {
    let (e, f) = split(x);
    e.mul_add(x.constant(LN_2), log_near_one(f))
}
