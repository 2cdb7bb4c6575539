//! Fourier transforms of real rows, and back, through realfft.

use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use num_complex::Complex;
use realfft::{ComplexToReal, FftNum, RealFftPlanner, RealToComplex};

use crate::fft::{BATCH_ELEMENTS, copy};
use crate::matrix::chunks;
use crate::{Element, Matrix, Workspace};

/// A plan for unscaled transforms between `len` real values and their `len / 2 + 1` frequencies.
pub struct RealFft<R>(Direction<R>);

enum Direction<R> {
    Forward(Arc<dyn RealToComplex<R>>),
    Inverse(Arc<dyn ComplexToReal<R>>),
}

macro_rules! transforms {
    ($real:ty) => {
        impl RealFft<$real> {
            /// `len` is not zero.
            #[inline(never)]
            pub fn new(len: usize, inverse: bool) -> Self {
                RealFft(match inverse {
                    false => Direction::Forward(RealFftPlanner::new().plan_fft_forward(len)),
                    true => Direction::Inverse(RealFftPlanner::new().plan_fft_inverse(len)),
                })
            }
        }
    };
}

transforms!(f32);
transforms!(f64);

impl<R: FftNum + Element> RealFft<R>
where
    Complex<R>: Element,
{
    /// Transforms each row of `signal` into that row of `half`, or the other way. As in NumPy, the
    /// inverse ignores the imaginary parts that no real signal gives.
    pub fn run(&self, signal: Matrix<'_, R>, half: Matrix<'_, Complex<R>>, work: &mut Workspace) {
        let len = signal.columns();
        assert!(half.shape() == [signal.rows(), len / 2 + 1]);
        match &self.0 {
            Direction::Forward(plan) => work.with_slice(plan.get_scratch_len(), |scratch, work| {
                by_rows(signal, half, work, &mut |from, to| {
                    plan.process_with_scratch(from, to, scratch).expect("the rows suit the plan");
                });
            }),
            Direction::Inverse(plan) => work.with_slice(plan.get_scratch_len(), |scratch, work| {
                by_rows(half, signal, work, &mut |from, to| {
                    from[0].im = R::ZERO;
                    if len.is_multiple_of(2) {
                        from[len / 2].im = R::ZERO;
                    }
                    plan.process_with_scratch(from, to, scratch).expect("the rows suit the plan");
                });
            }),
        }
    }
}

/// Calls `transform` with a copy of each row of `from`, which it may spoil, and room for its result.
fn by_rows<A: Element, B: Element>(
    from: Matrix<'_, A>,
    to: Matrix<'_, B>,
    workspace: &mut Workspace,
    transform: &mut dyn FnMut(&mut [A], &mut [B]),
) {
    let (from_len, to_len) = (from.columns(), to.columns());
    for rows in chunks(from.rows(), BATCH_ELEMENTS.div_ceil(from_len.max(to_len))) {
        let (count, from, to) = (rows.len(), from.row_range(rows.clone()), to.row_range(rows));
        workspace.with_slice(count * from_len, |copies, workspace| {
            copy(from, Matrix::row_major(copies, count, from_len));
            let copies = copies.chunks_exact_mut(from_len);
            if to.has_gapless_rows() {
                for (row, copy) in copies.enumerate() {
                    // SAFETY: the row is gapless, and nothing else uses it meanwhile.
                    transform(copy, unsafe { from_raw_parts_mut(to.address(row, 0), to_len) });
                }
                return;
            }
            workspace.with_slice(count * to_len, |results, _| {
                copies.zip(results.chunks_exact_mut(to_len)).for_each(|(a, b)| transform(a, b));
                copy(Matrix::row_major(results, count, to_len), to);
            });
        });
    }
}
