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
    /// In a type of at least the precision of `least`, with an axis cut to `len` or filled up with zeros.
    fn points(&self, least: DType, axis: usize, len: usize) -> Result<Array> {
        let x = self.span(axis, 0, len)?.cast(promote_types(self.mean_type(), least))?;
        let zeros = Padding::Constant(Box::new([0.into(), 0.into()]));
        x.pad(axis as isize, [0, len - x.shape()[axis]], &zeros)
    }

    fn along(&self, axis: isize, transform: Op) -> Result<Array> {
        let rows = self.moveaxis(&[axis], &[-1])?;
        self.tracer().emit(transform, &[&rows])?.moveaxis(&[-1], &[axis])
    }

    /// The points of a transform, which by default are all along the axis, and their number.
    #[track_caller]
    fn signal(&self, least: DType, len: Option<usize>, axis: isize) -> Result<(Array, usize)> {
        self.tracer().note_caller();
        let along = resolve_axis(axis, self.ndim())?;
        let len = len.unwrap_or(self.shape()[along]);
        ensure_points(len)?;
        Ok((self.points(least, along, len)?, len))
    }

    /// The transform along an axis, which is first cut or padded to `len`.
    #[track_caller]
    pub fn fft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        let (x, len) = self.signal(DType::C64, len, axis)?;
        scaling.apply(x.along(axis, Op::Fft { inverse: false })?, self, len, false)
    }

    /// The inverse of [`Array::fft`].
    #[track_caller]
    pub fn ifft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        let (x, len) = self.signal(DType::C64, len, axis)?;
        scaling.apply(x.along(axis, Op::Fft { inverse: true })?, self, len, true)
    }

    /// The transform of real values, without its negative frequencies.
    #[track_caller]
    pub fn rfft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        ensure!(!self.dtype().is_complex(), Type, "rfft needs real values, not {}", self.dtype());
        let (x, len) = self.signal(DType::F32, len, axis)?;
        let half = x.along(axis, Op::RealFft { len, inverse: false })?;
        scaling.apply(half, self, len, false)
    }

    /// The inverse of [`Array::rfft`]. By default the result has an even length.
    #[track_caller]
    pub fn irfft(&self, len: Option<usize>, axis: isize, scaling: Scaling) -> Result<Array> {
        self.tracer().note_caller();
        let along = resolve_axis(axis, self.ndim())?;
        let len = len.unwrap_or(2 * self.shape()[along].saturating_sub(1));
        ensure_points(len)?;
        let half = self.points(DType::C64, along, len / 2 + 1)?;
        scaling.apply(half.along(axis, Op::RealFft { len, inverse: true })?, self, len, true)
    }
}
