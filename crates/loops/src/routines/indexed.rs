//! Indexing the first axes of an array by a mask, or by arrays of integers.

use partita_base::DType;

use super::map::is_descending;
use super::overlap::may_overlap;
use super::{Axes, Job, Stop, broadcast_shape, broadcast_strides, dense_strides};
use crate::ArrayWords;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// `array, indices -> new array`
    Take,
    /// `array, indices, values ->`, where the values have the array's dtype.
    Put,
}

/// The indices are one array of bools, or else arrays of `int64`. A vector may be read at a vector
/// of 32 bits.
pub(crate) struct Indexed {
    pub access: Access,
    pub indices: usize,
}

/// Visits, in C order, each line along the last axis of `shape`: its first offset and its step under
/// each list of strides, and its length. A visit of single elements would keep all its state in memory.
fn walk<const N: usize>(
    shape: &[usize],
    strides: [&[isize]; N],
    start: [isize; N],
    visit: &mut impl FnMut([isize; N], [isize; N], usize),
) {
    let Some((&len, rest)) = shape.split_first() else { return visit(start, [0; N], 1) };
    let steps = strides.map(|strides| strides[0]);
    if rest.is_empty() {
        return visit(start, steps, len);
    }
    let at = |index: usize| std::array::from_fn(|of| start[of] + index as isize * steps[of]);
    (0..len).for_each(|index| walk(rest, strides.map(|it| &it[1..]), at(index), visit));
}

/// Fills `offsets` with the bytes from the array's start to what each position selects. Gives the
/// shape of the positions, and how many of the array's axes they stand for.
///
/// # Safety
/// The indices are valid.
unsafe fn select(
    array: &ArrayWords,
    indices: &[ArrayWords],
    is_mask: bool,
    offsets: &mut Vec<isize>,
) -> Result<(Axes<usize>, usize), Stop> {
    offsets.clear();
    let mut make_room = |count: usize| {
        offsets.try_reserve(count).map_err(|_| Stop::Doubt).map(|()| offsets.resize(count, 0))
    };
    if is_mask {
        let (mask, axes) = (&indices[0], indices[0].shape.len());
        if mask.shape != &array.shape[..axes] {
            return Err(Stop::Doubt);
        }
        make_room(mask.elements())?;
        let mut count = 0;
        walk(mask.shape, [mask.strides, array.strides], [0; 2], &mut |first, steps, len| {
            let (flags, line, mut found) = (mask.data, &mut offsets[count..], 0);
            for at in 0..len as isize {
                line[found] = first[1] + at * steps[1];
                // SAFETY: it is an element of the mask.
                found += usize::from(unsafe { flags.offset(first[0] + at * steps[0]).read() } != 0);
            }
            count += found;
        });
        offsets.truncate(count);
        return Ok((Axes::from_slice(&[count]), axes));
    }
    let axes = indices.iter().map(|index| index.shape.len()).max().unwrap_or(0);
    let shape = broadcast_shape(indices, axes)?;
    let count = shape.iter().try_fold(1usize, |all, &len| all.checked_mul(len));
    // NumPy may check an index even where nothing is selected.
    make_room(count.filter(|&count| count > 0 || indices.len() == 1).ok_or(Stop::Doubt)?)?;
    let mut is_inside = true;
    for ((index, &len), &stride) in indices.iter().zip(array.shape).zip(array.strides) {
        let mut done = 0;
        walk(&shape, [&broadcast_strides(index, axes)], [0], &mut |[first], [step], count| {
            let (data, len, stride, mut are_inside) = (index.data, len, stride, true);
            for (offset, at) in offsets[done..done + count].iter_mut().zip(0..) {
                // SAFETY: it is an element of the index.
                let given = unsafe { data.offset(first + at * step).cast::<i64>().read() } as isize;
                let position = if given < 0 { given + len as isize } else { given };
                are_inside &= (position as usize) < len;
                *offset = offset.wrapping_add(position.wrapping_mul(stride));
            }
            (done, is_inside) = (done + count, is_inside && are_inside);
        });
    }
    if is_inside { Ok((shape, indices.len())) } else { Err(Stop::Doubt) }
}

