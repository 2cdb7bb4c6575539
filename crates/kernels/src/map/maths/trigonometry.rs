//! Sines, cosines, tangents and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI};

use super::polynomials::{ASIN, ATAN, COS, SIN};
use super::{Attempt, Precise, Real};

const HALF_PI: Precise = Precise(FRAC_PI_2, 6.123_233_995_736_766e-17);

/// The size of an angle, as a count of quarter turns and the sine and cosine of what is left.
struct Reduced<R: Real> {
    /// A float whose lowest bits are the count.
    turns: R,
    sin: R,
    cos: R,
    /// Where three floats do not hold enough of π.
    too_large: R::Mask,
}

#[inline(always)]
fn reduce<R: Real>(x: R) -> Reduced<R> {
    let (format, size) = (x.format(), x.abs());
    let whole = x.constant(format.first_whole());
    let turns = size.mul_add(x.constant(FRAC_2_PI), whole);
    let (count, (high, middle)) = (turns - whole, HALF_PI.parts(x));
    let low = x.constant(format.pick(-1.715_124_499_442_883e-15, -1.497_384_904_859_169_8e-33));
    let r = (-count).mul_add(low, (-count).mul_add(middle, (-count).mul_add(high, size)));
    let square = r * r;
    Reduced {
        turns,
        sin: SIN.odd_series(r, square),
        cos: COS.at(square).mul_add(square, x.constant(-0.5)).mul_add(square, x.constant(1.0)),
        too_large: x.constant(format.pick(1e5, 1e12)).less(size),
    }
}

/// A float whose sign is the bit of `turns` at `position`.
#[inline(always)]
fn bit_as_sign<R: Real>(turns: R, position: u32) -> R {
    turns.shift_left(turns.format().pick(31, 63) - position)
}

#[inline(always)]
pub(crate) fn sin<R: Real>(x: R) -> Attempt<R> {
    let Reduced { turns, sin, cos, too_large } = reduce(x);
    let size = R::select(bit_as_sign(turns, 0).has_sign_bit(), cos, sin);
    Attempt { value: size.times_sign(bit_as_sign(turns, 1).xor_bits(x)), wrong: Some(too_large) }
}

#[inline(always)]
pub(crate) fn cos<R: Real>(x: R) -> Attempt<R> {
    let Reduced { turns, sin, cos, too_large } = reduce(x);
    let odd = bit_as_sign(turns, 0);
    let size = R::select(odd.has_sign_bit(), sin, cos);
    Attempt { value: size.times_sign(bit_as_sign(turns, 1).xor_bits(odd)), wrong: Some(too_large) }
}

#[inline(always)]
pub(super) fn tan<R: Real>(x: R) -> Attempt<R> {
    let Reduced { turns, sin, cos, too_large } = reduce(x);
    let odd = bit_as_sign(turns, 0);
    let swapped = odd.has_sign_bit();
    let ratio = R::select(swapped, cos, sin) / R::select(swapped, sin, cos);
    Attempt { value: ratio.times_sign(odd.xor_bits(x)), wrong: Some(too_large) }
}

/// Whether `|x|` is above a half; then `acos |x|` if it is, or else `asin |x|`.
#[inline(always)]
fn smaller_angle<R: Real>(x: R) -> (R::Mask, R) {
    let (size, half) = (x.abs(), x.constant(0.5));
    let steep = half.less(size);
    let square = R::select(steep, (-size).mul_add(half, half), x * x);
    let angle = ASIN.odd_series(R::select(steep, square.sqrt(), size), square);
    (steep, R::select(steep, angle + angle, angle))
}

#[inline(always)]
pub(super) fn asin<R: Real>(x: R) -> R {
    let ((steep, angle), (high, low)) = (smaller_angle(x), HALF_PI.parts(x));
    R::select(steep, (high - angle) + low, angle).times_sign(x)
}

#[inline(always)]
pub(super) fn acos<R: Real>(x: R) -> R {
    let (steep, angle) = smaller_angle(x);
    let near_ends = R::select(x.less(x.constant(0.0)), x.constant(PI) - angle, angle);
    R::select(steep, near_ends, x.constant(FRAC_PI_2) - angle.times_sign(x))
}

/// The angle of a point in the first quadrant, from the lesser coordinate and the greater.
#[inline(always)]
fn quadrant_angle<R: Real>(lesser: R, greater: R, steep: R::Mask) -> R {
    let (slope, one) = (lesser / greater, lesser.constant(1.0));
    let past_half = one.constant(0.5).less(slope);
    let turned = R::select(past_half, (slope - one) / (slope + one), slope);
    let angle = ATAN.odd_series(turned, turned * turned);
    let angle = R::select(past_half, angle + one.constant(FRAC_PI_4), angle);
    R::select(steep, one.constant(FRAC_PI_2) - angle, angle)
}

#[inline(always)]
pub(super) fn atan<R: Real>(x: R) -> R {
    let (size, one) = (x.abs(), x.constant(1.0));
    quadrant_angle(one.lesser(size), one.greater(size), one.less(size)).times_sign(x)
}

#[inline(always)]
pub(super) fn atan2<R: Real>(y: R, x: R) -> R {
    let (rise, run, one) = (y.abs(), x.abs(), x.constant(1.0));
    // Each of these two keeps a NaN from a different argument.
    let (lesser, greater) = (run.lesser(rise), rise.greater(run));
    // The quotient of two zeros counts as 0, and that of two infinities as 1.
    let endless = lesser.equals(x.constant(f64::INFINITY)) & lesser.equals(greater);
    let divisor = R::select(endless | greater.equals(x.constant(0.0)), one, greater);
    let angle = quadrant_angle(R::select(endless, one, lesser), divisor, run.less(rise));
    R::select(x.has_sign_bit(), x.constant(PI) - angle, angle).times_sign(y)
}
