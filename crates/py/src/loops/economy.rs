//! What a run has saved beside Python, and whether Python should get the loop back.

use partita_loops::{Progress, Refusal, STEP_WORK};

use super::run::Run;
use super::tiers::COMPILING;

/// Python gets the loop back once so much work, and most of it, was on large arrays.
const LARGE_WORK: u64 = 1 << 21;

// Beside Python's own time, in rough nanoseconds: what an interpreted instruction loses, and a step,
// and a call that may do anything with each name that it might change.
const INTERPRETED: u64 = 50;
const STEP: u64 = 50;
const FOREIGN: (u64, u64) = (800, 40);

impl Run<'_, '_> {
    fn foreign_loss(&self) -> u64 {
        self.foreign_calls * (FOREIGN.0 + FOREIGN.1 * self.shared.len() as u64)
    }

    fn step_loss(&self) -> u64 {
        self.step_count * STEP + self.overhead
    }

    /// What Python would have spent on so much work of the unit that is running.
    pub(super) fn saved_by(&self, work: u64) -> f64 {
        work.saturating_sub(STEP_WORK * (self.step_count - self.steps_before)) as f64 * self.saving
    }

    /// In rough nanoseconds, with the work of a unit that is running.
    pub(super) fn gain(&self, running: Progress) -> f64 {
        let loss = self.interpreted * INTERPRETED + self.step_loss() + self.foreign_loss();
        self.saved + self.saved_by(running.work) - loss as f64
    }

    /// Whether Python should get the loop back.
    pub(super) fn should_leave(&mut self, running: Progress) -> bool {
        let allowance = 3 * COMPILING * self.nest.program.instructions.len() as u64 * INTERPRETED;
        self.note_sizes(running);
        let tiers = self.nest.tiers.borrow();
        if self.leaving.is_none() && (tiers.is_barred || self.gain(running) < -(allowance as f64)) {
            self.leaving = Some(match tiers.refusal() {
                Some(Refusal::Identity(at)) => ("identity", *at),
                Some(Refusal::Unsteady(register)) => {
                    let mut instructions = self.nest.program.instructions.iter();
                    (
                        "unsteady",
                        instructions.position(|it| it.written() == Some(*register)).unwrap_or(0),
                    )
                }
                Some(Refusal::NoMachineCode(_)) => ("no machine code", 0),
                None if self.foreign_loss() > self.interpreted * INTERPRETED
                    || self.last_foreign == Some(self.culprit) =>
                {
                    ("foreign", self.culprit)
                }
                None if self.step_loss() > self.interpreted * INTERPRETED => {
                    ("doubts", (0..self.steps.len()).max_by_key(|&it| self.steps[it]).unwrap_or(0))
                }
                None => ("doubts", self.culprit),
            });
        }
        self.leaving.is_some()
    }

    /// Says whether the loop has just turned out to be better planned over all cores.
    pub(super) fn note_sizes(&mut self, running: Progress) -> bool {
        let all = [self.done, self.called, running];
        let (large, work): (u64, u64) =
            (all.iter().map(|it| it.large_work).sum(), all.iter().map(|it| it.work).sum());
        let is_large = self.leaving.is_none() && large >= LARGE_WORK && 2 * large > work;
        if is_large {
            self.leaving = Some(("large", 0));
        }
        is_large
    }
}
