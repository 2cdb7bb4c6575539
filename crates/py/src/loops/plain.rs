//! Which values Python can work on without running code that might look at the loop's variables.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{
    PyDict, PyDictItems, PyDictKeys, PyDictValues, PyFrozenSet, PyList, PySet, PySlice, PyTuple,
};

use super::Object;
use super::values::{generator_kind, is_member};
use crate::recording::{Array, is_builtin_class, is_inert, slice_parts};

/// How deeply containers are searched.
pub(super) const DEEP: usize = 4;
/// The classes, with their modules, whose methods touch nothing but their own instance.
const SELF_CONTAINED: [(&str, &str); 10] = [
    ("random", "Random"),
    ("_io", "TextIOWrapper"),
    ("_io", "StringIO"),
    ("partita._loops.syntax", "_PlainlyPulled"),
    ("numpy", "ndindex"),
    ("numpy", "ndenumerate"),
    ("itertools", "product"),
    ("itertools", "combinations"),
    ("itertools", "permutations"),
    ("itertools", "count"),
];

fn is_container(object: &Object<'_>) -> bool {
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

/// With no `depth`, what a container holds does not count.
pub(super) fn is_plain(object: &Object<'_>, depth: Option<usize>) -> bool {
    if is_inert(object) {
        return true;
    } else if let Some(array) = Array::of(object) {
        return array.holds_numbers() && !array.is_pending();
    } else if is_container(object) || is_dict_view(object) {
        let Some(depth) = depth else { return true };
        let are_plain = |items: &Object| {
            let is_plain = |item: PyResult<Object>| {
                item.is_ok_and(|it| depth > 0 && is_plain(&it, Some(depth - 1)))
            };
            items.try_iter().is_ok_and(|mut items| items.all(is_plain))
        };
        return are_plain(object)
            && object.cast_exact::<PyDict>().map_or(true, |it| are_plain(&it.values()));
    } else if object.is_exact_instance_of::<PySlice>() {
        return slice_parts(object).is_ok_and(|parts| parts.iter().all(is_inert));
    }
    let is_self_contained = || {
        let (module, name) = (object.get_type().module().ok()?, object.get_type().name().ok()?);
        SELF_CONTAINED.iter().find(|known| module == known.0 && name == known.1)
    };
    object.is_instance_of::<PyArrayDescr>()
        || is_builtin_class(object)
        || is_member(object)
        || generator_kind(object).is_some()
        || is_self_contained().is_some()
}

/// Whether a compiled loop can work on the value, or will once it is no longer pending.
#[pyfunction]
pub(super) fn is_plain_value(object: &Object<'_>) -> bool {
    Array::of(object).map_or_else(|| is_plain(object, None), Array::holds_numbers)
}
