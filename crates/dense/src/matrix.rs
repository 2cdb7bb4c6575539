//! Strided views of matrices.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// A view with any strides. Like a slice of [`Cell`]s, it can be copied and written through.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    first: *mut T,
    rows: usize,
    columns: usize,
    row_stride: isize,
    column_stride: isize,
    elements: PhantomData<&'a [Cell<T>]>,
}

impl<'a, T: Copy> Matrix<'a, T> {
    /// # Safety
    /// For `'a`, every element is aligned, valid to read and written by no other thread. If the
    /// view is written through, its elements are also valid to write and read by no other thread.
    #[inline(always)]
    pub unsafe fn from_raw(first: *mut T, shape: [usize; 2], strides: [isize; 2]) -> Self {
        let [rows, columns] = shape;
        // A stride that is never taken counts as 1, so that more views are seen to be gapless.
        let row_stride = if rows > 1 { strides[0] } else { 1 };
        let column_stride = if columns > 1 { strides[1] } else { 1 };
        Matrix { first, rows, columns, row_stride, column_stride, elements: PhantomData }
    }

    /// Views the start of `elements` in row-major order.
    #[inline(always)]
    pub fn row_major(elements: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows.checked_mul(columns).is_some_and(|len| len <= elements.len()));
        // SAFETY: the view lies inside the slice, which it borrows.
        unsafe { Matrix::from_raw(elements.as_mut_ptr(), [rows, columns], [columns as isize, 1]) }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn shape(self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    #[inline(always)]
    pub fn row_stride(self) -> isize {
        self.row_stride
    }

    #[inline(always)]
    pub fn column_stride(self) -> isize {
        self.column_stride
    }

    /// Whether each row is one ascending run of memory.
    #[inline(always)]
    pub fn has_gapless_rows(self) -> bool {
        self.column_stride == 1 || self.columns <= 1
    }

    #[inline(always)]
    pub(crate) fn has_gapless_columns(self) -> bool {
        self.transposed().has_gapless_rows()
    }

    /// Where an element would lie, in bounds or not.
    #[inline(always)]
    pub fn address(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        self.first.wrapping_offset(offset)
    }

    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: the element is inside the view.
        unsafe { self.address(row, column).read() }
    }

    #[inline(always)]
    pub fn set(self, row: usize, column: usize, value: T) {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: the element is inside the view.
        unsafe { self.address(row, column).write(value) }
    }

    /// Sets each element from its row and column, in row-major order.
    #[inline(always)]
    pub fn fill_with(self, mut element: impl FnMut(usize, usize) -> T) {
        for row in 0..self.rows {
            for column in 0..self.columns {
                self.set(row, column, element(row, column));
            }
        }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Matrix {
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    #[inline(always)]
    pub fn row_range(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        Matrix { first: self.address(rows.start, 0), rows: rows.end - rows.start, ..self }
    }

    /// `count` rows, `step` apart from `first` on.
    #[inline(always)]
    pub(crate) fn spaced_rows(self, first: usize, step: usize, count: usize) -> Self {
        assert!(count > 0 && first + (count - 1) * step < self.rows);
        let row_stride = self.row_stride * step as isize;
        Matrix { first: self.address(first, 0), rows: count, row_stride, ..self }
    }

    #[inline(always)]
    pub(crate) fn column_range(self, columns: Range<usize>) -> Self {
        self.transposed().row_range(columns).transposed()
    }

    #[inline(always)]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        self.row_range(rows).column_range(columns)
    }

    /// The same rows, last first.
    #[inline(always)]
    pub(crate) fn reversed_rows(self) -> Self {
        let first = self.address(self.rows.saturating_sub(1), 0);
        Matrix { first, row_stride: -self.row_stride, ..self }
    }

    #[inline(always)]
    pub(crate) fn reversed_columns(self) -> Self {
        self.transposed().reversed_rows().transposed()
    }
}

/// Cuts `0..len` into ranges of `step`, of which the last may be shorter.
#[inline(always)]
pub(crate) fn chunks(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let chunk = start..len.min(start + step);
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}
