//! What compiled code calls to index Python's lists and strings.

use partita_base::DType;
use partita_loops::{Item, Objects};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList};

use super::Object;
use super::boxing::numpy_scalar;
use super::values::small_int;
use crate::recording::scalar_type;

/// Each is given the address of a live object of the right type, while its thread holds the GIL.
pub(super) static OBJECTS: Objects = Objects { length, item, set_item, append, character };

fn pointer(address: usize) -> *mut ffi::PyObject {
    std::ptr::with_exposed_provenance_mut(address)
}

unsafe extern "C" fn length(list: usize) -> i64 {
    // SAFETY: see `OBJECTS`.
    unsafe { ffi::Py_SIZE(pointer(list)) as i64 }
}

/// The item, which the list keeps alive, and its position.
unsafe fn inside<'py>(list: usize, index: i64) -> Option<(Borrowed<'py, 'py, PyAny>, isize)> {
    // SAFETY: see `OBJECTS`. The position is inside the list.
    unsafe {
        let len = length(list);
        let position = Some(if index < 0 { index + len } else { index })
            .filter(|it| (0..len).contains(it))? as isize;
        Some((
            Borrowed::from_ptr(
                Python::assume_attached(),
                ffi::PyList_GetItem(pointer(list), position),
            ),
            position,
        ))
    }
}

unsafe extern "C" fn item(list: usize, index: i64, wanted: u64, word: &mut u64) -> Item {
    // SAFETY: see `OBJECTS`.
    let Some((item, _)) = (unsafe { inside(list, index) }) else { return Item::Other };
    // SAFETY: it is only asked of a `float`, or of NumPy's subclass of that.
    let double = || unsafe { ffi::PyFloat_AsDouble(item.as_ptr()) }.to_bits();
    let kind;
    (kind, *word) = if item.is_exact_instance_of::<PyFloat>() {
        (Item::Float, double())
    } else if let Some(value) = small_int(&item) {
        (Item::Int, value as u64)
    } else if item.is_exact_instance_of::<PyList>() && wanted >> Item::List as u64 & 1 == 1 {
        (Item::List, item.to_owned().into_ptr().expose_provenance() as u64)
    } else if let Ok(flag) = item.cast_exact::<PyBool>() {
        (Item::Bool, flag.is_true().into())
    } else if scalar_type(&item) == Some(DType::F64) {
        (Item::NumPyFloat, double())
    } else {
        (Item::Other, 0)
    };
    kind
}

fn number(py: Python<'_>, kind: Item, word: u64) -> Option<Object<'_>> {
    match kind {
        // A list finds a NaN by its identity, which only the host can restore.
        Item::Float if f64::from_bits(word).is_nan() => None,
        Item::Float => Some(PyFloat::new(py, f64::from_bits(word)).into_any()),
        Item::Int => Some(PyInt::new(py, word as i64).into_any()),
        Item::Bool => Some(PyBool::new(py, word != 0).to_owned().into_any()),
        Item::NumPyFloat => numpy_scalar(py, DType::F64, &[word]).ok(),
        Item::List | Item::Other => None,
    }
}

unsafe extern "C" fn set_item(list: usize, index: i64, kind: Item, word: u64) -> u64 {
    // SAFETY: see `OBJECTS`. The list takes over the reference.
    unsafe {
        let Some((old, position)) = inside(list, index) else { return 0 };
        let new = number(old.py(), kind, word);
        new.is_some_and(|it| ffi::PyList_SetItem(pointer(list), position, it.into_ptr()) == 0)
            .into()
    }
}

unsafe extern "C" fn append(list: usize, kind: Item, word: u64) -> u64 {
    // SAFETY: see `OBJECTS`.
    let list = unsafe {
        Borrowed::from_ptr(Python::assume_attached(), pointer(list)).cast_unchecked::<PyList>()
    };
    number(list.py(), kind, word).is_some_and(|it| list.append(it).is_ok()).into()
}

unsafe extern "C" fn character(text: usize, position: i64) -> i64 {
    // SAFETY: see `OBJECTS`.
    unsafe { ffi::PyUnicode_ReadChar(pointer(text), position as isize).into() }
}
