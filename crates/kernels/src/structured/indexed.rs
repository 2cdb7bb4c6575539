//! Reads and writes at positions that arrays of indices give.

use partita_base::{DType, Failure, Layout, Piece, ReduceOp};
use smallvec::SmallVec;

use super::combine::{Combine, Combining, bind_fold, bind_store};
use super::number::Number;
use super::stack::Walk;
use super::{Addresses, Body, require};

/// How many indices are turned into offsets at once.
const CHUNK: usize = 256;
/// The longest run of `rest` that is not worth a loop of its own.
const SHORT_RUN: usize = 6;
/// In a table of more bytes than this, elements are asked for so many indices before their turn.
const CACHED_BYTES: usize = 1 << 20;
const AHEAD: isize = 48;

pub(super) fn gather(operands: &[Layout], piece: Option<&Piece>) -> Option<Body> {
    let (table, rest) = operands.split_first()?;
    let (picked, indices) = rest.split_last()?;
    bind_store(Reading(Indexed::new(table, indices, picked, false)?.within(piece)?), table.dtype)
}

pub(super) fn scatter(
    operands: &[Layout],
    fold: Option<ReduceOp>,
    piece: Option<&Piece>,
) -> Option<Body> {
    let (picked, rest) = operands.split_first()?;
    let (table, indices) = rest.split_last()?;
    let kernel = Indexed::new(table, indices, picked, true)?.within(piece)?;
    match fold {
        Some(op) => bind_fold(kernel, op, table.dtype),
        None => bind_store(kernel, table.dtype),
    }
}

/// One indexed axis of the table.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    stride: isize,
    /// The stride of its array of indices along the last axis of `at`.
    index_stride: isize,
}

/// Moves elements between `table[d1..dk, rest]` and `picked[at, rest]`. Strides count elements.
struct Indexed {
    writes_table: bool,
    /// Whether each index picks one element of a vector.
    is_plain: bool,
    axes: Vec<Axis>,
    /// If the operand is a piece of the table, its first index and its length along each of those.
    piece: Vec<(usize, usize)>,
    /// All but the last axis of `at`, through `picked` and then each array of indices.
    outer_at: Walk,
    /// All but the last axis of `rest`, through `picked` and `table`.
    outer_rest: Walk,
    at_len: usize,
    at_stride: isize,
    at_bytes: isize,
    rest_len: usize,
    /// Of `picked` and `table`.
    rest_strides: [isize; 2],
}

/// Moves a run of `rest` for each offset into the table, given where `picked` and `table` start.
type Mover<'a> = &'a dyn Fn(&[isize], *mut u8, *mut u8);

/// Moves one element for each index on a line of `at`, given where `picked`, the one array of
/// indices and `table` start.
type LineMover<'a> = &'a dyn Fn(*mut u8, *const i64, *mut u8) -> Result<(), Failure>;

impl Indexed {
    fn new(
        table: &Layout,
        indices: &[Layout],
        picked: &Layout,
        writes_table: bool,
    ) -> Option<Self> {
        let (at, rest) = (&indices.first()?.shape[..], table.shape.get(indices.len()..)?);
        require(indices.iter().all(|index| index.dtype == DType::I64 && index.shape[..] == *at))?;
        require(picked.dtype == table.dtype && picked.shape[..] == [at, rest].concat())?;
        let last = |strides: &[isize]| strides.last().copied().unwrap_or(0);
        let outer = |shape: &[usize]| shape[..shape.len().saturating_sub(1)].to_vec();
        let axis = |(i, index): (usize, &Layout)| Axis {
            len: table.shape[i],
            stride: table.strides[i],
            index_stride: last(&index.strides),
        };
        let at_stride = last(&picked.strides[..at.len()]);
        Some(Indexed {
            writes_table,
            is_plain: indices.len() == 1 && rest.iter().all(|&len| len == 1),
            axes: indices.iter().enumerate().map(axis).collect(),
            piece: Vec::new(),
            outer_at: Walk::new(&outer(at), [picked].into_iter().chain(indices).map(|x| (x, 0))),
            outer_rest: Walk::new(&outer(rest), [(picked, at.len()), (table, indices.len())]),
            at_len: at.last().copied().unwrap_or(1),
            at_stride,
            at_bytes: at_stride.wrapping_mul(picked.dtype.size() as isize),
            rest_len: rest.last().copied().unwrap_or(1),
            rest_strides: [last(&picked.strides), last(&table.strides)],
        })
    }

