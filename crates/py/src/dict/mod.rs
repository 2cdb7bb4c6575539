//! The engine of `partita.ArrayDict`.

mod key;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use partita::dict::{Bytes, Change, Entry, Held, Layout, Source, Value};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::boundary::{detached, exception, travelling};
use crate::memory::{Pinned, copied, dtype_of, layout_of, wrapped};
use crate::ranks::Ranks;
use key::Key;

type Staged = (Key, Option<Value<(Layout, Pinned)>>);

#[pyclass(module = "partita._native")]
pub struct ArrayDict(partita::ArrayDict<Key>);

#[pymethods]
impl ArrayDict {
    #[new]
    fn new(ranks: &Ranks) -> ArrayDict {
        ArrayDict(partita::ArrayDict::over(&ranks.0))
    }

    /// `written` holds pairs of a key and its value; no key is in both lists.
    fn synchronize(
        &mut self,
        py: Python<'_>,
        written: Bound<'_, PyList>,
        deleted: Bound<'_, PyList>,
    ) -> PyResult<()> {
        let writes = written.iter().map(|pair| {
            let value = value_of(&pair.get_item(1)?)?;
            Ok((Key::new(&pair.get_item(0)?)?, Some(value)))
        });
        let deletions = deleted.iter().map(|key| Ok((Key::new(&key)?, None)));
        let staged = match writes.chain(deletions).collect::<PyResult<Vec<Staged>>>() {
            Ok(staged) => staged,
            Err(error) => {
                self.abstain(py, error.value(py).clone().into_any());
                return Err(error);
            }
        };
        let changes = staged.iter().map(|(key, value)| Change {
            key: key.clone(),
            value: value.as_ref().map(|value| {
                value
                    .map(|(layout, array)| Source { layout: layout.clone(), bytes: array.as_ref() })
            }),
        });
        let changes = changes.collect();
        detached(py, |interrupted| self.0.synchronize(Ok(changes), interrupted))
    }

    /// Makes the other ranks' `synchronize` fail with `reason`, without waiting for them.
    fn abstain(&mut self, py: Python<'_>, reason: Bound<'_, PyAny>) {
        let reason = travelling(py, PyErr::from_value(reason));
        drop(py.detach(|| self.0.synchronize(Err(reason), None)));
    }

    fn clear(&mut self, py: Python<'_>) -> PyResult<()> {
        detached(py, |interrupted| self.0.clear_unless(interrupted))
    }

    fn read<'py>(&self, key: &Bound<'py, PyAny>, in_place: bool) -> PyResult<Bound<'py, PyAny>> {
        let (py, entry) = (key.py(), self.entry(key)?);
        let value = match self.0.read_in_place(entry) {
            Some(value) => value,
            None => detached(py, |interrupted| self.0.fetch(entry, interrupted))?,
        };
        to_python(py, value, |Held { layout, bytes }| match bytes {
            Bytes::Shared(bytes) if !in_place => copied(py, &layout, &bytes),
            bytes => wrapped(py, &layout, bytes, !in_place),
        })
    }

    fn prefetch(&self, keys: &Bound<'_, PyAny>) -> PyResult<()> {
        let known = |key: Bound<PyAny>| self.entry(&key).and_then(|_| Key::new(&key));
        let found = keys.try_iter()?.map(|key| known(key?)).collect::<PyResult<Vec<_>>>()?;
        self.0.prefetch(&found).map_err(|error| exception(keys.py(), &error))
    }

    fn location(&self, key: &Bound<'_, PyAny>) -> PyResult<usize> {
        Ok(self.entry(key)?.location())
    }

    fn shape<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        to_python(py, self.entry(key)?.layouts(), |layout| PyTuple::new(py, &layout.shape))
    }

    fn dtype<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        to_python(py, self.entry(key)?.layouts(), |layout| dtype_of(py, layout.element))
    }

    fn keys(&self, py: Python<'_>) -> Vec<Py<PyAny>> {
        self.0.keys().into_iter().map(|key| key.object.clone_ref(py)).collect()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.0.entry(&Key::new(key)?).is_some())
    }

    #[getter]
    fn windows(&self) -> usize {
        self.0.windows()
    }

    #[getter]
    fn identity(&self) -> u64 {
        self.0.identity()
    }

    #[getter]
    fn reads_wait_for_owners(&self) -> bool {
        self.0.reads_wait_for_owners()
    }
}

impl ArrayDict {
    fn entry(&self, key: &Bound<'_, PyAny>) -> PyResult<&Entry> {
        self.0.entry(&Key::new(key)?).ok_or_else(|| PyKeyError::new_err((key.clone().unbind(),)))
    }
}

fn value_of(value: &Bound<'_, PyAny>) -> PyResult<Value<(Layout, Pinned)>> {
    let pin = |array: Bound<PyAny>| -> PyResult<_> {
        let mut array = array.cast_into::<PyUntypedArray>()?;
        if !array.is_contiguous() {
            array = array.call_method0("copy")?.cast_into()?;
        }
        Ok((layout_of(&array)?, Pinned::new(&array)?))
    };
    Ok(match value.cast::<PyTuple>() {
        Ok(arrays) => Value::Tuple(arrays.iter().map(pin).collect::<PyResult<_>>()?),
        Err(_) if value.is_none() => Value::None,
        Err(_) => Value::Array(pin(value.clone())?),
    })
}

fn to_python<'py, A, T>(
    py: Python<'py>,
    value: Value<A>,
    convert: impl Fn(A) -> PyResult<Bound<'py, T>>,
) -> PyResult<Bound<'py, PyAny>> {
    let convert = |array| convert(array).map(Bound::into_any);
    match value {
        Value::None => Ok(py.None().into_bound(py)),
        Value::Array(array) => convert(array),
        Value::Tuple(arrays) => {
            let arrays = arrays.into_iter().map(convert).collect::<PyResult<Vec<_>>>()?;
            Ok(PyTuple::new(py, arrays)?.into_any())
        }
    }
}
