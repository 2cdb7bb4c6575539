//! The processor's sticky flags, in which kernels leave the errors that NumPy would report.

use partita_base::FloatFlags;

/// The errors that this thread has raised since it last asked.
#[inline]
pub fn take_float_flags() -> FloatFlags {
    replace(|_| FloatFlags::NONE)
}

/// Runs `work`, and raises the errors that it gives. Of the flags that its instructions raise, only
/// overflow and underflow count: comparisons and unused branches raise the other two.
#[inline]
pub(crate) fn judged(work: impl FnOnce() -> FloatFlags) {
    let before = replace(|raised| raised);
    let errors = work();
    replace(|raised| before | errors | raised & (FloatFlags::OVERFLOW | FloatFlags::UNDERFLOW));
}

/// Runs `work`, and drops the flags that it raises.
#[inline]
pub(crate) fn muted<T>(work: impl FnOnce() -> T) -> T {
    let before = replace(|raised| raised);
    let result = work();
    replace(|_| before);
    result
}

/// Sets the flags to what `change` makes of them, and gives the old ones. The register has invalid
/// in its lowest bit, and the other three in NumPy's order from [`status::DIVIDE`] up.
#[inline]
fn replace(change: impl FnOnce(FloatFlags) -> FloatFlags) -> FloatFlags {
    let register = status::read();
    let old = FloatFlags::from_bits((register >> status::DIVIDE & 7 | (register & 1) << 3) as u8);
    let changed = u32::from(old.bits() ^ change(old).bits());
    if changed != 0 {
        status::write(register ^ ((changed & 7) << status::DIVIDE | changed >> 3));
    }
    old
}

#[cfg(target_arch = "x86_64")]
mod status {
    use std::arch::asm;

    pub(super) const DIVIDE: u32 = 2;

    #[inline]
    pub(super) fn read() -> u32 {
        let mut register = 0;
        // SAFETY: it only stores four bytes in `register`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut register, options(nostack)) };
        register
    }

    #[inline]
    pub(super) fn write(register: u32) {
        // SAFETY: the one caller changes only the sticky flags, on which Rust does not rely.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const register, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod status {
    use std::arch::asm;

    pub(super) const DIVIDE: u32 = 1;

    #[inline]
    pub(super) fn read() -> u32 {
        let register: u64;
        // SAFETY: it only reads the status register.
        unsafe { asm!("mrs {}, fpsr", out(reg) register, options(nostack)) };
        register as u32
    }

    #[inline]
    pub(super) fn write(register: u32) {
        // SAFETY: the one caller changes only the sticky flags, on which Rust does not rely.
        unsafe { asm!("msr fpsr, {}", in(reg) u64::from(register), options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod status {
    pub(super) const DIVIDE: u32 = 1;

    pub(super) fn read() -> u32 {
        0
    }

    pub(super) fn write(_: u32) {}
}
