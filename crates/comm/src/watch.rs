//! How a wait for other ranks can be interrupted, and when it complains.

use std::fmt;
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// The ranks that a wait still lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Absence {
    /// The rank that waits.
    pub rank: usize,
    /// Ascending. It is empty if the wait does not know whom it lacks.
    pub missing: Vec<usize>,
    /// How long it has waited so far.
    pub waited: Duration,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "rank {} has waited {:.1} s", self.rank, self.waited.as_secs_f64())?;
        let names: Vec<_> = self.missing.iter().take(SHOWN).map(usize::to_string).collect();
        let names = names.join(", ");
        match self.missing.len() {
            0 => Ok(()),
            1 => write!(f, " for rank {names}, which has not arrived"),
            2..=SHOWN => write!(f, " for ranks {names}, which have not arrived"),
            n => write!(f, " for ranks {names} and {} more, which have not arrived", n - SHOWN),
        }
    }
}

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
