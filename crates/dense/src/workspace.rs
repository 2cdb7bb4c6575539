//! Scratch memory that outlives a call.

use crate::{Element, Matrix};

/// The bytes in a cache line.
pub(crate) const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

/// One thread's scratch memory. Once it has grown to suit a program, no call allocates.
#[derive(Default)]
pub struct Workspace {
    /// A stack, so that each depth of nesting gets the same buffer every time.
    buffers: Vec<Vec<Line>>,
}

impl Workspace {
    /// Lends `len` elements of any value, starting on a cache line.
    #[inline(always)]
    pub(crate) fn with_slice<T: Element, R>(
        &mut self,
        len: usize,
        body: impl FnOnce(&mut [T], &mut Workspace) -> R,
    ) -> R {
        let mut buffer = self.take(len.div_ceil(LINE / size_of::<T>()));
        // SAFETY: the buffer is long enough and aligned, and any bits make an element.
        let slice = unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), len) };
        let result = body(slice, self);
        self.buffers.push(buffer);
        result
    }

    /// Lends a row-major matrix of any values, whose rows start on cache lines.
    #[inline(always)]
    pub(crate) fn with_matrix<T: Element, R>(
        &mut self,
        [rows, columns]: [usize; 2],
        body: impl FnOnce(Matrix<'_, T>, &mut Workspace) -> R,
    ) -> R {
        let per_line = LINE / size_of::<T>();
        let lines = columns.div_ceil(per_line);
        // Rows that lie a large power of two apart would compete for the same cache sets.
        let stride = per_line * if lines > 4 { lines | 1 } else { lines };
        self.with_slice(rows * stride, |slice, workspace| {
            body(Matrix::row_major(slice, rows, stride).column_range(0..columns), workspace)
        })
    }

    fn take(&mut self, lines: usize) -> Vec<Line> {
        match self.buffers.pop() {
            Some(buffer) if buffer.len() >= lines => buffer,
            _ => vec![Line([0; LINE]); lines],
        }
    }
}
