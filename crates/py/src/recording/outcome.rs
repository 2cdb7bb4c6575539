//! What a call would give, found once for each function and types of arguments.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::Object;
use super::ndarray::Layout;
use crate::trace::element_type;

/// The table is emptied when it has this many entries.
const MOST_OUTCOMES: usize = 1 << 15;

/// One thing that a call gives. Operands are numbered among the call's arrays.
pub(super) enum Given {
    /// A new array, which stands for a NumPy scalar if `is_scalar`.
    New { layout: Layout, frame: Layout, is_scalar: bool, is_selection: bool },
    /// A view, which starts this many bytes after its operand.
    View { operand: usize, offset: isize, layout: Layout, writable: bool },
    /// The operand itself.
    Same(usize),
    /// What follows from the types alone, such as a shape.
    Constant(Py<PyAny>),
}

pub(super) struct Outcome {
    /// Held, so that no other function gets its address.
    pub function: Py<PyAny>,
    pub results: Vec<Given>,
    /// Makes the call's value from a list of the results. Without it there is just one.
    pub container: Option<Py<PyAny>>,
    /// The operands that the call writes to.
    pub written: Vec<usize>,
    /// Whether it must run before Python goes on, because it gives a scalar or may raise.
    pub is_urgent: bool,
    pub nodes: usize,
    pub work: f64,
    pub saving: f64,
}

impl Outcome {
    /// Whether the call needs no elements.
    pub(super) fn is_free(&self) -> bool {
        let is_new = |given: &Given| matches!(given, Given::New { .. });
        !self.is_urgent && self.written.is_empty() && !self.results.iter().any(is_new)
    }

    /// The outcome of the same call once it has run, and its value is its one result.
    pub(super) fn of_value(call: &Outcome, py: Python<'_>) -> Outcome {
        let (function, results) = (call.function.clone_ref(py), vec![Given::Same(0)]);
        Outcome { function, results, container: None, written: Vec::new(), ..*call }
    }

    /// From a `partita._recording.inference.Outcome`.
    pub(super) fn read(function: &Object<'_>, found: &Object<'_>) -> PyResult<Outcome> {
        let results = found.getattr("results")?.try_iter()?.map(|result| given(&result?));
        Ok(Outcome {
            function: function.clone().unbind(),
            results: results.collect::<PyResult<_>>()?,
            container: found.getattr("container")?.extract()?,
            written: found.getattr("written")?.extract()?,
            is_urgent: found.getattr("is_urgent")?.extract()?,
            nodes: found.getattr("nodes")?.extract()?,
            work: found.getattr("work")?.extract()?,
            saving: found.getattr("saving")?.extract()?,
        })
    }
}

fn given(result: &Object<'_>) -> PyResult<Given> {
    let layout = || -> PyResult<Layout> {
        let shape: Vec<usize> = result.getattr("shape")?.extract()?;
        let strides: Vec<isize> = result.getattr("strides")?.extract()?;
        Ok(Layout::new(element_type(&result.getattr("dtype")?)?, &shape, &strides))
    };
    let operand = || result.getattr("operand")?.extract();
    Ok(match result.get_type().name()?.to_str()? {
        "New" => {
            let (layout, is_scalar) = (layout()?, result.getattr("is_scalar")?.extract()?);
            let frame = layout.in_memory_order().expect("a new array has no gaps");
            let is_selection = result.getattr("is_selection")?.extract()?;
            Given::New { layout, frame, is_scalar, is_selection }
        }
        "View" => Given::View {
            operand: operand()?,
            offset: result.getattr("offset")?.extract()?,
            layout: layout()?,
            writable: result.getattr("writable")?.extract()?,
        },
        "Same" => Given::Same(operand()?),
        _ => Given::Constant(result.getattr("value")?.unbind()),
    })
}

/// `None` stands for a call that cannot be recorded.
type Table = FxHashMap<(u128, u64), Option<Arc<Outcome>>>;

fn table() -> MutexGuard<'static, Table> {
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn known(key: (u128, u64)) -> Option<Option<Arc<Outcome>>> {
    table().get(&key).cloned()
}

pub(super) fn remember(key: (u128, u64), outcome: Option<Outcome>) {
    let mut table = table();
    let _old = (table.len() >= MOST_OUTCOMES).then(|| std::mem::take(&mut *table));
    let _replaced = table.insert(key, outcome.map(Arc::new));
    drop(table);
}
