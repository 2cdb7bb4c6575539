//! Unstable sorts and merges of plain numbers, in vector registers where the CPU has them.
//!
//! No key may be NaN, and a zero may come back with the other sign.

#[cfg(target_arch = "x86_64")]
mod networks;
#[cfg(target_arch = "x86_64")]
mod partition;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::hint::select_unpredictable;

use partita_dense::Simd;

/// Runs that are merged have a multiple of this many bytes.
pub(super) const MERGED_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Sorts<K> {
    pub sort: fn(&mut [K]),
    /// Merges two ascending runs, which are not empty, into a slice as long as both.
    pub merge: fn(&[K], &[K], &mut [K]),
}

/// A type that vector instructions compare. Any bits make one.
pub(super) trait Key: Copy + Default + PartialOrd + Send + Sync + 'static {
    const GREATEST: Self;

    fn sort_plainly(keys: &mut [Self]);
    fn sorts_with(simd: Simd) -> Sorts<Self>;

    fn sorts() -> Sorts<Self> {
        Self::sorts_with(Simd::chosen().unwrap_or(Simd::Scalar))
    }
}

macro_rules! keys {
    ($($key:ty: $greatest:expr, $sort:expr;)*) => {$(
        impl Key for $key {
            const GREATEST: Self = $greatest;

            fn sort_plainly(keys: &mut [Self]) {
                $sort(keys)
            }

            fn sorts_with(simd: Simd) -> Sorts<Self> {
                assert!(simd.is_available());
                match simd {
                    #[cfg(target_arch = "x86_64")]
                    Simd::Avx512 => x86::sorts::<x86::Avx512<$key>>(),
                    #[cfg(target_arch = "x86_64")]
                    Simd::Avx2 => x86::sorts::<x86::Avx2<$key>>(),
                    _ => Sorts { sort: Self::sort_plainly, merge: merge_plainly },
                }
            }
        }
    )*};
}

/// Sorts floats as the integers that order alike, which the standard sort compares faster.
macro_rules! as_integers {
    ($float:ty, $integer:ty) => {
        |keys: &mut [$float]| {
            let flip = |it: &mut $integer| *it ^= (*it >> (<$integer>::BITS - 1)) & <$integer>::MAX;
            // SAFETY: both types have one size and alignment, and any bits make either.
            let keys = unsafe { &mut *(std::ptr::from_mut(keys) as *mut [$integer]) };
            keys.iter_mut().for_each(flip);
            keys.sort_unstable();
            keys.iter_mut().for_each(flip);
        }
    };
}

keys! {
    i32: i32::MAX, <[i32]>::sort_unstable;
    i64: i64::MAX, <[i64]>::sort_unstable;
    f32: f32::INFINITY, as_integers!(f32, i32);
    f64: f64::INFINITY, as_integers!(f64, i64);
}

fn merge_plainly<K: Key>(a: &[K], b: &[K], out: &mut [K]) {
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len() {
        let takes_b = b[j] < a[i];
        out[i + j] = *select_unpredictable(takes_b, &b[j], &a[i]);
        (i, j) = (i + usize::from(!takes_b), j + usize::from(takes_b));
    }
    out[i + j..].copy_from_slice(if i < a.len() { &a[i..] } else { &b[j..] });
}
