//! Repeats each row as often as its count says.

use std::ops::Range;

use crate::parts::{side_by_side, spans, take_front};
use crate::rows::{Rows, with_width};

/// So many copies of a narrow row are made whatever its count, which spares a branch. Those of
/// later rows overwrite the ones too many.
const AHEAD: usize = 8;

/// Counts in parts, each with its sum.
pub struct Repeats<'a> {
    counts: &'a [i64],
    parts: Vec<(Range<usize>, usize)>,
    total: usize,
}

fn sum(counts: &[i64]) -> Option<usize> {
    let (sum, bits) =
        counts.iter().fold((0i64, 0), |(sum, bits), &it| (sum.wrapping_add(it), bits | it));
    // No count is above `bits`, so this shows that the sum has not wrapped round.
    (bits >= 0 && bits.checked_mul(counts.len() as i64).is_some()).then_some(sum as usize)
}

impl<'a> Repeats<'a> {
    /// For rows of `width` bytes, unless a count is negative or absurdly large.
    pub fn new(counts: &'a [i64], width: usize, cores: usize) -> Option<Repeats<'a>> {
        let spans = spans(counts.len(), counts.len().saturating_mul(16 + 3 * width), cores);
        let summed = |span: Range<usize>| Some((span.clone(), sum(&counts[span])?));
        let parts: Vec<_> = side_by_side(spans, summed).into_iter().collect::<Option<_>>()?;
        let total = parts.iter().try_fold(0usize, |total, (_, sum)| total.checked_add(*sum))?;
        isize::try_from(total.checked_mul(width)?).ok()?;
        Some(Repeats { counts, parts, total })
    }

    /// The number of rows in the result.
    pub fn total(&self) -> usize {
        self.total
    }

    /// There must be a row for each count.
    pub fn fill(&self, rows: Rows<&[u8]>, mut result: &mut [u8]) {
        let width = rows.width;
        let jobs = self.parts.iter().map(|(span, sum)| {
            (
                rows.skip(span.start),
                &self.counts[span.clone()],
                take_front(&mut result, sum * width),
            )
        });
        side_by_side(
            jobs.collect(),
            |(rows, counts, result)| with_width!(width => repeat(Rows { width, ..rows }, counts, result)),
        );
    }
}

#[inline(always)]
fn repeat(Rows { bytes, stride, width }: Rows<&[u8]>, counts: &[i64], mut result: &mut [u8]) {
    for (at, &count) in counts.iter().enumerate() {
        let row = &bytes[at * stride..][..width];
        let fill =
            |to: &mut [u8]| to.chunks_exact_mut(width).for_each(|to| to.copy_from_slice(row));
        let is_few = width <= 32 && count as usize <= AHEAD && result.len() >= AHEAD * width;
        if is_few {
            fill(&mut result[..AHEAD * width]);
        }
        let own = take_front(&mut result, (count as usize).wrapping_mul(width));
        if !is_few {
            fill(own);
        }
    }
}
