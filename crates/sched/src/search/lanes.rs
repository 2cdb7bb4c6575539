//! Arithmetic on eight machines at once, written so that the compiler vectorises it.

use std::array::from_fn;

pub(super) const WIDTH: usize = 8;

pub(super) type Lanes = [f32; WIDTH];

/// Stands for infinity, which would turn into NaN when subtracted from itself.
pub(super) const FAR: f32 = 1e18;

#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(super) fn add(a: &Lanes, b: &Lanes) -> Lanes {
    from_fn(|lane| a[lane] + b[lane])
}

/// A maximum that counts near ties: close to `width * ln(exp(a / width) + exp(b / width))`.
#[derive(Clone, Copy)]
pub(super) struct SoftMax {
    /// What an exact tie adds.
    height: f32,
    /// The reciprocal of the difference from which on the smaller value adds nothing.
    fade: f32,
    inverse_width: f32,
}

impl SoftMax {
    pub(super) fn new(width: f32) -> SoftMax {
        let height = std::f32::consts::LN_2 * width;
        SoftMax { height, fade: 1.0 / (8.0 * height), inverse_width: 1.0 / width }
    }

    #[inline(always)]
    pub(super) fn of(self, a: &Lanes, b: &Lanes) -> Lanes {
        from_fn(|lane| {
            let near = larger(1.0 - (a[lane] - b[lane]).abs() * self.fade, 0.0);
            larger(a[lane], b[lane]) + self.height * (near * near) * (near * near)
        })
    }

    /// `exp((length - reference) / width)`, to three digits, kept far from overflow.
    #[inline(always)]
    pub(super) fn weight(self, length: f32, reference: f32) -> f32 {
        // Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        let power = (length - reference) * (self.inverse_width * std::f32::consts::LOG2_E);
        let power = -larger(-larger(power, -60.0), -60.0);
        let rounded = power + ROUNDER;
        let rest = power - (rounded - ROUNDER);
        let scale = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
        scale * (1.0 + rest * (0.693_283 + rest * (0.242_211 + rest * 0.055_009)))
    }
}
