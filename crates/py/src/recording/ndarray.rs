//! The insides of NumPy's array objects, and arrays whose values do not exist yet.
//!
//! A pending array is an `ndarray` object with its final shape and strides, no memory, and for the
//! time being the type `Pending`. When it is filled, that very object gets its memory and its own
//! type back. So every name, attribute and container that holds it then holds a plain array.

use std::ffi::c_int;
use std::hash::Hash;
use std::ptr;
use std::sync::OnceLock;

use numpy::PyArrayDescrMethods;
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use partita_base::{DType, Shape, Strides, dense_strides};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::Object;
use crate::arrays::Fields;
use crate::trace::descriptor;

/// Where every pending array seems to start. Nothing can be mapped there, so a stray read faults.
const NOWHERE: usize = 1 << 62;
/// The same for one whose shape is not final.
const SELECTED: usize = 1 << 61;

unsafe extern "C" fn lend_buffer(
    this: *mut ffi::PyObject,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> c_int {
    // SAFETY: Python holds the GIL, and passes a live object and a view to fill.
    unsafe {
        let py = Python::assume_attached();
        match super::flush::filled(Bound::from_borrowed_ptr(py, this)) {
            Ok(array) => ffi::PyObject_GetBuffer(array.as_ptr(), view, flags),
            Err(error) => {
                error.restore(py);
                -1
            }
        }
    }
}

/// The type of an array until it is filled. Python gives it methods that fill it first.
///
/// It is made by hand because the garbage collector must not know it: an array has no room for the
/// header that the collector would write to.
pub(super) fn pending_type(py: Python<'_>) -> PyResult<&Object<'_>> {
    static TYPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let buffer = ffi::PyType_Slot { slot: ffi::Py_bf_getbuffer, pfunc: lend_buffer as *mut _ };
        let mut slots = [buffer, ffi::PyType_Slot::default()];
        let mut spec = ffi::PyType_Spec {
            name: c"partita._native.Pending".as_ptr(),
            basicsize: size_of::<ffi::PyObject>() as c_int,
            itemsize: 0,
            flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION) as _,
            slots: slots.as_mut_ptr(),
        };
        // SAFETY: the specification is whole, and Python copies what it keeps of it but the name.
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&raw mut spec)) }
    };
    Ok(TYPE.get_or_try_init(py, || make().map(Bound::unbind))?.bind(py))
}

/// The addresses of the types that every operand is compared with.
struct Types {
    array: usize,
    pending: usize,
    scalars: [usize; DType::ALL.len()],
}

