//! The native half of a handle.

use std::ffi::c_int;
use std::ops::Range;

use numpy::{PyArrayDescr, PyUntypedArray};
use partita::ArrayType;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{bytes_of, into_array, lend};
use crate::boundary::detached;
use crate::cluster::Cluster;
use crate::trace::{descriptor, element_type};

#[pyclass(frozen, module = "partita._native")]
pub struct Resident(pub partita::Resident);

#[pymethods]
impl Resident {
    /// An array in even bands along its first axis, of which `parts` start this rank's. Collective.
    #[staticmethod]
    fn of_bands(
        cluster: &Cluster,
        dtype: &Bound<'_, PyAny>,
        shape: Vec<usize>,
        parts: Vec<Bound<'_, PyUntypedArray>>,
    ) -> PyResult<Resident> {
        let ty = ArrayType::new(element_type(dtype)?, &shape);
        let parts = parts.iter().map(bytes_of).collect::<PyResult<Vec<_>>>()?;
        detached(dtype.py(), |_| partita::Resident::of_bands(&cluster.0, ty, &parts)).map(Resident)
    }

    /// Lends this rank's piece of an array that is spread over processes.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let piece = this.get().0.own_piece();
        let bytes = piece.ok_or_else(|| PyBufferError::new_err("no piece is this rank's"))?.bytes();
        let span = (bytes.as_ptr().expose_provenance(), bytes.len());
        // SAFETY: Python passes a view to fill, and the handle keeps its piece alive and unchanged.
        unsafe { lend(this.as_any(), span, false, view, flags) }
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.ty().shape)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyArrayDescr> {
        descriptor(py, self.0.ty().dtype)
    }

    /// The starts and ends of the box that each rank keeps, or of the one that all do.
    fn pieces(&self) -> Vec<Vec<(usize, usize)>> {
        let spans = |piece: Vec<Range<usize>>| piece.iter().map(|it| (it.start, it.end)).collect();
        self.0.pieces().into_iter().map(spans).collect()
    }

    /// A copy of the box between these starts and ends.
    fn read<'py>(
        &self,
        py: Python<'py>,
        spans: Vec<(usize, usize)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let ranges: Vec<_> = spans.into_iter().map(|(start, end)| start..end).collect();
        into_array(py, detached(py, |interrupted| self.0.read(&ranges, interrupted))?)
    }
}

/// An array or a handle.
pub(crate) fn into_object(py: Python<'_>, output: partita::Output) -> PyResult<Bound<'_, PyAny>> {
    match output {
        partita::Output::Values(values) => into_array(py, values),
        partita::Output::Resident(array) => Ok(Bound::new(py, Resident(array))?.into_any()),
    }
}
