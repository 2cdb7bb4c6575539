//! Running a plan whose ranks are all in this process.

use std::time::Instant;

use partita_runtime::{Executor, Finished};

use crate::function::{Outcome, Planned};
use crate::shelf::Shelf;
use crate::{Arguments, Result, Run};

/// Times `run`, which gives what each rank finished with.
pub(crate) fn outcome_of(
    planned: &Planned,
    run: impl FnOnce(&Planned) -> Result<Vec<Finished>>,
) -> Result<Outcome> {
    let ranks = planned.compiled.plan().programs.len();
    (0..ranks).try_for_each(|rank| planned.executable(rank).map(drop))?;
    let began = Instant::now();
    let mut ranks = run(planned)?;
    // The one caller gets each result, whichever rank it ended on.
    let outputs = (0..ranks[0].outputs.len())
        .map(|output| ranks.iter_mut().find_map(|rank| rank.outputs[output].take()))
        .collect();
    let run = Run {
        seconds: began.elapsed().as_secs_f64(),
        bytes_sent: ranks.iter().map(|rank| rank.bytes_sent).sum(),
        devices: ranks.iter().map(|rank| rank.devices).sum(),
        float_flags: ranks.iter().map(|rank| rank.float_flags).collect(),
        peak_memory: ranks.iter().map(|rank| rank.memory).collect(),
        stages: Vec::new(),
        timings: ranks.into_iter().map(|rank| rank.timings).collect(),
    };
    Ok((outputs, run))
}

impl Shelf<Executor> {
    /// Runs a plan for one rank.
    pub(crate) fn run(&self, planned: &Planned, arguments: &Arguments) -> Result<Vec<Finished>> {
        let executable = planned.executable(0)?;
        self.lend(|executor| Ok(vec![executor.reserve(executable, arguments.call())?.run()?]))
    }
}
