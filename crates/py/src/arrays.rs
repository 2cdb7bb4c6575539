//! NumPy arrays as bytes, and the runtime's values as NumPy arrays, with no copy either way.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use partita::Values;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::result_memory;
use crate::trace::descriptor;

/// NumPy 2's `PyArrayObject_fields`, of which the `numpy` crate leaves out the end.
#[repr(C)]
pub(crate) struct Fields {
    pub known: npyffi::PyArrayObject,
    buffer_info: *mut u8,
    pub memory_handler: *mut pyo3::ffi::PyObject,
}

/// Fills `view` for the buffer protocol. It then holds a reference to `owner`.
///
/// # Safety
/// `view` is valid to write, and the bytes at `address` live as long as `owner`.
pub(crate) unsafe fn lend(
    owner: &Bound<'_, PyAny>,
    (address, len): (usize, usize),
    writable: bool,
    view: *mut pyo3::ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    let (data, len) = (ptr::with_exposed_provenance_mut(address), len as isize);
    let read_only = c_int::from(!writable);
    // SAFETY: the caller's promise.
    match unsafe { pyo3::ffi::PyBuffer_FillInfo(view, owner.as_ptr(), data, len, read_only, flags) }
    {
        0 => Ok(()),
        _ => Err(PyErr::fetch(owner.py())),
    }
}

/// Makes `array` keep `owner` alive.
///
/// # Safety
/// `array` is new, and has no base.
pub(crate) unsafe fn with_base<'py>(
    array: Bound<'py, PyUntypedArray>,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = array.py();
    // SAFETY: the caller's promise. NumPy takes over the reference to `owner`.
    match unsafe { PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) }
    {
        0 => Ok(array),
        _ => Err(PyErr::fetch(py)),
    }
}

/// The memory of a gapless array in C order.
///
/// As with NumPy's own routines, a thread that changes the array meanwhile changes the result.
pub(crate) fn bytes_of<'a>(array: &'a Bound<'_, PyUntypedArray>) -> PyResult<&'a [u8]> {
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err("the array must be gapless and in C order"));
    }
    let len = array.len() * array.dtype().itemsize();
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: a gapless array holds this many bytes from its data pointer, and NumPy does not move
    // or free them while someone else has a reference to the array.
    Ok(unsafe {
        let data = (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        std::slice::from_raw_parts(data.cast(), len)
    })
}

/// A writable array that owns `values`.
pub(crate) fn into_array(py: Python<'_>, mut values: Values) -> PyResult<Bound<'_, PyAny>> {
    let mut shape = values.ty().shape.clone();
    let dtype = descriptor(py, values.ty().dtype);
    let data = values.bytes_mut().as_mut_ptr();
    // SAFETY: `data` holds the elements in C order, and lives as long as the array's handler.
    // NumPy takes over the dtype.
    unsafe {
        let handler = result_memory::handler(py, values)?;
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.into_dtype_ptr(),
            shape.len() as _,
            shape.as_mut_ptr().cast(),
            ptr::null_mut(),
            data.cast(),
            npyffi::NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let fields = array.as_ptr().cast::<Fields>();
        (*fields).known.fields.flags |= npyffi::NPY_ARRAY_OWNDATA;
        (*fields).memory_handler = handler.into_ptr();
        Ok(array)
    }
}
