//! The vectors that sorts use, in AVX2 and AVX-512.
//!
//! Shuffles are written on 32-bit words for keys of either size. Their patterns are constants, so the
//! compiler picks the cheapest instruction for each.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::transmute;

use super::{Key, Sorts, networks, partition};

/// Only [`Key::sorts_with`] names a type of these, after it has seen that the CPU has its
/// instructions. Every `unsafe` call of one below rests on that.
pub(super) trait Lanes: Copy {
    type Key: Key;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Key>();

    /// Runs `body` where the instructions are enabled, so that they are inlined.
    fn enter<R>(body: impl FnOnce() -> R) -> R;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// A bit for each lane that is below the other's.
    fn below(self, other: Self) -> u32;
    /// Lane `i` gets lane `i ^ pattern`.
    fn swapped(self, pattern: usize) -> Self;
    /// With the other's lanes where the lane's number has this bit.
    fn blended(self, other: Self, bit: usize) -> Self;
    /// The lanes of both in turn.
    fn interleaved(self, other: Self) -> [Self; 2];
    /// Stores the lanes that `goes_low` names from `low` on, in order, and the others before `high`.
    ///
    /// # Safety
    /// A whole vector is valid to write at each. The two are the same, or do not overlap.
    unsafe fn store_parted(self, goes_low: u32, low: *mut Self::Key, high: *mut Self::Key);

    #[inline(always)]
    fn splat(key: Self::Key) -> Self {
        Self::load(&[key; 16])
    }

