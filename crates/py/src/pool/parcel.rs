//! Python objects as parcels: a pickle, and the large buffers that it leaves out.

use std::sync::Arc;

use numpy::PyUntypedArray;
use partita::dict::Bytes;
use partita::pool::{Attachment, Delivery, Parcel};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

use crate::memory::{Memory, Pinned};

const PARCELS: &str = "partita._mpi.pickling";

pub(crate) fn pack(object: &Bound<'_, PyAny>) -> PyResult<Parcel> {
    static PACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let packed = PACK.import(object.py(), PARCELS, "pack")?.call1((object,))?;
    let (body, buffers): (Bound<PyBytes>, Vec<Bound<PyUntypedArray>>) = packed.extract()?;
    let attach = |buffer| Ok(Arc::new(Pinned::new(buffer)?) as Attachment);
    let attachments = buffers.iter().map(attach).collect::<PyResult<_>>()?;
    Ok(Parcel { body: body.as_bytes().to_vec(), attachments })
}

pub(crate) fn unpack(py: Python<'_>, delivery: Delivery) -> PyResult<Bound<'_, PyAny>> {
    static UNPACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let lend = |bytes| Memory::new(Bytes::Fetched(bytes));
    let buffers: Vec<_> = delivery.attachments.into_iter().map(lend).collect();
    UNPACK.import(py, PARCELS, "unpack")?.call1((lend(delivery.body), buffers))
}
