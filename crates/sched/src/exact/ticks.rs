//! A problem's times as the whole numbers that the solver needs.

use crate::grid::{MOST_TICKS, tick, ticks_up};
use crate::{Edge, Problem};

/// Where no tick divides all times, they are rounded down, so that the solver's problem has every
/// schedule that the real one has.
pub(super) struct Ticks<'a> {
    pub problem: &'a Problem,
    tick: f64,
    pub is_exact: bool,
    /// The most ticks that rounding can add to a path. A rounded task lasts at least one, so that
    /// the solver's starts put the tasks of a machine in a definite order.
    slack: i32,
    /// The latest end that is of interest.
    pub horizon: i32,
}

impl<'a> Ticks<'a> {
    /// For schedules that end before `target`.
    pub(super) fn new(problem: &'a Problem, target: f64) -> Ticks<'a> {
        let exact = tick(problem, target);
        let tick = exact.unwrap_or(target / MOST_TICKS);
        let short = (0..problem.task_count()).filter(|&task| problem.least_cost(task) < tick);
        let slack = if exact.is_some() { 0 } else { short.count() as i32 };
        let mut ticks = Ticks { problem, tick, is_exact: exact.is_some(), slack, horizon: 0 };
        ticks.horizon = ticks.below(target);
        ticks
    }

    /// The most ticks of a schedule that ends before `target`.
    pub(super) fn below(&self, target: f64) -> i32 {
        ticks_up(target, self.tick) as i32 - 1 + self.slack
    }

    /// The least time of a schedule of `ticks`.
    pub(super) fn seconds(&self, ticks: i32) -> f64 {
        f64::from(ticks - self.slack) * self.tick
    }

    /// All times past the horizon give the tick after it.
    pub(super) fn of(&self, time: f64) -> i32 {
        let ticks = time / self.tick;
        match self.is_exact {
            _ if ticks > f64::from(self.horizon) + 1.0 => self.horizon + 1,
            true => ticks.round() as i32,
            false => ticks as i32,
        }
    }

    pub(super) fn cost(&self, task: usize, machine: usize) -> i32 {
        self.of(self.problem.cost(task, machine)).max(i32::from(!self.is_exact))
    }

    pub(super) fn transfer(&self, edge: &Edge, from: usize, to: usize) -> i32 {
        self.of(self.problem.transfer(edge, from, to))
    }
}