#[inline]
fn types(py: Python<'_>) -> &'static Types {
    static TYPES: OnceLock<Types> = OnceLock::new();
    #[cold]
    fn find(py: Python<'_>) -> &'static Types {
        let found = Types {
            // SAFETY: NumPy's table of types has this entry.
            array: unsafe { npyffi::get_type_object(py, NpyTypes::PyArray_Type) }
                .expose_provenance(),
            pending: pending_type(py).expect("the module has made it").as_ptr().expose_provenance(),
            scalars: DType::ALL.map(|dtype| descriptor(py, dtype).typeobj().as_ptr().addr()),
        };
        TYPES.get_or_init(|| found)
    }
    TYPES.get().unwrap_or_else(|| find(py))
}

/// The type of a NumPy scalar that a graph can hold.
pub(crate) fn scalar_type(object: &Object<'_>) -> Option<DType> {
    let kind = object.get_type_ptr().addr();
    types(object.py()).scalars.iter().rposition(|&known| known == kind).map(|at| DType::ALL[at])
}

/// How an array's elements lie in memory.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub dtype: DType,
    pub shape: Shape,
    /// Zero along axes of length 1, where NumPy's are arbitrary.
    pub strides: Strides,
}

impl Clone for Layout {
    /// The derived one copies the axes item by item.
    fn clone(&self) -> Layout {
        let (shape, strides) = (Shape::from_slice(&self.shape), Strides::from_slice(&self.strides));
        Layout { dtype: self.dtype, shape, strides }
    }
}

impl Layout {
    pub(super) fn new(dtype: DType, shape: &[usize], strides: &[isize]) -> Layout {
        let mut strides = Strides::from_slice(strides);
        strides.iter_mut().zip(shape).filter(|(_, len)| **len <= 1).for_each(|(by, _)| *by = 0);
        Layout { dtype, shape: Shape::from_slice(shape), strides }
    }

    /// In C order.
    pub(super) fn dense(dtype: DType, shape: &[usize]) -> Layout {
        let in_bytes = |by: &isize| by * dtype.size() as isize;
        Layout::new(dtype, shape, &dense_strides(shape).iter().map(in_bytes).collect::<Strides>())
    }

    pub(super) fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// The same memory in C order and without axes of length 1, if it has no gaps.
    pub(super) fn in_memory_order(&self) -> Option<Layout> {
        let mut order: Shape = (0..self.shape.len()).filter(|&at| self.shape[at] != 1).collect();
        order.sort_by_key(|&axis| -self.strides[axis]);
        let mut expected = self.dtype.size() as isize;
        for &axis in order.iter().rev() {
            if self.strides[axis] != expected {
                return None;
            }
            expected *= self.shape[axis] as isize;
        }
        Some(Layout {
            dtype: self.dtype,
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
        })
    }

    /// The strides that NumPy would give the axes of length 1, so that `strides` reads as usual.
    fn full_strides(&self) -> Strides {
        let mut strides = Strides::from_slice(&self.strides);
        let mut next = self.dtype.size() as isize;
        for (stride, &len) in strides.iter_mut().zip(&self.shape).rev() {
            *stride = if len > 1 { *stride } else { next };
            next = *stride * len as isize;
        }
        strides
    }
}

/// An `ndarray` that is of no subclass, or a pending array.
#[derive(Clone, Copy)]
pub(crate) struct Array<'a, 'py>(pub Borrowed<'a, 'py, PyAny>);

impl<'a, 'py> Array<'a, 'py> {
    pub(crate) fn of(object: &'a Object<'py>) -> Option<Array<'a, 'py>> {
        let (kind, types) = (object.get_type_ptr().addr(), types(object.py()));
        (kind == types.array || kind == types.pending).then(|| Array(object.as_borrowed()))
    }

    /// For an object that [`Array::of`] has accepted before.
    pub(super) fn known(py: Python<'py>, object: &'a Py<PyAny>) -> Array<'a, 'py> {
        Array(object.bind_borrowed(py))
    }

    fn raw(self) -> *mut Fields {
        self.0.as_ptr().cast()
    }

    fn fields(self) -> &'a npyffi::PyArrayObject_fields {
        // SAFETY: the object was allocated as an array, and the GIL keeps it unchanged.
        unsafe { &(*self.raw()).known.fields }
    }

    pub(super) fn identity(self) -> usize {
        self.0.as_ptr().addr()
    }

    pub(crate) fn references(self) -> usize {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_REFCNT(self.0.as_ptr()) as usize }
    }

    pub(crate) fn is_pending(self) -> bool {
        self.0.get_type_ptr().addr() == types(self.0.py()).pending
    }

    pub(super) fn is_selection(self) -> bool {
        self.address() == SELECTED
    }

    pub(crate) fn address(self) -> usize {
        self.fields().data.expose_provenance()
    }

    fn axes<T>(self, list: *const T) -> &'a [T] {
        match self.fields().nd {
            0 => &[],
            // SAFETY: an array's lengths and strides have an entry for each axis.
            count => unsafe { std::slice::from_raw_parts(list, count as usize) },
        }
    }

    pub(crate) fn shape(self) -> &'a [usize] {
        self.axes(self.fields().dimensions.cast())
    }

    pub(crate) fn elements(self) -> usize {
        self.shape().iter().product()
    }

    fn has_flag(self, flag: c_int) -> bool {
        self.fields().flags & flag != 0
    }

    pub(crate) fn is_writable(self) -> bool {
        self.has_flag(npyffi::NPY_ARRAY_WRITEABLE)
    }

    pub(crate) fn owns_memory(self) -> bool {
        self.has_flag(npyffi::NPY_ARRAY_OWNDATA)
    }

    fn description(self) -> &'a npyffi::PyArray_Descr_fields {
        // SAFETY: an array keeps its dtype alive.
        unsafe { &(*self.fields().descr).fields }
    }

    /// Whether its elements are plain numbers, so that using them runs no Python code.
    pub(crate) fn holds_numbers(self) -> bool {
        b"biufc".contains(&(self.description().kind as u8))
    }

    /// In bytes.
    pub(crate) fn strides(self) -> &'a [isize] {
        self.axes(self.fields().strides)
    }

    /// Its layout, if a graph can hold its elements as they are.
    pub(super) fn layout(self) -> Option<Layout> {
        self.dtype().map(|dtype| Layout::new(dtype, self.shape(), self.strides()))
    }

    /// The type of its elements, if they are aligned and in this machine's byte order.
    pub(crate) fn dtype(self) -> Option<DType> {
        use DType::*;
        let by_number = [Bool, I8, U8, I16, U16, I32, U32, I64, U64];
        let dtype = match self.description().type_num {
            number @ 0..9 => by_number[number as usize],
            11 => F32,
            12 => F64,
            14 => C64,
            15 => C128,
            _ => return None,
        };
        let is_native = b"=|".contains(&(self.description().byteorder as u8));
        let is_usable = is_native && self.has_flag(npyffi::NPY_ARRAY_ALIGNED);
        is_usable.then_some(dtype)
    }

    /// The addresses between which all its elements lie.
    pub(super) fn extent(self) -> std::ops::Range<usize> {
        let reach = self.shape().iter().zip(self.strides());
        let reach = reach.map(|(&len, stride)| (len.max(1) as isize - 1) * stride);
        let (low, high) = reach.fold((0, 0), |(low, high), by| (low + by.min(0), high + by.max(0)));
        // No element of a number is wider than this.
        self.address().wrapping_add_signed(low)..self.address() + high as usize + 32
    }

    /// The array of which this is a view, or else itself.
    pub(super) fn root(mut self) -> Array<'a, 'py> {
        // SAFETY: an array keeps its base alive.
        while let Some(base) = unsafe { Borrowed::from_ptr_or_opt(self.0.py(), self.fields().base) }
            && Array::of(&base).is_some()
            && !self.owns_memory()
        {
            self = Array(base);
        }
        self
    }

    fn set_type(self, kind: usize) {
        // SAFETY: neither type has collector headers or slots beyond an array's, both live as long
        // as the module, and whoever makes an array pending holds it until it is an array again.
        unsafe { (*self.0.as_ptr()).ob_type = ptr::with_exposed_provenance_mut(kind) };
    }

    /// The caller must hold a reference until [`Array::stop_pending`].
    pub(super) fn start_pending(self) {
        self.set_type(types(self.0.py()).pending);
    }

    /// Unless it has been given memory, nothing but its release may follow.
    pub(super) fn stop_pending(self) {
        self.set_type(types(self.0.py()).array);
    }

    /// Shows NumPy a plain array. `action` must not touch its elements or let go of the GIL.
    pub(super) fn unmasked<T>(self, action: impl FnOnce() -> T) -> T {
        let was_pending = self.is_pending();
        self.stop_pending();
        let result = action();
        if was_pending {
            self.start_pending();
        }
        result
    }

    /// A view of this array's memory, which is pending if the array is.
    pub(super) fn view(
        self,
        offset: isize,
        layout: &Layout,
        writable: bool,
    ) -> PyResult<Object<'py>> {
        let py = self.0.py();
        let view = new(py, layout, self.address().wrapping_add_signed(offset), writable)?;
        // SAFETY: the view is new and has no base; NumPy releases this reference with it.
        unsafe {
            (*Array(view.as_borrowed()).raw()).known.fields.base = self.0.to_owned().into_ptr()
        };
        Ok(view)
    }

    /// Moves the memory of `donor`, which nobody else holds, to this pending array and its views.
    pub(super) fn fill(self, donor: Object<'py>, views: &[Py<PyAny>]) {
        let (to, from) = (self.raw(), Array(donor.as_borrowed()).raw());
        // SAFETY: both are arrays of the same bytes, and the donor gives up whatever it owned.
        unsafe {
            let (own, theirs) = (&mut (*to).known.fields, &mut (*from).known.fields);
            if own.data.addr() == SELECTED {
                take_axes(own, theirs);
            }
            own.data = theirs.data;
            own.flags |= theirs.flags & npyffi::NPY_ARRAY_OWNDATA;
            theirs.flags &= !npyffi::NPY_ARRAY_OWNDATA;
            std::mem::swap(&mut own.base, &mut theirs.base);
            std::mem::swap(&mut (*to).memory_handler, &mut (*from).memory_handler);
        }
        for view in views.iter().map(|view| Array::known(donor.py(), view)) {
            let address = self.address() + (view.address() - NOWHERE);
            // SAFETY: the view lies inside the memory that its base now has.
            unsafe { (*view.raw()).known.fields.data = ptr::with_exposed_provenance_mut(address) };
            view.stop_pending();
        }
        self.stop_pending();
    }

    /// Makes a selection, whose mask has so many `axes`, a pending array of `count` rows in C order.
    /// Gives its layout in memory order.
    pub(super) fn give_length(self, axes: usize, count: usize) -> PyResult<Layout> {
        let shape = [&[count], &self.shape()[axes..]].concat();
        let layout = Layout::dense(self.dtype().expect("a graph has held it"), &shape);
        let model = hollow(self.0.py(), &layout, false)?;
        // SAFETY: neither array has memory, and nobody else holds the model.
        unsafe {
            let own = &mut (*self.raw()).known.fields;
            take_axes(own, &mut (*Array(model.as_borrowed()).raw()).known.fields);
            own.data = ptr::with_exposed_provenance_mut(NOWHERE);
        }
        Ok(layout.in_memory_order().unwrap_or(layout))
    }

    /// The reverse of [`Array::fill`], for an array that owns its memory and has no other views.
    /// Gives an array of `frame` that owns the memory now.
    pub(super) fn empty(self, frame: &Layout, views: &[Py<PyAny>]) -> PyResult<Object<'py>> {
        let (py, heir) = (self.0.py(), hollow(self.0.py(), frame, false)?);
        for view in views.iter().map(|view| Array::known(py, view)) {
            let address = NOWHERE + (view.address() - self.address());
            // SAFETY: a pending view's elements are never touched.
            unsafe { (*view.raw()).known.fields.data = ptr::with_exposed_provenance_mut(address) };
            view.start_pending();
        }
        let (from, to) = (self.raw(), Array(heir.as_borrowed()).raw());
        // SAFETY: both are arrays of the same bytes, and only the heir will free the memory.
        unsafe {
            let (own, theirs) = (&mut (*from).known.fields, &mut (*to).known.fields);
            std::mem::swap(&mut own.data, &mut theirs.data);
            own.flags &= !npyffi::NPY_ARRAY_OWNDATA;
            theirs.flags |= npyffi::NPY_ARRAY_OWNDATA;
            std::mem::swap(&mut (*to).memory_handler, &mut (*from).memory_handler);
        }
        self.start_pending();
        Ok(heir)
    }

    pub(super) fn is_view_of(self, root: Array) -> bool {
        self.fields().base == root.0.as_ptr()
    }

    /// A pending array could not unlink them.
    pub(super) fn has_weak_references(self) -> bool {
        !self.fields().weakreflist.is_null()
    }

    pub(super) fn has_base(self) -> bool {
        !self.fields().base.is_null()
    }

    /// Whether no other array can see its memory.
    pub(super) fn is_unshared(self) -> bool {
        let root = self.root();
        let is_only_view = self.fields().base == root.0.as_ptr() && root.references() == 1;
        self.references() == 1 && root.owns_memory() && (self.owns_memory() || is_only_view)
    }

    /// `self[...] = source`.
    pub(super) fn copy_from(self, source: Array<'_, 'py>) -> PyResult<()> {
        let py = self.0.py();
        // SAFETY: both are arrays with memory.
        match unsafe { PY_ARRAY_API.PyArray_CopyInto(py, self.raw().cast(), source.raw().cast()) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// Swaps the shapes and strides of two arrays, and copies the flags that follow from those.
fn take_axes(own: &mut npyffi::PyArrayObject_fields, theirs: &mut npyffi::PyArrayObject_fields) {
    std::mem::swap(&mut own.nd, &mut theirs.nd);
    std::mem::swap(&mut own.dimensions, &mut theirs.dimensions);
    std::mem::swap(&mut own.strides, &mut theirs.strides);
    own.flags = theirs.flags;
}

/// An array over the memory at `address`, or over new memory if that is zero.
fn new<'py>(
    py: Python<'py>,
    layout: &Layout,
    address: usize,
    writable: bool,
) -> PyResult<Object<'py>> {
    let mut strides = layout.full_strides();
    // SAFETY: NumPy takes over the dtype, copies the axes, and does not touch the memory.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, layout.dtype).into_dtype_ptr(),
            layout.shape.len() as c_int,
            layout.shape.as_ptr().cast_mut().cast(),
            strides.as_mut_ptr(),
            ptr::with_exposed_provenance_mut(address),
            if writable && address != 0 { npyffi::NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}

/// An array with no memory. The caller makes it pending.
pub(super) fn hollow<'py>(
    py: Python<'py>,
    layout: &Layout,
    is_selection: bool,
) -> PyResult<Object<'py>> {
    new(py, layout, if is_selection { SELECTED } else { NOWHERE }, true)
}

/// A copy of an array with a layout that has no gaps.
pub(super) fn copy_as<'py>(source: Array<'_, 'py>, layout: &Layout) -> PyResult<Object<'py>> {
    let copy = new(source.0.py(), layout, 0, true)?;
    Array(copy.as_borrowed()).copy_from(source)?;
    Ok(copy)
}
