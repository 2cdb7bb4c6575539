//! The logarithm, and the functions made from it.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_2, LOG10_E};

use super::exponential::{exp, exp_of_sum, exp2};
use super::polynomials::{LOG, LOG_FINE};
use super::real::{power_of_two, unless};
use super::{LN_2, Precise, Real};

/// A whole `e` and an `f` between `√½ - 1` and `√2 - 1` such that `x = 2^e (1 + f)`.
///
/// Both are finite for any `x`, but mean something only where it [is regular](is_regular).
#[inline(always)]
fn split<R: Real>(x: R) -> (R, R) {
    let format = x.format();
    let (fraction_bits, whole) = (format.fraction_bits(), format.first_whole());
    let tiny = x.less(x.constant_bits(1 << fraction_bits));
    let normal = x * R::select(tiny, x.constant(whole), x.constant(1.0));
    // Adding to the bits makes those from √2 up carry into the exponent.
    let lowest = format.bits(FRAC_1_SQRT_2);
    let moved = normal.add_bits(x.constant_bits(format.bits(1.0) - lowest));
    let fraction = moved.and_bits(x.constant_bits((1 << fraction_bits) - 1));
    let f = fraction.add_bits(x.constant_bits(lowest)) - x.constant(1.0);
    let offset = whole + format.bias();
    let offset = R::select(tiny, x.constant(offset + f64::from(fraction_bits)), x.constant(offset));
    (moved.shift_right(fraction_bits).xor_bits(x.constant(whole)) - offset, f)
}

/// Whether `x` has a finite logarithm.
#[inline(always)]
fn is_regular<R: Real>(x: R) -> R::Mask {
    x.constant(0.0).less(x) & x.less(x.constant(f64::INFINITY))
}

/// As [`split`], but where the logarithm is not finite, `e` or [`log_near_one`] of `f` is that
/// logarithm, and raises its error.
#[inline(always)]
fn split_any<R: Real>(x: R) -> (R, R) {
    let ((e, f), zero) = (split(x), x.constant(0.0));
    // Below zero this is 0 times infinity. At zero, the series divides by `f + 2`.
    let is_zero = x.equals(zero);
    let edge = R::select(is_zero, x.constant(-1.0), zero.greater(x)) * x.constant(f64::INFINITY);
    (R::select(is_regular(x), e, edge), R::select(is_zero, x.constant(-2.0), f))
}

/// `log(1 + f)` for an `f` from [`split`], by the series in `s = f / (2 + f)`.
#[inline(always)]
fn log_near_one<R: Real>(f: R) -> R {
    let s = f / (f + f.constant(2.0));
    let square = s * s;
    LOG.at(square).mul_add(square, -f).mul_add(s, f)
}

#[inline(always)]
pub(super) fn log<R: Real>(x: R) -> R {
    let (e, f) = split_any(x);
    e.mul_add(x.constant(LN_2.0), log_near_one(f))
}

#[inline(always)]
pub(super) fn log2<R: Real>(x: R) -> R {
    let (e, f) = split_any(x);
    log_near_one(f).mul_add(x.constant(LOG2_E), e)
}

/// Exact on powers of ten, which users count on to find a number's digits.
#[inline(always)]
pub(super) fn log10<R: Real>(x: R) -> R {
    let (e, f) = split_any(x);
    let (high, low) = Precise(LOG10_2, -2.803_728_127_785_170_4e-18).parts(x);
    let correction = R::select(e.is_finite(), e * low, x.constant(0.0));
    e.mul_add(high, log_near_one(f).mul_add(x.constant(LOG10_E), correction))
}

#[inline(always)]
pub(super) fn log1p<R: Real>(x: R) -> R {
    let one = x.constant(1.0);
    let sum = x + one;
    let (e, f) = split_any(sum);
    let regular = R::select(is_regular(sum), x, x.constant(0.0));
    let lost = (regular - ((regular + one) - one)) / (regular + one);
    R::select(sum.equals(one), x, e.mul_add(x.constant(LN_2.0), log_near_one(f) + lost))
}

/// `log(1 + excess)`, or `log(2 size)` where `size` is so large that `excess` may have overflowed.
#[inline(always)]
fn log1p_or_of_double<R: Real>(excess: R, size: R) -> R {
    let far = size.constant(1e18).less(size);
    let value = log1p(R::select(far, size, excess));
    R::select(far, value + size.constant(LN_2.0), value)
}

#[inline(always)]
pub(super) fn asinh<R: Real>(x: R) -> R {
    let (size, one) = (x.abs(), x.constant(1.0));
    let excess = (size / (one + x.mul_add(x, one).sqrt())).mul_add(size, size);
    log1p_or_of_double(excess, size).times_sign(x)
}

