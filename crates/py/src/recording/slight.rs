//! Operations that are large enough to record, but whose flushes turn out too slight for a plan.

use std::cell::RefCell;

use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::UnderGil;

/// The table is emptied at this size.
const MOST_STEPS: usize = 1 << 14;
/// A step runs at once after this many such flushes.
const WARNINGS: u64 = 2;

/// One function keeps it from call to call.
#[pyclass(frozen, module = "partita._native")]
pub struct SlightSteps {
    /// For each site and signature, how often it has been in such a flush or has run at once since.
    counts: UnderGil<RefCell<FxHashMap<(usize, u128), u64>>>,
    /// The keys of the outcomes that its collective calls have asked for.
    met: UnderGil<RefCell<FxHashSet<(u128, u64)>>>,
}

#[pymethods]
impl SlightSteps {
    #[new]
    fn new() -> SlightSteps {
        SlightSteps { counts: UnderGil(RefCell::default()), met: UnderGil(RefCell::default()) }
    }
}

impl SlightSteps {
    /// Notes the key of an outcome, and says whether it is new to the function.
    pub(super) fn meets(&self, key: (u128, u64)) -> bool {
        let mut met = self.met.borrow_mut();
        if met.len() > MOST_STEPS {
            met.clear();
        }
        met.insert(key)
    }

    /// Notes what came of a flush with this step.
    pub(super) fn note(&self, site: &Py<PyAny>, signature: u128, is_slight: bool) {
        let (mut counts, key) = (self.counts.borrow_mut(), (site.as_ptr().addr(), signature));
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
        let mut counts = self.counts.borrow_mut();
        let count = counts.get_mut(&(site.as_ptr().addr(), signature));
        let is_retry = |count: u64| count >= 64 && count.is_power_of_two();
        count
            .filter(|count| **count >= WARNINGS && !is_retry(**count))
            .map(|count| *count += 1)
            .is_some()
    }
}
