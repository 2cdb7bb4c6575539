//! Reads and writes at positions that arrays of indices give.

use partita_base::{DType, Failure, ReduceOp};
use smallvec::SmallVec;

use super::combine::{Combine, Combining, bind_fold, bind_store};
use super::number::Number;
use super::stack::Walk;
use super::{Addresses, Body, require};
use crate::Layout;

/// How many indices are turned into offsets at once.
const CHUNK: usize = 256;

pub fn gather(operands: &[Layout]) -> Option<Body> {
    let (table, rest) = operands.split_first()?;
    let (picked, indices) = rest.split_last()?;
    bind_store(Indexed::new(table, indices, picked, false)?, table.dtype)
}

pub fn scatter(operands: &[Layout], fold: Option<ReduceOp>) -> Option<Body> {
    let (picked, rest) = operands.split_first()?;
    let (table, indices) = rest.split_last()?;
    let kernel = Indexed::new(table, indices, picked, true)?;
    match fold {
        Some(op) => bind_fold(kernel, op, table.dtype),
        None => bind_store(kernel, table.dtype),
    }
}

/// One indexed axis of the table.
struct Axis {
    len: usize,
    stride: isize,
    /// The stride of its array of indices along the last axis of `at`.
    index_stride: isize,
}

/// Moves elements between `table[d1..dk, rest]` and `picked[at, rest]`. Strides count elements.
struct Indexed {
    writes_table: bool,
    axes: Vec<Axis>,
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
            axes: indices.iter().enumerate().map(axis).collect(),
            outer_at: Walk::new(&outer(at), [picked].into_iter().chain(indices).map(|x| (x, 0))),
            outer_rest: Walk::new(&outer(rest), [(picked, at.len()), (table, indices.len())]),
            at_len: at.last().copied().unwrap_or(1),
            at_stride,
            at_bytes: at_stride.wrapping_mul(picked.dtype.size() as isize),
            rest_len: rest.last().copied().unwrap_or(1),
            rest_strides: [last(&picked.strides), last(&table.strides)],
        })
    }

    fn run(&self, addresses: Addresses<'_>, mover: Mover<'_>) -> Result<(), Failure> {
        let mut starts: SmallVec<[*mut u8; 4]> = addresses.0[..self.axes.len() + 2].into();
        if !self.writes_table {
            starts.swap(0, self.axes.len() + 1);
        }
        let (table, starts) = (starts[self.axes.len() + 1], &starts[..=self.axes.len()]);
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
    /// # Safety
    /// One index for each offset is valid to read, from position `start` of `indices` on.
    unsafe fn add_offsets(
        &self,
        indices: *const i64,
        start: usize,
        offsets: &mut [isize],
    ) -> Result<(), Failure> {
        for (position, offset) in (start as isize..).zip(offsets) {
            // SAFETY: the caller vouches for this position.
            let index = unsafe { *indices.offset(position * self.index_stride) };
            let wrapped = if index < 0 { index + self.len as i64 } else { index };
            if wrapped as u64 >= self.len as u64 {
                return Err(Failure::IndexOutOfRange { index, size: self.len });
            }
            *offset += wrapped as isize * self.stride;
        }
        Ok(())
    }
}

impl Combining for Indexed {
    fn bind<T: Number>(self, combine: impl Combine<T>) -> Option<Body> {
        Some(Box::new(move |addresses, _| {
            let Indexed { writes_table, at_stride, rest_len, rest_strides, .. } = self;
            self.run(addresses, &|offsets, picked, table| {
                for (position, &offset) in (0..).zip(offsets) {
                    let picked =
                        (picked.cast::<T>().wrapping_offset(position * at_stride), rest_strides[0]);
                    let table = (table.cast::<T>().wrapping_offset(offset), rest_strides[1]);
                    let (from, to) = if writes_table { (picked, table) } else { (table, picked) };
                    // SAFETY: the indices were checked, so both elements are in their layouts.
                    let move_one = |i: isize| unsafe {
                        let target = to.0.offset(i * to.1);
                        *target = combine(*target, *from.0.offset(i * from.1));
                    };
                    // Entering a vectorised loop costs more than one element does.
                    if rest_len == 1 {
                        move_one(0);
                    } else {
                        (0..rest_len as isize).for_each(move_one);
                    }
                }
            })
        }))
    }
}
