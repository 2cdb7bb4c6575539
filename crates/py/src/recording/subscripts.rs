//! Reading and assigning items and attributes.

use partita_base::DType;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyInt, PyList, PyModule, PySlice, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::Object;
use super::callees::Access;
use super::hooks::numbers_at;
use super::ndarray::{Array, scalar_type};
use super::operands::Numbers;
use super::record::Operation;
use super::session::Session;
use super::spread;
use super::survey::{Reach, Survey, is_builtin_class, is_inert, slice_parts};

/// What a key of integers, slices, new axes and ellipses selects.
#[derive(PartialEq)]
enum Basic {
    Element,
    View,
}

fn is_position(entry: &Object<'_>) -> bool {
    entry.is_exact_instance_of::<PyInt>() || scalar_type(entry).is_some_and(|it| it.is_integer())
}

fn basic(array: Array, key: &Object<'_>) -> Option<Basic> {
    let (mut positions, mut others) = (0, 0);
    let mut count = |entry: &Object<'_>| {
        if is_position(entry) {
            positions += 1;
            return true;
        }
        others += 1;
        let is_bound = |bound: &Object<'_>| bound.is_none() || is_position(bound);
        match entry.is_exact_instance_of::<PySlice>() {
            true => slice_parts(entry).is_ok_and(|bounds| bounds.iter().all(is_bound)),
            false => entry.is_none() || entry.is(entry.py().Ellipsis()),
        }
    };
    let is_basic = match key.cast_exact::<PyTuple>() {
        Ok(entries) => entries.iter_borrowed().all(|entry| count(&entry)),
        Err(_) => count(key),
    };
    let is_element = others == 0 && positions == array.shape().len();
    is_basic.then_some(if is_element { Basic::Element } else { Basic::View })
}

pub(super) fn has_mask(key: &Object<'_>) -> bool {
    let is_mask = |entry: &Object<'_>| {
        Array::of(entry).and_then(Array::layout).is_some_and(|it| it.dtype == DType::Bool)
    };
    is_mask(key)
        || key.cast_exact::<PyTuple>().is_ok_and(|it| it.iter().any(|entry| is_mask(&entry)))
}

/// Whether the container's items can be read and replaced without looking at any of them.
pub(super) fn is_plain_container(object: &Object<'_>) -> bool {
    object.is_exact_instance_of::<PyList>()
        || object.is_exact_instance_of::<PyTuple>()
        || object.is_exact_instance_of::<PyDict>()
        || is_inert(object)
}

