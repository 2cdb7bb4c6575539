//! The best schedule and bound so far, which all solvers share, and when they must stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::{Progress, Schedule};

/// Times this close, relative to themselves, differ only by how their sums were rounded.
const ROUNDING: f64 = 1e-11;

pub(crate) struct Board {
    pub deadline: Option<Instant>,
    /// A schedule must end before this.
    ceiling: f64,
    stopped: AtomicBool,
    state: Mutex<(Schedule, Progress)>,
}

impl Board {
    pub(crate) fn new(deadline: Option<Instant>, max_makespan: Option<f64>) -> Board {
        let ceiling =
            max_makespan.map_or(f64::INFINITY, |most| most * (1.0 + 10.0 * ROUNDING) + 1e-200);
        let progress = Progress { makespan: f64::INFINITY, lower_bound: 0.0 };
        let state = Mutex::new((Schedule::default(), progress));
        Board { deadline, ceiling, stopped: AtomicBool::new(false), state }
    }

    fn state(&self) -> MutexGuard<'_, (Schedule, Progress)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn progress(&self) -> Progress {
        self.state().1
    }

    pub(crate) fn best(&self) -> Schedule {
        self.state().0.clone()
    }

    /// Only a schedule that ends before this is of use.
    pub(crate) fn target(&self) -> f64 {
        self.progress().makespan.min(self.ceiling)
    }

    pub(crate) fn is_acceptable(&self) -> bool {
        self.progress().makespan < self.ceiling
    }

    /// Whether it is proven that no schedule is of use.
    pub(crate) fn is_settled(&self) -> bool {
        self.progress().lower_bound >= self.target() * (1.0 - ROUNDING)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.is_settled()
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// Keeps `schedule` if it is the best so far.
    pub(crate) fn offer(&self, schedule: &Schedule) {
        let (makespan, mut state) = (schedule.makespan(), self.state());
        if makespan < state.1.makespan {
            (state.0, state.1.makespan) = (schedule.clone(), makespan);
        }
    }

    pub(crate) fn raise_bound(&self, bound: f64) {
        let progress = &mut self.state().1;
        progress.lower_bound = progress.lower_bound.max(bound);
    }
}
