//! Calls on stored values, and the layout of those values in a core's scratch memory.

use partita_base::{DType, IndexMap, Region, Strides, dense_strides};
use partita_ir::SourceId;
use partita_plan::{ArrayId, KernelId, Operand, Step};
use smallvec::SmallVec;

use super::builder::array_view;

const CACHE_LINE: usize = 64;

/// Where a value lies while one block runs.
#[derive(Clone)]
pub(super) enum Home {
    /// Nothing in this block needs it.
    Unused,
    Array(ArrayId),
    /// The element with index `i` lies `(i - frame.start) · strides + shift` elements into `buffer`.
    Scratch {
        buffer: usize,
        dtype: DType,
        frame: Region,
        strides: Strides,
        shift: isize,
    },
}

/// An operand whose address may not be known yet.
#[derive(Clone)]
pub(super) enum Place {
    View { home: usize, view: IndexMap },
    Known(Operand),
}

pub(super) struct Call {
    pub kernel: KernelId,
    pub places: Vec<Place>,
    pub source: SourceId,
}

/// The homes of one block's values.
#[derive(Default)]
pub(super) struct Scratch {
    pub homes: Vec<Home>,
    buffer_bytes: Vec<usize>,
}

impl Scratch {
    /// A new buffer for `frame`, with no gaps.
    pub(super) fn dense(&mut self, dtype: DType, frame: Region) -> Home {
        let strides = dense_strides(&frame.shape());
        self.buffer(dtype, frame.elements(), frame, strides)
    }

    /// A new buffer for `frame`, whose long rows start on cache lines and in different sets.
    pub(super) fn padded(&mut self, dtype: DType, frame: Region) -> Home {
        let mut shape = frame.shape();
        if let [_, .., row] = &mut shape[..]
            && *row * dtype.size() > 8 * CACHE_LINE
        {
            let lines = (*row * dtype.size()).div_ceil(CACHE_LINE);
            *row = (lines + usize::from(lines.is_multiple_of(16))) * CACHE_LINE / dtype.size();
        }
        self.buffer(dtype, shape.iter().product(), frame, dense_strides(&shape))
    }

    fn buffer(&mut self, dtype: DType, elements: usize, frame: Region, strides: Strides) -> Home {
        self.buffer_bytes.push((elements * dtype.size()).next_multiple_of(CACHE_LINE));
        Home::Scratch { buffer: self.buffer_bytes.len() - 1, dtype, frame, strides, shift: 0 }
    }

    /// Adds a home that belongs to no stage.
    pub(super) fn add(&mut self, home: Home) -> usize {
        self.homes.push(home);
        self.homes.len() - 1
    }

    /// The steps of `calls`, and the scratch bytes that they need. Buffers that have had their
    /// last use make room for later ones.
    pub(super) fn finish(self, calls: Vec<Call>) -> (Vec<Step>, usize) {
        let buffer_of = |place: &Place| match place {
            Place::View { home, .. } => match self.homes[*home] {
                Home::Scratch { buffer, .. } => Some(buffer),
                Home::Unused | Home::Array(_) => None,
            },
            Place::Known(_) => None,
        };
        let mut last_use = vec![0; self.buffer_bytes.len()];
        for (position, call) in calls.iter().enumerate() {
            call.places.iter().filter_map(buffer_of).for_each(|buffer| last_use[buffer] = position);
        }
        let mut offsets: Vec<Option<usize>> = vec![None; last_use.len()];
        // The buffers in use, by offset.
        let mut live: SmallVec<[(usize, usize); 8]> = SmallVec::new();
        let mut total = 0;
        for (position, call) in calls.iter().enumerate() {
            live.retain(|&mut (_, buffer)| last_use[buffer] >= position);
            for buffer in call.places.iter().filter_map(buffer_of) {
                if offsets[buffer].is_some() {
                    continue;
                }
                let (bytes, mut offset, mut slot) = (self.buffer_bytes[buffer], 0, 0);
                while let Some(&(start, other)) =
                    live.get(slot).filter(|(at, _)| offset + bytes > *at)
                {
                    (offset, slot) = (start + self.buffer_bytes[other], slot + 1);
                }
                live.insert(slot, (offset, buffer));
                offsets[buffer] = Some(offset);
                total = total.max(offset + bytes);
            }
        }
        let step = |Call { kernel, places, source }| {
            let operands = places.into_iter().map(|place| self.operand(place, &offsets));
            Step { kernel, operands: operands.collect(), source }
        };
        (calls.into_iter().map(step).collect(), total)
    }

    fn operand(&self, place: Place, offsets: &[Option<usize>]) -> Operand {
        let (home, view) = match place {
            Place::Known(operand) => return operand,
            Place::View { home, view } => (home, view),
        };
        match &self.homes[home] {
            Home::Unused => unreachable!("a stage that is read is computed"),
            Home::Array(array) => array_view(*array, view),
            Home::Scratch { buffer, dtype, frame, strides, shift } => {
                let (first, strides) = view.locate(frame, strides);
                let start = offsets[*buffer].expect("every buffer in a call has an offset");
                let offset = start + (first + shift) as usize * dtype.size();
                Operand::Scratch { dtype: *dtype, offset, shape: view.shape, strides }
            }
        }
    }
}

/// An operand with no elements, which therefore needs no memory.
pub(super) fn empty_operand(dtype: DType, shape: &[usize]) -> Operand {
    Operand::Scratch { dtype, offset: 0, shape: shape.into(), strides: dense_strides(shape) }
}
