//! What the loop needs to know of a library's class. Finding that out is slow, so it is kept.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PyType};

use super::Object;

const MOST_KEPT: usize = 32;
/// The classes, with their modules, whose methods touch nothing but their own instance.
const SELF_CONTAINED: [(&str, &str); 9] = [
    ("random", "Random"),
    ("_io", "TextIOWrapper"),
    ("_io", "StringIO"),
    ("numpy", "ndindex"),
    ("numpy", "ndenumerate"),
    ("itertools", "product"),
    ("itertools", "combinations"),
    ("itertools", "permutations"),
    ("itertools", "count"),
];
const ARITHMETIC: &str = "add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod \
    pow rpow and rand or ror xor rxor lshift rlshift rshift rrshift eq ne lt le gt ge neg pos abs \
    invert bool index";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// An `IntEnum` that has no arithmetic of its own.
    Enumeration,
    /// One of NumPy's random generators.
    Generator {
        is_legacy: bool,
    },
    SelfContained,
    Other,
}

#[derive(Default)]
pub(super) struct Classes<'py>(RefCell<Vec<(Bound<'py, PyType>, Class)>>);

impl<'py> Classes<'py> {
    pub(super) fn of(&self, object: &Object<'py>) -> Class {
        let mut known = self.0.borrow_mut();
        let is_own = |it: &&(Bound<PyType>, Class)| it.0.as_type_ptr() == object.get_type_ptr();
        known.iter().find(is_own).map(|it| it.1).unwrap_or_else(|| {
            let class = classify(&object.get_type()).unwrap_or(Class::Other);
            if known.len() == MOST_KEPT {
                known.clear();
            }
            known.push((object.get_type(), class));
            class
        })
    }
}

fn classify(kind: &Bound<'_, PyType>) -> PyResult<Class> {
    static INT_ENUM: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let (py, module, name) = (kind.py(), kind.module()?, kind.name()?);
    let is_inherited = |name: &str| {
        let [own, usual] =
            [kind, &py.get_type::<PyInt>()].map(|it| it.getattr(format!("__{name}__")).ok());
        own.zip(usual).is_some_and(|(own, usual)| own.is(usual))
    };
    Ok(if SELF_CONTAINED.iter().any(|known| module == known.0 && name == known.1) {
        Class::SelfContained
    } else if module.to_str()?.starts_with("numpy.random")
        && (name == "RandomState" || name == "Generator")
    {
        Class::Generator { is_legacy: name == "RandomState" }
    } else if kind.is_subclass_of::<PyInt>()?
        && kind.is_subclass(INT_ENUM.import(py, "enum", "IntEnum")?)?
        && ARITHMETIC.split(' ').all(is_inherited)
    {
        Class::Enumeration
    } else {
        Class::Other
    })
}
