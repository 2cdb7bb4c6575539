//! The one way into the engine: without the GIL, with Ctrl-C, and with errors made exceptions.

use std::cell::Cell;

use partita::{Error, ErrorKind, Failure, HostError, HostException, Interrupt};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

const ERRORS: &str = "partita._calls.engine_errors";

thread_local! {
    /// What a signal's handler has raised since this thread gave up the GIL.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn interrupted() -> bool {
    let error = Python::try_attach(|py| py.check_signals().err()).flatten();
    error.map(|error| RAISED.set(Some(error))).is_some()
}

/// Runs `action` without the GIL. What a signal's handler raises meanwhile stops it.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    action: impl FnOnce(Interrupt) -> Result<T, Error> + Send,
) -> PyResult<T> {
    partita::interrupt_planning_when(interrupted);
    let result = py.detach(|| action(Some(&interrupted)));
    match RAISED.take() {
        Some(error) => Err(error),
        None => result.map_err(|error| exception(py, &error)),
    }
}

pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    match error.kind() {
        ErrorKind::File(Some(number)) => {
            // Python puts the number in front.
            let text = error.to_string().replace(&format!(" (os error {number})"), "");
            return PyOSError::new_err((*number, text));
        }
        ErrorKind::File(None) => return PyOSError::new_err(error.to_string()),
        _ => {}
    }
    let build = || {
        let errors = py.import(ERRORS)?;
        let ErrorKind::Host(encoded) = error.kind() else {
            let is_of_data = matches!(error.kind(), ErrorKind::Data(_));
            let details = (class_name(error.kind()), error.to_string(), is_of_data);
            return errors.call_method1("from_engine", details);
        };
        let cause =
            std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<PyErr>());
        let original = cause.map(|cause| cause.clone_ref(py).into_value(py));
        let encoded = PyBytes::new(py, encoded);
        errors.call_method1("from_host", (original, encoded, error.message(), error.place()))
    };
    build().map_or_else(|failure| failure, PyErr::from_value)
}

fn class_name(kind: &ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Data(failure) => match failure {
            Failure::Singular | Failure::NotPositiveDefinite | Failure::NoConvergence(_) => {
                "LinAlgError"
            }
            Failure::IndexOutOfRange { .. } => "IndexError",
            Failure::Overflow(_) => "OverflowError",
            Failure::ZeroDivision(_) => "ZeroDivisionError",
            _ => "ValueError",
        },
        ErrorKind::Option | ErrorKind::Trace | ErrorKind::Format => "ValueError",
        ErrorKind::File(_) => "OSError",
        ErrorKind::Argument => "ArgumentError",
        ErrorKind::Infeasible => "InfeasibleError",
        ErrorKind::Disagreement => "DisagreementError",
        ErrorKind::Message => "MessageError",
        ErrorKind::OutOfMemory => "MemoryError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Interrupted => "KeyboardInterrupt",
        ErrorKind::Communication => "CommunicationError",
        _ => "InternalError",
    }
}

/// An exception in the form that lets other ranks raise it too.
pub(crate) fn portable(py: Python<'_>, error: PyErr) -> HostError {
    encoded_by(py, ERRORS, "encode", error)
}

/// As [`portable`], with its whole traceback.
pub(crate) fn travelling(py: Python<'_>, error: PyErr) -> Error {
    Error::from_host(encoded_by(py, "partita._mpi.pickling", "pack_error", error))
}

fn encoded_by(py: Python<'_>, module: &str, function: &str, error: PyErr) -> HostError {
    let encode = || -> PyResult<(String, Vec<u8>)> {
        let value = error.clone_ref(py).into_value(py);
        py.import(module)?.call_method1(function, (value,))?.extract()
    };
    let (message, encoded) = encode().unwrap_or_else(|_| (error.to_string(), Vec::new()));
    Box::new(HostException { message, encoded, original: Some(Box::new(error)) })
}
