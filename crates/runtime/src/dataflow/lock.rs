//! The only kind of lock that a run's threads take, so that a test can count them.

use std::sync::{Mutex, MutexGuard};

#[cfg(test)]
pub(super) static TAKEN: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        #[cfg(test)]
        TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.0.lock().expect("no holder panics")
    }
}
