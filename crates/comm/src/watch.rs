//! How a wait for other ranks can be interrupted, and when it complains.

use std::time::{Duration, Instant};

use crate::{Absence, Error, Result};

/// How a wait for other ranks can be interrupted, and when it complains.
///
/// The default waits for ever, in silence. Both hooks run on the waiting thread.
#[derive(Clone, Copy, Default)]
pub struct Watch<'a> {
    /// Asked about every 50 ms; `true` ends the wait with [`Error::Interrupted`].
    pub interrupted: Option<&'a dyn Fn() -> bool>,
    /// When to warn, once, of ranks that have not arrived.
    pub warn_after: Option<Duration>,
    /// Takes the warning in place of standard error.
    pub warn: Option<&'a dyn Fn(&Absence)>,
    /// When to end the wait with [`Error::Timeout`].
    pub fail_after: Option<Duration>,
}

const HOOK_PERIOD: Duration = Duration::from_millis(50);

/// One wait under a [`Watch`].
pub(crate) struct Vigil<'a> {
    watch: Watch<'a>,
    rank: usize,
    start: Instant,
    next_hook: Duration,
}

impl<'a> Vigil<'a> {
    pub(crate) fn new(watch: &Watch<'a>, rank: usize) -> Self {
        Self { watch: *watch, rank, start: Instant::now(), next_hook: HOOK_PERIOD }
    }

    /// Whether it is halfway to naming the missing ranks, and so should find out who they are.
    pub(crate) fn is_impatient(&self) -> bool {
        let limit = self.watch.warn_after.into_iter().chain(self.watch.fail_after).min();
        limit.is_some_and(|limit| self.start.elapsed() >= limit / 2)
    }

    pub(crate) fn check(&mut self, missing: &dyn Fn() -> Vec<usize>) -> Result<()> {
        let waited = self.start.elapsed();
        if waited >= self.next_hook {
            self.next_hook = waited + HOOK_PERIOD;
            if self.watch.interrupted.is_some_and(|interrupted| interrupted()) {
                return Err(Error::Interrupted);
            }
        }
        let absence = || Absence { rank: self.rank, missing: missing(), waited };
        if self.watch.warn_after.take_if(|after| waited >= *after).is_some() {
            match self.watch.warn {
                Some(warn) => warn(&absence()),
                None => eprintln!("partita: warning: {}", absence()),
            }
        }
        match self.watch.fail_after {
            Some(after) if waited >= after => Err(Error::Timeout(absence())),
            _ => Ok(()),
        }
    }
}
