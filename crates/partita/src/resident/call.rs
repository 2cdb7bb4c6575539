//! A call that runs as a sequence of stages, on each kind of cluster.

use std::sync::Arc;
use std::time::Instant;

use partita_comm::Watch;
use partita_plan::{Boundary, Outputs};
use partita_runtime::{Executor, Values};

use super::Resident;
use super::drive::{Driver, Held, Tally};
use super::script::Script;
use super::sequence::Sequence;
use crate::cluster::Ranks;
use crate::collective::{Group, common_boundary, split};
use crate::function::Planned;
use crate::round::watch;
use crate::{Arguments, Cluster, Function, Output, Result, Run, StageRun};

pub(crate) type Outcome = (Vec<Option<Output>>, Run);

/// One rank's part of each output.
type Parts = Vec<Option<Arc<Values>>>;

pub(crate) struct Staged<'a> {
    pub function: &'a Function,
    /// A spread input has no bytes here.
    pub arguments: Arguments<'a>,
    /// The inputs that are spread, by position.
    pub spread: Vec<(usize, &'a Resident)>,
    /// Those that are spread or that devices keep.
    pub handles: Vec<(usize, &'a Resident)>,
}

impl<'a> Staged<'a> {
    pub(crate) fn run(&self) -> Result<Outcome> {
        let function = self.function;
        if let Some(group) = function.cluster().group() {
            return self.run_together(group);
        }
        function.cluster().check_reach()?;
        function.check_present(&self.arguments)?;
        let boundary = self.placed(function.boundary(|_| true, &function.roles.written));
        let sequence = function.sequence_for(boundary, self.arguments.files.loaded())?;
        let (plans, began) = (sequence.plans()?, Instant::now());
        let inputs = |rank| self.inputs(&sequence, rank);
        let (mut parts, tallies) =
            drive_here(function.cluster(), (&sequence.script, &plans), self.arguments, inputs)?;
        let output = |(index, &slot): (usize, &usize)| {
            let slot = &sequence.script.slots[slot];
            let mut pieces: Vec<_> = parts.iter_mut().filter_map(|own| own[index].take()).collect();
            if slot.place != Outputs::Spread {
                return pieces.drain(..).next().map(Kept::Whole);
            }
            Some(Kept::Spread(Resident::here(slot.ty.clone(), function.cluster().clone(), pieces)))
        };
        let outputs = sequence.script.results.iter().enumerate().map(output).collect();
        conclude(outputs, tallies, sequence.script.main_stage(&plans), began)
    }

    fn run_together(&self, group: &Group) -> Result<Outcome> {
        let Staged { function, arguments, .. } = self;
        let mut executor = group.turn()?;
        let ready = function.latest_sequence().and_then(|sequence| sequence.shared.get().copied());
        let identities = self.spread.iter().map(|&(input, array)| (input, array.identity()));
        let opening =
            group.staged_opening(function, arguments, &identities.collect::<Vec<_>>(), ready);
        let openings = group.agree(opening, &group.arrival_watch(arguments.interrupted))?;
        let boundary = self.placed(common_boundary(function, &openings)?);
        let (loaded, watch) = (openings[0].loaded(), &watch(arguments.interrupted));
        let is_ready = openings.iter().all(|opening| ready.is_some() && opening.plan() == ready)
            && function.latest_sequence().is_some_and(|latest| latest.suits(&boundary, &loaded));
        let sequence = function.sequence_for(boundary, loaded);
        let sequence = if is_ready {
            sequence?
        } else {
            let (sequence, status) = split(sequence, |_| ());
            group.agree(status, watch)?;
            let sequence = sequence.expect("no rank has failed");
            sequence.share(group, watch)?;
            sequence
        };
        let saves = arguments.files.saves;
        let saved = function.saved_types();
        let created =
            group.open_files((arguments.files, !sequence.loaded.is_empty()), &saved, watch);
        let outcome =
            created.and_then(|()| self.run_shared(&sequence, group, &mut executor, watch));
        group.settle_saves(&saved, saves, outcome, watch)
    }

    fn run_shared(
        &self,
        sequence: &Sequence,
        group: &Group,
        executor: &mut Executor,
        watch: &Watch,
    ) -> Result<Outcome> {
        let Staged { function, arguments, .. } = self;
        let script = &sequence.script;
        // Every rank makes these, whether or not it gets as far as using them.
        let channel = |&slot: &usize| {
            let is_spread = script.slots[slot].place == Outputs::Spread;
            is_spread.then(|| group.communicator.duplicate_for("resident"))
        };
        let channels: Vec<_> = script.results.iter().map(channel).collect();
        // Pieces are on offer before the closing agreement lets any rank ask for one.
        let offer = |parts: Parts| {
            let outputs = parts.into_iter().zip(channels).zip(&script.results);
            let kept = outputs.map(|((part, channel), &slot)| match channel {
                None => part.map(Kept::Whole),
                Some(channel) => {
                    let (ty, cluster) = (script.slots[slot].ty.clone(), function.cluster().clone());
                    Some(Kept::Spread(Resident::apart(ty, cluster, part?, channel)))
                }
            });
            kept.collect()
        };
        let (plans, began) = (sequence.plans()?, Instant::now());
        let driver =
            Driver { script, plans: &plans, group: Some(group), arguments: *arguments, watch };
        let inputs = self.inputs(sequence, group.communicator.rank());
        let (outputs, tallies) = driver.drive(executor, inputs, offer)?;
        conclude(outputs, tallies, script.main_stage(&plans), began)
    }

    fn placed(&self, boundary: Boundary) -> Boundary {
        let inputs = |list: &[(usize, _)]| list.iter().map(|&(input, _)| input).collect();
        self.function.with_residents(boundary, inputs(&self.spread), inputs(&self.handles))
    }

    fn inputs(&self, sequence: &Sequence, rank: usize) -> Vec<Option<Held<'a>>> {
        let given = self.arguments.inputs.iter().zip(&sequence.boundary.replicated);
        let held = given.map(|(input, &all)| input.filter(|_| all || rank == 0).map(Held::lent));
        let mut held: Vec<_> = held.collect();
        for &(input, array) in &self.handles {
            held[input] = Some(Held::Made(array.piece(rank).clone()));
        }
        held
    }
}

