//! What Python may record: the functions of the namespace `record`.

use pyo3::prelude::*;
use pyo3::types::PyCFunction;

/// Defines a Python function for each entry `name(argument: Type, ...) => outcome;`, and `all`, which
/// lists them. The first identifier names the tracer. The types implement `Argument`, and the outcome
/// `Outcome`. Each entry has a signature in `_native.pyi`.
macro_rules! functions {
    ($tracer:ident; $($name:ident($($argument:ident: $type:ty),*) => $outcome:expr;)*) => {
        $(#[pyo3::pyfunction]
        fn $name<'py>(
            py: pyo3::Python<'py>,
            $($argument: &pyo3::Bound<'py, pyo3::PyAny>),*
        ) -> pyo3::PyResult<pyo3::Bound<'py, pyo3::PyAny>> {
            $crate::trace::recorder::with_current(py, |context| {
                #[allow(unused_variables, reason = "most entries reach the tracer through an array")]
                let $tracer = context.tracer;
                $(let $argument = <$type as $crate::trace::convert::Argument>::take(context, $argument)?;)*
                $crate::trace::convert::Outcome::give($outcome, context)
            })
        })*

        pub(super) fn all(py: pyo3::Python<'_>) -> pyo3::PyResult<super::Functions<'_>> {
            Ok(vec![$(pyo3::wrap_pyfunction!($name, py)?),*])
        }
    };
}

mod basics;
mod library;
mod messages;
mod sparse;

type Functions<'py> = Vec<Bound<'py, PyCFunction>>;

/// Functions that record one operation each in this thread's trace.
#[pyclass(frozen, name = "record", module = "partita._native")]
struct Record;

/// Adds `record` to the native module, with every entry as a static method.
pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let namespace = py.get_type::<Record>();
    let static_method = py.import("builtins")?.getattr("staticmethod")?;
    for function in
        [basics::all(py)?, library::all(py)?, messages::all(py)?, sparse::all(py)?].concat()
    {
        let name: String = function.getattr("__name__")?.extract()?;
        namespace.setattr(name, static_method.call1((function,))?)?;
    }
    module.add_class::<Record>()
}