    fn within(mut self, piece: Option<&Piece>) -> Option<Self> {
        let Some(Piece { starts, lens }) = piece else { return Some(self) };
        require([starts.len(), lens.len()] == [self.axes.len(); 2])?;
        for ((axis, &start), &len) in self.axes.iter_mut().zip(starts).zip(lens) {
            require(start.checked_add(axis.len)? <= len && i64::try_from(len).is_ok())?;
            self.piece.push((start, std::mem::replace(&mut axis.len, len)));
        }
        Some(self)
    }

    /// Checks every index on a line of `at`, and moves what lies in the piece.
    fn run_piece(&self, line: &[*mut u8], table: *mut u8, mover: Mover<'_>) -> Result<(), Failure> {
        for position in 0..self.at_len as isize {
            let (mut offset, mut is_inside) = (0isize, true);
            for ((axis, &(start, len)), indices) in
                self.axes.iter().zip(&self.piece).zip(&line[1..])
            {
                // SAFETY: the position is on the last axis of the array of indices.
                let index = unsafe { *indices.cast::<i64>().offset(position * axis.index_stride) };
                let at = axis.checked(index)?.wrapping_sub(start);
                is_inside &= at < len;
                offset = offset.wrapping_add((at as isize).wrapping_mul(axis.stride));
            }
            if is_inside {
                let picked = line[0].wrapping_offset(position * self.at_bytes);
                self.outer_rest.run(&[picked, table], &mut |run| {
                    mover(&[offset], run[0], run[1]);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn run(
        &self,
        addresses: Addresses<'_>,
        mover: Mover<'_>,
        line_mover: LineMover<'_>,
    ) -> Result<(), Failure> {
        let mut starts: SmallVec<[*mut u8; 4]> = addresses.0[..self.axes.len() + 2].into();
        if !self.writes_table {
            starts.swap(0, self.axes.len() + 1);
        }
        let (table, starts) = (starts[self.axes.len() + 1], &starts[..=self.axes.len()]);
        if !self.piece.is_empty() {
            return self.outer_at.run(starts, &mut |line| self.run_piece(line, table, mover));
        }
        if self.is_plain {
            return self
                .outer_at
                .run(starts, &mut |line| line_mover(line[0], line[1].cast(), table));
        }
        let mut offsets = [0; CHUNK];
        self.outer_at.run(starts, &mut |line| {
            for start in (0..self.at_len).step_by(CHUNK) {
                let offsets = &mut offsets[..CHUNK.min(self.at_len - start)];
                offsets.fill(0);
                for (axis, indices) in self.axes.iter().zip(&line[1..]) {
                    // SAFETY: these positions are on the last axis of the array of indices.
                    unsafe { axis.add_offsets(indices.cast(), start, offsets) }?;
                }
                let picked = line[0].wrapping_offset(start as isize * self.at_bytes);
                self.outer_rest.run(&[picked, table], &mut |run| {
                    mover(offsets, run[0], run[1]);
                    Ok(())
                })?;
            }
            Ok(())
        })
    }
}

impl Axis {
    #[inline(always)]
    fn checked(self, index: i64) -> Result<usize, Failure> {
        let wrapped = if index < 0 { index + self.len as i64 } else { index };
        if wrapped as u64 >= self.len as u64 {
            return Err(Failure::IndexOutOfRange { index, size: self.len });
        }
        Ok(wrapped as usize)
    }

    #[inline(always)]
    fn offset(self, index: i64) -> Result<isize, Failure> {
        Ok(self.checked(index)? as isize * self.stride)
    }

    /// # Safety
    /// One index for each offset is valid to read, from position `start` of `indices` on.
    unsafe fn add_offsets(
        self,
        indices: *const i64,
        start: usize,
        offsets: &mut [isize],
    ) -> Result<(), Failure> {
        for (position, offset) in (start as isize..).zip(offsets) {
            // SAFETY: the caller vouches for this position.
            *offset += self.offset(unsafe { *indices.offset(position * self.index_stride) })?;
        }
        Ok(())
    }
}

impl Combining for Indexed {
    fn bind<T: Number>(self, combine: impl Combine<T>) -> Option<Body> {
        self.bind_towards::<T, true>(combine)
    }
}

/// Reading needs no way of combining, so it is compiled only once for each type.
struct Reading(Indexed);

impl Combining for Reading {
    fn bind<T: Number>(self, combine: impl Combine<T>) -> Option<Body> {
        self.0.bind_towards::<T, false>(combine)
    }
}

impl Indexed {
    fn bind_towards<T: Number, const TABLE: bool>(self, combine: impl Combine<T>) -> Option<Body> {
        let move_one = move |picked: *mut T, table: *mut T| {
            let (from, to) = if TABLE { (picked, table) } else { (table, picked) };
            // SAFETY: the indices were checked, so both elements are in their layouts.
            unsafe { *to = combine(*to, *from) };
        };
        let Indexed { at_len, at_stride, rest_len, rest_strides, .. } = self;
        let axis = self.axes[0];
        // Entering a vectorised loop costs more than a short run does, and a run across the
        // table's memory would use one element of each cache line.
        let rest_is_outer = rest_len <= SHORT_RUN
            || self.axes.iter().all(|axis| axis.stride.abs() < rest_strides[1].abs());
        let mover = move |offsets: &[isize], picked: *mut u8, table: *mut u8| {
            let (at_stride, [picked_stride, table_stride]) = (at_stride, rest_strides);
            let move_at = |position: isize, offset: isize, i: isize| {
                let picked = picked.cast::<T>().wrapping_offset(position * at_stride);
                let table = table.cast::<T>().wrapping_offset(offset + i * table_stride);
                move_one(picked.wrapping_offset(i * picked_stride), table);
            };
            let (rest, places) = (0..rest_len as isize, (0..).zip(offsets));
            if rest_is_outer {
                rest.for_each(|i| places.clone().for_each(|(at, &offset)| move_at(at, offset, i)));
            } else {
                places.for_each(|(at, &offset)| rest.clone().for_each(|i| move_at(at, offset, i)));
            }
        };
        let line_mover = move |picked: *mut u8, indices: *const i64, table: *mut u8| {
            let (axis, at_stride) = (axis, at_stride);
            let is_cached = axis.len.saturating_mul(size_of::<T>()) <= CACHED_BYTES;
            let asking = if is_cached { 0 } else { at_len as isize - AHEAD };
            for position in 0..at_len as isize {
                if position < asking {
                    // SAFETY: the later position is on the last axis of the array of indices.
                    let later = unsafe { *indices.offset((position + AHEAD) * axis.index_stride) };
                    let offset = (later as isize).wrapping_mul(axis.stride);
                    partita_dense::prefetch(table.cast::<T>().wrapping_offset(offset));
                }
                // SAFETY: the position is on the last axis of the array of indices.
                let offset =
                    axis.offset(unsafe { *indices.offset(position * axis.index_stride) })?;
                let picked = picked.cast::<T>().wrapping_offset(position * at_stride);
                move_one(picked, table.cast::<T>().wrapping_offset(offset));
            }
            Ok(())
        };
        Some(Box::new(move |addresses, _| self.run(addresses, &mover, &line_mover)))
    }
}
