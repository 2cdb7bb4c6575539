//! Operations that are large enough to record, but whose flushes turn out too slight for a plan.

use std::cell::RefCell;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::UnderGil;

/// The table is emptied at this size.
const MOST_STEPS: usize = 1 << 14;
/// A step runs at once after this many such flushes.
const WARNINGS: u64 = 2;

/// For each site and signature, how often it has been in such a flush or has run at once since.
/// One function keeps it from call to call.
#[pyclass(frozen, module = "partita._native")]
pub struct SlightSteps(UnderGil<RefCell<FxHashMap<(usize, u128), u64>>>);

#[pymethods]
impl SlightSteps {
    #[new]
    fn new() -> SlightSteps {
        SlightSteps(UnderGil(RefCell::default()))
    }
}

impl SlightSteps {
    /// Notes what came of a flush with this step.
    pub(super) fn note(&self, site: &Py<PyAny>, signature: u128, is_slight: bool) {
        let (mut counts, key) = (self.0.borrow_mut(), (site.as_ptr().addr(), signature));
        if counts.len() > MOST_STEPS {
            counts.clear();
        }
        if is_slight {
            *counts.entry(key).or_default() += 1;
        } else if !counts.is_empty() {
            counts.remove(&key);
        }
    }

    /// Whether a step that could start a tape should run at once. Ever more rarely, it may retry.
    pub(super) fn skips(&self, site: &Bound<'_, PyAny>, signature: u128) -> bool {
        let mut counts = self.0.borrow_mut();
        let count = counts.get_mut(&(site.as_ptr().addr(), signature));
        let is_retry = |count: u64| count >= 64 && count.is_power_of_two();
        count
            .filter(|count| **count >= WARNINGS && !is_retry(**count))
            .map(|count| *count += 1)
            .is_some()
    }
}
