//! Running a nest of loops: compiled where that is possible, and otherwise one Python call at a time.
//!
//! `partita._loops` turns the user's syntax tree into a [`program::LoopProgram`].

mod boxing;
mod calls;
mod classes;
mod economy;
mod host;
mod objects;
mod originals;
mod plain;
mod program;
mod pulled;
mod ranks;
mod run;
mod shared;
mod tiers;
mod values;

use pyo3::prelude::*;

type Object<'py> = Bound<'py, PyAny>;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<program::LoopProgram>()?;
    module.add_class::<pulled::Pulled>()?;
    module.add_class::<run::LoopEnding>()?;
    module.add("LOOP_SUMMONS", ranks::SUMMONS)?;
    module.add_function(wrap_pyfunction!(ranks::serve_loop, module)?)?;
    module.add_function(wrap_pyfunction!(plain::is_plain_value, module)?)
}
