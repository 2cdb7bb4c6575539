//! The native half of a handle.

use std::ops::Range;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::into_array;
use crate::boundary::detached;
use crate::trace::descriptor;

#[pyclass(frozen, module = "partita._native")]
pub struct Resident(pub partita::Resident);

#[pymethods]
impl Resident {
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
