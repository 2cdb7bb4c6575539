//! A run that needs no lock and no other thread.

use std::time::Instant;

use partita_kernels::Workspace;

use crate::buffer::Frame;
use crate::executable::Bound;
use crate::executor::Watch;
use crate::{RunError, Timing};

/// With one core and no transfers, the listed order is the run.
pub(crate) fn run_in_order(
    frame: &mut Frame,
    workspace: &mut Workspace,
    watch: &mut Watch,
) -> Result<Vec<Timing>, RunError> {
    let executable = frame.executable;
    assert!(!executable.transfers && !executable.uses_devices());
    let mut timings = Vec::with_capacity(executable.instructions.len());
    let began = Instant::now();
    let mut start = 0.0;
    let mut failed: Option<RunError> = None;
    for instruction in &executable.instructions {
        watch.unfinished = executable.instructions.len() - timings.len();
        watch.check(start)?;
        // A task that is listed earlier than a failed one may fail too, and then takes its place.
        if let Bound::Compute(compute) = instruction
            && failed.as_ref().is_none_or(|error| compute.task < error.task())
        {
            let mut go_on = || watch.check(began.elapsed().as_secs_f64());
            // SAFETY: this thread has the frame alone, and edges point backwards.
            match unsafe { frame.compute(compute, 0, workspace, &mut go_on) } {
                Err(RunError::Interrupted) => return Err(RunError::Interrupted),
                Err(error) => failed = Some(error),
                Ok(()) => {}
            }
        }
        let end = began.elapsed().as_secs_f64();
        timings.push(Timing { core: Some(0), start, end });
        start = end;
    }
    failed.map_or(Ok(timings), Err)
}
