//! The floats and tuples that a run starts with, and the views that it has given to other code.
//!
//! Compiled code keeps only their values. A value that comes out unchanged becomes the same object
//! again, so that `best is math.inf` and `np.nan in found` hold as they do in Python.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};
use rustc_hash::FxHashMap;

use super::Object;
use super::values::small_int;
use crate::recording::Array;

/// A variable seldom holds a view for longer than so many others take to be made.
const RECENT_VIEWS: usize = 32;

#[derive(Default)]
pub(super) struct Originals<'py> {
    floats: FxHashMap<u64, Object<'py>>,
    tuples: Vec<Bound<'py, PyTuple>>,
    /// By their words, which tell views apart only until a unit ends.
    views: RefCell<Vec<(Vec<u64>, Object<'py>)>>,
}

impl<'py> Originals<'py> {
    pub(super) fn of<'a>(objects: impl Iterator<Item = &'a Object<'py>>) -> Self
    where
        'py: 'a,
    {
        let mut originals = Originals::default();
        for object in objects {
            if let Ok(float) = object.cast_exact::<PyFloat>() {
                originals.floats.insert(float.value().to_bits(), object.clone());
            } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
                // Anything else would be kept alive for too long.
                let is_plain = |it: Object| it.is_none() || bits(&it).is_some();
                originals.tuples.extend(tuple.iter().all(is_plain).then(|| tuple.clone()));
            }
        }
        originals
    }

    pub(super) fn view(&self, words: &[u64]) -> Option<Object<'py>> {
        self.views.borrow().iter().find(|(known, _)| known == words).map(|it| it.1.clone())
    }

    pub(super) fn note_view(&self, words: &[u64], view: &Object<'py>) {
        self.views.borrow_mut().push((words.to_vec(), view.clone()));
    }

    /// Forgets the oldest views, and those that nobody has kept.
    pub(super) fn thin_views(&self) {
        let mut views = self.views.take();
        views.retain(|(_, view)| Array(view.as_borrowed()).references() > 1);
        views.drain(..views.len().saturating_sub(RECENT_VIEWS));
        self.views.replace(views);
    }

    pub(super) fn forget_views(&self) {
        self.views.take();
    }

    #[inline]
    pub(super) fn float(&self, py: Python<'py>, bits: u64) -> Object<'py> {
        let new = || PyFloat::new(py, f64::from_bits(bits)).into_any();
        self.floats.get(&bits).cloned().unwrap_or_else(new)
    }

    pub(super) fn tuple(&self, py: Python<'py>, items: &[Object<'py>]) -> PyResult<Object<'py>> {
        let is_same = |(old, new): (Object, &Object)| {
            old.is(new) || bits(&old).is_some_and(|it| Some(it) == bits(new))
        };
        let mut known = self.tuples.iter().filter(|it| it.len() == items.len());
        let found = known.find(|it| it.iter().zip(items).all(is_same));
        found.cloned().map_or_else(|| PyTuple::new(py, items), Ok).map(Bound::into_any)
    }
}

/// Of a Python number, with whether that is a float.
fn bits(object: &Object<'_>) -> Option<(bool, u64)> {
    let float = object.cast_exact::<PyFloat>().ok().map(|it| (true, it.value().to_bits()));
    float.or_else(|| small_int(object).map(|it| (false, it as u64)))
}
