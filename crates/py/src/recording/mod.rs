//! Recording: the user's Python runs, and its large array operations wait until they are needed.
//!
//! `partita._recording` rewrites the user's code so that each operation goes through one of the
//! `hooks`. A hook runs it at once, adds it to the thread's tape, or flushes the tape first.

mod callees;
mod calls;
mod dropped;
mod flush;
mod handover;
mod hooks;
mod iteration;
mod ndarray;
mod operands;
mod outcome;
mod packed;
mod recipes;
mod record;
mod rounds;
mod segment;
mod selections;
mod session;
mod slight;
mod spread;
mod subscripts;
mod survey;
mod tape;
mod windows;
mod write_back;

use pyo3::prelude::*;

pub(crate) use self::ndarray::{Array, scalar_type};
pub(crate) use self::survey::{is_builtin_class, is_inert, slice_parts};

type Object<'py> = Bound<'py, PyAny>;

/// State that only threads which hold the GIL touch.
pub(crate) struct UnderGil<T>(pub T);

// SAFETY: the module declares that it needs the GIL, and nothing here gives it up during a borrow
// that another thread could conflict with; a `RefCell` would panic rather than alias.
unsafe impl<T> Sync for UnderGil<T> {}

impl<T> std::ops::Deref for UnderGil<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Adds the recorder's classes and its hooks to the native module.
pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Pending", ndarray::pending_type(module.py())?)?;
    module.add_class::<operands::Parameter>()?;
    module.add_class::<segment::Segment>()?;
    module.add_class::<session::Recording>()?;
    module.add_class::<slight::SlightSteps>()?;
    module.add_class::<calls::Trust>()?;
    module.add_function(wrap_pyfunction!(flush::filled, module)?)?;
    module.add_function(wrap_pyfunction!(spread::spread_view, module)?)?;
    module.add_function(wrap_pyfunction!(spread::spread_arrays, module)?)?;
    module.add_function(wrap_pyfunction!(spread::new_spread_array, module)?)?;
    module.add_class::<dropped::Dropped>()?;
    module.add_class::<handover::LoopSite>()?;
    module.add_class::<handover::Visit>()?;
    hooks::register(module)
}
