//! The traced array: a view of a storage.

use std::fmt;

use partita_base::{ArrayType, DType, Func, IndexMap, Region, Shape, Strides};
use partita_ir::{Op, ValueId};

use crate::error::ensure;
use crate::layout::packed_strides;
use crate::storage::{Face, Link, StorageId};
use crate::tracer::State;
use crate::{Order, Result, Tracer};

/// What kind of Python object an array stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// An `ndarray`.
    Array,
    /// A NumPy scalar, which cannot be written to.
    Scalar,
    /// A Python number: a scalar that takes on the precision of the arrays that it meets.
    Weak,
}

/// An array whose operations are recorded. A clone is a view of the same memory; see
/// [`Array::copy`].
#[derive(Clone)]
pub struct Array {
    tracer: Tracer,
    pub(crate) storage: StorageId,
    pub(crate) map: IndexMap,
    dtype: DType,
    pub(crate) strides: Strides,
    /// The storage of the new array that this one is a view of, and the bytes from its first element.
    pub(crate) origin: StorageId,
    pub(crate) offset: isize,
    pub(crate) form: Form,
    writable: bool,
}

impl Array {
    /// A new array in C order that holds `value`.
    pub(crate) fn fresh(tracer: &Tracer, state: &mut State, value: ValueId) -> Array {
        let storage = state.new_storage(value);
        let ArrayType { dtype, shape } = state.graph.ty(value);
        let axes: Shape = (0..shape.len()).collect();
        Array {
            tracer: tracer.clone(),
            storage,
            map: IndexMap::identity(shape),
            dtype: *dtype,
            strides: packed_strides(shape, dtype.size(), &axes),
            origin: storage,
            offset: 0,
            form: Form::Array,
            writable: true,
        }
    }

    /// What records its operations.
    pub fn tracer(&self) -> &Tracer {
        &self.tracer
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.map.shape
    }

    /// How many axes it has.
    pub fn ndim(&self) -> usize {
        self.map.shape.len()
    }

    /// How many elements it has.
    pub fn size(&self) -> usize {
        self.map.elements()
    }

    /// The strides in bytes that NumPy's array would have.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The axes from slowest to fastest in a copy made with `order`.
    pub(crate) fn axis_order(&self, order: Order) -> Shape {
        let mut axes: Shape = (0..self.ndim()).collect();
        match order {
            Order::C => {}
            Order::Any | Order::Keep if self.is_contiguous(Order::C) => {}
            Order::Any if !self.is_contiguous(Order::Fortran) => {}
            Order::Fortran | Order::Any => axes.reverse(),
            Order::Keep => axes.sort_by_key(|&axis| -self.strides()[axis].abs()),
        }
        axes
    }

    /// Whether NumPy's array would be gapless in `order`. `Any` and `Keep` accept C's and Fortran's.
    pub fn is_contiguous(&self, order: Order) -> bool {
        if matches!(order, Order::Any | Order::Keep) {
            return self.is_contiguous(Order::C) || self.is_contiguous(Order::Fortran);
        }
        let packed = packed_strides(self.shape(), self.dtype().size(), &self.axis_order(order));
        let fits = |axis: usize| self.shape()[axis] == 1 || self.strides()[axis] == packed[axis];
        self.size() == 0 || (0..self.ndim()).all(fits)
    }

    /// Whether it stands for an array or for a scalar.
    #[doc(hidden)]
    pub fn form(&self) -> Form {
        self.form
    }

    /// Whether it may be assigned to.
    pub fn is_writable(&self) -> bool {
        self.writable && self.form == Form::Array
    }

    /// A view that refuses writes.
    pub fn read_only(self) -> Array {
        Array { writable: false, ..self }
    }

    /// The same array, standing for one that lies in memory with these byte strides.
    #[doc(hidden)]
    pub fn with_strides(self, strides: &[isize]) -> Result<Array> {
        ensure!(strides.len() == self.ndim(), Value, "there must be one stride for each axis");
        Ok(Array { strides: strides.into(), ..self })
    }

    /// A new array, standing for one whose axes from slowest to fastest are `axes`.
    pub(crate) fn laid_out(mut self, axes: &[usize]) -> Array {
        self.strides = packed_strides(self.shape(), self.dtype.size(), axes);
        self
    }

    /// A new array as NumPy returns a result: a scalar if it has no axes.
    pub(crate) fn into_result(mut self) -> Array {
        if self.ndim() == 0 {
            self.form = Form::Scalar;
        }
        self
    }

    /// A copy of the only element, in the given form.
    #[doc(hidden)]
    pub fn item(&self, form: Form) -> Result<Array> {
        ensure!(self.size() == 1, Value, "can only convert an array of size 1 to a Python scalar");
        let element = self.reshape_to(&[])?;
        let dtype =
            if form == Form::Weak { crate::promote::widest(self.dtype) } else { self.dtype };
        Ok(Array { form, ..element.astype(dtype)? })
    }

