//! The ranks that a dictionary or a pool spans.

use partita::comm::Communicator;
use partita::{Error, HostException};
use pyo3::prelude::*;

use crate::boundary::detached;

#[pyclass(frozen, module = "partita._native")]
pub struct Ranks(pub Communicator);

#[pymethods]
impl Ranks {
    #[staticmethod]
    fn world(py: Python<'_>) -> PyResult<Ranks> {
        detached(py, |_| Ok(Ranks(Communicator::world()?)))
    }

    #[staticmethod]
    fn alone(py: Python<'_>) -> PyResult<Ranks> {
        detached(py, |_| Ok(Ranks(Communicator::threads(1)?.remove(0))))
    }

    /// `handle` must come from a live mpi4py communicator.
    #[staticmethod]
    fn from_mpi_handle(py: Python<'_>, handle: usize) -> PyResult<Ranks> {
        // SAFETY: the only caller takes the handle from an intracommunicator that it holds.
        detached(py, |_| Ok(Ranks(unsafe { Communicator::from_mpi_handle(handle) }?)))
    }

    #[getter]
    fn uses_mpi(&self) -> bool {
        self.0.uses_mpi()
    }
}

/// An exception, with its whole traceback, in the form that lets other ranks raise it too.
pub fn travelling(py: Python<'_>, error: PyErr) -> Error {
    let encode = || -> PyResult<(String, Vec<u8>)> {
        let value = error.clone_ref(py).into_value(py);
        py.import("partita._parcels")?.call_method1("pack_error", (value,))?.extract()
    };
    let (message, encoded) = encode().unwrap_or_else(|_| (error.to_string(), Vec::new()));
    Error::from_host(Box::new(HostException { message, encoded, original: Some(Box::new(error)) }))
}
