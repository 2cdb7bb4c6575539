//! Launches and transfers over a bus, under the rules of [`frame`](super::frame).

use partita_device::{BoxCopy, Device, DeviceError, Direction, Queue};

use super::{Frame, Values};
use crate::RunError;
use crate::device::{DeviceWork, Job};
use crate::mirrors::Kept;

impl Frame<'_> {
    /// Gives `job` to its lane's queue, and waits for its end.
    ///
    /// # Safety
    /// As for [`Frame::compute`].
    pub(crate) unsafe fn run_job(&self, job: &Job, queue: &mut dyn Queue) -> Result<(), RunError> {
        if self.stations.spares(self.executable, job) {
            return Ok(());
        }
        let started = RunError::catch(|| self.start_job(job, queue));
        // Whatever has started must end before its memory is given up.
        let finished = queue.finish();
        Ok(started?.and(finished)?)
    }

    fn start_job(&self, job: &Job, queue: &mut dyn Queue) -> Result<(), DeviceError> {
        let station = self.stations.get(job.device);
        let [arena, temporary] =
            [&station.arena, &station.temporary].map(|it| it.as_ref().expect("it was provided"));
        let memory =
            |mirror: Option<usize>| mirror.map_or(arena, |at| station.mirrors.get(at).buffer());
        let loops = match &job.work {
            DeviceWork::Launch { loops, .. } => loops,
            &DeviceWork::Transfer { direction, ref copy, host, mirror, offset, .. } => {
                let (host, memory) = (self.locate(host), memory(mirror));
                // SAFETY: the box lies in both buffers, and is this transfer's until its wait ends.
                return unsafe { copy.enqueue(queue, direction, host, memory, offset) };
            }
        };
        let routines = &self.executable.devices[job.device].as_ref().expect("it is used").routines;
        for (count, steps) in loops {
            for (round, step) in (0..*count as i64).flat_map(|r| steps.iter().map(move |s| (r, s)))
            {
                let operand = |position: usize| {
                    let (mirror, first, by) = step.operands[position];
                    (memory(mirror), first.wrapping_add(by.wrapping_mul(round)))
                };
                // SAFETY: the routine was prepared for these operands; see the frame's rules.
                unsafe { routines[step.routine].enqueue_apart(queue, operand, temporary) }?;
            }
        }
        Ok(())
    }
}

impl Kept {
    /// All of its elements, outside any run.
    pub(crate) fn download(&self, device: &dyn Device) -> Result<Values, RunError> {
        let (mut values, mut queue) = (Values::new(&self.ty)?, device.queue()?);
        let (copy, host) = (BoxCopy::new(self.ty.bytes(), &[], &[], &[]), values.bytes_mut());
        let (queue, host) = (&mut *queue, host.as_mut_ptr());
        // SAFETY: the box is the whole array, which outlives the wait.
        unsafe { copy.enqueue(queue, Direction::Download, host, self.buffer(), 0) }
            .and(queue.finish())?;
        Ok(values)
    }
}
