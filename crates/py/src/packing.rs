//! The kernels whose results have a length that their data decides, on NumPy's arrays.
//!
//! Each function gives `None` for rows that lie in a way that the kernels do not take.

use numpy::{
    PyArray1, PyArrayDescr, PyArrayDescrMethods, PyArrayMethods, PyReadonlyArray1,
    PyReadwriteArray1, PyUntypedArray, PyUntypedArrayMethods,
};
use partita::{ArrayType, DType, Values};
use partita_packing::{Counted, Keys, Repeats, Rows};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::arrays::{bytes_of, into_array};
use crate::recording::Array;
use crate::trace::descriptor;

/// A larger result gets the memory that the runtime keeps, since fresh pages cost more than packing.
const RECYCLED_BYTES: usize = 4 << 20;

type NumpyArray<'py> = Bound<'py, PyUntypedArray>;

/// The address and the extent of an array's `count` rows of numbers.
fn span_of_rows(array: &NumpyArray, count: usize) -> Option<Rows<(*mut u8, usize)>> {
    let own = Array::of(array.as_any()).filter(|it| it.holds_numbers())?;
    let mut width = array.dtype().itemsize();
    for (&len, &stride) in own.shape().iter().zip(own.strides()).skip(1).rev() {
        (len == 1 || stride == width as isize).then_some(())?;
        width *= len;
    }
    (own.shape().first() == Some(&count) && own.elements() > 0).then_some(())?;
    let stride = if count == 1 { width } else { usize::try_from(own.strides()[0]).ok()? };
    let start = std::ptr::with_exposed_provenance_mut(own.address());
    (stride >= width).then(|| Rows { bytes: (start, (count - 1) * stride + width), stride, width })
}

fn rows<'a>(array: &'a NumpyArray, count: usize) -> Option<Rows<&'a [u8]>> {
    let Rows { bytes: (start, len), stride, width } = span_of_rows(array, count)?;
    // SAFETY: the bytes lie between an array's first and last elements, and it keeps them alive.
    Some(Rows { bytes: unsafe { std::slice::from_raw_parts(start, len) }, stride, width })
}

/// # Safety
/// No other slice of the array's memory is in use meanwhile.
#[expect(clippy::mut_from_ref, reason = "the elements are not behind that reference")]
unsafe fn rows_mut<'a>(array: &'a NumpyArray, count: usize) -> Option<Rows<&'a mut [u8]>> {
    Array::of(array.as_any()).filter(|it| it.is_writable())?;
    let Rows { bytes: (start, len), stride, width } = span_of_rows(array, count)?;
    // SAFETY: as in `rows`, with the caller's promise.
    Some(Rows { bytes: unsafe { std::slice::from_raw_parts_mut(start, len) }, stride, width })
}

/// A new array with `count` rows like those of `like`, which `fill` is given without the GIL.
fn new_rows<'py>(
    like: &NumpyArray<'py>,
    count: usize,
    fill: impl FnOnce(&mut [u8]) + Send,
) -> PyResult<NumpyArray<'py>> {
    let shape = [&[count], &like.shape()[1..]].concat();
    let result: NumpyArray = empty(&shape, like.dtype())?.cast_into()?;
    // SAFETY: the array is new.
    if let Some(Rows { bytes, .. }) = unsafe { rows_mut(&result, count) } {
        like.py().detach(|| fill(bytes));
    }
    Ok(result)
}

/// An array in C order whose elements are arbitrary.
fn empty<'py>(shape: &[usize], dtype: Bound<'py, PyArrayDescr>) -> PyResult<Bound<'py, PyAny>> {
    static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = dtype.py();
    let bytes = shape.iter().fold(dtype.itemsize(), |bytes, &len| bytes.saturating_mul(len));
    if bytes >= RECYCLED_BYTES
        && let Some(ours) = DType::ALL.into_iter().find(|&it| descriptor(py, it).is(&dtype))
        && let Ok(values) = Values::new(&ArrayType::new(ours, shape))
    {
        return into_array(py, values);
    }
    FUNCTION.import(py, "numpy", "empty")?.call1((shape, dtype))
}

/// `array[mask]`.
#[pyfunction]
fn compress<'py>(
    array: &NumpyArray<'py>,
    mask: &NumpyArray<'py>,
    cores: usize,
) -> PyResult<Option<NumpyArray<'py>>> {
    let mask = bytes_of(mask)?;
    let Some(rows) = rows(array, mask.len()) else { return Ok(None) };
    let counted = array.py().detach(|| Counted::new(mask, rows.width, cores));
    new_rows(array, counted.total(), |packed| counted.compress(rows, packed)).map(Some)
}