    #[inline(always)]
    fn load(keys: &[Self::Key]) -> Self {
        // SAFETY: the slice has a vector's keys.
        unsafe { keys[..Self::LANES].as_ptr().cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    fn store(self, keys: &mut [Self::Key]) {
        // SAFETY: likewise.
        unsafe { keys[..Self::LANES].as_mut_ptr().cast::<Self>().write_unaligned(self) }
    }
}

pub(super) fn sorts<V: Lanes>() -> Sorts<V::Key> {
    let merge = |a: &[V::Key], b: &[V::Key], out: &mut [V::Key]| {
        V::enter(
            #[inline(always)]
            move || networks::merge::<V>(a, b, out),
        )
    };
    Sorts { sort: partition::sort::<V>, merge }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Avx2<K>(__m256i, PhantomData<K>);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Avx512<K>(__m512i, PhantomData<K>);

/// For each mask of eight lanes, those that it names and then the others.
static PARTED: [[u8; 8]; 256] = {
    let (mut table, mut mask) = ([[0; 8]; 256], 0usize);
    while mask < 256 {
        let (mut low, mut high, mut lane) = (0, mask.count_ones() as usize, 0);
        while lane < 8 {
            let next = if mask >> lane & 1 == 1 { &mut low } else { &mut high };
            table[mask][*next] = lane;
            *next += 1;
            lane += 1;
        }
        mask += 1;
    }
    table
};

/// The same for four lanes, as pairs of words.
static PARTED_PAIRS: [[u32; 8]; 16] = {
    let (mut table, mut at) = ([[0; 8]; 16], 0);
    while at < 16 * 8 {
        table[at / 8][at % 8] = 2 * PARTED[at / 8][at % 8 / 2] as u32 + at as u32 % 2;
        at += 1;
    }
    table
};

/// A vector of `$count` words, each worked out from its number.
macro_rules! words {
    ($count:literal in $register:ty, |$word:ident| $value:expr) => {{
        let mut words = [0i32; $count];
        for ($word, it) in words.iter_mut().enumerate() {
            *it = $value as i32;
        }
        transmute::<[i32; $count], $register>(words)
    }};
}

/// `$register` is the type that the three comparisons take.
macro_rules! comparisons {
    ($key:ty, $register:ty, $min:expr, $max:expr, $below:expr) => {
        type Key = $key;

        comparisons!(@one min, $register, $min);
        comparisons!(@one max, $register, $max);

        #[inline(always)]
        fn below(self, other: Self) -> u32 {
            // SAFETY: see `Lanes`.
            unsafe {
                $below(transmute::<Self, $register>(self), transmute::<Self, $register>(other))
                    as u32
            }
        }
    };
    (@one $name:ident, $register:ty, $function:expr) => {
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            // SAFETY: see `Lanes`.
            unsafe {
                let [a, b] = transmute::<[Self; 2], [$register; 2]>([self, other]);
                transmute::<$register, Self>($function(a, b))
            }
        }
    };
}

macro_rules! avx512 {
    ($key:ty, $($comparisons:tt)*) => {
        impl Lanes for Avx512<$key> {
            comparisons!($key, $($comparisons)*);

            #[inline(always)]
            fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,bmi2,popcnt")]
                fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: see `Lanes`.
                unsafe { enabled(body) }
            }

            #[inline(always)]
            fn swapped(self, pattern: usize) -> Self {
                let pattern = pattern * (16 / Self::LANES);
                // SAFETY: see `Lanes`.
                let moved = unsafe {
                    _mm512_permutexvar_epi32(words!(16 in __m512i, |i| i ^ pattern), self.0)
                };
                Self(moved, PhantomData)
            }

            #[inline(always)]
            fn blended(self, other: Self, bit: usize) -> Self {
                let mask: u16 = [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bit.ilog2() as usize];
                // SAFETY: see `Lanes`.
                let mixed = unsafe {
                    match Self::LANES {
                        8 => _mm512_mask_blend_epi64(mask as u8, self.0, other.0),
                        _ => _mm512_mask_blend_epi32(mask, self.0, other.0),
                    }
                };
                Self(mixed, PhantomData)
            }

            #[inline(always)]
            fn interleaved(self, other: Self) -> [Self; 2] {
                let size = 16 / Self::LANES;
                let source = |i: usize| i / size % 2 * 16 + i / size / 2 * size + i % size;
                // SAFETY: see `Lanes`.
                let (first, second) = unsafe {
                    let low = words!(16 in __m512i, |i| source(i));
                    let high = words!(16 in __m512i, |i| source(i) + 8);
                    (
                        _mm512_permutex2var_epi32(self.0, low, other.0),
                        _mm512_permutex2var_epi32(self.0, high, other.0),
                    )
                };
                [Self(first, PhantomData), Self(second, PhantomData)]
            }

            #[inline(always)]
            unsafe fn store_parted(self, goes_low: u32, low: *mut $key, high: *mut $key) {
                // SAFETY: see `Lanes`. The caller vouches for both places.
                unsafe {
                    if Self::LANES == 8 {
                        let order = _mm_loadl_epi64(PARTED[goes_low as u8 as usize].as_ptr().cast());
                        let parted = _mm512_permutexvar_epi64(_mm512_cvtepu8_epi64(order), self.0);
                        _mm512_storeu_si512(low.cast(), parted);
                        _mm512_storeu_si512(high.sub(8).cast(), parted);
                    } else {
                        // Compressing straight to memory is very slow on some processors.
                        let lows = _mm512_mask_compress_epi32(self.0, goes_low as u16, self.0);
                        let highs = _mm512_mask_compress_epi32(self.0, !goes_low as u16, self.0);
                        let count = goes_low.count_ones() as usize;
                        _mm512_storeu_si512(low.cast(), lows);
                        let place = high.sub(16 - count).cast();
                        _mm512_mask_storeu_epi32(place, (0xffff_u32 >> count) as u16, highs);
                    }
                }
            }
        }
    };
}

avx512!(i32, __m512i, _mm512_min_epi32, _mm512_max_epi32, _mm512_cmplt_epi32_mask);
avx512!(i64, __m512i, _mm512_min_epi64, _mm512_max_epi64, _mm512_cmplt_epi64_mask);
avx512!(f32, __m512, _mm512_min_ps, _mm512_max_ps, _mm512_cmplt_ps_mask);
avx512!(f64, __m512d, _mm512_min_pd, _mm512_max_pd, _mm512_cmplt_pd_mask);

macro_rules! avx2 {
    ($key:ty, $($comparisons:tt)*) => {
        impl Lanes for Avx2<$key> {
            comparisons!($key, $($comparisons)*);

            #[inline(always)]
            fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = "avx2,bmi2,popcnt")]
                fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: see `Lanes`.
                unsafe { enabled(body) }
            }

