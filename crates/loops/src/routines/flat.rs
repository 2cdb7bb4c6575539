//! The commonest ways of indexing, as plain loops: by a mask of a gapless array's own shape, and of a
//! vector by a vector.

use partita_base::DType;

use super::overlap::may_overlap;
use super::{Access, Indexed, Job, Stop};
use crate::ArrayWords;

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

impl Job<'_, '_> {
    /// Gives `None`, with nothing done, for any other way. `T` has the size of an element.
    ///
    /// # Safety
    /// The views are valid.
    pub(super) unsafe fn flat<T: Copy>(&mut self, how: &Indexed) -> Option<Result<(), Stop>> {
        let (array, index) = (&self.views[0], &self.views[1]);
        let is_mask = self.routine.operands[1].dtype == DType::Bool;
        (how.indices == 1 && index.elements() > 0).then_some(())?;
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if !is_mask {
                let are_vectors = array.shape.len() == 1 && index.shape.len() == 1;
                return (are_vectors && how.access == Access::Take).then(|| self.take::<T>());
            }
            let are_gapless = is_gapless(index, 1) && is_gapless(array, size_of::<T>());
            (index.shape == array.shape && are_gapless).then(|| self.masked::<T>(how.access))
        }
    }

    unsafe fn take<T: Copy>(&mut self) -> Result<(), Stop> {
        let (array, index) = (self.views[0], self.views[1]);
        let (len, stride, step) = (array.shape[0], array.strides[0], index.strides[0]);
        let result = self.allocate(index.shape, &[size_of::<T>() as isize])?.cast::<T>();
        for at in 0..index.shape[0] {
            // SAFETY: it is an element of the index.
            let given = unsafe { index.data.offset(at as isize * step).cast::<isize>().read() };
            let position = if given < 0 { given + len as isize } else { given };
            if position as usize >= len {
                return Err(Stop::Doubt);
            }
            // SAFETY: both are inside their arrays.
            unsafe {
                let element = array.data.offset(position * stride).cast::<T>().read_unaligned();
                result.add(at).write_unaligned(element);
            }
        }
        self.charge(index.shape[0]);
        Ok(())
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
        self.charge(flags.len());
        Ok(())
    }
}
