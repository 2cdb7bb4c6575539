//! An iterator, for a loop that asks for each position in turn, perhaps more than once.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::PyIterator;

use super::Object;
use crate::recording::UnderGil;

#[pyclass(frozen, module = "partita._native")]
pub(super) struct Pulled {
    items: Py<PyIterator>,
    /// Whether its items come from no code of the user's.
    pub is_plain: bool,
    /// The last position, and the item there.
    last: UnderGil<RefCell<(i64, Option<Py<PyAny>>)>>,
}

#[pymethods]
impl Pulled {
    #[new]
    fn new(items: &Object<'_>, is_plain: bool) -> PyResult<Pulled> {
        let last = UnderGil(RefCell::new((-1, None)));
        Ok(Pulled { items: items.try_iter()?.unbind(), is_plain, last })
    }

    pub(super) fn has(&self, position: i64, py: Python<'_>) -> PyResult<bool> {
        if self.last.borrow().0 != position {
            // Some iterators fill their last tuple again if nothing holds it.
            drop(self.last.replace((-1, None)));
            let item = self.items.bind(py).clone().next().transpose()?;
            self.last.replace((position, item.map(Bound::unbind)));
        }
        Ok(self.last.borrow().1.is_some())
    }

    fn __getitem__(&self, key: &Object<'_>) -> Option<Py<PyAny>> {
        self.last.borrow().1.as_ref().map(|it| it.clone_ref(key.py()))
    }
}