            #[inline(always)]
            fn swapped(self, pattern: usize) -> Self {
                let pattern = pattern * (8 / Self::LANES);
                // SAFETY: see `Lanes`.
                let moved = unsafe {
                    _mm256_permutevar8x32_epi32(self.0, words!(8 in __m256i, |i| i ^ pattern))
                };
                Self(moved, PhantomData)
            }

            #[inline(always)]
            fn blended(self, other: Self, bit: usize) -> Self {
                // SAFETY: see `Lanes`.
                let mixed = unsafe {
                    match bit * (8 / Self::LANES) {
                        1 => _mm256_blend_epi32::<0xaa>(self.0, other.0),
                        2 => _mm256_blend_epi32::<0xcc>(self.0, other.0),
                        _ => _mm256_blend_epi32::<0xf0>(self.0, other.0),
                    }
                };
                Self(mixed, PhantomData)
            }

            #[inline(always)]
            fn interleaved(self, other: Self) -> [Self; 2] {
                let (a, b) = (self.0, other.0);
                // SAFETY: see `Lanes`.
                unsafe {
                    let (low, high) = match Self::LANES {
                        4 => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                        _ => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                    };
                    [
                        Self(_mm256_permute2x128_si256::<0x20>(low, high), PhantomData),
                        Self(_mm256_permute2x128_si256::<0x31>(low, high), PhantomData),
                    ]
                }
            }

            #[inline(always)]
            unsafe fn store_parted(self, goes_low: u32, low: *mut $key, high: *mut $key) {
                let mask = goes_low as usize;
                // SAFETY: see `Lanes`. The caller vouches for both places.
                unsafe {
                    let order = match Self::LANES {
                        4 => _mm256_loadu_si256(PARTED_PAIRS[mask % 16].as_ptr().cast()),
                        _ => _mm256_cvtepu8_epi32(_mm_loadl_epi64(PARTED[mask % 256].as_ptr().cast())),
                    };
                    let parted = _mm256_permutevar8x32_epi32(self.0, order);
                    _mm256_storeu_si256(low.cast(), parted);
                    _mm256_storeu_si256(high.sub(Self::LANES).cast(), parted);
                }
            }
        }
    };
}

avx2!(i32, __m256i, _mm256_min_epi32, _mm256_max_epi32, below_i32);
avx2!(i64, __m256i, min_i64, max_i64, below_i64);
avx2!(f32, __m256, _mm256_min_ps, _mm256_max_ps, below_f32);
avx2!(f64, __m256d, _mm256_min_pd, _mm256_max_pd, below_f64);

/// What AVX2 has no one instruction for.
macro_rules! composed {
    ($($name:ident($a:ident, $b:ident: $register:ty) -> $result:ty $body:block)*) => {$(
        #[inline]
        #[target_feature(enable = "avx2")]
        fn $name($a: $register, $b: $register) -> $result $body
    )*};
}

composed! {
    min_i64(a, b: __m256i) -> __m256i { _mm256_blendv_epi8(a, b, _mm256_cmpgt_epi64(a, b)) }
    max_i64(a, b: __m256i) -> __m256i { _mm256_blendv_epi8(b, a, _mm256_cmpgt_epi64(a, b)) }
    below_i32(a, b: __m256i) -> i32 {
        _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(b, a)))
    }
    below_i64(a, b: __m256i) -> i32 {
        _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpgt_epi64(b, a)))
    }
    below_f32(a, b: __m256) -> i32 { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(a, b)) }
    below_f64(a, b: __m256d) -> i32 { _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(a, b)) }
}