/// Copies between what the offsets select of `array` and all of `other`, whose shape is that of the
/// positions and then that of the array's remaining axes.
///
/// # Safety
/// Both are valid arrays of `T` that do not overlap, and the one that is written is writable.
unsafe fn transfer<T: Copy>(
    access: Access,
    (array, offsets, used): (&ArrayWords, &[isize], usize),
    other: &ArrayWords,
) {
    let (rest, rest_strides) = (&array.shape[used..], &array.strides[used..]);
    let leading = other.shape.len() - rest.len();
    let (mine, theirs) = (array.data, other.data);
    let copy = move |own: isize, at: isize| {
        // SAFETY: both are elements. A complex number is aligned only as its parts are.
        unsafe {
            let (own, theirs) = (mine.offset(own).cast::<T>(), theirs.offset(at).cast());
            let (from, to) = if access == Access::Take { (own, theirs) } else { (theirs, own) };
            to.write_unaligned(from.read_unaligned());
        }
    };
    let mut copy_line = move |[own, at]: [isize; 2], steps: [isize; 2], len: usize| {
        (0..len as isize).for_each(move |it| copy(own + it * steps[0], at + it * steps[1]));
    };
    let mut done = 0;
    walk(&other.shape[..leading], [other.strides], [0], &mut |[first], [step], len| {
        let (copy, line) = (copy, offsets[done..done + len].iter().zip(0..));
        let line = line.map(|(&own, at)| [own, first + at * step]);
        done += len;
        match rest {
            [] => line.for_each(|[own, at]| copy(own, at)),
            _ => line.for_each(|start| {
                walk(rest, [rest_strides, &other.strides[leading..]], start, &mut copy_line)
            }),
        }
    });
}

impl Job<'_, '_> {
    pub(super) unsafe fn indexed(&mut self, indexed: &Indexed) -> Result<(), Stop> {
        let flat = match self.routine.operands[0].dtype.size() {
            1 => Self::flat::<u8>,
            2 => Self::flat::<u16>,
            4 => Self::flat::<u32>,
            8 => Self::flat::<u64>,
            _ => Self::flat::<u128>,
        };
        // SAFETY: the caller's contract is passed on.
        if let Some(done) = unsafe { flat(self, indexed) } {
            return done;
        }
        let mut offsets = std::mem::take(&mut self.context.tools.caches[self.index].offsets);
        // SAFETY: the caller's contract is passed on.
        let done = unsafe { self.with_offsets(indexed, &mut offsets) };
        self.context.tools.caches[self.index].offsets = offsets;
        done
    }

    unsafe fn with_offsets(&mut self, how: &Indexed, offsets: &mut Vec<isize>) -> Result<(), Stop> {
        let (array, indices) = (&self.views[0], &self.views[1..=how.indices]);
        let size = self.routine.operands[0].dtype.size();
        let is_mask = self.routine.operands[1].dtype == DType::Bool;
        // SAFETY: the caller vouches for the indices.
        let (mut shape, used) = unsafe { select(array, indices, is_mask, offsets) }?;
        shape.extend_from_slice(&array.shape[used..]);
        let (data, strides) = match how.access {
            Access::Take => {
                // NumPy lays the result out as the indices and the remaining axes are.
                let rest = ArrayWords {
                    shape: &array.shape[used..],
                    strides: &array.strides[used..],
                    ..*array
                };
                if !(is_descending(&rest) && (is_mask || indices.iter().all(is_descending))) {
                    return Err(Stop::Doubt);
                }
                let strides = dense_strides(&shape, size);
                (self.allocate(&shape, &strides)?, strides)
            }
            Access::Put => {
                let values = &self.views[how.indices + 1];
                let mut lengths = values.shape.iter().rev().zip(shape.iter().rev());
                let index_size = if is_mask { 1 } else { 8 };
                let others = indices.iter().map(|it| (it, index_size)).chain([(values, size)]);
                if lengths.any(|(&own, &len)| own != len && own != 1)
                    || others.into_iter().any(|other| may_overlap(other, (array, size)))
                {
                    return Err(Stop::Doubt);
                }
                (values.data, broadcast_strides(values, shape.len()))
            }
        };
        let other = ArrayWords { data, shape: &shape, strides: &strides, ..*array };
        self.context.charge(other.elements().max(indices[0].elements()));
        let transfer = match size {
            1 => transfer::<u8>,
            2 => transfer::<u16>,
            4 => transfer::<u32>,
            8 => transfer::<u64>,
            _ => transfer::<u128>,
        };
        // SAFETY: the offsets are inside the array, and the other is new or apart from it.
        unsafe { transfer(how.access, (array, offsets, used), &other) };
        Ok(())
    }
}
