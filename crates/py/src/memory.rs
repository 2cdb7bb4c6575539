//! Arrays of any numeric type over memory that the dictionary or the pool holds.

use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use partita::dict::{Bytes, ElementType, Layout};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::arrays::{lend, with_base};

/// Copies longer than this let other Python threads run.
const LONG_COPY_BYTES: usize = 1 << 20;

/// Lends bytes to Python. Only those that were fetched, and so are nobody else's, are writable.
#[pyclass(frozen, module = "partita._native")]
pub struct Memory {
    bytes: Bytes,
    address: usize,
    len: usize,
}

impl Memory {
    pub fn new(mut bytes: Bytes) -> Memory {
        let len = bytes.len();
        let address = match &mut bytes {
            Bytes::Shared(shared) => shared.as_ptr().expose_provenance(),
            Bytes::Fetched(fetched) => fetched.as_mut_ptr().expose_provenance(),
        };
        Memory { bytes, address, len }
    }

    fn is_writable(&self) -> bool {
        matches!(self.bytes, Bytes::Fetched(_))
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let memory = this.get();
        // SAFETY: Python passes a view to fill, and `this` keeps its bytes.
        unsafe {
            lend(this.as_any(), (memory.address, memory.len), memory.is_writable(), view, flags)
        }
    }
}

/// A gapless array, whose bytes can be used without the GIL.
///
/// As with NumPy's own routines, a thread that changes the array meanwhile changes the result.
pub(crate) struct Pinned {
    _array: Py<PyUntypedArray>,
    address: usize,
    len: usize,
    is_writable: bool,
}

impl Pinned {
    pub(crate) fn new(array: &Bound<'_, PyUntypedArray>) -> PyResult<Pinned> {
        if !array.is_contiguous() || array.dtype().has_object() {
            return Err(PyValueError::new_err("the array must be numeric and have no gaps"));
        }
        // SAFETY: the array is alive.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let len = array.len() * array.dtype().itemsize();
        let data = if len == 0 { ptr::dangling_mut() } else { fields.data };
        let is_writable = fields.flags & npyffi::NPY_ARRAY_WRITEABLE != 0;
        Ok(Pinned {
            _array: array.clone().unbind(),
            address: data.expose_provenance(),
            len,
            is_writable,
        })
    }

    pub(crate) fn bytes_mut(&mut self) -> PyResult<&mut [u8]> {
        if !self.is_writable {
            return Err(PyValueError::new_err("the array is read-only"));
        }
        // SAFETY: as for `as_ref`, and NumPy allows the write.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address), self.len)
        })
    }
}

impl AsRef<[u8]> for Pinned {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a gapless array holds this many bytes from its data pointer, and NumPy does not
        // move or free them while we have a reference to the array.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }
}

/// The layout of a gapless array.
pub(crate) fn layout_of(array: &Bound<'_, PyUntypedArray>) -> PyResult<Layout> {
    let dtype = array.dtype();
    if !b"biufc".contains(&dtype.kind()) {
        return Err(PyTypeError::new_err(format!("the dtype {dtype} is not numeric")));
    }
    let swapped = dtype.is_native_byteorder() == Some(false);
    let element = ElementType { kind: dtype.kind(), size: dtype.itemsize() as u8, swapped };
    Ok(Layout { element, shape: array.shape().to_vec(), fortran: !array.is_c_contiguous() })
}

pub(crate) fn dtype_of(py: Python<'_>, element: ElementType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: Mutex<Vec<(ElementType, Py<PyArrayDescr>)>> = Mutex::new(Vec::new());
    if let Ok(known) = KNOWN.try_lock()
        && let Some((_, dtype)) = known.iter().find(|known| known.0 == element)
    {
        return Ok(dtype.bind(py).clone());
    }
    let order = match element.swapped {
        false => '=',
        true if cfg!(target_endian = "little") => '>',
        true => '<',
    };
    let dtype = PyArrayDescr::new(py, format!("{order}{}{}", element.kind as char, element.size))?;
    if let Ok(mut known) = KNOWN.try_lock() {
        known.push((element, dtype.clone().unbind()));
    }
    Ok(dtype)
}

/// An array over `data`, or over new memory if that is null.
///
/// # Safety
/// `data` must hold the layout's bytes for as long as the array, or any view of it, is used.
pub(crate) unsafe fn array_at<'py>(
    py: Python<'py>,
    layout: &Layout,
    data: *mut u8,
    writable: bool,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let mut flags = if layout.fortran { npyffi::NPY_ARRAY_F_CONTIGUOUS } else { 0 };
    if writable && !data.is_null() {
        flags |= npyffi::NPY_ARRAY_WRITEABLE;
    }
    // SAFETY: the caller's promise. NumPy only reads the shape, and takes over the dtype.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype_of(py, layout.element)?.into_dtype_ptr(),
            layout.shape.len() as _,
            layout.shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// A new array with these bytes.
pub(crate) fn copied<'py>(
    py: Python<'py>,
    layout: &Layout,
    bytes: &[u8],
) -> PyResult<Bound<'py, PyUntypedArray>> {
    // SAFETY: NumPy allocates the memory.
    let array = unsafe { array_at(py, layout, ptr::null_mut(), true)? };
    let mut pinned = Pinned::new(&array)?;
    let into = pinned.bytes_mut()?;
    if bytes.len() > LONG_COPY_BYTES {
        py.detach(|| into.copy_from_slice(bytes));
    } else {
        into.copy_from_slice(bytes);
    }
    Ok(array)
}

/// An array that keeps these bytes alive.
pub(crate) fn wrapped<'py>(
    py: Python<'py>,
    layout: &Layout,
    bytes: Bytes,
    writable: bool,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    assert_eq!(layout.bytes(), bytes.len());
    let owner = Bound::new(py, Memory::new(bytes))?;
    let data = ptr::with_exposed_provenance_mut(owner.get().address);
    // SAFETY: the bytes live as long as `owner`, which becomes the new array's base.
    unsafe {
        let array = array_at(py, layout, data, writable && owner.get().is_writable())?;
        with_base(array, owner.into_any())
    }
}
