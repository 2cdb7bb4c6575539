//! The commonest ways of indexing, as plain loops: by a mask of a gapless array's own shape, and of a
//! vector by a vector or a gapless array.

use partita_base::DType;

use super::overlap::may_overlap;
use super::{Access, Entry, Indexed, Job, Operand, Stop, dense_strides, vectors};
use crate::ArrayWords;
use crate::unit::Context;

/// A plan fuses a masked write with the passes that select and compute its values, and so wins on
/// smaller arrays than it otherwise would.
const LARGE_MASK: usize = 1 << 15;
const FUSED_PASSES: usize = 4;

fn is_gapless(view: &ArrayWords, size: usize) -> bool {
    let mut axes = view.shape.iter().zip(view.strides).rev();
    let next = |reach: usize, (&len, &by)| (len == 1 || by == reach as isize).then(|| reach * len);
    axes.try_fold(size, next).is_some()
}

/// Visits the position of each flag that is set.
#[inline(always)]
fn for_each_set(mask: &[u8], mut visit: impl FnMut(usize)) {
    let (words, rest) = mask.as_chunks::<8>();
    for (first, flags) in (0..).step_by(8).zip(words) {
        match u64::from_ne_bytes(*flags) {
            0 => {}
            0x0101_0101_0101_0101 => (first..first + 8).for_each(&mut visit),
            _ => (0..8).filter(|&at| flags[at] != 0).for_each(|at| visit(first + at)),
        }
    }
    (mask.len() - rest.len()..mask.len()).filter(|&at| mask[at] != 0).for_each(visit);
}

pub(super) fn entry(how: &Indexed, operands: &[Operand]) -> Entry {
    fn by_index<T: Copy>(index: DType) -> Entry {
        match index {
            DType::I32 => take::<T, i32>,
            DType::U32 => take::<T, u32>,
            DType::I64 => take::<T, i64>,
            _ => super::run,
        }
    }
    match (how.access, operands) {
        (Access::Take, [array @ Operand { axes: 1, .. }, Operand { axes: 1, dtype }]) => {
            match array.dtype.size() {
                1 => by_index::<u8>(*dtype),
                2 => by_index::<u16>(*dtype),
                4 => by_index::<u32>(*dtype),
                8 => by_index::<u64>(*dtype),
                _ => by_index::<u128>(*dtype),
            }
        }
        _ => super::run,
    }
}

/// `vector[indices]`, where `T` has the size of an element.
unsafe extern "C" fn take<T: Copy, Index: Copy + Into<i64>>(
    context: &mut Context,
    routine: usize,
    words: *mut u64,
) -> u64 {
    // SAFETY: the routine has two vectors as its operands, and one as its result.
    unsafe {
        let [array, index] =
            [0, 5].map(|at| ArrayWords::read(std::slice::from_raw_parts(words.add(at), 5), 1));
        let result = vectors::allocate(context, routine, words, index.shape[0]).cast::<T>();
        let line = (index.data, index.strides[0], index.shape[0]);
        if result.is_null() || look_up::<T, Index>(&array, line, result).is_err() {
            return Stop::Doubt as u64;
        }
        context.charge(index.shape[0]);
    }
    0
}

/// # Safety
/// `vector` and the `count` indices, `step` bytes apart, are valid. `result` has room for as many.
#[inline(always)]
unsafe fn look_up<T: Copy, Index: Copy + Into<i64>>(
    vector: &ArrayWords,
    (indices, step, count): (*mut u8, isize, usize),
    result: *mut T,
) -> Result<(), Stop> {
    let (data, len, stride) = (vector.data, vector.shape[0], vector.strides[0]);
    for at in 0..count {
        // SAFETY: the caller's promise, and the position is checked.
        unsafe {
            let given = indices.offset(at as isize * step).cast::<Index>().read().into() as isize;
            let position = if given < 0 { given + len as isize } else { given };
            if position as usize >= len {
                return Err(Stop::Doubt);
            }
            let element = data.offset(position * stride).cast::<T>().read_unaligned();
            result.add(at).write_unaligned(element);
        }
    }
    Ok(())
}

impl Job<'_, '_> {
    /// Gives `None`, with nothing done, for any other way. `T` has the size of an element.
    ///
    /// # Safety
    /// The views are valid.
    pub(super) unsafe fn flat<T: Copy>(&mut self, how: &Indexed) -> Option<Result<(), Stop>> {
        let (array, index) = (&self.views[0], &self.views[1]);
        let is_mask = self.routine.operands[1].dtype == DType::Bool;
        (how.indices == 1 && index.elements() > 0).then_some(())?;
        if !is_mask {
            let is_plain = how.access == Access::Take
                && self.routine.operands[1].dtype == DType::I64
                && (array.shape.len() == 1 && !index.shape.is_empty() && is_gapless(index, 8));
            // SAFETY: the caller's contract is passed on.
            return is_plain.then(|| unsafe { self.looked_up::<T>() });
        }
        let are_gapless = is_gapless(index, 1) && is_gapless(array, size_of::<T>());
        // SAFETY: the caller's contract is passed on.
        (index.shape == array.shape && are_gapless).then(|| unsafe { self.masked::<T>(how.access) })
    }

    unsafe fn looked_up<T: Copy>(&mut self) -> Result<(), Stop> {
        let (vector, index) = (self.views[0], self.views[1]);
        let result = self.allocate(index.shape, &dense_strides(index.shape, size_of::<T>()))?;
        self.context.charge(index.elements());
        // SAFETY: the indices have no gaps, and the result has their shape.
        unsafe { look_up::<T, i64>(&vector, (index.data, 8, index.elements()), result.cast()) }
    }

    unsafe fn masked<T: Copy>(&mut self, access: Access) -> Result<(), Stop> {
        let (array, mask, size) = (self.views[0], self.views[1], size_of::<T>());
        // SAFETY: the mask has no gaps, and nothing writes to it before this returns.
        let flags = unsafe { std::slice::from_raw_parts(mask.data, mask.elements()) };
        let count_of = |part: &[u8]| part.iter().map(|&it| u8::from(it != 0)).sum::<u8>() as usize;
        let (count, elements) = (flags.chunks(128).map(count_of).sum(), array.data.cast::<T>());
        if access == Access::Take {
            let mut next = self.allocate(&[count], &[size as isize])?.cast::<T>();
            // SAFETY: the result has an element for each flag that is set.
            for_each_set(flags, |at| unsafe {
                next.write_unaligned(elements.add(at).read_unaligned());
                next = next.add(1);
            });
        } else {
            let values = self.views[2];
            let step = match values.shape {
                [] | [1] => 0,
                [len] if *len == count => values.strides[0],
                _ => return Err(Stop::Doubt),
            };
            if [(&mask, 1), (&values, size)].into_iter().any(|it| may_overlap(it, (&array, size))) {
                return Err(Stop::Doubt);
            }
            let mut next = values.data;
            // SAFETY: there is a value for each flag that is set.
            for_each_set(flags, |at| unsafe {
                elements.add(at).write_unaligned(next.cast::<T>().read_unaligned());
                next = next.wrapping_offset(step);
            });
            if flags.len() >= LARGE_MASK {
                self.context.progress.large_work += (FUSED_PASSES * flags.len()) as u64;
            }
        }
        self.context.charge(flags.len());
        Ok(())
    }
}
