//! The part of a run that a core does: it finds a ready instruction, runs it, and so frees others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use partita_kernels::Workspace;

use super::queues::Seat;
use super::seating::Seating;
use super::{Dataflow, Wave};
use crate::RunError;
use crate::buffer::Frame;
use crate::executable::Bound;
use crate::executor::Watch;
use crate::workers::spin_until;

/// A busy core reports what it has ended no more often than this, since all share one counter.
const REPORT_SECONDS: f64 = 1e-3;

/// For this many looks, an idle core leaves another idle one the instructions that belong to it.
const POLITE_LOOKS: usize = 16;

impl Dataflow {
    /// Runs ready instructions on this thread until the run is over. The caller's has the `watch`.
    pub(crate) fn work(
        self: &Arc<Self>,
        core: usize,
        workspace: &mut Workspace,
        mut watch: Option<&mut Watch>,
    ) {
        let mut seat = self.queues.sit(core, &self.slots);
        let (mut wave, mut reported) = (Wave::default(), 0.0);
        loop {
            let own = seat.take_own(&mut wave.freed);
            wave.freed.clear();
            let found = own.or_else(|| {
                self.report(&mut wave);
                self.find(&mut seat, watch.as_deref_mut())
            });
            let Some(index) = found else { return };
            let end = self.compute(index, core, workspace, watch.as_deref_mut());
            wave.ending.push(index);
            self.spread(&mut wave);
            if end - reported > REPORT_SECONDS {
                reported = end;
                self.report(&mut wave);
            }
        }
    }

    /// Runs an instruction that this core has claimed, and gives the time at which it ended.
    fn compute(
        &self,
        index: u32,
        core: usize,
        workspace: &mut Workspace,
        mut watch: Option<&mut Watch>,
    ) -> f64 {
        let Bound::Compute(compute) = &self.executable.instructions[index as usize] else {
            unreachable!("only compute instructions wait for a core");
        };
        let mut result = watch.as_mut().map_or(Ok(()), |watch| self.attend(watch));
        let start = self.now();
        if result.is_ok() && !compute.task.is_some_and(|task| self.failure.skips(task)) {
            let go_on = &mut || match watch.as_deref_mut() {
                _ if self.failure.is_interrupt() => Err(RunError::Interrupted),
                Some(watch) => self.ask(watch),
                None => Ok(()),
            };
            // SAFETY: it was ready, so all that it lists has ended. Only this thread has `core`.
            let run = |frame: &Frame| unsafe { frame.compute(compute, core, workspace, go_on) };
            // SAFETY: the instruction has not ended, so neither has the run.
            result = unsafe { self.frame.with(run) };
        }
        let end = self.now();
        self.failure.note(result);
        self.slot(index).time(start, end);
        end
    }

    /// Waits for an instruction and claims it, unless the run ends first.
    fn find(&self, seat: &mut Seat, mut watch: Option<&mut Watch>) -> Option<u32> {
        seat.search();
        let driven = self.communicator.as_ref().filter(|_| watch.is_some());
        while !self.is_over() {
            if let Some(watch) = &mut watch {
                self.failure.note(self.ask(watch));
            }
            let (mut found, mut looks) = (None, 0);
            let mut look = || {
                looks += 1;
                let polite = driven.is_none() && looks <= POLITE_LOOKS;
                found = seat.take_own(&mut []).or_else(|| seat.steal(polite));
                found.is_some() || self.is_over()
            };
            if if driven.is_some() { look() } else { spin_until(look) } {
                return found;
            }
            seat.sleep(|is_wanted| {
                let has_news = || is_wanted() || self.is_over();
                if let Some(communicator) = driven {
                    let end = Instant::now() + Watch::PERIOD;
                    let ready = || has_news() || Instant::now() > end;
                    let waited = communicator.wait_until(ready, &Default::default());
                    self.failure.note(waited.map_err(RunError::from));
                } else if watch.is_none() {
                    while !has_news() {
                        std::thread::park();
                    }
                } else if !has_news() {
                    std::thread::park_timeout(Watch::PERIOD);
                }
            });
        }
        None
    }

    /// What the calling thread owes between tasks.
    fn attend(&self, watch: &mut Watch) -> Result<(), RunError> {
        if let Some(communicator) = &self.communicator
            && (!communicator.has_progress_thread() || Seating::of(&self.executable).is_brief)
        {
            communicator.progress()?;
        }
        self.ask(watch)
    }

    /// Asks the caller whether to stop.
    fn ask(&self, watch: &mut Watch) -> Result<(), RunError> {
        watch.unfinished = self.unfinished.load(Relaxed);
        watch.check(self.now())
    }
}
