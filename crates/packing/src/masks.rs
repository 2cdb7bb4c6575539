//! Takes and puts the rows that a mask selects.

use std::ops::Range;

use crate::parts::{side_by_side, spans, take_front};
use crate::rows::{Rows, with_width};
use crate::words::{count, pop_lowest, words};

/// Counting takes so little that it is shared only for a longer mask.
const LONG_MASK: usize = 4 << 20;

/// A mask in parts, each with the number of its true elements.
pub struct Counted<'a> {
    pub(crate) mask: &'a [u8],
    pub(crate) parts: Vec<(Range<usize>, usize)>,
}

impl<'a> Counted<'a> {
    /// For work that moves `width` bytes for each true element.
    pub fn new(mask: &'a [u8], width: usize, cores: usize) -> Counted<'a> {
        let counted = |span: Range<usize>| (span.clone(), count(&mask[span]));
        let finest = spans(mask.len(), mask.len().saturating_mul(1 + 2 * width), cores);
        let mut parts = match mask.len() >= LONG_MASK {
            true => side_by_side(finest, counted),
            false => finest.into_iter().map(counted).collect(),
        };
        let total: usize = parts.iter().map(|(_, count)| count).sum();
        if parts.len() > 1 && spans(mask.len(), mask.len() + 4 * total * width, cores).len() == 1 {
            parts = vec![(0..mask.len(), total)];
        }
        Counted { mask, parts }
    }

    /// The number of true elements.
    pub fn total(&self) -> usize {
        self.parts.iter().map(|(_, count)| count).sum()
    }

    /// `packed[:] = rows[mask]`. There must be a row for each element of the mask.
    pub fn compress(&self, rows: Rows<&[u8]>, mut packed: &mut [u8]) {
        let width = rows.width;
        let jobs = self.parts.iter().map(|(span, count)| {
            let own = take_front(&mut packed, count * width);
            (rows.skip(span.start), &self.mask[span.clone()], own)
        });
        side_by_side(jobs.collect(), |(rows, mask, packed)| {
            #[cfg(target_arch = "x86_64")]
            if let Some(wide) = crate::avx512::Avx512::for_rows(rows.stride, width) {
                return wide.compress(rows, mask, packed);
            }
            with_width!(width => compress(Rows { width, ..rows }, mask, packed, |_, _, _| false))
        });
    }

    /// `rows[mask] = packed`, which must have a row for each true element.
    pub fn expand(&self, rows: Rows<&mut [u8]>, mut packed: &[u8]) {
        let Rows { mut bytes, stride, width } = rows;
        let jobs = self.parts.iter().map(|(span, count)| {
            let own = packed.split_off(..count * width).unwrap_or_default();
            (take_front(&mut bytes, span.len() * stride), &self.mask[span.clone()], own)
        });
        side_by_side(jobs.collect(), |(bytes, mask, packed)| {
            #[cfg(target_arch = "x86_64")]
            if let Some(wide) = crate::avx512::Avx512::for_rows(stride, width) {
                return wide.expand(Rows { bytes, stride, width }, mask, packed);
            }
            with_width!(width => expand(Rows { bytes, stride, width }, mask, packed, |_, _, _| false))
        });
    }
}

/// `at_once` may do the rows of one word, and says whether it has.
#[inline(always)]
pub(crate) fn compress(
    Rows { bytes, stride, width }: Rows<&[u8]>,
    mask: &[u8],
    mut packed: &mut [u8],
    at_once: impl Fn(&[u8], u64, &mut [u8]) -> bool,
) {
    for (first, mut bits) in words(mask) {
        let Some(to) = packed.split_off_mut(..bits.count_ones() as usize * width) else { return };
        let from = &bytes[first * stride..];
        if bits == u64::MAX && stride == width {
            to.copy_from_slice(&from[..64 * width]);
        } else if !at_once(from, bits, to) {
            for row in to.chunks_exact_mut(width) {
                row.copy_from_slice(&from[pop_lowest(&mut bits) * stride..][..width]);
            }
        }
    }
}

/// The reverse of [`compress`].
#[inline(always)]
pub(crate) fn expand(
    Rows { bytes, stride, width }: Rows<&mut [u8]>,
    mask: &[u8],
    mut packed: &[u8],
    at_once: impl Fn(&[u8], u64, &mut [u8]) -> bool,
) {
    for (first, mut bits) in words(mask) {
        let Some(from) = packed.split_off(..bits.count_ones() as usize * width) else { return };
        let to = &mut bytes[first * stride..];
        if bits == u64::MAX && stride == width {
            to[..64 * width].copy_from_slice(from);
        } else if !at_once(from, bits, to) {
            for row in from.chunks_exact(width) {
                to[pop_lowest(&mut bits) * stride..][..width].copy_from_slice(row);
            }
        }
    }
}
