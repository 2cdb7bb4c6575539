//! The part of a call's signature that describes its arrays.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple, PyType};

/// The address of an array's first element, and the addresses between which all of it lies.
struct Extent {
    position: usize,
    first: isize,
    low: isize,
    high: isize,
}

#[derive(Default)]
struct Key(Vec<u8>);

impl Key {
    fn push(&mut self, number: isize) {
        self.0.extend_from_slice(&number.to_ne_bytes());
    }

    fn push_type(&mut self, dtype: &Bound<'_, PyArrayDescr>, shape: &[usize], flags: [bool; 2]) {
        let native = dtype.is_native_byteorder().unwrap_or(true);
        self.0.extend([dtype.kind(), dtype.itemsize() as u8, shape.len() as u8, native.into()]);
        self.0.extend(flags.map(u8::from));
        shape.iter().for_each(|&len| self.push(len as isize));
    }
}

/// Bytes that are equal for two tuples of arrays when NumPy treats them alike: the same types,
/// shapes, strides, writability and overlap. An instance of `spec` counts as a writable array in C
/// order, unless it is resident. Gives `None` if an item is anything else, as a subclass of arrays is.
#[pyfunction]
pub(crate) fn layouts<'py>(
    items: &Bound<'py, PyTuple>,
    spec: &Bound<'py, PyType>,
) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let py = items.py();
    let mut key = Key(Vec::with_capacity(32 * items.len()));
    let mut extents = Vec::with_capacity(items.len());
    for (position, item) in items.iter().enumerate() {
        let Ok(array) = item.cast_exact::<PyUntypedArray>() else {
            if !item.is_instance(spec)? {
                return Ok(None);
            }
            let shape: Vec<usize> = item.getattr(intern!(py, "shape"))?.extract()?;
            let is_resident = item.getattr(intern!(py, "resident"))?.is_truthy()?;
            key.push_type(
                item.getattr(intern!(py, "dtype"))?.cast()?,
                &shape,
                [!is_resident, true],
            );
            key.0.extend(is_resident.then_some(u8::MAX));
            continue;
        };
        // SAFETY: `array` keeps the object alive, and the GIL keeps it unchanged.
        let fields = unsafe { &*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (first, flags) = (fields.data as isize, fields.flags);
        let writable = flags & numpy::npyffi::NPY_ARRAY_WRITEABLE != 0;
        let dtype = array.dtype();
        key.push_type(&dtype, array.shape(), [writable, array.is_c_contiguous()]);
        let mut extent =
            Extent { position, first, low: first, high: first + dtype.itemsize() as isize };
        for (&len, &stride) in array.shape().iter().zip(array.strides()) {
            if len > 1 && !array.is_c_contiguous() {
                key.push(stride);
            }
            let reach = (len as isize - 1) * stride;
            *(if reach < 0 { &mut extent.low } else { &mut extent.high }) += reach;
        }
        if !array.is_empty() {
            extents.push(extent);
        }
    }
    // Each run of overlapping extents is described by the offsets between neighbours in it.
    extents.sort_by_key(|extent| extent.low);
    let mut reached = isize::MIN;
    for pair in extents.windows(2) {
        reached = reached.max(pair[0].high);
        if pair[1].low < reached {
            key.push(pair[0].position as isize);
            key.push(pair[1].position as isize);
            key.push(pair[1].first - pair[0].first);
        }
    }
    Ok(Some(PyBytes::new(py, &key.0)))
}
