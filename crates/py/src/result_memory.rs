//! Lets an array own the runtime's memory as it would NumPy's, so that it has no `base` and can be
//! resized.

use std::ffi::{CStr, c_void};

use partita::Values;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

const NAME: &CStr = c"mem_handler";

/// NumPy's `PyDataMem_Handler`, and then the memory that it looks after.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: *mut Handler,
    allocate: unsafe extern "C" fn(*mut Handler, usize) -> *mut c_void,
    allocate_zeros: unsafe extern "C" fn(*mut Handler, usize, usize) -> *mut c_void,
    reallocate: unsafe extern "C" fn(*mut Handler, *mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut Handler, *mut c_void, usize),
    values: Option<Values>,
}

unsafe extern "C" fn allocate(_: *mut Handler, size: usize) -> *mut c_void {
    // SAFETY: any size is allowed.
    unsafe { libc::malloc(size) }
}

unsafe extern "C" fn allocate_zeros(_: *mut Handler, count: usize, size: usize) -> *mut c_void {
    // SAFETY: any size is allowed.
    unsafe { libc::calloc(count, size) }
}

unsafe extern "C" fn reallocate(this: *mut Handler, old: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: NumPy passes the handler's context, and memory that came from this handler.
    unsafe {
        let values = (*this).values.as_ref().filter(|it| it.bytes().as_ptr() == old.cast());
        let Some(values) = values else { return libc::realloc(old, size) };
        let new = libc::malloc(size);
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, size.min(values.bytes().len()));
            (*this).values = None;
        }
        new
    }
}

unsafe extern "C" fn free(this: *mut Handler, memory: *mut c_void, _size: usize) {
    // SAFETY: as above.
    unsafe {
        if (*this).values.take_if(|it| it.bytes().as_ptr() == memory.cast()).is_none() {
            libc::free(memory);
        }
    }
}

unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: the capsule holds the box that `handler` gave it.
    drop(unsafe {
        Box::from_raw(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast::<Handler>())
    });
}

/// The memory handler for an array whose data are the bytes of `values`.
pub(crate) fn handler(py: Python<'_>, values: Values) -> PyResult<Bound<'_, PyAny>> {
    new_handler(py, Some(values))
}

/// The one for arrays whose data come from C's allocator.
pub(crate) fn c_allocator(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    static SHARED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(SHARED.get_or_try_init(py, || new_handler(py, None).map(Bound::unbind))?.bind(py).clone())
}

fn new_handler(py: Python<'_>, values: Option<Values>) -> PyResult<Bound<'_, PyAny>> {
    let mut name = [0; 127];
    name[..7].copy_from_slice(b"partita");
    let context = std::ptr::null_mut();
    let handler =
        Handler { name, version: 1, context, allocate, allocate_zeros, reallocate, free, values };
    let handler = Box::into_raw(Box::new(handler));
    // SAFETY: the box is new, and the capsule owns it from here on.
    unsafe {
        (*handler).context = handler;
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(handler.cast(), NAME.as_ptr(), Some(destroy)),
        )
    }
}
