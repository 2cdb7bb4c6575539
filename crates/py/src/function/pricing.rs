//! The user's cost functions.

use std::sync::Arc;

use partita::pricing::{CommTime, CompTime, MachineInfo, TaskInfo, ValueInfo};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::boundary::portable;

fn fields(machine: MachineInfo<'_>) -> (&str, &str, &str, usize) {
    (machine.name, machine.kind, machine.host, machine.rank)
}

/// `callable` takes the fields of a task and of a machine, as two tuples.
pub(crate) fn comptime(callable: Py<PyAny>) -> CompTime {
    Arc::new(move |task: &TaskInfo, machine| {
        Python::attach(|py| {
            let call = || {
                let shapes = task.arrays.iter().map(|array| PyTuple::new(py, &array.shape));
                let task = (
                    PyTuple::new(py, task.operations)?,
                    PyTuple::new(py, shapes.collect::<PyResult<Vec<_>>>()?)?,
                    PyTuple::new(py, task.arrays.iter().map(|array| array.dtype.name()))?,
                    task.flops,
                    task.bytes,
                    task.line.to_string(),
                    task.fits_device,
                );
                callable.bind(py).call1((task, fields(machine)))?.extract()
            };
            call().map_err(|error| portable(py, error))
        })
    })
}

/// `callable` takes the fields of a value and of two machines, as three tuples.
pub(crate) fn commtime(callable: Py<PyAny>) -> CommTime {
    Arc::new(move |value: &ValueInfo, source, target| {
        Python::attach(|py| {
            let call = || {
                let value = (PyTuple::new(py, &value.shape)?, value.dtype.name(), value.bytes());
                callable.bind(py).call1((value, fields(source), fields(target)))?.extract()
            };
            call().map_err(|error| portable(py, error))
        })
    })
}