/// `array[mask] = values`, unless they are too few or too many, or memory is shared. Says if it has.
#[pyfunction]
fn expand(
    array: &NumpyArray,
    mask: &NumpyArray,
    values: &NumpyArray,
    cores: usize,
) -> PyResult<bool> {
    let (mask, values) = (bytes_of(mask)?, bytes_of(values)?);
    let target = rows(array, mask.len()).map(|rows| rows.bytes.as_ptr_range());
    let is_apart = |other: &[u8]| {
        let other = other.as_ptr_range();
        target.as_ref().is_some_and(|own| own.end <= other.start || other.end <= own.start)
    };
    if !(is_apart(mask) && is_apart(values)) {
        return Ok(false);
    }
    // SAFETY: the other two slices lie elsewhere.
    let Some(rows) = (unsafe { rows_mut(array, mask.len()) }) else { return Ok(false) };
    Ok(array.py().detach(|| {
        let counted = Counted::new(mask, rows.width, cores);
        (counted.total() * rows.width == values.len())
            .then(|| counted.expand(rows, values))
            .is_some()
    }))
}

/// The indices of one true element after another, for the part from `first` on of a mask of `shape`.
#[pyfunction]
fn positions<'py>(
    mask: &NumpyArray<'py>,
    shape: Vec<usize>,
    first: usize,
    cores: usize,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    if shape.is_empty() || shape.contains(&0) {
        return Err(PyValueError::new_err("the mask must have axes and elements"));
    }
    let (py, mask) = (mask.py(), bytes_of(mask)?);
    let counted = py.detach(|| Counted::new(mask, 4 * shape.len(), cores));
    let table = empty(&[counted.total() * shape.len()], descriptor(py, DType::I64))?;
    let table = table.cast_into::<PyArray1<i64>>()?;
    let mut borrowed = table.try_readwrite()?;
    let indices = borrowed.as_slice_mut()?;
    py.detach(|| counted.positions(&shape, first, indices));
    drop(borrowed);
    Ok(table)
}

/// `np.repeat(array, counts, 0)`, unless a count is negative or absurdly large.
#[pyfunction]
fn repeat<'py>(
    array: &NumpyArray<'py>,
    counts: PyReadonlyArray1<'py, i64>,
    cores: usize,
) -> PyResult<Option<NumpyArray<'py>>> {
    let counts = counts.as_slice()?;
    let Some(rows) = rows(array, counts.len()) else { return Ok(None) };
    let repeats = array.py().detach(|| Repeats::new(counts, rows.width, cores));
    repeats.map(|it| new_rows(array, it.total(), |result| it.fill(rows, result))).transpose()
}

fn keys<'a>(array: &'a NumpyArray, least: i128) -> PyResult<Keys<'a>> {
    Ok(Keys { bytes: bytes_of(array)?, width: array.dtype().itemsize(), least: least as u64 })
}

/// Counts integers in a table that starts at `least`.
#[pyfunction]
fn tally(array: &NumpyArray, least: i128, mut table: PyReadwriteArray1<i64>) -> PyResult<()> {
    let (keys, table) = (keys(array, least)?, table.as_slice_mut()?);
    array.py().detach(|| keys.count(table));
    Ok(())
}

/// Enters the first position of each integer, counted from `start`, in such a table.
#[pyfunction]
fn find_first(
    array: &NumpyArray,
    least: i128,
    start: i64,
    mut table: PyReadwriteArray1<i64>,
) -> PyResult<()> {
    let (keys, table) = (keys(array, least)?, table.as_slice_mut()?);
    array.py().detach(|| keys.find_first(start, table));
    Ok(())
}

/// `found[:] = table[array - least]`.
#[pyfunction]
fn look_up(
    array: &NumpyArray,
    least: i128,
    table: PyReadonlyArray1<i64>,
    mut found: PyReadwriteArray1<i64>,
) -> PyResult<()> {
    let (keys, table, found) = (keys(array, least)?, table.as_slice()?, found.as_slice_mut()?);
    array.py().detach(|| keys.look_up(table, found));
    Ok(())
}

/// `list(map(function, items))` with a thread for each, for a function that gives up the GIL.
#[pyfunction]
fn side_by_side(
    py: Python<'_>,
    function: Py<PyAny>,
    items: Vec<Py<PyAny>>,
) -> PyResult<Vec<Py<PyAny>>> {
    let call = |item: Py<PyAny>| Python::attach(|py| function.call1(py, (item,)));
    py.detach(|| partita_packing::side_by_side(items, call)).into_iter().collect()
}

/// The kernels whose results have a length that their data decides.
#[pyclass(frozen, name = "packing", module = "partita._native")]
struct Packing;

/// Adds `packing` to the native module, with every function as a static method.
pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let static_method = py.import("builtins")?.getattr("staticmethod")?;
    for function in [
        wrap_pyfunction!(compress, py)?,
        wrap_pyfunction!(expand, py)?,
        wrap_pyfunction!(positions, py)?,
        wrap_pyfunction!(repeat, py)?,
        wrap_pyfunction!(tally, py)?,
        wrap_pyfunction!(find_first, py)?,
        wrap_pyfunction!(look_up, py)?,
        wrap_pyfunction!(side_by_side, py)?,
    ] {
        let name: String = function.getattr("__name__")?.extract()?;
        py.get_type::<Packing>().setattr(name, static_method.call1((function,))?)?;
    }
    module.add_class::<Packing>()
}
