//! Discrete Fourier transforms, through rustfft.

use std::sync::Arc;

use num_complex::Complex;
use rustfft::{FftDirection, FftPlanner};

use crate::matrix::chunks;
use crate::{Element, Matrix, Workspace};

/// How many elements of short rows are transformed in one call.
const BATCH_ELEMENTS: usize = 4096;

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
                Matrix::row_major(staged, from.rows(), len).fill_with(|i, j| from.get(i, j));
                self.0.process_with_scratch(staged, scratch);
                to.fill_with(|i, j| staged[i * len + j]);
            });
        }
    }
}
