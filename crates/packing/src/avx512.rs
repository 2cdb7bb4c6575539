//! The words of a dense mask, by the instructions that compress and expand a vector.

use std::arch::x86_64::*;

use partita_dense::Simd;

use crate::rows::Rows;
use crate::{masks, positions};

/// With fewer true elements, a word is quicker element by element.
const DENSE: u32 = 4;

/// Proves that the CPU has the instructions.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn new() -> Option<Avx512> {
        Simd::chosen().is_ok_and(|simd| simd == Simd::Avx512).then_some(Avx512(()))
    }

    pub(crate) fn for_rows(stride: usize, width: usize) -> Option<Avx512> {
        Avx512::new().filter(|_| stride == width && matches!(width, 4 | 8 | 16))
    }

    pub(crate) fn compress(self, rows: Rows<&[u8]>, mask: &[u8], packed: &mut [u8]) {
        // SAFETY: `self` proves the features.
        unsafe {
            match rows.width {
                4 => compress::<4>(rows.bytes, mask, packed),
                8 => compress::<8>(rows.bytes, mask, packed),
                _ => compress::<16>(rows.bytes, mask, packed),
            }
        }
    }

    pub(crate) fn expand(self, rows: Rows<&mut [u8]>, mask: &[u8], packed: &[u8]) {
        // SAFETY: `self` proves the features.
        unsafe {
            match rows.width {
                4 => expand::<4>(rows.bytes, mask, packed),
                8 => expand::<8>(rows.bytes, mask, packed),
                _ => expand::<16>(rows.bytes, mask, packed),
            }
        }
    }

    pub(crate) fn positions(self, mask: &[u8], first: usize, table: &mut [i64]) {
        // SAFETY: `self` proves the features.
        unsafe { find_positions(mask, first, table) }
    }
}

/// The lanes of four bytes that a word selects in its `vector`, and as many lowest lanes.
#[target_feature(enable = "bmi2,popcnt")]
#[inline]
fn lanes<const WIDTH: usize>(bits: u64, vector: usize) -> (u16, u16) {
    let (each, rows) = ((1 << (WIDTH / 4)) - 1, (bits >> (vector * 64 / WIDTH)) as u32);
    let selected = _pdep_u32(rows, 0xffff / each) * each;
    (selected as u16, ((1u32 << selected.count_ones()) - 1) as u16)
}

#[target_feature(enable = "avx512f,avx512bw,bmi2,popcnt")]
fn compress<const WIDTH: usize>(bytes: &[u8], mask: &[u8], packed: &mut [u8]) {
    masks::compress(Rows { bytes, stride: WIDTH, width: WIDTH }, mask, packed, |from, bits, to| {
        if bits.count_ones() < DENSE || from.len() < 64 * WIDTH {
            return false;
        }
        let mut to = to.as_mut_ptr().cast::<i32>();
        for vector in 0..WIDTH {
            let (selected, lowest) = lanes::<WIDTH>(bits, vector);
            // SAFETY: `from` has all rows of the word, and `to` has those that it selects.
            unsafe {
                let all = _mm512_loadu_si512(from.as_ptr().add(64 * vector).cast());
                _mm512_mask_storeu_epi32(to, lowest, _mm512_maskz_compress_epi32(selected, all));
                to = to.add(selected.count_ones() as usize);
            }
        }
        true
    });
}

#[target_feature(enable = "avx512f,avx512bw,bmi2,popcnt")]
fn expand<const WIDTH: usize>(bytes: &mut [u8], mask: &[u8], packed: &[u8]) {
    masks::expand(Rows { bytes, stride: WIDTH, width: WIDTH }, mask, packed, |from, bits, to| {
        if bits.count_ones() < DENSE || to.len() < 64 * WIDTH {
            return false;
        }
        let mut from = from.as_ptr().cast::<i32>();
        for vector in 0..WIDTH {
            let (selected, lowest) = lanes::<WIDTH>(bits, vector);
            // SAFETY: `to` has all rows of the word, and `from` has those that it selects.
            unsafe {
                let all =
                    _mm512_maskz_expand_epi32(selected, _mm512_maskz_loadu_epi32(lowest, from));
                _mm512_mask_storeu_epi32(to.as_mut_ptr().add(64 * vector).cast(), selected, all);
                from = from.add(selected.count_ones() as usize);
            }
        }
        true
    });
}

#[target_feature(enable = "avx512f,avx512bw,bmi2,popcnt")]
fn find_positions(mask: &[u8], first: usize, table: &mut [i64]) {
    positions::along_one_axis(mask, first, table, |first, bits, to| {
        if bits.count_ones() < DENSE {
            return false;
        }
        let steps = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
        let mut all = _mm512_add_epi64(_mm512_set1_epi64(first as i64), steps);
        let mut to = to.as_mut_ptr();
        for selected in bits.to_le_bytes() {
            let lowest = ((1u32 << selected.count_ones()) - 1) as u8;
            // SAFETY: `to` has an element for each bit of the word.
            unsafe {
                _mm512_mask_storeu_epi64(to, lowest, _mm512_maskz_compress_epi64(selected, all));
                to = to.add(selected.count_ones() as usize);
            }
            all = _mm512_add_epi64(all, _mm512_set1_epi64(8));
        }
        true
    });
}
