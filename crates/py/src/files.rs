//! Arrays that stay in their files.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use numpy::PyArrayDescr;
use partita::{ArrayType, DType};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::boundary::detached;
use crate::trace::descriptor;

/// An open file, which a call takes in place of an input's elements.
#[pyclass(frozen, module = "partita._native")]
pub struct StoredArray(pub partita::StoredArray);

#[pymethods]
impl StoredArray {
    /// The array in a `.npy` file, or its transpose.
    #[new]
    fn new(py: Python<'_>, path: PathBuf, transposed: bool) -> PyResult<StoredArray> {
        let file = detached(py, |_| Ok(partita::StoredArray::open(path)?))?;
        Ok(StoredArray(if transposed { file.transposed() } else { file }))
    }

    /// The elements from an offset on, with strides, in the file numbered `inode`.
    #[staticmethod]
    fn strided(
        py: Python<'_>,
        file: (PathBuf, u64),
        dtype: &str,
        swapped: bool,
        shape: Vec<usize>,
        offset: u64,
        strides: Vec<isize>,
    ) -> PyResult<StoredArray> {
        let unknown = || PyTypeError::new_err(format!("no graph holds {dtype}"));
        let ty = ArrayType::new(DType::from_name(dtype).ok_or_else(unknown)?, &shape);
        let ((path, inode), place) = (file, (offset, strides.into()));
        detached(py, |_| Ok(partita::StoredArray::open_strided(&path, inode, ty, place, swapped)?))
            .map(StoredArray)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyArrayDescr> {
        descriptor(py, self.0.ty().dtype)
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.ty().shape)
    }

    #[getter]
    fn is_fortran_order(&self) -> bool {
        self.0.is_fortran_order()
    }
}

/// What will replace the file at a path, once it is whole.
#[pyclass(frozen, module = "partita._native")]
pub struct Draft(partita::Draft);

#[pymethods]
impl Draft {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Draft> {
        detached(py, |_| Ok(Draft(partita::Draft::new(&path)?)))
    }

    fn fileno(&self) -> RawFd {
        self.0.file().as_raw_fd()
    }

    fn publish(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, |_| Ok(self.0.publish()?))
    }

    fn discard(&self) {
        self.0.discard();
    }
}

/// The bytes in an amount such as "256 MiB".
#[pyfunction]
pub(crate) fn parse_bytes(py: Python<'_>, text: &str) -> PyResult<usize> {
    detached(py, |_| partita::parse_bytes(text))
}
