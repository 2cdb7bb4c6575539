//! What a loop shares with other code: globals, closures' cells and attributes.

use partita_loops::Register;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::Object;

/// One name. It is a variable of the loop's if it has a register, and otherwise leads to some.
pub(super) struct Shared<'py> {
    pub register: Option<Register>,
    /// A dictionary that has it as an item, or else an object that has it as an attribute.
    holder: Object<'py>,
    name: Bound<'py, PyString>,
    /// Whether other names are found through it.
    pub is_pinned: bool,
    /// What it held when it was last read or written.
    seen: Option<Object<'py>>,
}

/// A register, a holder, a name, and whether it is pinned.
pub(super) type Described<'py> = (Option<Register>, Object<'py>, Bound<'py, PyString>, bool);

fn is_same(a: Option<&Object<'_>>, b: Option<&Object<'_>>) -> bool {
    a.map(Bound::as_ptr) == b.map(Bound::as_ptr)
}

impl<'py> Shared<'py> {
    pub(super) fn new((register, holder, name, is_pinned): Described<'py>) -> Self {
        let mut shared = Shared { register, holder, name, is_pinned, seen: None };
        shared.seen = shared.read();
        shared
    }

    fn read(&self) -> Option<Object<'py>> {
        match self.holder.cast_exact::<PyDict>() {
            Ok(items) => items.get_item(&self.name).ok().flatten(),
            Err(_) => self.holder.getattr(&self.name).ok(),
        }
    }

    /// Whether it belongs to an object of the user's.
    pub(super) fn is_attribute(&self) -> bool {
        !self.holder.is_exact_instance_of::<PyDict>() && self.name != "cell_contents"
    }

    /// The dictionary through which it can be reached too.
    pub(super) fn namespace(&self) -> Option<Object<'py>> {
        let own = self.holder.is_exact_instance_of::<PyDict>().then(|| self.holder.clone());
        own.or_else(|| self.holder.getattr(intern!(self.holder.py(), "__dict__")).ok())
    }

    pub(super) fn is_named(&self, name: &Object<'py>) -> bool {
        self.name.as_any().eq(name).unwrap_or(true)
    }

    pub(super) fn value(&self) -> Option<Object<'py>> {
        self.seen.clone()
    }

    /// Whether other code has changed it.
    pub(super) fn has_changed(&mut self) -> bool {
        let now = self.read();
        // A method is bound anew each time that it is read.
        let is_same_method = |(new, old): (&Object, &Object)| {
            let is_method = |it: &Object| it.get_type().name().is_ok_and(|name| name == "method");
            is_method(new) && is_method(old) && new.eq(old).unwrap_or(false)
        };
        let has_changed = !is_same(now.as_ref(), self.seen.as_ref())
            && !now.as_ref().zip(self.seen.as_ref()).is_some_and(is_same_method);
        if has_changed {
            self.seen = now;
        }
        has_changed
    }

    /// No Python code runs for this, and so no signal's handler.
    pub(super) fn publish(&mut self, value: Option<Object<'py>>) -> PyResult<()> {
        let Some(value) = value.filter(|it| !is_same(Some(it), self.seen.as_ref())) else {
            return Ok(());
        };
        match self.holder.cast_exact::<PyDict>() {
            Ok(items) => items.set_item(&self.name, &value)?,
            Err(_) => self.holder.setattr(&self.name, &value)?,
        }
        self.seen = Some(value);
        Ok(())
    }
}
