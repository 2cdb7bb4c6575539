//! The floats and tuples that a run starts with.
//!
//! Compiled code keeps only their values. A value that comes out unchanged becomes the same object
//! again, so that `best is math.inf` and `np.nan in found` hold as they do in Python.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};
use rustc_hash::FxHashMap;

use super::Object;
use super::values::small_int;

#[derive(Default)]
pub(super) struct Originals<'py> {
    floats: FxHashMap<u64, Object<'py>>,
    tuples: Vec<Bound<'py, PyTuple>>,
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
