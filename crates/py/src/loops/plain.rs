//! Which values Python can work on without running code that might look at the loop's variables.

use std::cell::{Cell, OnceCell};

use numpy::PyArrayDescr;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{
    PyDict, PyDictItems, PyDictKeys, PyDictValues, PyFrozenSet, PyList, PySet, PySlice, PyTuple,
};

use super::Object;
use super::classes::{Class, Classes};
use super::pulled::Pulled;
use super::shared::Shared;
use crate::recording::{Array, is_builtin_class, is_inert, slice_parts};

/// Searching more items takes longer than assuming the worst.
const MOST_ITEMS: usize = 48;

/// One look at the operands of a call.
pub(super) struct Search<'a, 'py> {
    classes: &'a Classes<'py>,
    shared: &'a [Shared<'py>],
    /// The dictionaries that hold those.
    namespaces: &'a OnceCell<Vec<Object<'py>>>,
    /// How many items of containers it has looked at.
    pub items: Cell<usize>,
}

pub(super) fn is_container(object: &Object<'_>) -> bool {
    object.is_exact_instance_of::<PyList>()
        || object.is_exact_instance_of::<PyTuple>()
        || object.is_exact_instance_of::<PyDict>()
        || object.is_exact_instance_of::<PySet>()
        || object.is_exact_instance_of::<PyFrozenSet>()
}

fn is_dict_view(object: &Object<'_>) -> bool {
    object.is_instance_of::<PyDictItems>()
        || object.is_instance_of::<PyDictKeys>()
        || object.is_instance_of::<PyDictValues>()
}

/// Whether nothing else holds the object.
pub(super) fn is_new(object: &Object<'_>) -> bool {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) == 1 }
}

impl<'a, 'py> Search<'a, 'py> {
    pub(super) fn new(
        classes: &'a Classes<'py>,
        shared: &'a [Shared<'py>],
        namespaces: &'a OnceCell<Vec<Object<'py>>>,
    ) -> Self {
        Search { classes, shared, namespaces, items: Cell::new(0) }
    }

    /// What a container holds does not count.
    pub(super) fn is_plain(&self, object: &Object<'py>) -> bool {
        if object.is_exact_instance_of::<PyDict>() {
            let all = || self.shared.iter().filter_map(Shared::namespace).collect();
            return !self.namespaces.get_or_init(all).iter().any(|it| it.is(object));
        } else if is_container(object) || is_inert(object) {
            return true;
        } else if let Ok(pulled) = object.cast_exact::<Pulled>() {
            return pulled.get().is_plain;
        } else if let Some(array) = Array::of(object) {
            return array.holds_numbers() && !array.is_pending();
        } else if object.is_exact_instance_of::<PySlice>() {
            return slice_parts(object).is_ok_and(|parts| parts.iter().all(is_inert));
        }
        is_dict_view(object)
            || is_builtin_class(object)
            || self.classes.of(object) != Class::Other
            || object.is_instance_of::<PyArrayDescr>()
    }

    /// With all that they hold.
    pub(super) fn are_plain(&self, objects: &[Object<'py>]) -> bool {
        objects.iter().all(|it| is_inert(it) || self.is_plain(it) && self.holds_plain(it))
    }

    fn holds_plain(&self, object: &Object<'py>) -> bool {
        if !(is_container(object) || is_dict_view(object)) {
            return true;
        }
        let count = self.items.get() + object.len().unwrap_or(MOST_ITEMS);
        if count > MOST_ITEMS {
            return false;
        }
        self.items.set(count);
        let are_plain = |items: &Object<'py>| {
            let is_plain = |item: PyResult<Object<'py>>| item.is_ok_and(|it| self.are_plain(&[it]));
            items.try_iter().is_ok_and(|mut items| items.all(is_plain))
        };
        are_plain(object)
            && object.cast_exact::<PyDict>().map_or(true, |it| are_plain(&it.values()))
    }

    /// Whether it may matter when a call's result is freed, as it does for an open file.
    pub(super) fn has_lifetime(&self, result: &Object<'py>) -> bool {
        // SAFETY: it is a type.
        let finalizer =
            || unsafe { ffi::PyType_GetSlot(result.get_type_ptr(), ffi::Py_tp_finalize) };
        is_new(result)
            && match result.cast_exact::<PyTuple>() {
                Ok(items) => items
                    .iter_borrowed()
                    .take(MOST_ITEMS)
                    .any(|it| !it.is_exact_instance_of::<PyTuple>() && self.has_lifetime(&it)),
                Err(_) => !is_inert(result) && (!self.is_plain(result) || !finalizer().is_null()),
            }
    }
}

/// Whether a compiled loop can work on the value, or will once it is no longer pending.
#[pyfunction]
pub(super) fn is_plain_value(object: &Object<'_>) -> bool {
    let is_plain = || Search::new(&Classes::default(), &[], &OnceCell::new()).is_plain(object);
    Array::of(object).map_or_else(is_plain, Array::holds_numbers)
}
