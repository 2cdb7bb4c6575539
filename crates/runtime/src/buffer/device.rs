//! Launches and transfers over a bus, under the rules of [`frame`](super::frame).

use std::sync::Arc;
use std::time::Instant;

use partita_base::{ArrayType, Kernel, dense_strides};
use partita_device::{BoxCopy, Compiler, Device, DeviceError, Direction, Layout, Queue};

use super::{Block, Frame, Values};
use crate::RunError;
use crate::device::{DeviceWork, Job};
use crate::mirrors::Kept;

impl Frame<'_> {
    /// Gives `job` to its lane's queue, and waits for its end.
    pub fn run_job(&self, job: &Job, queue: &mut dyn Queue) -> Result<(), RunError> {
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
    pub fn download(&self, device: &dyn Device) -> Result<Values, RunError> {
        let (mut values, mut queue) = (Values::new(&self.ty)?, device.queue()?);
        let (copy, host) = (BoxCopy::new(self.ty.bytes(), &[], &[], &[]), values.bytes_mut());
        let (queue, host) = (&mut *queue, host.as_mut_ptr());
        // SAFETY: the box is the whole array, which outlives the wait.
        unsafe { copy.enqueue(queue, Direction::Download, host, self.buffer(), 0) }
            .and(queue.finish())?;
        Ok(values)
    }
}

/// Times a device's kernels and transfers as a run would do them.
pub struct Stopwatch {
    device: Arc<dyn Device>,
    queue: Box<dyn Queue>,
}

impl Stopwatch {
    /// Each figure is the median of this many, after one that warms up.
    const SAMPLES: usize = 5;

    pub fn new(device: Arc<dyn Device>) -> Result<Stopwatch, DeviceError> {
        Ok(Stopwatch { queue: device.queue()?, device })
    }

    /// The seconds to upload this many bytes, and to download them.
    pub fn transfers(&mut self, bytes: usize) -> Result<[f64; 2], RunError> {
        let (mut host, buffer) = (Block::new(bytes)?, self.device.allocate(bytes)?);
        host.fill(1);
        let (copy, host) = (BoxCopy::new(bytes, &[], &[], &[]), host.as_mut_ptr());
        // SAFETY: the box is the whole block, which outlives the wait.
        let mut time =
            |way| self.time(|queue| unsafe { copy.enqueue(queue, way, host, &buffer, 0) });
        Ok([time(Direction::Upload)?, time(Direction::Download)?])
    }

    /// The seconds of a task that calls `kernel` so many `times`, on gapless arrays of zeros.
    pub fn task(
        &mut self,
        kernel: &Kernel,
        operands: &[ArrayType],
        times: usize,
    ) -> Result<f64, RunError> {
        let (mut layouts, mut offsets, mut bytes) = (Vec::new(), Vec::new(), 0);
        for ty in operands {
            let (shape, strides) = (ty.shape.clone(), dense_strides(&ty.shape));
            layouts.push(Layout { dtype: ty.dtype, shape, strides, counter: false });
            offsets.push(bytes as i64);
            bytes += ty.bytes().max(1).next_multiple_of(partita_plan::DEVICE_ALIGNMENT);
        }
        let prepared = Compiler::new(self.device.clone(), bytes).prepare(kernel, &layouts)?;
        let memory = self.device.allocate(bytes)?;
        let temporary = self.device.allocate(prepared.temporary_bytes())?;
        let (mut zeros, copy) = (vec![0; bytes], BoxCopy::new(bytes, &[], &[], &[]));
        let (queue, zeros) = (&mut *self.queue, zeros.as_mut_ptr());
        // SAFETY: the box is the whole vector, which outlives the wait.
        unsafe { copy.enqueue(queue, Direction::Upload, zeros, &memory, 0) }.and(queue.finish())?;
        // SAFETY: the operands lie side by side in memory that nothing else uses.
        let call = |queue: &mut dyn Queue| unsafe {
            (0..times).try_for_each(|_| prepared.enqueue(queue, &memory, &offsets, &temporary))
        };
        Ok(self.time(call)?)
    }

    fn time(
        &mut self,
        start: impl Fn(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<f64, DeviceError> {
        let mut samples = [0.0; 1 + Self::SAMPLES];
        for sample in &mut samples {
            let began = Instant::now();
            start(&mut *self.queue).and(self.queue.finish())?;
            *sample = began.elapsed().as_secs_f64();
        }
        samples[1..].sort_by(f64::total_cmp);
        Ok(samples[1 + Self::SAMPLES / 2])
    }
}
