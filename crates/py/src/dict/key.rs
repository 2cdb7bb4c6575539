//! Python objects as keys, equal when Python says so.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use partita::Result;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::boundary::travelling;

const PARCELS: &str = "partita._mpi.pickling";

#[derive(Clone)]
pub(crate) struct Key {
    hash: isize,
    pub object: Arc<Py<PyAny>>,
}

impl Key {
    pub(crate) fn new(object: &Bound<'_, PyAny>) -> PyResult<Key> {
        Ok(Key { hash: object.hash()?, object: Arc::new(object.clone().unbind()) })
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        let compare = |py: Python| self.object.bind(py).eq(&*other.object).unwrap_or(false);
        self.hash == other.hash && (self.object.is(&*other.object) || Python::attach(compare))
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Python::attach(|py| self.object.bind(py).fmt(f))
    }
}

fn with_python<T>(action: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| action(py).map_err(|error| travelling(py, error)))
}

impl partita::dict::Key for Key {
    fn encode(keys: &[&Key]) -> Result<Vec<u8>> {
        with_python(|py| {
            let keys = PyList::new(py, keys.iter().map(|key| &*key.object))?;
            py.import(PARCELS)?.call_method1("pack_keys", (keys,))?.extract()
        })
    }

    fn decode(bytes: &[u8]) -> Result<Vec<Key>> {
        with_python(|py| {
            let keys = py.import("pickle")?.call_method1("loads", (PyBytes::new(py, bytes),))?;
            keys.try_iter()?.map(|key| Key::new(&key?)).collect()
        })
    }
}
