//! NumPy's default bit generator: 128 bits that step linearly, and a word that is made of each state.
//!
//! A double takes one word. A single takes half of one, the low half first, and the generator keeps
//! the other half for the next single.

/// A generator is these words: the high and low halves of its state, those of its increment,
/// whether it keeps half a word, and that half.
pub const STATE_WORDS: usize = 6;

/// A step multiplies the state by this, and adds the increment.
pub const MULTIPLIER: u128 = 0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645;

/// The word that a step to this state gives.
#[inline(always)]
pub fn word(state: u128) -> u64 {
    let high = (state >> 64) as u64;
    (high ^ state as u64).rotate_right((high >> 58) as u32)
}

#[inline(always)]
pub fn double(word: u64) -> f64 {
    (word >> 11) as i64 as f64 / (1u64 << 53) as f64
}

#[inline(always)]
pub fn single(half: u32) -> f32 {
    (half >> 8) as i32 as f32 / (1u32 << 24) as f32
}
