//! What a variable holds in place of a pending array that the function does not read again.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::ndarray::Array;
use super::session::Session;
use super::{Object, UnderGil};

/// A longer tuple or list is not looked into.
const MOST_ITEMS: usize = 16;

/// If its array is made after all, it keeps that alive for as long as the variable would have, since
/// C code may know the address.
#[pyclass(frozen, module = "partita._native")]
pub(super) struct Dropped(UnderGil<RefCell<Vec<Py<PyAny>>>>);

#[pymethods]
impl Dropped {
    /// The arrays that it keeps alive.
    fn arrays(&self, py: Python<'_>) -> Vec<Py<PyAny>> {
        self.0.borrow().iter().map(|array| array.clone_ref(py)).collect()
    }

    fn __repr__(&self) -> &'static str {
        "<an array that partita.jit has dropped, since the function does not read it again>"
    }
}

impl Dropped {
    pub(super) fn keep(&self, array: Py<PyAny>) {
        self.0.borrow_mut().push(array);
    }
}

/// The pending arrays that an object is, or consists of.
pub(super) fn pending_parts<'py>(
    object: &Object<'py>,
) -> Option<smallvec::SmallVec<[Object<'py>; 2]>> {
    let is_pending = |object: &Object<'_>| Array::of(object).is_some_and(Array::is_pending);
    let parts: smallvec::SmallVec<_> =
        match (object.cast_exact::<PyTuple>(), object.cast_exact::<PyList>()) {
            (Ok(items), _) if items.len() <= MOST_ITEMS => items.iter().collect(),
            (_, Ok(items)) if items.len() <= MOST_ITEMS => items.iter().collect(),
            _ => [is_pending(object).then(|| object.clone())?].into_iter().collect(),
        };
    (!parts.is_empty() && parts.iter().all(is_pending)).then_some(parts)
}

impl Session {
    pub(super) fn drop_arrays<'py>(
        &self,
        py: Python<'py>,
        parts: &[Object<'py>],
    ) -> PyResult<Object<'py>> {
        let dropped = Bound::new(py, Dropped(UnderGil(RefCell::default())))?;
        for array in parts.iter().filter_map(Array::of) {
            self.recall(array);
            let mut tape = self.tape.borrow_mut();
            if let Some(at) = tape.position(array.root()) {
                tape.roots[at].dropped.push(dropped.clone().unbind());
            }
        }
        Ok(dropped.into_any())
    }
}
