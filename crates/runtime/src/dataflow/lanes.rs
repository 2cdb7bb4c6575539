//! The part of a run that devices do. Each lane takes its ready instructions in planned order.

use std::cmp::Reverse;
use std::sync::Arc;

use partita_device::Queue;
use partita_plan::TaskId;

use super::{Dataflow, State};
use crate::Timing;
use crate::buffer::Frame;
use crate::device::{DeviceWork, Job};
use crate::executable::Bound;

impl Dataflow {
    pub(super) fn enqueue_job(&self, state: &mut State, index: u32, job: &Job) {
        let priority = state.shuffle.as_mut().map_or(0, |random| random.u32(..));
        state.lanes[job.lane()].push(Reverse((priority, index)));
        self.wake_lanes[job.lane()].notify_one();
    }

    /// Runs one lane's instructions until the run is over.
    pub(crate) fn serve_lane(self: &Arc<Self>, lane: usize, queue: &mut dyn Queue) {
        let mut state = self.lock();
        while state.unfinished > 0 {
            let Some(Reverse((_, index))) = state.lanes[lane].pop() else {
                state = self.wake_lanes[lane].wait(state).expect("no holder panics");
                continue;
            };
            let Bound::Device(job) = &self.executable.instructions[index as usize] else {
                unreachable!("lanes hold only jobs");
            };
            // A transfer is needed as long as any task may still run.
            let task = match job.work {
                DeviceWork::Launch { task, .. } => task,
                DeviceWork::Transfer { .. } => TaskId(0),
            };
            let skipped = state.first_skipped.is_some_and(|from| task >= from);
            drop(state);
            let start = self.now();
            // SAFETY: it was ready, so all that it lists has ended.
            let run = |frame: &Frame| unsafe { frame.run_job(job, queue) };
            let result = if skipped { Ok(()) } else { self.frame.with(run) };
            if let DeviceWork::Transfer { wait, .. } = job.work {
                self.end_transfer(wait, start, result);
                state = self.lock();
                continue;
            }
            let end = self.now();
            state = self.lock();
            if let Err(error) = result {
                state.fail(error);
            }
            state.timings[index as usize] = Timing { core: None, start, end };
            self.finish(&mut state, index);
            state = self.settle(state, 0);
        }
    }
}
