//! Breaks a copy between a file and memory into runs that are gapless on both sides.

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
    pub fn rows(&self) -> impl Iterator<Item = (i64, isize)> {
        (0..self.outer.iter().map(|axis| axis.len).product()).map(|mut number: usize| {
            self.outer.iter().rev().fold(self.first, |start, axis| {
                let index = number % axis.len;
                number /= axis.len;
                axis.step(start, index)
            })
        })
    }
}

impl Axis {
    /// The places, in the file and in memory, that lie `count` steps from `start`.
    pub fn step(&self, start: (i64, isize), count: usize) -> (i64, isize) {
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
