//! Reductions and running totals.

use partita_base::{DType, Func, Kind, ReduceOp, Shape};
use partita_ir::Op;

use crate::array::common_axis_order;
use crate::axes::{resolve_axes, resolve_axis};
use crate::error::{ensure, error};
use crate::{Array, Result};

/// The axes that a reduction removes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Over {
    /// `None` means all.
    pub axes: Option<Vec<isize>>,
    /// Whether they stay in the result, with length 1.
    pub keepdims: bool,
}

impl Over {
    /// Every axis.
    pub fn all() -> Over {
        Over::default()
    }

    /// One axis. A negative one counts from the end.
    pub fn axis(axis: isize) -> Over {
        Over::axes(&[axis])
    }

    /// Several axes.
    pub fn axes(axes: &[isize]) -> Over {
        Over { axes: Some(axes.to_vec()), keepdims: false }
    }

    /// Keeps the reduced axes, with length 1.
    pub fn keepdims(self) -> Over {
        Over { keepdims: true, ..self }
    }

    /// The positions of the axes, ascending.
    pub(crate) fn resolve(&self, ndim: usize) -> Result<Shape> {
        let mut axes = match self.axes.as_deref() {
            None => (0..ndim).collect(),
            Some([0 | -1]) if ndim == 0 => Shape::new(),
            Some(axes) => resolve_axes(axes, ndim)?,
        };
        axes.sort_unstable();
        Ok(axes)
    }

    /// How many elements of `array` go into each element of the result.
    pub(crate) fn count(&self, array: &Array) -> Result<usize> {
        Ok(self.resolve(array.ndim())?.iter().map(|&axis| array.shape()[axis]).product())
    }
}

/// The type in which NumPy combines elements of `dtype`: sums and products widen integers.
pub(crate) fn accumulator(op: ReduceOp, dtype: DType) -> DType {
    match dtype.kind() {
        _ if !matches!(op, ReduceOp::Sum | ReduceOp::Prod) => dtype,
        Kind::Bool | Kind::Signed => DType::I64,
        Kind::Unsigned => DType::U64,
        Kind::Float | Kind::Complex => dtype,
    }
}

pub(crate) fn has_identity(op: ReduceOp) -> bool {
    !matches!(op, ReduceOp::Min | ReduceOp::Max | ReduceOp::Fmin | ReduceOp::Fmax)
}

macro_rules! reductions {
    ($($name:ident $op:ident $dtype:expr;)*) => {$(
        #[doc = concat!("NumPy's `", stringify!($name), "`.")]
        #[track_caller]
        pub fn $name(&self, over: &Over) -> Result<Array> {
            self.reduce(ReduceOp::$op, over, $dtype)
        }
    )*};
}

impl Array {
    reductions! {
        sum Sum None;
        prod Prod None;
        min Min None;
        max Max None;
        any Or Some(DType::Bool);
        all And Some(DType::Bool);
    }

    fn accumulable(&self, op: ReduceOp, dtype: Option<DType>) -> Result<Array> {
        let dtype = dtype.unwrap_or(accumulator(op, self.dtype()));
        let (name, defined) = (op.combine().name(), op.combine().result(dtype).is_some());
        ensure!(defined, Type, "ufunc '{name}' not supported for the input type {dtype}");
        self.cast(dtype)
    }

    /// Gives `reduced` the layout and the axes of length 1 that NumPy would.
    fn reduction_result(&self, reduced: Array, axes: &[usize], keepdims: bool) -> Result<Array> {
        let kept = common_axis_order(&[self]).into_iter().filter(|axis| !axes.contains(axis));
        let order = kept.map(|axis| axis - axes.iter().filter(|&&gone| gone < axis).count());
        let mut result = reduced.laid_out(&order.collect::<Shape>());
        if keepdims {
            let mut shape = self.map.shape.clone();
            axes.iter().for_each(|&axis| shape[axis] = 1);
            result = result.reshape_to(&shape)?;
        }
        Ok(result.into_result())
    }

    /// The array with `axes` joined into a last one, in the order in which NumPy walks them.
    fn with_one_row_of(&self, axes: &[usize]) -> Result<Array> {
        let kept = (0..self.ndim()).filter(|axis| !axes.contains(axis));
        let joined = common_axis_order(&[self]).into_iter().filter(|axis| axes.contains(axis));
        let row = axes.iter().map(|&axis| self.shape()[axis]).product();
        let shape: Shape = kept.clone().map(|axis| self.shape()[axis]).chain([row]).collect();
        self.permuted(&kept.chain(joined).collect::<Shape>()).reshape_to(&shape)
    }

