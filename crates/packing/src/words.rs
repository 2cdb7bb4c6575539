//! Reads a mask of bytes as words of 64 bits. Any byte but zero is true.

pub(crate) fn count(mask: &[u8]) -> usize {
    // Sums of bytes fill the most lanes.
    let few = |bytes: &[u8]| usize::from(bytes.iter().fold(0, |sum, &it| sum + it.min(1)));
    let (blocks, rest) = mask.as_chunks::<128>();
    blocks.iter().map(|block| few(block)).sum::<usize>() + few(rest)
}

#[inline(always)]
fn portable_word(bytes: &[u8; 64]) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    bytes.as_chunks::<8>().0.iter().rev().fold(0, |word, &eight| {
        let eight = u64::from_le_bytes(eight);
        let flags = ((((eight & LOW) + LOW) | eight) & !LOW) >> 7;
        // The product has the flag of each byte among its top eight bits.
        word << 8 | flags.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn word(bytes: &[u8; 64]) -> u64 {
    use std::arch::x86_64::*;
    !bytes.as_chunks::<16>().0.iter().rev().fold(0, |word, sixteen| {
        // SAFETY: every x86-64 has SSE2, and the load is of just these bytes.
        let zeros = unsafe {
            let vector = _mm_loadu_si128(sixteen.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(vector, _mm_setzero_si128()))
        };
        word << 16 | u64::from(zeros as u16)
    })
}

#[cfg(not(target_arch = "x86_64"))]
use portable_word as word;

/// Each word that is not zero, after the position of its first bit.
pub(crate) struct Words<'a> {
    rest: &'a [u8],
    first: usize,
}

pub(crate) fn words(mask: &[u8]) -> Words<'_> {
    Words { rest: mask, first: 0 }
}

impl Iterator for Words<'_> {
    type Item = (usize, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, u64)> {
        while let Some((bytes, rest)) = self.rest.split_first_chunk() {
            (self.rest, self.first) = (rest, self.first + 64);
            if let bits @ 1.. = word(bytes) {
                return Some((self.first - 64, bits));
            }
        }
        let (mut padded, last) = ([0; 64], std::mem::take(&mut self.rest));
        padded[..last.len()].copy_from_slice(last);
        Some((self.first, portable_word(&padded))).filter(|(_, bits)| *bits != 0)
    }
}

/// Gives the position of the lowest bit that is set, and clears it.
#[inline(always)]
pub(crate) fn pop_lowest(bits: &mut u64) -> usize {
    let lowest = bits.trailing_zeros() as usize;
    *bits &= bits.wrapping_sub(1);
    lowest
}
