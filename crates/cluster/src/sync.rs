//! Locks and cells that threads share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use partita_error::Result;

/// A panic in one call must not fail the next, so poison is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// No thread waits for another, and a failure leaves the cell empty.
pub fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let made = make()?;
    Ok(cell.get_or_init(|| made))
}
