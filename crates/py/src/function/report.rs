//! Reports of plans.

use std::path::PathBuf;

use partita::report::{self, Coverage};
use pyo3::prelude::*;

use crate::boundary::detached;

pub(crate) fn coverage(all_ranks: bool) -> Coverage {
    if all_ranks { Coverage::AllRanks } else { Coverage::ThisProcess }
}

#[pyclass(module = "partita._native")]
pub struct Report(pub report::Report);

#[pymethods]
impl Report {
    /// `text` gives a line of the user's program from its file and number.
    fn annotate(&mut self, title: &Bound<'_, pyo3::types::PyString>, text: &Bound<'_, PyAny>) {
        self.0.set_title(title.to_string_lossy());
        self.0.quote(|file, line| text.call1((file, line)).ok()?.extract().ok());
    }

    #[getter]
    fn leads(&self) -> bool {
        self.0.leads()
    }

    fn html(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.html())
    }

    fn perfetto(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.perfetto())
    }

    fn dot(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.dot())
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, |_| self.0.save(&path))
    }
}
