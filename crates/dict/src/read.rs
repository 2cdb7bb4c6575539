//! One-sided reads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::CheckedBitPattern;
use ndarray::ArrayD;
use partita_cluster::Interrupt;
use partita_cluster::lock;
use partita_cluster::watch;
use partita_comm::Window;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::Element;

use super::{ArrayDict, Bytes, Entry, Held, Key, Stored, Value};

type Arrival = Arc<Mutex<Option<partita_comm::Result<Vec<u8>>>>>;

/// The arrays of each entry, by its serial number, that are on their way or wait to be read.
pub(super) type Prefetched = HashMap<u64, Vec<Arrival>>;

impl Stored {
    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.layout.bytes()
    }
}

impl<K: Key> ArrayDict<K> {
    /// A copy of the one array that `key` holds.
    pub fn get<T: Element + CheckedBitPattern>(&self, key: &K) -> Result<ArrayD<T>> {
        match self.view(key)? {
            Value::Array(held) => Ok(held.array()?.into_owned()),
            Value::None | Value::Tuple(_) => {
                Err(Error::new(ErrorKind::Argument, format!("{key:?} does not hold one array")))
            }
        }
    }

    /// Whatever `key` holds, in place if its owner is on this host.
    pub fn view(&self, key: &K) -> Result<Value<Held>> {
        let entry = self.existing(key)?;
        self.read_in_place(entry).map_or_else(|| self.fetch(entry, None), Ok)
    }

    /// Starts fetching the keys that are on other hosts. The next read of each takes the result.
    pub fn prefetch<'a>(&self, keys: impl IntoIterator<Item = &'a K>) -> Result<()>
    where
        K: 'a,
    {
        for key in keys {
            let entry = self.existing(key)?;
            if self.read_in_place(entry).is_none() {
                lock(&self.prefetched).entry(entry.serial).or_insert_with(|| self.request(entry));
            }
        }
        Ok(self.comm.progress()?)
    }

    /// The value of one of this dictionary's entries, if it can be had without waiting.
    #[doc(hidden)]
    pub fn read_in_place(&self, entry: &Entry) -> Option<Value<Held>> {
        let held = |stored: &Stored| {
            let bytes = self.window(entry).view(entry.location, stored.range());
            let bytes = Bytes::Shared(bytes.ok().flatten().ok_or(())?);
            Ok::<_, ()>(Held { layout: stored.layout.clone(), bytes })
        };
        entry.value.try_map(held).ok()
    }

    /// A copy of the value of one of this dictionary's entries.
    #[doc(hidden)]
    pub fn fetch(&self, entry: &Entry, interrupted: Interrupt) -> Result<Value<Held>> {
        let prefetched = lock(&self.prefetched).remove(&entry.serial);
        let mut arrivals = prefetched.unwrap_or_else(|| self.request(entry)).into_iter();
        entry.value.try_map(|stored| {
            let arrival = arrivals.next().expect("every array was requested");
            self.comm.wait_until(|| lock(&arrival).is_some(), &watch(interrupted))?;
            let bytes = lock(&arrival).take().expect("it has arrived")?;
            Ok(Held { layout: stored.layout.clone(), bytes: Bytes::Fetched(bytes) })
        })
    }

    fn request(&self, entry: &Entry) -> Vec<Arrival> {
        let request = |stored: &Stored| {
            let arrival = Arrival::default();
            let slot = arrival.clone();
            let done = move |bytes| *lock(&slot) = Some(bytes);
            self.window(entry).read(entry.location, stored.range(), done);
            arrival
        };
        entry.value.arrays().iter().map(request).collect()
    }

    pub(super) fn window(&self, entry: &Entry) -> &Window {
        &self.generations[&entry.generation].window
    }

    fn existing(&self, key: &K) -> Result<&Entry> {
        let missing = || Error::new(ErrorKind::Argument, format!("there is no key {key:?}"));
        self.entry(key).ok_or_else(missing)
    }
}
