//! The times of one call: collecting them from the ranks, and matching them to a plan.

use partita_cluster::{Group, Interrupt};
use partita_compile::CompiledScript;
use partita_error::Result;
use partita_plan::Timing;
use partita_session::{Function, Peers, Run, StageRun, meet_for_report};
use serde::{Deserialize, Serialize};

use super::{Report, Stage};

/// Whose measurements a report of a call on an MPI cluster shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Once the plan has run, every rank must ask for the report.
    AllRanks,
    /// No other rank takes part.
    ThisProcess,
}

/// The times of one call.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    seconds: f64,
    /// In the order in which they first run.
    stages: Vec<StageRun>,
}

impl Measured {
    /// `own` is the rank whose script it was, if ranks do not share one.
    fn of(run: &Run, own: Option<usize>) -> Measured {
        let mut stages = run.stages.clone();
        if stages.is_empty() {
            let mut only = StageRun::default();
            (only.rounds, only.seconds, only.timings) = (1, run.seconds, run.timings.clone());
            stages.push(only);
        }
        for stage in stages.iter_mut().filter(|stage| stage.timings.len() == 1) {
            stage.timings.splice(..0, vec![Vec::new(); own.unwrap_or(0)]);
        }
        Measured { seconds: run.seconds, stages }
    }

    /// Adds the other ranks' times. If each rank has a script of its `own`, gives them all.
    fn gather(
        &mut self,
        group: &Group,
        own: Option<CompiledScript>,
        interrupted: Interrupt,
    ) -> Result<Vec<CompiledScript>> {
        let _turn = group.turn()?;
        meet_for_report(group, interrupted)?;
        let (rank, ranks) = (group.communicator.rank(), group.communicator.size());
        let times = self.stages.iter().map(|it| (it.rounds, it.seconds, it.timings[rank].clone()));
        let all =
            group.agree(Ok((own, times.collect::<Vec<_>>())), &group.arrival_watch(interrupted))?;
        let mut scripts = Vec::new();
        for (rank, (script, times)) in all.into_iter().enumerate() {
            scripts.extend(script);
            self.stages.resize(self.stages.len().max(times.len()), StageRun::default());
            for (stage, (rounds, seconds, timings)) in self.stages.iter_mut().zip(times) {
                (stage.rounds, stage.seconds) =
                    (stage.rounds.max(rounds), stage.seconds.max(seconds));
                stage.timings.resize(ranks, Vec::new());
                stage.timings[rank] = timings;
            }
        }
        Ok(scripts)
    }
}

impl Report {
    /// The function's script beside its latest call. See [`Coverage`] for when other ranks take part.
    #[doc(hidden)]
    pub fn of(function: &Function, coverage: Coverage, interrupted: Interrupt) -> Result<Report> {
        let own_rank = function.own_rank();
        let Some((planned, run)) = function.last_run() else {
            let script = function.predicted(&*function.planned()?)?.clone();
            return Ok(Report::of_scripts(&[(own_rank.unwrap_or(0), script)]));
        };
        let script = function.predicted(&planned)?;
        let (mut measured, cluster) = (Measured::of(&run, own_rank), function.cluster());
        let mut scripts = vec![(own_rank.unwrap_or(0), script.clone())];
        let is_agreed = !matches!(function.options().peers, Some(Peers::External(_)));
        let group = cluster
            .group()
            .filter(|_| is_agreed && coverage == Coverage::AllRanks && cluster.size() > 1);
        if let Some(group) = group {
            let all = measured.gather(group, own_rank.map(|_| script.clone()), interrupted)?;
            if !all.is_empty() {
                scripts = all.into_iter().enumerate().collect();
            }
        }
        let mut report = Report::of_scripts(&scripts);
        report.leads = group.is_none() || cluster.rank() == 0;
        report.add(measured);
        Ok(report)
    }

    /// The times that it shows, if it has any.
    #[doc(hidden)]
    pub fn measured(&self) -> Option<Measured> {
        let stages = self.stages.iter().map(|stage| stage.run.clone()).collect::<Option<_>>()?;
        Some(Measured { seconds: self.measured_seconds?, stages })
    }

    /// Shows these times if they can be those of the plan, and says whether they can.
    #[doc(hidden)]
    pub fn add(&mut self, measured: Measured) -> bool {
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
