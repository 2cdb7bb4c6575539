//! Covariances, counts and histograms.

use std::ops::Mul;

use partita_base::{DType, Failure, ReduceOp};
use partita_ir::Op;

use crate::error::ensure;
use crate::promote::widest;
use crate::{Array, Casting, Order, Over, Result, Side, at};

impl Array {
    #[track_caller]
    fn fail_if(&self, message: &str) -> Result<()> {
        self.tracer().check(self, Failure::BadValue(message.into()))
    }

    /// The covariance of the rows of a matrix, whose columns are observations. `counts` says how
    /// often each was made, and `weights` how reliable it is.
    #[track_caller]
    pub fn cov(&self, ddof: f64, counts: Option<&Array>, weights: Option<&Array>) -> Result<Array> {
        ensure!(self.ndim() == 2, Value, "cov needs a matrix, not {self:?}");
        let (x, rows) = (self.cast(self.mean_type())?, Over::axis(1).keepdims());
        for (name, given) in [("fweights", counts), ("aweights", weights)] {
            let Some(given) = given else { continue };
            let fits = given.shape() == &self.shape()[1..];
            ensure!(fits, Value, "incompatible numbers of samples and {name}");
            given.lt(0)?.fail_if(&format!("{name} cannot be negative"))?;
        }
        if let Some(counts) = counts {
            counts.ne(counts.trunc()?)?.fail_if("fweights must be integer")?;
        }
        let combined = match (counts, weights) {
            (Some(counts), Some(weights)) => (counts * weights)?,
            (Some(only), None) | (None, Some(only)) => only.clone(),
            (None, None) => {
                let centred = (&x - x.mean(&rows)?)?;
                let freedom = (self.shape()[1] as f64 - ddof).max(0.0);
                return centred.matmul(&centred.adjoint()?)? * (1.0 / freedom);
            }
        };
        let combined = combined.cast(DType::F64)?;
        let total = combined.sum(&Over::all())?;
        let failure = Failure::ZeroDivision("Weights sum to zero, can't be normalized".into());
        self.tracer().check(&total.eq(0)?, failure)?;
        let centred = (&x - ((&x * &combined)?.sum(&rows)? / &total)?)?;
        let freedom = match weights {
            Some(weights) => {
                &total - ((&combined * weights)?.sum(&Over::all())? / &total)?.mul(ddof)?
            }
            None => &total - ddof,
        };
        let products = centred.matmul(&(&centred * combined)?.adjoint()?)?;
        (products / freedom?.maximum(0.0)?)?.cast(x.dtype())
    }

    /// Adds `weights`, or ones, into `len` bins at the positions in this `int64` vector.
    fn totals(&self, weights: Option<&Array>, len: usize) -> Result<Array> {
        let weights = match weights {
            Some(weights) => weights.cast(widest(weights.dtype()))?,
            None => self.tracer().ones(DType::I64, self.shape())?,
        };
        let bins = self.tracer().zeros(weights.dtype(), &[len])?;
        self.tracer().emit(Op::Scatter { fold: Some(ReduceOp::Sum) }, &[&bins, &weights, self])
    }

    /// How often each of `0..len` occurs in this vector, or the sum of its `weights`. The run
    /// fails on any other value.
    #[track_caller]
    pub fn bincount(&self, weights: Option<&Array>, len: usize) -> Result<Array> {
        self.tracer().note_caller();
        ensure!(self.ndim() == 1, Value, "bincount needs a one-dimensional array");
        Casting::SameKind.ensure(self.dtype(), DType::I64)?;
        if let Some(weights) = weights {
            let fits = weights.shape() == self.shape();
            ensure!(fits, Value, "The weights and list don't have the same length.");
            Casting::Safe.ensure(weights.dtype(), DType::F64)?;
        }
        let values = self.cast(DType::I64)?;
        let (least, most) = match self.size() {
            0 => (values.clone(), values.clone()),
            _ => (values.min(&Over::all())?, values.max(&Over::all())?),
        };
        least.lt(0)?.fail_if("'list' argument must have no negative elements")?;
        most.ge(len)?.fail_if(&format!(
            "bincount met a value of {len} or more, and its result cannot grow while the program \
             runs; raise minlength"
        ))?;
        // The checks above say more than a position out of range would.
        let values = values.maximum(0)?.minimum(len.saturating_sub(1))?;
        values.totals(weights.map(|w| w.cast(DType::F64)).transpose()?.as_ref(), len)
    }

    /// How many elements lie between neighbouring `edges`, or the sum of their `weights`. The last
    /// bin includes its right edge. `evenly_spaced` promises edges from `linspace`, and is faster.
    #[track_caller]
    pub fn histogram(
        &self,
        edges: &Array,
        weights: Option<&Array>,
        evenly_spaced: bool,
    ) -> Result<Array> {
        let tracer = self.tracer();
        tracer.note_caller();
        ensure!(edges.ndim() == 1 && edges.size() > 0, Value, "`bins` must be 1d, when an array");
        let fits = weights.is_none_or(|weights| weights.shape() == self.shape());
        ensure!(fits, Value, "weights should have the same shape as a.");
        let (x, bins) = (self.ravel(Order::C)?, edges.size() - 1);
        let (low, high) = (edges.get(at![0])?, edges.get(at![-1])?);
        let inside = (x.ge(&low)? & x.le(&high)?)?;
        let widths = [edges.get(at![..-1])?, edges.get(at![1..])?];
        let bin = if evenly_spaced {
            widths[0].ge(&widths[1])?.fail_if("Too many bins for data range.")?;
            let (low, high) = (low.cast(DType::F64)?, high.cast(DType::F64)?);
            let place = ((&x - &low)? / (high - &low)?)?.mul(bins)?;
            let place = tracer.select(place.gt(0)?, place.minimum(bins.saturating_sub(1))?, 0)?;
            // Rounding may put the guess one bin off.
            let guess = place.cast(DType::I64)?;
            let before = x.lt(widths[0].elements_at(&guess)?)?;
            let beyond = x.ge(widths[1].elements_at(&guess)?)?;
            (guess - before + beyond)?
        } else {
            let message = "`bins` must increase monotonically, when an array";
            widths[0].gt(&widths[1])?.fail_if(message)?;
            (edges.searchsorted(&x, Side::Right)? - 1)?
        };
        // One more bin takes what lies outside.
        let bin = tracer.select(inside, bin.minimum(bins.saturating_sub(1))?, bins)?;
        let flat = weights.map(|weights| weights.ravel(Order::C)).transpose()?;
        let totals = bin.totals(flat.as_ref(), bins + 1)?.span(0, 0, bins)?;
        totals.astype(weights.map_or(DType::I64, Array::dtype))
    }
}
