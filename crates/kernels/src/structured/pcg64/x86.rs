//! Neighbouring words of a line in the lanes of vectors, which step side by side.

use super::{Line, Yield};

/// Whether its floats are the gapless image of its words, and repay starting the lanes.
pub(super) fn suits(line: &Line) -> bool {
    line.stride == 1 && line.words >= 64 && !matches!(line.gives, Yield::Half(_))
}

/// Needs a type `Vector` of words, a count of `VECTORS`, and the operations on them.
macro_rules! fill_most {
    ($features:literal) => {
        /// Fills a line that [`suits`](super::suits), but for less than a round of the lanes. Gives
        /// how many words it has used, and the state of the next.
        ///
        /// # Safety
        /// The line's elements may be written.
        #[target_feature(enable = $features)]
        pub(in super::super) unsafe fn fill_most(line: &Line) -> (usize, u128) {
            const LANES: usize = VECTORS * size_of::<Vector>() / 8;
            let (mut states, mut step) = ([line.first; LANES], line.step);
            for known in (0..LANES.ilog2()).map(|level| 1 << level) {
                (0..known).for_each(|lane| states[known + lane] = step.after(states[lane]));
                step = step.twice();
            }
            // SAFETY: any bits are valid in both types.
            let [mut lows, mut highs] = [0, 64].map(|bit| unsafe {
                transmute::<[u64; LANES], [Vector; VECTORS]>(states.map(|it| (it >> bit) as u64))
            });
            let [times_low, times_middle, times_high] =
                [0, 32, 64].map(|bit| splat((step.times >> bit) as u64));
            let [plus_low, plus_middle] =
                [0, 32].map(|bit| bottom(splat((step.plus >> bit) as u64)));
            let plus_high = splat((step.plus >> 64) as u64);
            let (rounds, is_double) = (line.words / LANES, matches!(line.gives, Yield::Double));
            let out = line.out.cast::<Vector>();
            for round in 0..rounds {
                for at in 0..VECTORS {
                    let (low, high) = (lows[at], highs[at]);
                    let floats = if is_double {
                        doubles(words(high, low))
                    } else {
                        singles(words(high, low))
                    };
                    // SAFETY: each word gives eight bytes of the line.
                    unsafe { out.add(round * VECTORS + at).write_unaligned(floats) };
                    // No product of halves overflows, even with two more halves added.
                    let first = add(of_bottoms(low, times_low), plus_low);
                    let second = add(add(of_bottoms(top(low), times_low), plus_middle), top(first));
                    let third = add(of_bottoms(low, times_middle), bottom(second));
                    let fourth = add(of_bottoms(top(low), times_middle), plus_high);
                    let crossed = products([high, times_low], [low, times_high]);
                    lows[at] = joined(third, first);
                    highs[at] = add(add(fourth, crossed), add(top(second), top(third)));
                }
            }
            // SAFETY: any bits are valid in both types.
            let [low, high] = [lows, highs].map(|it| unsafe {
                let [first, ..] = transmute::<[Vector; VECTORS], [u64; LANES]>(it);
                first
            });
            (rounds * LANES, u128::from(high) << 64 | u128::from(low))
        }
    };
}

