//! Single draws from NumPy's bit generators, which give its numbers and leave its state.

use std::ffi::c_void;

/// NumPy's `bitgen_t`.
#[repr(C)]
pub(crate) struct Bits {
    state: *mut c_void,
    next_u64: extern "C" fn(*mut c_void) -> u64,
    next_u32: extern "C" fn(*mut c_void) -> u32,
    next_double: extern "C" fn(*mut c_void) -> f64,
}

impl Bits {
    /// As few bits as hold `span`, and how many those are.
    fn draw(&self, span: u64) -> (u64, u32) {
        match span >> 32 {
            0 => ((self.next_u32)(self.state).into(), 32),
            _ => ((self.next_u64)(self.state), 64),
        }
    }
}

pub(crate) extern "C" fn fraction(bits: &Bits) -> f64 {
    (bits.next_double)(bits.state)
}

pub(crate) extern "C" fn exponential(bits: &Bits) -> f64 {
    -(1.0 - fraction(bits)).ln()
}

/// From zero to `span` inclusive, as `RandomState` draws it: by masking until it fits.
pub(crate) extern "C" fn masked(bits: &Bits, span: u64) -> u64 {
    let Some(mask) = u64::MAX.checked_shr(span.leading_zeros()) else { return 0 };
    loop {
        let value = bits.draw(span).0 & mask;
        if value <= span {
            return value;
        }
    }
}

/// As [`masked`], the way `Generator` does it: by Lemire's multiplication.
pub(crate) extern "C" fn scaled(bits: &Bits, span: u64) -> u64 {
    if span == 0 {
        return 0;
    }
    let count = u128::from(span) + 1;
    loop {
        let (value, width) = bits.draw(span);
        let (product, whole) = (u128::from(value) * count, 1u128 << width);
        let rest = product & (whole - 1);
        if rest >= count || rest >= whole % count {
            return (product >> width) as u64;
        }
    }
}
