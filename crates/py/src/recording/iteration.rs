//! Iterating and unpacking, which read an array's elements or run an iterator's own code.

use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyTuple};

use super::Object;
use super::ndarray::Array;
use super::session::{self, Session};
use super::spread;
use super::survey::is_inert;

/// Whether iterating over the object only hands out what it holds.
fn is_plain_sequence(object: &Object<'_>) -> bool {
    let is_dict_view = || {
        let name = object.get_type().name();
        let is_view = |name: &str| matches!(name, "dict_items" | "dict_keys" | "dict_values");
        name.is_ok_and(|name| name.to_str().is_ok_and(is_view))
    };
    object.is_exact_instance_of::<PyTuple>()
        || object.is_exact_instance_of::<PyList>()
        || is_inert(object)
        || object.is_exact_instance_of::<PyDict>()
        || object.is_exact_instance_of::<Items>()
        || is_dict_view()
}

enum Source {
    /// An array, and the position of its next row.
    Rows(Py<PyAny>, AtomicUsize),
    /// An iterator that touches no array.
    Plain(Py<PyIterator>),
    /// An iterator that may touch any.
    Foreign(Py<PyIterator>),
}

/// The items of something, each fetched once the arrays that it needs are up to date.
#[pyclass(frozen, module = "partita._native")]
pub(super) struct Items {
    source: Source,
    /// How deeply the loop's target unpacks each item.
    depth: usize,
    site: Py<PyAny>,
}

#[pymethods]
impl Items {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        let (session, site) = (session::current(py), self.site.bind(py));
        let item = match &self.source {
            Source::Rows(array, position) => {
                let (array, at) = (array.bind(py), position.fetch_add(1, Ordering::Relaxed));
                if Array::of(array).and_then(|it| it.shape().first()).is_none_or(|&len| at >= len) {
                    return Ok(None);
                }
                match session.filter(|session| !session.is_idle() || !spread::is_empty(py)) {
                    Some(session) => {
                        Some(session.get_item(array, at.into_pyobject(py)?.as_any(), site))
                    }
                    None => Some(array.get_item(at)),
                }
            }
            Source::Plain(iterator) => iterator.bind(py).clone().next(),
            Source::Foreign(iterator) => {
                let mut iterator = iterator.bind(py).clone();
                session.map(|it| it.flush(("object", Some(&iterator)), site)).transpose()?;
                iterator.next()
            }
        };
        match (item.transpose()?, session) {
            (Some(item), Some(session)) if self.depth > 0 => {
                session.unpackable(item, self.depth, site).map(Some)
            }
            (item, _) => Ok(item),
        }
    }
}

impl Session {
    /// Something with the same items, over which Python may iterate at any time.
    pub(super) fn iterable<'py>(
        &self,
        object: Object<'py>,
        depth: usize,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let py = site.py();
        let paired = self.callees.borrow_mut().paired.take();
        let is_plain =
            paired.is_some_and(|paired| paired.is(&object)) || is_plain_sequence(&object);
        let source = match Array::of(&object) {
            _ if is_plain && depth == 0 => return Ok(object),
            _ if is_plain => Source::Plain(object.try_iter()?.unbind()),
            Some(array)
                if array.holds_numbers() && !array.is_selection() && !array.shape().is_empty() =>
            {
                Source::Rows(object.unbind(), AtomicUsize::new(0))
            }
            _ => {
                self.flush(("object", Some(&object)), site)?;
                Source::Foreign(object.try_iter()?.unbind())
            }
        };
        Ok(Bound::new(py, Items { source, depth, site: site.clone().unbind() })?.into_any())
    }

    /// Something with the same items, which Python may unpack at once to this depth.
    pub(super) fn unpackable<'py>(
        &self,
        object: Object<'py>,
        depth: usize,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        if depth == 1 && Array::of(&object).is_some_and(|it| it.is_pending() || !self.is_idle()) {
            return self.iterable(object, 0, site);
        }
        if !unpacks_plainly(&object, depth) {
            self.flush(("object", Some(&object)), site)?;
        }
        Ok(object)
    }
}

fn unpacks_plainly(object: &Object<'_>, depth: usize) -> bool {
    match object.cast_exact::<PyTuple>() {
        _ if depth == 1 || is_inert(object) => is_plain_sequence(object),
        Ok(items) => items.iter().all(|item| unpacks_plainly(&item, depth - 1)),
        Err(_) => false,
    }
}
