//! A Python object as the reader of an encoded array.

use partita::{Decoder, FileProblem};
use partita_base::IndexMap;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::boundary::portable;

#[derive(Debug)]
pub(crate) struct PythonDecoder(pub Py<PyAny>);

impl Decoder for PythonDecoder {
    fn read(&self, view: &IndexMap, target: &mut [u8]) -> Result<(), FileProblem> {
        let axes: Vec<_> = view.axes.iter().map(|it| (it.start, it.step, it.view_axis())).collect();
        let (start, len) = (target.as_mut_ptr().cast(), target.len() as isize);
        in_python(|py| {
            // SAFETY: `target` outlives the call, and `read_view` keeps no reference to it. Nor does
            // an error, which loses its frames.
            let memory = unsafe {
                let memory = ffi::PyMemoryView_FromMemory(start, len, ffi::PyBUF_WRITE);
                Bound::from_owned_ptr_or_err(py, memory)?
            };
            self.0.call_method1(py, "read_view", (&view.shape[..], axes, memory))
        })
    }

    fn check_unchanged(&self) -> Result<(), FileProblem> {
        in_python(|py| self.0.call_method0(py, "check_unchanged"))
    }
}

fn in_python(call: impl FnOnce(Python<'_>) -> PyResult<Py<PyAny>>) -> Result<(), FileProblem> {
    Python::attach(|py| {
        call(py).map(drop).map_err(|error| {
            let value = error.into_value(py).into_bound(py);
            for link in ["__traceback__", "__context__", "__cause__"] {
                // An exception takes `None` for each.
                let _ = value.setattr(link, py.None());
            }
            FileProblem::Host(portable(py, PyErr::from_value(value.into_any())))
        })
    })
}
