//! Which error a run ends with, and what it skips meanwhile.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use partita_plan::TaskId;

use super::Lock;
use crate::RunError;

const NONE_SKIPPED: u32 = u32::MAX;

/// A failure is noted before its instruction ends, so all that depends on that one sees it.
pub(super) struct Failure {
    error: Lock<Option<RunError>>,
    /// Tasks from this one on are skipped. Earlier ones depend on none of those, and may yet fail.
    first_skipped: AtomicU32,
    /// Whether the caller has said to stop, for cores that are inside a task.
    interrupted: AtomicBool,
}

impl Default for Failure {
    fn default() -> Failure {
        let (error, interrupted) = Default::default();
        Failure { error, first_skipped: NONE_SKIPPED.into(), interrupted }
    }
}

impl Failure {
    /// Keeps the error that running the tasks in their listed order would meet first.
    pub(super) fn note(&self, result: Result<(), RunError>) {
        let Err(error) = result else { return };
        self.first_skipped.fetch_min(error.task().map_or(0, |task| task.0), Relaxed);
        self.interrupted.fetch_or(matches!(error, RunError::Interrupted), Relaxed);
        let priority = |error: &RunError| match error {
            RunError::PeerFailed(_) => (2, None),
            error => (1, error.task()),
        };
        let mut kept = self.error.lock();
        if kept.as_ref().is_none_or(|kept| priority(&error) < priority(kept)) {
            *kept = Some(error);
        }
    }

    pub(super) fn has_happened(&self) -> bool {
        self.first_skipped.load(Relaxed) != NONE_SKIPPED
    }

    pub(super) fn skips(&self, task: TaskId) -> bool {
        task.0 >= self.first_skipped.load(Relaxed)
    }

    pub(super) fn is_interrupt(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub(super) fn take(&self) -> Option<RunError> {
        self.error.lock().take()
    }
}
