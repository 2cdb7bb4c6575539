//! Calls whose results have lengths that their data decides. No plan holds them, so they run at
//! once: by `partita._packing` where that can, and else by NumPy.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::Object;
use super::ndarray::Array;
use super::record::Operation;
use super::session::Session;

/// Work on fewer elements cannot repay tracing and planning it for one length.
const SHORT: usize = 1 << 20;
/// Only the latest lengths are kept.
const MOST_LENGTHS: usize = 32;
/// A length that so many operations have had is here to stay.
const MOST_USES: u32 = 200;

/// The numbers of elements that will not recur, each with the operations that have had it.
#[derive(Default)]
pub(super) struct Fleeting(Vec<(usize, u32)>);

impl Fleeting {
    fn add(&mut self, lengths: impl IntoIterator<Item = usize>) {
        for length in lengths.into_iter().filter(|&length| length < SHORT) {
            if self.0.iter().all(|(known, _)| *known != length) {
                self.0.push((length, 0));
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MOST_LENGTHS));
    }

    /// Whether an operation on so many elements had better not be recorded.
    pub(super) fn note_use(&mut self, elements: usize) -> bool {
        let found = self.0.iter_mut().find(|it| it.0 == elements && it.1 < MOST_USES);
        found.map(|(_, uses)| *uses += 1).is_some()
    }
}

impl Session {
    /// The value of such a call, unless NumPy must run it. Nothing that waits may involve it.
    pub(super) fn packed<'py>(&self, call: &Operation<'_, 'py>) -> PyResult<Option<Object<'py>>> {
        let (py, arrays) = (call.site.py(), || call.args.iter().filter_map(Array::of));
        let largest = arrays().map(Array::elements).max().unwrap_or(0);
        if largest < self.limits.packed && !arrays().any(Array::is_pending) {
            return Ok(None);
        }
        let given = (call.function, PyTuple::new(py, call.args)?, call.kwargs, call.site);
        let found = self.driver.bind(py).call_method1(intern!(py, "pack"), given)?;
        let found: Option<(Object<'py>, Vec<usize>)> = found.extract()?;
        Ok(found.map(|(value, lengths)| {
            self.account.note_packed(largest);
            self.fleeting.borrow_mut().add(lengths);
            value
        }))
    }

    /// Runs a call that nothing which waits involves.
    pub(super) fn run_at_once<'py>(&self, call: &Operation<'_, 'py>) -> PyResult<Object<'py>> {
        self.packed(call)?.map_or_else(|| call.run(), Ok)
    }
}