    /// Combines elements with `op`, in `dtype` or else in the type that NumPy picks.
    #[track_caller]
    pub fn reduce(&self, op: ReduceOp, over: &Over, dtype: Option<DType>) -> Result<Array> {
        self.tracer().note_caller();
        let axes = over.resolve(self.ndim())?;
        ensure!(
            has_identity(op) || over.count(self)? > 0,
            Value,
            "zero-size array to reduction operation {} which has no identity",
            op.combine().name()
        );
        let x = self.accumulable(op, dtype)?;
        let reduced = if axes.is_empty() {
            x.copy()?
        } else if op.is_ordered(x.dtype()) && axes.len() > 1 {
            let (rows, last) = (x.with_one_row_of(&axes)?, x.ndim() - axes.len());
            self.tracer().emit(Op::Reduce { op, axes: [last][..].into() }, &[&rows])?
        } else {
            self.tracer().emit(Op::Reduce { op, axes: axes.clone() }, &[&x])?
        };
        self.reduction_result(reduced, &axes, over.keepdims)
    }

    /// The type in which NumPy averages this array.
    pub(crate) fn mean_type(&self) -> DType {
        if self.dtype().is_inexact() { self.dtype() } else { DType::F64 }
    }

    /// The arithmetic mean.
    #[track_caller]
    pub fn mean(&self, over: &Over) -> Result<Array> {
        let total = self.reduce(ReduceOp::Sum, over, Some(self.mean_type()))?;
        total / over.count(self)?
    }

    /// The squared magnitude of each element.
    pub(crate) fn abs_squared(&self) -> Result<Array> {
        if !self.dtype().is_complex() {
            return self * self;
        }
        let (real, imag) = (self.real()?, self.imag()?);
        &real * &real + (&imag * &imag)?
    }

    /// The variance, with `ddof` taken from the number of elements in the divisor.
    #[track_caller]
    pub fn var(&self, over: &Over, ddof: f64) -> Result<Array> {
        let mean = self.mean(&over.clone().keepdims())?;
        let total = (self - mean)?.abs_squared()?.sum(over)?;
        total / (over.count(self)? as f64 - ddof).max(0.0)
    }

    /// The square root of [`Array::var`].
    #[track_caller]
    pub fn std(&self, over: &Over, ddof: f64) -> Result<Array> {
        self.var(over, ddof)?.sqrt()
    }

    /// The position of the first smallest element along one axis, or in the flattened array.
    #[track_caller]
    pub fn argmin(&self, over: &Over) -> Result<Array> {
        self.arg_reduce(false, over)
    }

    /// The position of the first largest element along one axis, or in the flattened array.
    #[track_caller]
    pub fn argmax(&self, over: &Over) -> Result<Array> {
        self.arg_reduce(true, over)
    }

    #[track_caller]
    fn arg_reduce(&self, max: bool, over: &Over) -> Result<Array> {
        self.tracer().note_caller();
        let op = Op::ArgReduce { max };
        let axes = over.resolve(self.ndim())?;
        ensure!(over.count(self)? > 0, Value, "attempt to get {} of an empty sequence", op.name());
        let rows = match (&over.axes, &axes[..]) {
            (Some(_), &[axis]) => self.moveaxis(&[axis as isize], &[-1])?,
            (Some(given), _) if given.len() != 1 => {
                return Err(error!(Type, "{} takes one axis", op.name()));
            }
            _ => self.reshape_to(&[self.size()])?,
        };
        let found = self.tracer().emit(op, &[&rows])?;
        let order: Shape = (0..self.ndim()).collect();
        self.clone().laid_out(&order).reduction_result(found, &axes, over.keepdims)
    }

    /// Running totals along one axis, or along the flattened array.
    #[track_caller]
    pub fn accumulate(
        &self,
        op: ReduceOp,
        axis: Option<isize>,
        dtype: Option<DType>,
    ) -> Result<Array> {
        self.tracer().note_caller();
        let mut x = self.accumulable(op, dtype)?;
        if axis.is_none() || x.ndim() == 0 {
            x = x.reshape_to(&[x.size()])?;
        }
        let axis = resolve_axis(axis.unwrap_or(0), x.ndim())? as isize;
        let totals = self.tracer().emit(Op::Scan(op), &[&x.moveaxis(&[axis], &[-1])?])?;
        Ok(totals.moveaxis(&[-1], &[axis])?.laid_out(&common_axis_order(&[&x])))
    }

    /// `op` of this array and `other`, which is converted to this array's type.
    #[doc(hidden)]
    pub fn combine(&self, op: ReduceOp, other: &crate::Operand) -> Result<Array> {
        let other = other.to_array(self.tracer(), self.dtype())?;
        self.tracer().map(Func::Binary(op.combine()), &[self, &other])
    }
}