macro_rules! operations {
    ($features:literal; $($(#[$doc:meta])* fn $name:ident($($arg:tt: $type:ty),*) $body:block)*) => {
        $($(#[$doc])* #[inline] #[target_feature(enable = $features)] fn $name($($arg: $type),*) -> Vector $body)*
        fill_most!($features);
    };
}

pub(super) mod avx512 {
    use std::arch::x86_64::{
        __m512i as Vector, _mm512_add_epi64 as add, _mm512_mul_epu32 as of_bottoms, *,
    };
    use std::mem::transmute;

    use super::{Line, Yield};

    const VECTORS: usize = 4;

    operations! { "avx512f,avx512dq";
        fn splat(word: u64) { _mm512_set1_epi64(word as i64) }
        fn top(a: Vector) { _mm512_srli_epi64::<32>(a) }
        fn bottom(a: Vector) { _mm512_and_si512(a, splat(u32::MAX.into())) }
        /// The bottom halves of both, those of `a` on top.
        fn joined(a: Vector, b: Vector) { _mm512_mask_shuffle_epi32::<0xA0>(b, 0xAAAA, a) }
        /// The sum of two products, wrapped.
        fn products([a, b]: [Vector; 2], [c, d]: [Vector; 2]) {
            add(_mm512_mullo_epi64(a, b), _mm512_mullo_epi64(c, d))
        }
        fn words(high: Vector, low: Vector) {
            _mm512_rorv_epi64(_mm512_xor_si512(high, low), _mm512_srli_epi64::<58>(high))
        }
        fn doubles(words: Vector) {
            let whole = _mm512_cvtepi64_pd(_mm512_srli_epi64::<11>(words));
            _mm512_castpd_si512(_mm512_mul_pd(whole, _mm512_set1_pd(f64::EPSILON / 2.0)))
        }
        fn singles(words: Vector) {
            let whole = _mm512_cvtepi32_ps(_mm512_srli_epi32::<8>(words));
            _mm512_castps_si512(_mm512_mul_ps(whole, _mm512_set1_ps(f32::EPSILON / 2.0)))
        }
    }
}

pub(super) mod avx2 {
    use std::arch::x86_64::{
        __m256i as Vector, _mm256_add_epi64 as add, _mm256_mul_epu32 as of_bottoms, *,
    };
    use std::mem::transmute;

    use super::{Line, Yield};

    const VECTORS: usize = 4;

    operations! { "avx2";
        fn splat(word: u64) { _mm256_set1_epi64x(word as i64) }
        fn top(a: Vector) { _mm256_srli_epi64::<32>(a) }
        fn bottom(a: Vector) { _mm256_and_si256(a, splat(u32::MAX.into())) }
        fn joined(a: Vector, b: Vector) { _mm256_blend_epi32::<0xAA>(b, _mm256_slli_epi64::<32>(a)) }
        fn products([a, b]: [Vector; 2], [c, d]: [Vector; 2]) {
            let crossed = |x, y| _mm256_mullo_epi32(x, _mm256_shuffle_epi32::<0xB1>(y));
            let upper = _mm256_add_epi32(crossed(a, b), crossed(c, d));
            let upper = _mm256_slli_epi64::<32>(add(upper, top(upper)));
            add(add(of_bottoms(a, b), of_bottoms(c, d)), upper)
        }
        fn words(high: Vector, low: Vector) {
            let (mixed, by) = (_mm256_xor_si256(high, low), _mm256_srli_epi64::<58>(high));
            let wrapped = _mm256_sllv_epi64(mixed, _mm256_sub_epi64(splat(64), by));
            _mm256_or_si256(_mm256_srlv_epi64(mixed, by), wrapped)
        }
        /// Each half is laid into the digits of a power of two, which is then taken away.
        fn doubles(words: Vector) {
            let (coarse, fine) = (f64::from(1 << 20), 0.5f64);
            let laid = |digits, power: f64| _mm256_castsi256_pd(_mm256_or_si256(digits, splat(power.to_bits())));
            let upper = _mm256_sub_pd(laid(top(words), coarse), _mm256_set1_pd(coarse + fine));
            let lower = laid(_mm256_srli_epi64::<11>(bottom(words)), fine);
            _mm256_castpd_si256(_mm256_add_pd(upper, lower))
        }
        fn singles(words: Vector) {
            let whole = _mm256_cvtepi32_ps(_mm256_srli_epi32::<8>(words));
            _mm256_castps_si256(_mm256_mul_ps(whole, _mm256_set1_ps(f32::EPSILON / 2.0)))
        }
    }
}
