//! Discrete Fourier transforms, through rustfft.

use std::sync::Arc;

use num_complex::Complex;
use rustfft::{FftDirection, FftPlanner};

use crate::matrix::chunks;
use crate::{Element, Matrix, Workspace};

/// How many elements of short rows are transformed in one call.
pub(crate) const BATCH_ELEMENTS: usize = 4096;

/// A gapless row of this length is transformed where its result belongs.
const OWN_CALL: usize = 64;

/// Copies a few rows in the order that takes each line of the cache once. They may be the same.
pub(crate) fn copy<T: Copy>(from: Matrix<'_, T>, to: Matrix<'_, T>) {
    if from.has_gapless_rows() && to.has_gapless_rows() {
        for row in 0..to.rows() {
            // SAFETY: both rows are gapless, and have this length.
            unsafe { to.address(row, 0).copy_from(from.address(row, 0), to.columns()) };
        }
    } else if from.row_stride().abs() == 1 || to.row_stride().abs() == 1 {
        to.transposed().fill_with(|column, row| from.get(row, column));
    } else {
        to.fill_with(|row, column| from.get(row, column));
    }
}

/// A plan for unscaled transforms of one length and direction.
pub struct Fft<R>(Arc<dyn rustfft::Fft<R>>);

macro_rules! transforms {
    ($real:ty) => {
        impl Fft<$real> {
            #[inline(never)]
            pub fn new(len: usize, inverse: bool) -> Self {
                let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
                Fft(FftPlanner::new().plan_fft(len, direction))
            }
        }
    };
}

transforms!(f32);
transforms!(f64);

impl<R: rustfft::FftNum> Fft<R>
where
    Complex<R>: Element,
{
    /// Transforms each row of `from` into that row of `to`.
    pub fn run(&self, [from, to]: [Matrix<'_, Complex<R>>; 2], workspace: &mut Workspace) {
        let len = self.0.len();
        assert!(from.shape() == to.shape() && from.columns() == len);
        if from.is_empty() {
            return;
        }
        for rows in chunks(from.rows(), BATCH_ELEMENTS.div_ceil(len)) {
            let (from, to) = (from.row_range(rows.clone()), to.row_range(rows));
            let elements = from.rows() * len;
            workspace.with_slice(elements + self.0.get_inplace_scratch_len(), |memory, _| {
                let (staged, scratch) = memory.split_at_mut(elements);
                let batch = Matrix::row_major(staged, from.rows(), len);
                if to.has_gapless_rows() && from.has_gapless_rows() && len >= OWN_CALL {
                    for row in 0..to.rows() {
                        copy(from.row_range(row..row + 1), to.row_range(row..row + 1));
                        // SAFETY: the row is gapless, and nothing else uses it meanwhile.
                        let row =
                            unsafe { std::slice::from_raw_parts_mut(to.address(row, 0), len) };
                        self.0.process_with_scratch(row, scratch);
                    }
                    return;
                }
                copy(from, batch);
                self.0.process_with_scratch(staged, scratch);
                copy(Matrix::row_major(staged, from.rows(), len), to);
            });
        }
    }
}
