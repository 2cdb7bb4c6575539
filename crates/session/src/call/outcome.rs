//! Turns what the ranks were left with into a call's results and measurements.

use std::sync::Arc;
use std::time::Instant;

use partita_comm::Communicator;
use partita_error::Result;
use partita_plan::Variable;
use partita_runtime::{Driven, StageTimes, Usage, Values};

use super::Call;
use crate::planned::Planned;
use crate::resident::Resident;
use crate::results::Output;
use crate::run::{Run, StageRun};

type Outputs = Vec<Option<Output>>;

pub(super) struct Outcome {
    pub planned: Arc<Planned>,
    pub outputs: Outputs,
    pub run: Run,
}

impl Outcome {
    /// Of a process that ran only `rank`.
    pub(super) fn of_rank(
        rank: usize,
        planned: Arc<Planned>,
        (outputs, own): (Outputs, Vec<StageTimes>),
        usages: &[Usage],
        began: Instant,
    ) -> Outcome {
        let mut times = vec![Vec::new(); usages.len()];
        times[rank] = own;
        Outcome { run: measured(&planned, times, usages, began), planned, outputs }
    }
}

/// `times` has those of each stage, for each rank of this process.
fn measured(
    planned: &Planned,
    mut times: Vec<Vec<StageTimes>>,
    usages: &[Usage],
    began: Instant,
) -> Run {
    let mut stage_run = |stage: usize| {
        let mut run = StageRun::default();
        for own in
            times.iter_mut().map(|own| own.get_mut(stage).map(std::mem::take).unwrap_or_default())
        {
            (run.rounds, run.seconds) = (run.rounds.max(own.rounds), run.seconds.max(own.seconds));
            run.timings.push(own.timings);
        }
        run
    };
    let (timings, stages) = if planned.checked.script().statements.len() == 1 {
        (stage_run(0).timings, Vec::new())
    } else {
        let stages: Vec<_> = (0..planned.checked.plans().len()).map(stage_run).collect();
        (stages[planned.main_stage].timings.clone(), stages)
    };
    Run {
        seconds: began.elapsed().as_secs_f64(),
        bytes_sent: usages.iter().map(|usage| usage.bytes_sent).sum(),
        devices: usages.iter().map(|usage| usage.devices).sum(),
        float_flags: usages.iter().map(|usage| usage.float_flags).collect(),
        peak_memory: usages.iter().map(|usage| usage.memory).collect(),
        timings,
        stages,
    }
}

/// Each result that stays in memory, and whether it stays resident.
fn returned(planned: &Planned) -> impl Iterator<Item = (&Variable, bool)> {
    let results = planned.checked.script().result_variables().zip(&planned.request.outputs);
    results
        .map(|(variable, wanted)| (variable, wanted.is_none()))
        .filter(|it| !it.0.location.is_file())
}

impl Call<'_> {
    /// Of a process that ran all `ranks`. It gets each result, whichever rank that ended on.
    pub(super) fn outcome_here(
        &self,
        planned: Arc<Planned>,
        mut ranks: Vec<Driven>,
        began: Instant,
    ) -> Result<Outcome> {
        let output = |(index, (variable, stays)): (usize, (&Variable, bool))| {
            if let Some((_, away)) = ranks[0].left.iter().find(|left| left.0 == index) {
                let array = Resident::on_device(self.function.cluster(), away.clone());
                return Ok(Some(Output::Resident(array)));
            }
            let mut pieces = ranks.iter_mut().filter_map(|rank| rank.results[index].take());
            match variable.location.distribution() {
                Some(grid) => {
                    let array = Resident::here(
                        variable.ty.clone(),
                        self.function.cluster(),
                        Some(grid),
                        pieces.collect(),
                    );
                    Ok(Some(Output::Resident(array)))
                }
                None => pieces.next().map(|whole| self.whole(whole, stays)).transpose(),
            }
        };
        let outputs = returned(&planned).enumerate().map(output).collect::<Result<_>>()?;
        let (usages, times): (Vec<_>, _) =
            ranks.into_iter().map(|rank| (rank.usage, rank.stages)).unzip();
        Ok(Outcome { run: measured(&planned, times, &usages, began), planned, outputs })
    }

    /// From this rank's `parts`. Those of spread results are offered on `channel` and its duplicates.
    pub(super) fn outputs_apart(
        &self,
        planned: &Planned,
        parts: Vec<Option<Arc<Values>>>,
        channel: Option<Communicator>,
    ) -> Result<Outputs> {
        let mut unused = channel.clone();
        let output = |((variable, stays), part): ((&Variable, bool), Option<Arc<Values>>)| {
            let Some(own) = part else { return Ok(None) };
            let Some((grid, channel)) = variable.location.distribution().zip(channel.as_ref())
            else {
                return self.whole(own, stays).map(Some);
            };
            let channel = unused.take().unwrap_or_else(|| channel.duplicate());
            let array =
                Resident::apart(variable.ty.clone(), self.function.cluster(), grid, own, channel);
            Ok(Some(Output::Resident(array)))
        };
        returned(planned).zip(parts).map(output).collect()
    }

    fn whole(&self, values: Arc<Values>, stays: bool) -> Result<Output> {
        if stays {
            let array =
                Resident::here(values.ty().clone(), self.function.cluster(), None, vec![values]);
            return Ok(Output::Resident(array));
        }
        // Another result or a handle may share it.
        let own = Arc::try_unwrap(values)
            .or_else(|shared| Values::from_bytes(shared.ty(), shared.bytes()));
        Ok(Output::Values(own?))
    }
}
