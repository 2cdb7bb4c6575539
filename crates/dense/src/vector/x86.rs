//! AVX2 and AVX-512 vectors.

use std::arch::x86_64::*;

use super::Vector;

#[target_feature(enable = "avx2,fma")]
fn enter_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx2,fma,avx512f,avx512vl")]
fn enter_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Runs intrinsics of the instruction set of the vector type being defined.
macro_rules! detected {
    ($body:expr) => {
        // SAFETY: a vector type is used only once its CPU features have been detected, and the
        // callers of its unsafe methods vouch for their pointers.
        unsafe { $body }
    };
}

/// Defines a vector type. Operations that differ in more than their name come as expressions.
macro_rules! vector {
    (
        $name:ident($register:ty): [$element:ty; $lanes:literal], $tile:literal, $enter:ident,
        $splat:ident $load:ident $store:ident $add:ident $mul:ident $fmadd:ident $fnmadd:ident
        $max:ident $min:ident,
        |$a:ident, $b:ident, $pointer:ident, $count:ident, $test:ident| {
            load_first: $load_first:expr,
            store_first: $store_first:expr,
            magnitude: $magnitude:expr,
            compare: $compare:expr,
            interleave: $interleave:expr,
        }
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        impl $name {
            #[inline(always)]
            fn compare<const $test: i32>($a: $register, $b: $register) -> u32 {
                detected!($compare as u32)
            }
        }

        impl Vector for $name {
            type Element = $element;
            const LANES: usize = $lanes;
            const TILE_VECTORS: usize = $tile;

            #[inline(always)]
            fn enter<R>(body: impl FnOnce() -> R) -> R {
                detected!($enter(body))
            }

            #[inline(always)]
            fn splat(value: $element) -> Self {
                $name(detected!($splat(value)))
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                $name(detected!($load(from)))
            }

            #[inline(always)]
            unsafe fn load_first($pointer: *const $element, $count: usize) -> Self {
                $name(detected!($load_first))
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                detected!($store(to, self.0))
            }

            #[inline(always)]
            unsafe fn store_first(self, $pointer: *mut $element, $count: usize) {
                let $a = self.0;
                detected!($store_first)
            }

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                $name(detected!($add(self.0, other.0)))
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                $name(detected!($mul(self.0, other.0)))
            }

            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                $name(detected!($fmadd(a.0, b.0, self.0)))
            }

            #[inline(always)]
            fn sub_product(self, a: Self, b: Self) -> Self {
                $name(detected!($fnmadd(a.0, b.0, self.0)))
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                let $a = self.0;
                $name(detected!($magnitude))
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                $name(detected!($max(other.0, self.0)))
            }

            #[inline(always)]
            fn min(self, other: Self) -> Self {
                $name(detected!($min(other.0, self.0)))
            }

            #[inline(always)]
            fn equal_lanes(self, other: Self) -> u32 {
                Self::compare::<_CMP_EQ_OQ>(self.0, other.0)
            }

            #[inline(always)]
            fn nan_lanes(self, other: Self) -> u32 {
                Self::compare::<_CMP_UNORD_Q>(self.0, other.0)
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                let ($a, $b) = (self.0, other.0);
                let [low, high] = detected!($interleave);
                [$name(low), $name(high)]
            }
        }
    };
}

/// An AVX2 mask of the first `words` lanes of 32 bits.
macro_rules! first_words {
    ($words:expr) => {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32($words as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    };
}

vector! {
    Avx2F64(__m256d): [f64; 4], 2, enter_avx2,
    _mm256_set1_pd _mm256_loadu_pd _mm256_storeu_pd _mm256_add_pd _mm256_mul_pd _mm256_fmadd_pd
    _mm256_fnmadd_pd _mm256_max_pd _mm256_min_pd,
    |a, b, pointer, count, TEST| {
        load_first: _mm256_maskload_pd(pointer, first_words!(2 * count)),
        store_first: _mm256_maskstore_pd(pointer, first_words!(2 * count), a),
        magnitude: _mm256_andnot_pd(_mm256_set1_pd(-0.0), a),
        compare: _mm256_movemask_pd(_mm256_cmp_pd::<TEST>(a, b)),
        interleave: {
            let (even, odd) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
            [_mm256_permute2f128_pd::<0x20>(even, odd), _mm256_permute2f128_pd::<0x31>(even, odd)]
        },
    }
}

vector! {
    Avx2F32(__m256): [f32; 8], 2, enter_avx2,
    _mm256_set1_ps _mm256_loadu_ps _mm256_storeu_ps _mm256_add_ps _mm256_mul_ps _mm256_fmadd_ps
    _mm256_fnmadd_ps _mm256_max_ps _mm256_min_ps,
    |a, b, pointer, count, TEST| {
        load_first: _mm256_maskload_ps(pointer, first_words!(count)),
        store_first: _mm256_maskstore_ps(pointer, first_words!(count), a),
        magnitude: _mm256_andnot_ps(_mm256_set1_ps(-0.0), a),
        compare: _mm256_movemask_ps(_mm256_cmp_ps::<TEST>(a, b)),
        interleave: {
            let (even, odd) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(even, odd), _mm256_permute2f128_ps::<0x31>(even, odd)]
        },
    }
}

vector! {
    Avx512F64(__m512d): [f64; 8], 4, enter_avx512,
    _mm512_set1_pd _mm512_loadu_pd _mm512_storeu_pd _mm512_add_pd _mm512_mul_pd _mm512_fmadd_pd
    _mm512_fnmadd_pd _mm512_max_pd _mm512_min_pd,
    |a, b, pointer, count, TEST| {
        load_first: _mm512_maskz_loadu_pd(((1u32 << count) - 1) as u8, pointer),
        store_first: _mm512_mask_storeu_pd(pointer, ((1u32 << count) - 1) as u8, a),
        magnitude: _mm512_abs_pd(a),
        compare: _mm512_cmp_pd_mask::<TEST>(a, b),
        interleave: {
            let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            let high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
            [_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, high, b)]
        },
    }
}

vector! {
    Avx512F32(__m512): [f32; 16], 4, enter_avx512,
    _mm512_set1_ps _mm512_loadu_ps _mm512_storeu_ps _mm512_add_ps _mm512_mul_ps _mm512_fmadd_ps
    _mm512_fnmadd_ps _mm512_max_ps _mm512_min_ps,
    |a, b, pointer, count, TEST| {
        load_first: _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, pointer),
        store_first: _mm512_mask_storeu_ps(pointer, ((1u32 << count) - 1) as u16, a),
        magnitude: _mm512_abs_ps(a),
        compare: _mm512_cmp_ps_mask::<TEST>(a, b),
        interleave: {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        },
    }
}