#[inline(always)]
pub(super) fn acosh<R: Real>(x: R) -> R {
    let above = x - x.constant(1.0);
    let value = log1p_or_of_double(above + above.mul_add(above, above + above).sqrt(), x);
    unless(x.less(x.constant(1.0)), value)
}

#[inline(always)]
pub(super) fn atanh<R: Real>(x: R) -> R {
    let size = x.abs();
    (log1p((size + size) / (x.constant(1.0) - size)) * x.constant(0.5)).times_sign(x)
}

#[inline(always)]
pub(super) fn log_add_exp<R: Real>(a: R, b: R) -> R {
    // Equal infinities are no error, but NumPy reports a NaN that comes in.
    let (are_equal, zero) = (a.equals(b), a.constant(0.0));
    let gap = R::select(are_equal, zero, a) - R::select(are_equal, zero, b);
    unless(gap.is_nan(), a.greater(b) + log1p(exp(-gap.abs())))
}

#[inline(always)]
pub(super) fn cbrt<R: Real>(x: R) -> R {
    let ((e, f), third) = (split(x.abs()), x.constant(1.0 / 3.0));
    let thirds = (e * third).rint();
    let rest = thirds.mul_add(x.constant(-3.0), e);
    let cube = (f + x.constant(1.0)) * power_of_two(rest);
    let rough = exp2(log_near_one(f).mul_add(x.constant(LOG2_E), rest) * third);
    // A Newton step on the exact residue makes the roots of whole cubes whole.
    let (square, square_low) = exact_product(rough, rough);
    let residue = (-square_low).mul_add(rough, (-square).mul_add(rough, cube));
    let root = (residue / square).mul_add(third, rough) * power_of_two(thirds);
    R::select(is_regular(x.abs()), root.times_sign(x), x)
}

/// A product, and what rounding took from it.
#[inline(always)]
fn exact_product<R: Real>(a: R, b: R) -> (R, R) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

/// A sum, and what rounding took from it. `large` is 0, or at least the size of `small`.
#[inline(always)]
fn exact_sum<R: Real>(large: R, small: R) -> (R, R) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

/// The logarithm as the sum of two floats, a dozen bits more precise than one.
#[inline(always)]
fn precise_log<R: Real>(x: R) -> (R, R) {
    let ((e, f), two) = (split(x), x.constant(2.0));
    let (divisor, divisor_low) = exact_sum(two, f);
    let inverse = x.constant(1.0) / divisor;
    let s = f * inverse;
    let s_low = (-s).mul_add(divisor_low, (-s).mul_add(divisor, f)) * inverse;
    let (square, square_low) = exact_product(s, s);
    let square_low = (s + s).mul_add(s_low, square_low);
    let (cube, cube_low) = exact_product(square, s);
    let cube_low = square.mul_add(s_low, square_low.mul_add(s, cube_low));

    let (leading, leading_low) = Precise(2.0 / 3.0, 3.700_743_415_417_188e-17).parts(x);
    let series = LOG_FINE.at(square);
    let factor = series.mul_add(square, leading);
    let factor_low =
        series.mul_add(square, leading - factor) + series.mul_add(square_low, leading_low);
    let (tail, tail_low) = exact_product(cube, factor);
    let tail_low = cube.mul_add(factor_low, cube_low.mul_add(factor, tail_low));
    let (near, near_low) = exact_sum(s + s, tail);
    let near_low = near_low + s_low.mul_add(two, tail_low);

    let (ln_2, ln_2_low) = LN_2.parts(x);
    let (far, far_low) = exact_product(e, ln_2);
    let (high, low) = exact_sum(far, near);
    (high, low + (e.mul_add(ln_2_low, far_low) + near_low))
}

#[inline(always)]
pub(super) fn pow<R: Real>(x: R, y: R) -> R {
    let (zero, one) = (x.constant(0.0), x.constant(1.0));
    let regular = is_regular(x.abs());
    let (log, log_low) = precise_log(R::select(regular, x.abs(), one));
    let (product, product_low) = exact_product(y, log);
    let size = exp_of_sum(product, y.mul_add(log_low, product_low));
    // The powers of 0, infinity and NaN. Only a negative one of 0 divides by zero.
    let inverse = one / R::select(y.less(zero) & !regular, x.abs(), one);
    let edge = R::select(y.less(zero), inverse, R::select(y.is_nan(), y, x.abs()));
    let size = R::select(regular, size, edge);
    let size = R::select(x.abs().equals(one) | y.equals(zero), one, size);

    let (whole, half) = (y.rint().equals(y), y * x.constant(0.5));
    let odd = whole & !half.rint().equals(half);
    let is_negative = x.less(zero) & x.is_finite();
    let value = size.xor_bits(x.and_bits(R::select(odd, x.constant(-0.0), zero)));
    unless(is_negative & !whole & !y.is_nan(), R::select(is_negative & y.is_nan(), y, value))
}
