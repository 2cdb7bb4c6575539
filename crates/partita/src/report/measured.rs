//! The times of one call: collecting them from the ranks, and matching them to a plan.

use std::sync::Arc;

use partita_compile::Compiled;
use serde::{Deserialize, Serialize};

use super::{Report, Stage};
use crate::collective::{Group, Opening};
use crate::{Cluster, Error, ErrorKind, Interrupt, Result, Run, StageRun, Timing};

/// Stands for the graph in the opening of a report, so that it is never taken for a call.
const REPORT: u128 = 1;

const ADVICE: &str = "after a call, every rank must ask for its report; for one rank's own \
    times, pass all_ranks=False";

/// Whose measurements a report of a call on an MPI cluster shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Once the plan has run, every rank must ask for the report.
    AllRanks,
    /// No other rank takes part.
    ThisProcess,
}

impl Coverage {
    /// The ranks that have times to exchange.
    pub(crate) fn group(self, cluster: &Cluster) -> Option<&Group> {
        cluster.group().filter(|_| self == Coverage::AllRanks && cluster.size() > 1)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Measured {
    seconds: f64,
    /// In the order in which they first run.
    stages: Vec<StageRun>,
}

impl Measured {
    /// `own` is the rank whose plan it was, if ranks do not share one.
    pub(crate) fn of(run: &Run, own: Option<usize>) -> Measured {
        let mut stages = run.stages.clone();
        if stages.is_empty() {
            let mut timings = run.timings.clone();
            if let (Some(rank), 1) = (own, timings.len()) {
                timings.splice(..0, vec![Vec::new(); rank]);
            }
            stages.push(StageRun { rounds: 1, seconds: run.seconds, timings });
        }
        Measured { seconds: run.seconds, stages }
    }

    /// Adds the other ranks' times. If each rank has a plan of its `own`, gives them all.
    pub(crate) fn gather(
        &mut self,
        group: &Group,
        own: Option<Arc<Compiled>>,
        interrupted: Interrupt,
    ) -> Result<Vec<Arc<Compiled>>> {
        let _turn = group.turn()?;
        let watch = group.arrival_watch(interrupted);
        let openings = group.agree(Ok(Opening::of_plan(REPORT, 0)), &watch).map_err(|error| {
            match error.kind() {
                ErrorKind::Communication => {
                    Error::new(ErrorKind::Communication, format!("{error}: {ADVICE}"))
                }
                _ => error,
            }
        })?;
        if let Some(rank) = openings.iter().position(|opening| opening.graph != REPORT) {
            let message = format!("rank {rank} made a call in place of a report: {ADVICE}");
            return Err(Error::new(ErrorKind::Disagreement, message));
        }
        let rank = group.communicator.rank();
        let times: Vec<_> = self.stages.iter().map(|stage| stage.timings[rank].clone()).collect();
        let mut plans = Vec::new();
        for (rank, (plan, times)) in group.agree(Ok((own, times)), &watch)?.into_iter().enumerate()
        {
            plans.extend(plan);
            self.stages.iter_mut().zip(times).for_each(|(stage, own)| stage.timings[rank] = own);
        }
        Ok(plans)
    }
}

impl Report {
    /// Shows these times if they can be those of the plan, and says whether they can.
    pub(crate) fn add(&mut self, measured: Measured) -> bool {
        let suits = self.stages.len() == measured.stages.len()
            && self.stages.iter().zip(&measured.stages).all(|(stage, run)| stage.suits(run));
        if suits {
            self.measured_seconds = Some(measured.seconds);
            let pairs = self.stages.iter_mut().zip(measured.stages);
            pairs.for_each(|(stage, run)| stage.run = Some(run));
        }
        suits
    }
}

impl Stage {
    fn suits(&self, run: &StageRun) -> bool {
        let is_real = |timing: &Timing| (0.0..=timing.end).contains(&timing.start);
        self.plans.iter().all(|(first, compiled)| {
            compiled.plan().programs.iter().zip(*first..).all(|(program, rank)| {
                run.timings.get(rank).is_some_and(|timings| {
                    [0, program.instructions.len()].contains(&timings.len())
                        && timings.iter().all(is_real)
                })
            })
        })
    }
}
