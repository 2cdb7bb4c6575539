//! The part of a run that devices do. Each lane takes its ready instructions in planned order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Condvar};

use partita_device::Queue;
use partita_plan::TaskId;

use super::{Dataflow, Lock, Ticket};
use crate::buffer::Frame;
use crate::device::{DeviceWork, Job};
use crate::executable::Bound;

#[derive(Default)]
pub(super) struct Lane {
    ready: Lock<BinaryHeap<Reverse<Ticket>>>,
    changed: Condvar,
}

impl Lane {
    /// Makes its thread look again at whether the run is over.
    pub(super) fn wake(&self) {
        drop(self.ready.lock());
        self.changed.notify_one();
    }
}

impl Dataflow {
    pub(super) fn enqueue_job(&self, index: u32, job: &Job) {
        let lane = &self.lanes[job.lane()];
        lane.ready.lock().push(Reverse(self.ticket(index)));
        lane.changed.notify_one();
    }

    /// Runs one lane's instructions until the run is over.
    pub(crate) fn serve_lane(self: &Arc<Self>, lane: usize, queue: &mut dyn Queue) {
        while let Some(index) = self.next_job(&self.lanes[lane]) {
            let Bound::Device(job) = &self.executable.instructions[index as usize] else {
                unreachable!("lanes hold only jobs");
            };
            // A transfer is needed as long as any task may still run.
            let task = match job.work {
                DeviceWork::Launch { task, .. } => task,
                DeviceWork::Transfer { .. } => TaskId(0),
            };
            let start = self.now();
            // SAFETY: it was ready, so all that it lists has ended.
            let run = |frame: &Frame| unsafe { frame.run_job(job, queue) };
            let result = match self.failure.skips(task) {
                true => Ok(()),
                // SAFETY: the launch, or the transfer's wait, has not ended, so neither has the run.
                false => unsafe { self.frame.with(run) },
            };
            if let DeviceWork::Transfer { wait, .. } = job.work {
                self.end_transfer(wait, start, result);
            } else {
                self.failure.note(result);
                self.slot(index).time(start, self.now());
                self.end(index);
            }
        }
    }

    fn next_job(&self, lane: &Lane) -> Option<u32> {
        let is_idle = |ready: &mut BinaryHeap<_>| ready.is_empty() && !self.is_over();
        let ready = lane.changed.wait_while(lane.ready.lock(), is_idle);
        ready.expect("no holder panics").pop().map(|Reverse(ticket)| ticket.index)
    }
}
