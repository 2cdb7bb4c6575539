//! Discrete Fourier transforms along one axis.

use partita_base::DType;
use partita_ir::Op;

use crate::axes::resolve_axis;
use crate::error::ensure;
use crate::{Array, Order, Padding, Result, promote_types};

/// Which direction of a transform divides by its length: NumPy's `norm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scaling {
    /// The inverse transform.
    #[default]
    Backward,
    /// Both divide by the square root.
    Ortho,
    /// The forward transform.
    Forward,
}

impl Scaling {
    /// The scaled transform `x` of `input`, whose layout it takes.
    fn apply(self, x: Array, input: &Array, len: usize, inverse: bool) -> Result<Array> {
        let scaled = match (self, inverse) {
            (Scaling::Backward, false) | (Scaling::Forward, true) => x.copy(),
            (Scaling::Backward, true) | (Scaling::Forward, false) => x * (1.0 / len as f64),
            (Scaling::Ortho, _) => x * (1.0 / (len as f64).sqrt()),
        };
        Ok(scaled?.laid_out(&input.axis_order(Order::Keep)))
    }
}

fn ensure_points(len: usize) -> Result<()> {
    ensure!(len > 0, Value, "Invalid number of FFT data points ({len}) specified.");
    Ok(())
}

impl Array {
    /// As complex numbers, with an axis cut to `len` or filled up with zeros.
    fn complex_points(&self, axis: usize, len: usize) -> Result<Array> {
        let x = self.span(axis, 0, len)?.cast(promote_types(self.mean_type(), DType::C64))?;
        let zeros = Padding::Constant(Box::new([0.into(), 0.into()]));
        x.pad(axis as isize, [0, len - x.shape()[axis]], &zeros)
    }

    fn unscaled_transform(&self, axis: isize, inverse: bool) -> Result<Array> {
        let rows = self.moveaxis(&[axis], &[-1])?;
        self.tracer().emit(Op::Fft { inverse }, &[&rows])?.moveaxis(&[-1], &[axis])
    }

    #[track_caller]
    fn transform(&self, len: Option<usize>, axis: isize, inverse: bool) -> Result<(Array, usize)> {
        self.tracer().note_caller();
        let along = resolve_axis(axis, self.ndim())?;
        let len = len.unwrap_or(self.shape()[along]);
        ensure_points(len)?;
        Ok((self.complex_points(along, len)?.unscaled_transform(axis, inverse)?, len))
    }

    /// The transform along an axis, which is first cut or padded to `len`.
    #[track_caller]
    pub fn fft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        let (spectrum, len) = self.transform(len, axis, false)?;
        scaling.apply(spectrum, self, len, false)
    }

    /// The inverse of [`Array::fft`].
    #[track_caller]
    pub fn ifft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        let (signal, len) = self.transform(len, axis, true)?;
        scaling.apply(signal, self, len, true)
    }

    /// The transform of real values, without its negative frequencies.
    #[track_caller]
    pub fn rfft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        ensure!(!self.dtype().is_complex(), Type, "rfft needs real values, not {}", self.dtype());
        let (spectrum, len) = self.transform(len, axis, false)?;
        let half = spectrum.span(resolve_axis(axis, self.ndim())?, 0, len / 2 + 1)?;
        scaling.apply(half, self, len, false)
    }

    /// The inverse of [`Array::rfft`]. By default the result has an even length.
    #[track_caller]
    pub fn irfft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        self.tracer().note_caller();
        let along = resolve_axis(axis, self.ndim())?;
        let len = len.unwrap_or(2 * self.shape()[along].saturating_sub(1));
        ensure_points(len)?;
        let half = self.complex_points(along, len / 2 + 1)?;
        let negative = half.span(along, 1, len.div_ceil(2))?.flip(Some(&[axis]))?.conj()?;
        let signal = Array::concatenate(&[half, negative], axis)?.unscaled_transform(axis, true)?;
        scaling.apply(signal.real()?, self, len, true)
    }
}