    pub(crate) fn read(&self) -> Result<ValueId> {
        self.tracer.state().read(self.storage, &self.map)
    }

    /// The view through `map`, which must fit this array.
    pub(crate) fn view(&self, map: &IndexMap) -> Array {
        let (shift, strides) = map.locate(&Region::whole(self.shape()), &self.strides);
        let (tracer, map) = (self.tracer.clone(), self.map.compose(map));
        Array { tracer, map, strides, offset: self.offset + shift, form: Form::Array, ..*self }
    }

    /// The view of another face of this array's elements, with NumPy's `strides` for it.
    pub(crate) fn faced(&self, face: Face, strides: Strides) -> Result<Array> {
        let mut state = self.tracer.state();
        let storage =
            state.linked_storage(Link { parent: self.storage, map: self.map.clone(), face })?;
        let value = state.refresh(storage)?;
        let ArrayType { dtype, shape } = state.graph.ty(value);
        let (tracer, map) = (self.tracer.clone(), IndexMap::identity(shape));
        Ok(Array { tracer, storage, map, dtype: *dtype, strides, ..*self })
    }

    /// NumPy's `real` or `imag`: a view, except for the read-only zeros that a real array gives.
    #[doc(hidden)]
    pub fn part(&self, imaginary: bool) -> Result<Array> {
        match (self.dtype.is_complex(), imaginary) {
            (true, _) => {
                let mut part = self.faced(Face::Part { imaginary }, self.strides.clone())?;
                part.offset += if imaginary { part.dtype.size() as isize } else { 0 };
                Ok(part)
            }
            (false, false) => Ok(self.clone()),
            (false, true) => {
                Ok(Array { form: self.form, ..self.full_like(0, self.dtype)?.read_only() })
            }
        }
    }

    /// This array, or for a scalar a new array that holds it, since nothing aliases a scalar.
    #[doc(hidden)]
    pub fn as_array(&self) -> Result<Array> {
        if self.form == Form::Array { Ok(self.clone()) } else { self.copy() }
    }

    /// A copy in C order. It records nothing, since the graph's values never change.
    pub fn copy(&self) -> Result<Array> {
        let value = self.read()?;
        Ok(Array::fresh(&self.tracer, &mut self.tracer.state(), value))
    }

    /// A copy that is laid out in `order`, as far as views of it can tell.
    pub fn copy_in(&self, order: Order) -> Result<Array> {
        Ok(self.copy()?.laid_out(&self.axis_order(order)))
    }

    /// A converted copy.
    #[track_caller]
    pub fn astype(&self, dtype: DType) -> Result<Array> {
        self.tracer.note_caller();
        let converted = if dtype == self.dtype {
            self.copy()?
        } else {
            self.tracer.emit(Op::Map(Func::Cast(dtype)), &[self])?
        };
        let converted = converted.laid_out(&self.axis_order(Order::Keep));
        Ok(if self.form == Form::Array { converted } else { converted.into_result() })
    }

    /// This array if it has the type already, or else a converted copy.
    pub fn cast(&self, dtype: DType) -> Result<Array> {
        if dtype == self.dtype { Ok(self.clone()) } else { self.astype(dtype) }
    }

    /// The smallest box of this array that holds every write made to its memory.
    #[doc(hidden)]
    pub fn written(&self) -> Result<Option<Region>> {
        let state = self.tracer.state();
        state.ensure_open()?;
        Ok(state.written(self.storage).and_then(|region| self.map.preimage(region)))
    }

    /// A number that two arrays of one trace share exactly when they are views of one allocation.
    #[doc(hidden)]
    pub fn allocation(&self) -> Result<usize> {
        let state = self.tracer.state();
        state.ensure_open()?;
        Ok(state.root(self.storage).index())
    }
}

/// The axes of an elementwise result from slowest to fastest, given operands with its axes.
/// An axis moves ahead of another only if all operands that have an opinion agree.
pub(crate) fn common_axis_order(operands: &[&Array]) -> Shape {
    let step =
        |x: &Array, axis: usize| if x.shape()[axis] > 1 { x.strides()[axis].abs() } else { 0 };
    let is_slower = |axis: usize, other: usize| {
        let pairs = operands.iter().map(|x| (step(x, axis), step(x, other)));
        let opinions = pairs.filter(|&(a, b)| a != 0 && b != 0);
        opinions.map(|(a, b)| a > b).reduce(|a, b| a && b)
    };
    let mut axes: Shape = (0..operands[0].ndim()).collect();
    for from in (0..axes.len()).rev() {
        let mut to = from;
        for later in from + 1..axes.len() {
            match is_slower(axes[later], axes[from]) {
                Some(true) => to = later,
                Some(false) => break,
                None => {}
            }
        }
        axes[from..=to].rotate_left(1);
    }
    axes
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())
    }
}
