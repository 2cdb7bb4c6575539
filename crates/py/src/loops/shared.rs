//! The loop's variables that other code can see: globals, closures' cells and attributes.

use partita_loops::Register;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::Object;

pub(super) struct Shared<'py> {
    pub register: Register,
    /// A dictionary that has it as an item, or else an object that has it as an attribute.
    holder: Object<'py>,
    name: Bound<'py, PyString>,
    /// What it held when it was last read or written.
    seen: Option<Object<'py>>,
}

fn is_same(a: Option<&Object<'_>>, b: Option<&Object<'_>>) -> bool {
    a.map(Bound::as_ptr) == b.map(Bound::as_ptr)
}

impl<'py> Shared<'py> {
    pub(super) fn new(
        register: Register,
        holder: Object<'py>,
        name: Bound<'py, PyString>,
        seen: Option<Object<'py>>,
    ) -> Self {
        Shared { register, holder, name, seen }
    }

    /// Its new value, if other code has changed it.
    pub(super) fn change(&mut self) -> Option<Option<Object<'py>>> {
        let now = match self.holder.cast_exact::<PyDict>() {
            Ok(items) => items.get_item(&self.name).ok().flatten(),
            Err(_) => self.holder.getattr(&self.name).ok(),
        };
        (!is_same(now.as_ref(), self.seen.as_ref())).then(|| {
            self.seen.clone_from(&now);
            now
        })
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