pub(super) fn getitem(py: Python<'_>) -> PyResult<&Object<'_>> {
    static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FUNCTION.import(py, "operator", "getitem")
}

pub(super) fn setitem(py: Python<'_>) -> PyResult<&Object<'_>> {
    static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FUNCTION.import(py, "operator", "setitem")
}

impl Session {
    /// Lets NumPy make a view of an array, or read what it knows without the elements.
    fn look<'py>(
        &self,
        array: Array<'_, 'py>,
        action: impl FnOnce() -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        if !array.is_pending() {
            return action();
        }
        // NumPy makes the root the base of a view only if it sees both as arrays.
        let result = array.root().unmasked(|| array.unmasked(action))?;
        if let Some(view) = Array::of(&result) {
            self.recall(array);
            self.tape.borrow_mut().watch_view(view);
        }
        Ok(result)
    }

    /// The array, if it is real or if this recording is to fill it.
    fn own_array<'a, 'py>(&self, object: &'a Object<'py>) -> Option<Array<'a, 'py>> {
        let is_own = |root: Array| {
            self.tape.borrow().position(root).is_some()
                || self.recipes.borrow().iter().any(|it| it.tape.position(root).is_some())
                || spread::frame_of(root).is_some()
        };
        Array::of(object).filter(|it| {
            it.holds_numbers() && !it.is_selection() && (!it.is_pending() || is_own(it.root()))
        })
    }

    fn may_select(&self, site: &Object<'_>) -> PyResult<bool> {
        self.driver
            .bind(site.py())
            .call_method1(intern!(site.py(), "may_select"), (site,))?
            .is_truthy()
    }

    /// Records a subscript whose mask is known, and selects as much as before, by its positions.
    /// `operands` are the array, the key and any value.
    fn at_positions<'py>(
        &self,
        function: &str,
        operands: &[&Object<'py>],
        site: &Object<'py>,
    ) -> PyResult<Option<Object<'py>>> {
        let survey = Survey::of(&self.tape.borrow(), operands.iter().copied());
        if survey.opaque || !survey.stale || !self.is_readable(operands[1]) {
            return Ok(None);
        }
        let driver = self.driver.bind(site.py());
        let shape = Array::of(operands[0]).map(|array| array.shape().to_vec());
        let key =
            driver.call_method1(intern!(site.py(), "positions"), (shape, operands[1], site))?;
        if key.is_none() {
            return Ok(None);
        }
        let mut args: Vec<_> = operands.iter().copied().cloned().collect();
        args[1] = key;
        let (function, numbers) = (&driver.getattr(function)?, Numbers::Fixed);
        let (args, kwargs, reach) = (&args[..], None, Reach::Largest);
        self.record(
            &Operation { function, args, kwargs, numbers, reach, may_write: true, site },
            true,
        )
    }

    fn is_readable(&self, object: &Object<'_>) -> bool {
        Survey::of(&self.tape.borrow(), [object]).is_readable()
    }

    pub(super) fn get_item<'py>(
        &self,
        object: &Object<'py>,
        key: &Object<'py>,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let as_operation = |action: fn(&Session, &Operation<'_, 'py>) -> PyResult<Object<'py>>| {
            let (function, args) = (getitem(site.py())?, &[object.clone(), key.clone()]);
            let (kwargs, numbers, reach) = (None, Numbers::Fixed, Reach::Largest);
            action(
                self,
                &Operation { function, args, kwargs, numbers, reach, may_write: false, site },
            )
        };
        let Some(array) = self.own_array(object) else {
            if !(is_plain_container(object) && self.is_readable(key)) {
                self.flush(("object", Some(object)), site)?;
            }
            if Array::of(object).is_some() && has_mask(key) {
                return as_operation(Session::run_at_once);
            }
            return object.get_item(key);
        };
        match basic(array, key) {
            Some(Basic::View) => self.look(array, || object.get_item(key)),
            Some(Basic::Element) => {
                if self.tape.borrow().hazards(array).0 {
                    self.flush_for_value(("value", None), site)?;
                }
                object.get_item(key)
            }
            None if has_mask(key)
                && array.elements() >= self.limits.large
                && !self.may_select(site)? =>
            {
                if let Some(value) = self.at_positions("take_at", &[object, key], site)? {
                    return Ok(value);
                }
                if !self.is_readable(object) || !self.is_readable(key) {
                    self.flush(("mask", None), site)?;
                }
                as_operation(Session::run_at_once)
            }
            None if !has_mask(key)
                && self.limits.large > 1
                && self.is_readable(object)
                && self.is_readable(key) =>
            {
                object.get_item(key)
            }
            None => as_operation(Session::apply),
        }
    }

    pub(super) fn set_item<'py>(
        &self,
        object: &Object<'py>,
        key: &Object<'py>,
        value: &Object<'py>,
        site: &Object<'py>,
    ) -> PyResult<()> {
        let py = site.py();
        let Some(array) = self.own_array(object) else {
            // Assigning to a slice of a list iterates over the value.
            let is_item = !key.is_exact_instance_of::<PySlice>() && self.is_readable(key);
            if !(is_plain_container(object) && is_item) {
                self.flush(("object", Some(object)), site)?;
            }
            return object.set_item(key, value);
        };
        let survey = Survey::of(&self.tape.borrow(), [object, key, value]);
        let is_free = survey.is_readable() && !survey.awaited;
        let kind = basic(array, key);
        if is_free && (survey.largest < self.limits.large || kind == Some(Basic::Element)) {
            return object.set_item(key, value);
        }
        let is_of_values =
            Array::of(value).is_some_and(|it| !it.is_selection() && it.elements() > 1);
        if is_of_values
            && has_mask(key)
            && self.at_positions("put_at", &[object, key, value], site)?.is_some()
        {
            return Ok(());
        }
        // The position is then the view's, and no part of the operation.
        let view = match kind {
            Some(Basic::View) => self.look(array, || object.get_item(key)).ok(),
            Some(Basic::Element)
                if is_inert(value)
                    && scalar_type(value)
                        .is_none_or(|it| Some(it) == array.layout().map(|it| it.dtype)) =>
            {
                let mut entries: Vec<_> = match key.cast_exact::<PyTuple>() {
                    Ok(entries) => entries.iter().collect(),
                    Err(_) => vec![key.clone()],
                };
                entries.push(py.Ellipsis().into_bound(py));
                let key = PyTuple::new(py, entries)?;
                self.look(array, || object.get_item(key)).ok()
            }
            Some(Basic::Element) | None => None,
        };
        let args = match view {
            Some(view) if is_same_view(&view, value) => return Ok(()),
            Some(view) => [view, py.Ellipsis().into_bound(py), value.clone()],
            None => [object.clone(), key.clone(), value.clone()],
        };
        let (function, numbers) = (setitem(py)?, numbers_at(site, Numbers::From(2)));
        let (kwargs, reach, may_write) = (None, Reach::Largest, true);
        let operation =
            Operation { function, args: &args, kwargs, numbers, reach, may_write, site };
        self.settled(self.apply(&operation)?, site).map(drop)
    }

    /// Whether using the attribute runs Python code, and if so a property's function.
    fn access<'py>(&self, object: &Object<'py>, name: &Bound<'py, PyString>) -> PyResult<Access> {
        let key = (object.get_type_ptr().addr(), name.as_ptr().addr());
        if let Some((_, access)) = self.callees.borrow().attributes.get(&key) {
            return Ok(*access);
        }
        let (py, kind) = (object.py(), object.get_type());
        let found = self.driver.call_method1(py, intern!(py, "access"), (&kind, name))?;
        let (reads, writes, is_property) = found.extract(py)?;
        let access = Access { reads, writes, is_property };
        self.wait_while_lent(py);
        self.callees.borrow_mut().attributes.insert(key, (kind.unbind(), access));
        Ok(access)
    }

    pub(super) fn get_attribute<'py>(
        &self,
        object: &Object<'py>,
        name: &Bound<'py, PyString>,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let py = object.py();
        if let Some(array) = self.own_array(object) {
            let is_complex = || array.layout().is_some_and(|it| it.dtype.is_complex());
            match name.to_str()? {
                "imag" if !is_complex() => {}
                "shape" | "dtype" | "ndim" | "size" | "itemsize" | "nbytes" | "strides" | "T"
                | "mT" | "real" | "imag" => return self.look(array, || object.getattr(name)),
                _ => {}
            }
        } else if let Ok(module) = object.cast_exact::<PyModule>() {
            if let Some(value) = module
                .dict()
                .get_item(name)?
                .filter(|_| !name.to_str().is_ok_and(|it| it.starts_with("__")))
            {
                return Ok(value);
            }
        } else if is_inert(object) || is_builtin_class(object) {
            return object.getattr(name);
        } else if !(self.is_idle() && spread::is_empty(py)) && Array::of(object).is_none() {
            let access = self.access(object, name)?;
            if access.is_property {
                let getter = self.driver.call_method1(py, intern!(py, "getter"), (object, name))?;
                if !getter.is_none(py) {
                    return getter.bind(py).call1((object,));
                }
            } else if access.reads {
                // SAFETY: both are live objects.
                let found = unsafe { ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr()) };
                // SAFETY: the call gives a new reference, or sets an error.
                match unsafe { Bound::from_owned_ptr_or_err(py, found) } {
                    Err(error) if error.is_instance_of::<PyAttributeError>(py) => {}
                    found => return found,
                }
            }
        }
        self.flush(("attribute", Some(name)), site)?;
        object.getattr(name)
    }

    pub(super) fn set_attribute<'py>(
        &self,
        object: &Object<'py>,
        name: &Bound<'py, PyString>,
        value: &Object<'py>,
        site: &Object<'py>,
    ) -> PyResult<()> {
        if self.is_idle() || Array::of(object).is_some() || !self.access(object, name)?.writes {
            self.flush(("attribute", Some(name)), site)?;
        }
        object.setattr(name, value)
    }
}

/// Python ends `x[key] += y` by assigning the changed view to itself.
fn is_same_view(view: &Object<'_>, value: &Object<'_>) -> bool {
    Array::of(view).zip(Array::of(value)).is_some_and(|(view, value)| {
        view.root().identity() == value.root().identity()
            && view.address() == value.address()
            && view.is_writable()
            && view.layout().is_some_and(|layout| Some(layout) == value.layout())
    })
}
