//! The positions of a mask's true elements.

use crate::masks::Counted;
use crate::parts::{side_by_side, take_front};
use crate::words::{pop_lowest, words};

impl Counted<'_> {
    /// Fills a row of `table` with the indices of each true element. The mask is the part from
    /// `first` on of an array of `shape`, which has axes and no length of zero.
    pub fn positions(&self, shape: &[usize], first: usize, mut table: &mut [i64]) {
        let jobs = self.parts.iter().map(|(span, count)| {
            let own = take_front(&mut table, count * shape.len());
            (&self.mask[span.clone()], first + span.start, own)
        });
        side_by_side(jobs.collect(), |(mask, first, table)| match *shape {
            [_] => {
                #[cfg(target_arch = "x86_64")]
                if let Some(wide) = crate::avx512::Avx512::new() {
                    return wide.positions(mask, first, table);
                }
                along_one_axis(mask, first, table, |_, _, _| false);
            }
            [a, b] => along_axes(mask, &[a, b], first, table, &mut [0; 1]),
            [a, b, c] => along_axes(mask, &[a, b, c], first, table, &mut [0; 2]),
            _ => along_axes(mask, shape, first, table, &mut vec![0; shape.len() - 1]),
        });
    }
}

/// `at_once` may do the positions of one word, and says whether it has.
#[inline(always)]
pub(crate) fn along_one_axis(
    mask: &[u8],
    start: usize,
    mut table: &mut [i64],
    at_once: impl Fn(usize, u64, &mut [i64]) -> bool,
) {
    for (first, mut bits) in words(mask) {
        let Some(to) = table.split_off_mut(..bits.count_ones() as usize) else { return };
        let first = start + first;
        if bits == u64::MAX {
            to.iter_mut().zip(first as i64..).for_each(|(to, position)| *to = position);
        } else if !at_once(first, bits, to) {
            to.iter_mut().for_each(|to| *to = (first + pop_lowest(&mut bits)) as i64);
        }
    }
}

/// `outer` holds the indices of a line along the last axis, and is divided out once for each.
#[inline(always)]
fn along_axes(mask: &[u8], shape: &[usize], start: usize, table: &mut [i64], outer: &mut [i64]) {
    let (last, mut rows) = (shape.len() - 1, table.chunks_exact_mut(shape.len()));
    let mut line = 0..0;
    for (first, mut bits) in words(mask) {
        while bits != 0 {
            let position = start + first + pop_lowest(&mut bits);
            if position >= line.end {
                let mut rest = position / shape[last];
                line = rest * shape[last]..(rest + 1) * shape[last];
                for axis in (1..last).rev() {
                    (outer[axis], rest) = ((rest % shape[axis]) as i64, rest / shape[axis]);
                }
                outer[0] = rest as i64;
            }
            let Some(row) = rows.next() else { return };
            row[..last].copy_from_slice(outer);
            row[last] = (position - line.start) as i64;
        }
    }
}
