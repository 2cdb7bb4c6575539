//! Changing a dictionary with `ndarray` values.

use std::collections::HashMap;

use ndarray::{CowArray, Dimension, IxDyn};
use partita_error::Result;
use partita_runtime::Element;
use partita_runtime::as_bytes;

use super::{ArrayDict, Change, Key, Layout, Source, Value};

trait Staged {
    fn source(&self) -> Source<'_>;
}

/// The array is gapless, in C or Fortran order.
impl<T: Element> Staged for CowArray<'_, T, IxDyn> {
    fn source(&self) -> Source<'_> {
        let (shape, fortran) = (self.shape().to_vec(), !self.is_standard_layout());
        let bytes = as_bytes(self.as_slice_memory_order().expect("it was staged without gaps"));
        Source { layout: Layout { element: T::DTYPE.into(), shape, fortran }, bytes }
    }
}

type Boxed<'a> = Box<dyn Staged + 'a>;

fn stage<'a, T: Element, D: Dimension>(array: CowArray<'a, T, D>) -> Boxed<'a> {
    let array = array.into_dyn();
    if array.is_standard_layout() || array.t().is_standard_layout() {
        return Box::new(array);
    }
    Box::new(CowArray::from(array.as_standard_layout().into_owned()))
}

/// One rank's changes. Of several to one key, the last counts.
pub struct Block<'a, K> {
    changes: Vec<(K, Option<Value<Boxed<'a>>>)>,
    places: HashMap<K, usize>,
}

impl<'a, K: Key> Block<'a, K> {
    /// Takes an owned array, or a view or a reference in any layout.
    pub fn insert<T: Element, D: Dimension>(
        &mut self,
        key: K,
        array: impl Into<CowArray<'a, T, D>>,
    ) {
        self.change(key, Some(Value::Array(stage(array.into()))));
    }

    /// Stores several arrays under one key.
    pub fn insert_tuple<T: Element, D: Dimension>(
        &mut self,
        key: K,
        arrays: impl IntoIterator<Item = impl Into<CowArray<'a, T, D>>>,
    ) {
        let arrays = arrays.into_iter().map(|array| stage(array.into()));
        self.change(key, Some(Value::Tuple(arrays.collect())));
    }

    /// Stores a key with no array.
    pub fn insert_none(&mut self, key: K) {
        self.change(key, Some(Value::None));
    }

    /// Deletes a key if it is there, whichever rank wrote it.
    pub fn remove(&mut self, key: K) {
        self.change(key, None);
    }

    fn change(&mut self, key: K, value: Option<Value<Boxed<'a>>>) {
        let place = *self.places.entry(key.clone()).or_insert(self.changes.len());
        match self.changes.get_mut(place) {
            Some(change) => change.1 = value,
            None => self.changes.push((key, value)),
        }
    }
}

impl<K: Key> ArrayDict<K> {
    /// Makes every rank's changes at once. Collective. If `edit` fails on any rank, or two ranks
    /// write one key, every rank gets an error and nothing changes.
    pub fn write<'a>(&mut self, edit: impl FnOnce(&mut Block<'a, K>) -> Result<()>) -> Result<()> {
        let mut block = Block { changes: Vec::new(), places: HashMap::new() };
        let changes = edit(&mut block).map(|()| {
            let changes = block.changes.iter().map(|(key, value)| Change {
                key: key.clone(),
                value: value.as_ref().map(|value| value.map(|array| array.source())),
            });
            changes.collect()
        });
        self.synchronize(changes, None)
    }
}
