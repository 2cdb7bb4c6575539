//! Breaks a copy between a file and memory into runs that are gapless on both sides.

use std::ops::Range;

use partita_base::{IndexMap, Region};
use smallvec::SmallVec;

/// One axis of the copy. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub in_file: i64,
    pub in_memory: isize,
}

/// Rows of evenly spaced runs, in the file's order.
pub(super) struct Runs {
    /// The length of each run.
    pub bytes: usize,
    /// From one run of a row to the next.
    pub row: Axis,
    outer: SmallVec<[Axis; 4]>,
    first: (i64, isize),
}

impl Runs {
    /// For elements of `size` bytes, the first of which lies `start` bytes into the file.
    fn new(start: i64, size: usize, axes: impl Iterator<Item = Axis>) -> Runs {
        let mut outer: SmallVec<[Axis; 4]> = axes.filter(|axis| axis.len != 1).collect();
        let mut first = (start, 0);
        for axis in outer.iter_mut().filter(|axis| axis.in_file < 0) {
            first.0 += axis.in_file * (axis.len as i64 - 1);
            first.1 += axis.in_memory * (axis.len as isize - 1);
            (axis.in_file, axis.in_memory) = (-axis.in_file, -axis.in_memory);
        }
        outer.sort_by_key(|axis| std::cmp::Reverse(axis.in_file));
        let mut bytes = size;
        while let Some(&Axis { len, in_file, in_memory }) = outer.last()
            && (in_file, in_memory) == (bytes as i64, bytes as isize)
        {
            bytes *= len;
            outer.pop();
        }
        let row = outer.pop().unwrap_or(Axis { len: 1, in_file: 0, in_memory: 0 });
        Runs { bytes, row, outer, first }
    }

    /// Where each row starts, in the file and in memory.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (i64, isize)> + use<> {
        let (outer, first) = (self.outer.clone(), self.first);
        (0..outer.iter().map(|axis| axis.len).product()).map(move |mut number: usize| {
            outer.iter().rev().fold(first, |start, axis| {
                let index = number % axis.len;
                number /= axis.len;
                axis.step(start, index)
            })
        })
    }

    /// Ranges of the file, of at most `most` bytes, that cover the runs and any gaps of up to
    /// `near` bytes between those of a row. Each comes with the bytes of runs in it.
    pub(crate) fn stretches(
        self,
        near: usize,
        most: usize,
    ) -> impl Iterator<Item = (Range<u64>, usize)> {
        let (row, bytes, spacing) = (self.row, self.bytes, self.row.in_file as usize);
        let is_close = spacing.saturating_sub(bytes) <= near && bytes < most;
        let together = if is_close { 1 + (most - bytes) / spacing.max(1) } else { 1 };
        let groups = self.rows().flat_map(move |start| {
            let group = move |first| (row.step(start, first).0, together.min(row.len - first));
            (0..row.len).step_by(together).map(group)
        });
        groups.flat_map(move |(start, count)| {
            let (start, len) = (start as u64, (count - 1) * spacing + bytes);
            (0..len).step_by(most).map(move |from| {
                let part = most.min(len - from);
                let worth = if count == 1 { part } else { count * bytes };
                (start + from as u64..start + (from + part) as u64, worth)
            })
        })
    }
}

impl Axis {
    /// The places, in the file and in memory, that lie `count` steps from `start`.
    pub(crate) fn step(&self, start: (i64, isize), count: usize) -> (i64, isize) {
        (start.0 + self.in_file * count as i64, start.1 + self.in_memory * count as isize)
    }
}

/// The runs of a non-empty `view` of an array that lies in a file from byte `offset` on, with
/// `strides` in bytes. The view's copy in memory has `memory_strides`, in elements of `size` bytes.
pub(super) fn of_view(
    view: &IndexMap,
    (offset, strides): (u64, &[isize]),
    memory_strides: &[isize],
    size: usize,
) -> Runs {
    let origin = Region::whole(&vec![0; strides.len()]);
    let (start, strides) = view.locate(&origin, strides);
    let axes = view.shape.iter().zip(&strides).zip(memory_strides);
    let axes = axes.map(|((&len, &in_file), &in_memory)| Axis {
        len,
        in_file: in_file as i64,
        in_memory: in_memory * size as isize,
    });
    Runs::new(offset as i64 + start as i64, size, axes)
}
