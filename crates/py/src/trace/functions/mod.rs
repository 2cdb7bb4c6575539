//! The table of what Python may record, by name.

use pyo3::exceptions::PyLookupError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::recorder::Context;

/// Defines `call` from entries `name(argument: Type, ...) => outcome;`, in which the first
/// identifier names the tracer. The types implement `Argument`, and the outcome `Outcome`.
macro_rules! functions {
    ($tracer:ident; $($name:ident($($argument:ident: $type:ty),*) => $outcome:expr;)*) => {
        pub(crate) fn call<'py>(
            context: &$crate::trace::recorder::Context<'_, 'py>,
            name: &str,
            args: &pyo3::Bound<'py, pyo3::types::PyTuple>,
        ) -> Option<pyo3::PyResult<pyo3::Bound<'py, pyo3::PyAny>>> {
            use pyo3::types::PyTupleMethods;
            use $crate::trace::convert::{Argument, Outcome};
            let $tracer = context.tracer;
            let mut args = args.iter();
            let mut next = || {
                let missing = || pyo3::exceptions::PyTypeError::new_err(format!("{name} lacks an argument"));
                args.next().ok_or_else(missing)
            };
            match name {
                $(stringify!($name) => {
                    #[allow(unused_mut, reason = "an entry may take no argument")]
                    let mut entry = || {
                        $(let $argument = <$type as Argument>::take(context, &next()?)?;)*
                        Outcome::give($outcome, context)
                    };
                    Some(entry())
                })*
                _ => None,
            }
        }
    };
}

mod basics;
mod library;
mod messages;

pub(crate) fn call<'py>(
    context: &Context<'_, 'py>,
    name: &str,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    basics::call(context, name, args)
        .or_else(|| library::call(context, name, args))
        .or_else(|| messages::call(context, name, args))
        .unwrap_or_else(|| Err(PyLookupError::new_err(format!("nothing is recorded as '{name}'"))))
}
