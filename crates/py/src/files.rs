//! Arrays that stay in their files.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;

use numpy::PyArrayDescr;
use partita::{ArrayType, DType, Destination};
use partita_base::Span;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::into_array;
use crate::boundary::detached;
use crate::decoder::PythonDecoder;
use crate::trace::descriptor;

/// An open file, which a call takes in place of an input's elements.
#[pyclass(frozen, module = "partita._native")]
pub struct StoredArray(pub partita::StoredArray, Option<Arc<PythonDecoder>>);

fn array_type(dtype: &str, shape: &[usize]) -> PyResult<ArrayType> {
    let unknown = || PyTypeError::new_err(format!("no graph holds {dtype}"));
    Ok(ArrayType::new(DType::from_name(dtype).ok_or_else(unknown)?, shape))
}

#[pymethods]
impl StoredArray {
    /// The array in a `.npy` file, or its transpose.
    #[new]
    fn new(py: Python<'_>, path: PathBuf, transposed: bool) -> PyResult<StoredArray> {
        let file = detached(py, |_| Ok(partita::StoredArray::open(path)?))?;
        Ok(StoredArray(if transposed { file.transposed() } else { file }, None))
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
        let ty = array_type(dtype, &shape)?;
        let ((path, inode), place) = (file, (offset, strides.into()));
        detached(py, |_| Ok(partita::StoredArray::open_strided(&path, inode, ty, place, swapped)?))
            .map(|file| StoredArray(file, None))
    }

    /// The array that `decoder` reads.
    #[staticmethod]
    fn encoded(
        path: PathBuf,
        dtype: &str,
        shape: Vec<usize>,
        decoder: Py<PyAny>,
    ) -> PyResult<StoredArray> {
        let (ty, decoder) = (array_type(dtype, &shape)?, Arc::new(PythonDecoder(decoder)));
        Ok(StoredArray(partita::StoredArray::encoded(path, ty, decoder.clone()), Some(decoder)))
    }

    /// The same array, which ranks take for theirs only if they have the same `version`.
    fn with_version(&self, version: String) -> StoredArray {
        StoredArray(self.0.clone().with_version(version), self.1.clone())
    }

    #[getter]
    fn decoder(&self) -> Option<&Py<PyAny>> {
        self.1.as_ref().map(|decoder| &decoder.0)
    }

    /// The box with these starts and ends.
    fn read<'py>(
        &self,
        py: Python<'py>,
        spans: Vec<(usize, usize)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let region = spans.iter().map(|&(start, end)| Span::new(start, end.max(start))).collect();
        into_array(py, detached(py, |_| Ok(self.0.read_box(&region)?))?)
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

/// Takes the place of a path to save to. It gets the array as a draft in the folder of `beside`.
#[pyclass(frozen, module = "partita._native")]
pub struct Staging(PathBuf, partita::Staging);

#[pymethods]
impl Staging {
    #[new]
    fn new(beside: PathBuf, cell: Vec<usize>) -> Staging {
        Staging(beside, partita::Staging::new(&cell))
    }

    /// `None` unless a call has saved to it.
    fn array(&self, py: Python<'_>) -> PyResult<Option<StoredArray>> {
        Ok(detached(py, |_| Ok(self.1.array()?))?.map(|array| StoredArray(array, None)))
    }

    fn clear(&self, py: Python<'_>) {
        py.detach(|| self.1.clear());
    }
}

/// `object` is a path or a [`Staging`].
pub(crate) fn destination(object: &Bound<'_, PyAny>) -> PyResult<Destination> {
    match object.cast_exact::<Staging>().map(Bound::get) {
        Ok(Staging(path, staging)) => {
            Ok(Destination { path: path.clone(), staging: Some(staging.clone()) })
        }
        Err(_) => object.extract::<PathBuf>().map(Destination::from),
    }
}

/// A folder that goes with this object, or after a kill with a later save beside it.
#[pyclass(frozen, module = "partita._native")]
pub struct HiddenFolder(partita::HiddenFolder);

#[pymethods]
impl HiddenFolder {
    #[new]
    fn new(py: Python<'_>, beside: PathBuf) -> PyResult<HiddenFolder> {
        detached(py, |_| Ok(HiddenFolder(partita::HiddenFolder::beside(&beside)?)))
    }

    #[getter]
    fn path(&self) -> std::ffi::OsString {
        self.0.path().into()
    }

    fn remove(&self, py: Python<'_>) {
        py.detach(|| self.0.remove());
    }
}

/// Gives each of two folders the other's name in one step, and says whether that could be done.
#[pyfunction]
pub(crate) fn exchange_folders(one: PathBuf, other: PathBuf) -> bool {
    partita::exchange_folders(&one, &other).is_ok()
}

/// The bytes in an amount such as "256 MiB".
#[pyfunction]
pub(crate) fn parse_bytes(py: Python<'_>, text: &str) -> PyResult<usize> {
    detached(py, |_| partita::parse_bytes(text))
}
