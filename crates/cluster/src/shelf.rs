//! Threads and memory that are kept between calls.

use std::sync::Mutex;

use partita_error::{ErrorKind, Result};

/// Keeps one value between uses. A caller that finds it gone makes its own, so calls from several
/// threads, from inside a host function or after a fork never wait for each other.
pub struct Shelf<T>(Mutex<Option<Box<T>>>);

impl<T> Default for Shelf<T> {
    fn default() -> Shelf<T> {
        Shelf(Mutex::new(None))
    }
}

impl<T> Shelf<T> {
    fn take(&self) -> Option<Box<T>> {
        self.0.try_lock().ok()?.take()
    }

    fn put(&self, value: Box<T>) {
        if let Ok(mut slot) = self.0.try_lock() {
            *slot = Some(value);
        }
    }

    /// Lends the value, or a new one, to `user`.
    pub fn lend<R>(&self, user: impl FnOnce(&mut T) -> R) -> R
    where
        T: Default,
    {
        let mut value = self.take().unwrap_or_default();
        let result = user(&mut value);
        self.put(value);
        result
    }
}

/// A shelf for simulated ranks, with the process that made them.
pub(crate) struct RankShelf<T>(Shelf<(T, u32)>);

impl<T> Default for RankShelf<T> {
    fn default() -> RankShelf<T> {
        RankShelf(Shelf::default())
    }
}

impl<T> RankShelf<T> {
    /// Lends the ranks, or those that `make` gives, to `user`. Ranks that have lost touch with each
    /// other are not kept.
    pub(crate) fn lend<R>(
        &self,
        make: impl FnOnce() -> Result<T>,
        user: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        let process = std::process::id();
        let mut ranks = match self.0.take() {
            Some(ranks) if ranks.1 == process => ranks,
            inherited => {
                // Their threads stayed behind in the parent of a fork.
                std::mem::forget(inherited);
                Box::new((make()?, process))
            }
        };
        let result = user(&mut ranks.0);
        if !result.as_ref().is_err_and(|error| *error.kind() == ErrorKind::Communication) {
            self.0.put(ranks);
        }
        result
    }
}
