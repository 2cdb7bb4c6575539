//! Python functions as tasks of a plan.

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use partita::{HostFunction, Values};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{bytes_of, into_array};
use crate::boundary::portable;
use crate::trace::descriptor;

/// `callable` takes one array for each input, and gives a sequence of gapless arrays.
pub(super) fn host_function(callable: Py<PyAny>) -> HostFunction {
    Box::new(move |inputs, outputs| {
        Python::attach(|py| {
            call_host(callable.bind(py), inputs, outputs).map_err(|error| portable(py, error))
        })
    })
}

fn call_host(
    callable: &Bound<'_, PyAny>,
    inputs: Vec<Values>,
    outputs: &mut [Values],
) -> PyResult<()> {
    let py = callable.py();
    let inputs = inputs.into_iter().map(|values| into_array(py, values));
    let inputs = PyTuple::new(py, inputs.collect::<PyResult<Vec<_>>>()?)?;
    let results: Vec<Bound<PyUntypedArray>> = callable.call1(inputs)?.extract()?;
    if results.len() != outputs.len() {
        let message = format!("the op gave {} results, not {}", results.len(), outputs.len());
        return Err(PyValueError::new_err(message));
    }
    for (result, output) in results.iter().zip(outputs) {
        let (ty, dtype, shape) = (output.ty(), result.dtype(), result.shape());
        if shape != &ty.shape[..] || !dtype.is_equiv_to(&descriptor(py, ty.dtype)) {
            return Err(PyValueError::new_err(format!("the op gave {dtype}{shape:?}, not {ty}")));
        }
        output.bytes_mut().copy_from_slice(bytes_of(result)?);
    }
    Ok(())
}
