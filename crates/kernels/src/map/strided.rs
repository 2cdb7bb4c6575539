//! Copies between two-dimensional layouts.

use std::array::from_fn;

/// Rows of elements. Steps are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub first: *mut u8,
    pub row: isize,
    pub inner: isize,
}

impl Plane {
    fn at<T>(self, row: usize, index: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.row + index as isize * self.inner).cast()
    }

    fn skip(self, rows: usize, elements: usize) -> Plane {
        Plane { first: self.at(rows, elements), ..self }
    }

    fn transposed(self) -> Plane {
        Plane { first: self.first, row: self.inner, inner: self.row }
    }
}

/// Copies `rows` rows of `len` elements, each of `size` bytes.
///
/// # Safety
/// `from` is valid to read and `to` to write. They are the same plane, or do not overlap.
#[inline]
pub(super) unsafe fn copy_plane(size: usize, from: Plane, to: Plane, rows: usize, len: usize) {
    // SAFETY: the caller's contract is passed on, with a type of `size` bytes.
    unsafe {
        if from.inner == size as isize && to.inner == size as isize {
            for row in 0..rows {
                to.at::<u8>(row, 0).copy_from(from.at(row, 0), len * size);
            }
            return;
        }
        match size {
            1 => copy_strided::<u8>(from, to, rows, len),
            2 => copy_strided::<u16>(from, to, rows, len),
            4 => copy_strided::<u32>(from, to, rows, len),
            8 => copy_strided::<u64>(from, to, rows, len),
            _ => copy_strided::<u128>(from, to, rows, len),
        }
    }
}

#[inline(never)]
unsafe fn copy_strided<T: Copy>(from: Plane, to: Plane, rows: usize, len: usize) {
    let size = size_of::<T>() as isize;
    // SAFETY: each call copies the same elements as the caller asked for.
    unsafe {
        if rows >= SIDE && from.row == size && to.inner == size {
            transpose::<T>(from, to, rows, len);
        } else if rows >= SIDE && from.inner == size && to.row == size {
            transpose::<T>(from.transposed(), to.transposed(), len, rows);
        } else if to.inner != size {
            copy_elements::<T>(from, to, rows, len);
        } else {
            match from.inner / size {
                -1 => gather::<T, -1>(from, to, rows, len),
                0 => gather::<T, 0>(from, to, rows, len),
                2 => gather::<T, 2>(from, to, rows, len),
                _ => copy_elements::<T>(from, to, rows, len),
            }
        }
    }
}

/// Copies to contiguous rows from a stride that the compiler knows, and so can vectorise.
unsafe fn gather<T: Copy, const STRIDE: isize>(from: Plane, to: Plane, rows: usize, len: usize) {
    for row in 0..rows {
        let (source, target) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
        for index in 0..len {
            // SAFETY: both elements lie in the caller's planes.
            unsafe {
                target
                    .add(index)
                    .write_unaligned(source.offset(index as isize * STRIDE).read_unaligned());
            }
        }
    }
}

#[inline(never)]
unsafe fn copy_elements<T: Copy>(from: Plane, to: Plane, rows: usize, len: usize) {
    for row in 0..rows {
        for index in 0..len {
            // SAFETY: both elements lie in the caller's planes.
            unsafe {
                to.at::<T>(row, index).write_unaligned(from.at::<T>(row, index).read_unaligned());
            }
        }
    }
}

/// The side of the squares that are transposed in registers.
const SIDE: usize = 4;

/// Copies from contiguous columns to contiguous rows.
unsafe fn transpose<T: Copy>(from: Plane, to: Plane, rows: usize, len: usize) {
    let (whole_rows, whole_len) = (rows / SIDE * SIDE, len / SIDE * SIDE);
    // Steps that are powers of two share cache sets, so each line is used up before moving on.
    let band = (super::CACHE_LINE / size_of::<T>()).max(SIDE);
    // SAFETY: the squares and the two edges lie in the caller's planes.
    unsafe {
        for first_row in (0..whole_rows).step_by(band) {
            for index in (0..whole_len).step_by(SIDE) {
                for row in (first_row..whole_rows.min(first_row + band)).step_by(SIDE) {
                    let columns: [[T; SIDE]; SIDE] =
                        from_fn(|j| from.at::<[T; SIDE]>(row, index + j).read_unaligned());
                    for i in 0..SIDE {
                        let values = columns.each_ref().map(|column| column[i]);
                        to.at::<[T; SIDE]>(row + i, index).write_unaligned(values);
                    }
                }
            }
        }
        let (right, below) = (len - whole_len, rows - whole_rows);
        copy_elements::<T>(from.skip(0, whole_len), to.skip(0, whole_len), whole_rows, right);
        copy_elements::<T>(from.skip(whole_rows, 0), to.skip(whole_rows, 0), below, len);
    }
}