/// Runs every rank in this process, each on its `inputs`, and gives their parts and tallies.
pub(crate) fn drive_here<'a>(
    cluster: &Cluster,
    (script, plans): (&Script, &[Arc<Planned>]),
    arguments: Arguments<'a>,
    inputs: impl Fn(usize) -> Vec<Option<Held<'a>>> + Sync,
) -> Result<(Vec<Parts>, Vec<Tally>)> {
    let drive = |rank: usize, group: Option<&Group>, executor: &mut _| {
        let interrupted = arguments.interrupted.filter(|_| rank == 0);
        let progress = arguments.progress.filter(|_| rank == 0);
        let arguments = Arguments { interrupted, progress, ..arguments };
        let driver = Driver { script, plans, group, arguments, watch: &Watch::default() };
        driver.drive(executor, inputs(rank), |parts| parts)
    };
    let ranks = if let Ranks::Local(shelf) = cluster.ranks() {
        vec![shelf.lend(|executor| drive(0, None, executor))?]
    } else {
        cluster.on_each_rank(|group| {
            drive(group.communicator.rank(), Some(group), &mut *group.turn()?)
        })?
    };
    let ranks = ranks.into_iter().enumerate();
    Ok(ranks.map(|(rank, (own, mut all))| (own, all.swap_remove(rank))).unzip())
}

/// The outcome of a call none of whose outputs is spread.
pub(crate) fn conclude_whole(
    parts: Parts,
    tallies: Vec<Tally>,
    main_stage: usize,
    began: Instant,
) -> Result<Outcome> {
    let outputs = parts.into_iter().map(|part| part.map(Kept::Whole)).collect();
    conclude(outputs, tallies, main_stage, began)
}

enum Kept {
    /// Other outputs and handles may share it.
    Whole(Arc<Values>),
    Spread(Resident),
}

fn conclude(
    outputs: Vec<Option<Kept>>,
    mut tallies: Vec<Tally>,
    main_stage: usize,
    began: Instant,
) -> Result<Outcome> {
    let count = tallies.iter().map(|tally| tally.stages.len()).max().unwrap_or(0);
    let mut stages = vec![StageRun::default(); count];
    for tally in &mut tallies {
        tally.stages.resize(count, Default::default());
        for (stage, (rounds, seconds, timings)) in stages.iter_mut().zip(tally.stages.drain(..)) {
            (stage.rounds, stage.seconds) = (stage.rounds.max(rounds), stage.seconds.max(seconds));
            stage.timings.push(timings);
        }
    }
    let run = Run {
        seconds: began.elapsed().as_secs_f64(),
        bytes_sent: tallies.iter().map(|tally| tally.bytes_sent).sum(),
        devices: tallies.iter().map(|tally| tally.devices).sum(),
        float_flags: tallies.iter().map(|tally| tally.float_flags).collect(),
        peak_memory: tallies.iter().map(|tally| tally.memory).collect(),
        timings: stages[main_stage].timings.clone(),
        stages: stages.into_iter().rev().collect(),
    };
    let output = |kept| match kept {
        Kept::Spread(array) => Ok(Output::Resident(array)),
        Kept::Whole(values) => Arc::try_unwrap(values)
            .or_else(|shared| Values::from_bytes(shared.ty(), shared.bytes()))
            .map(Output::Values),
    };
    let outputs = outputs.into_iter().map(|kept| kept.map(output).transpose());
    Ok((outputs.collect::<Result<_, _>>()?, run))
}
