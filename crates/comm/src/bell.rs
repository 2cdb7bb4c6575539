//! Sleeping until something may have changed, without missing a change.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::lock;

/// Read [`Bell::rings`], look for work, then [`Bell::sleep`] with what was read.
#[derive(Default)]
pub(crate) struct Bell {
    rings: AtomicU64,
    sleepers: AtomicUsize,
    stand_ins: AtomicUsize,
    mutex: Mutex<()>,
    condvar: Condvar,
}

impl Bell {
    pub(crate) fn rings(&self) -> u64 {
        self.rings.load(SeqCst)
    }

    pub(crate) fn ring(&self) {
        self.rings.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 && self.stand_ins.load(SeqCst) == 0 {
            drop(lock(&self.mutex));
            self.condvar.notify_all();
        }
    }

    /// Returns at once if the bell has rung since `seen` was read. May return early.
    pub(crate) fn sleep(&self, seen: u64, limit: Option<Duration>) {
        let guard = lock(&self.mutex);
        self.sleepers.fetch_add(1, SeqCst);
        if self.rings() == seen {
            match limit {
                Some(limit) => drop(self.condvar.wait_timeout(guard, limit)),
                None => drop(self.condvar.wait(guard)),
            }
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// While the guard lives its holder does the sleepers' work, and rings do not wake them.
    pub(crate) fn stand_in(&self) -> StandIn<'_> {
        self.stand_ins.fetch_add(1, SeqCst);
        StandIn { bell: self, served: None }
    }
}

pub(crate) struct StandIn<'a> {
    bell: &'a Bell,
    /// The count of rings up to which nothing is left for the sleepers to do.
    pub served: Option<u64>,
}

impl Drop for StandIn<'_> {
    fn drop(&mut self) {
        self.bell.stand_ins.fetch_sub(1, SeqCst);
        if self.served != Some(self.bell.rings()) {
            self.bell.ring();
        }
    }
}
