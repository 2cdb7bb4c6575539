//! One rank's way through a script.
//!
//! Ranks agree before every stage and after the last. A rank that fails says so in its next
//! agreement and leaves, and the others meet that one whichever stage they have reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use partita_base::{DType, FloatFlags};
use partita_comm::Watch;
use partita_plan::Outputs;
use partita_runtime::{
    Call, CallFiles, DeviceUse, Executable, Executor, Identity, Progress, RunError, Timing, Values,
};

use super::script::{Script, Slot, Step};
use crate::collective::{Group, split};
use crate::function::Planned;
use crate::{Arguments, Error, Result};

/// How often a loop asks whether to stop. A stage asks by itself only if it lasts longer.
const ASK_EVERY: Duration = Duration::from_millis(50);

/// What a rank has of one slot.
#[derive(Clone)]
pub(crate) enum Held<'a> {
    Lent(&'a [u8], Identity),
    Made(Arc<Values>),
    /// Only a device has it.
    Away(Identity),
}

impl<'a> Held<'a> {
    /// The caller's bytes, which may have changed by the next call.
    pub(crate) fn lent(bytes: &'a [u8]) -> Held<'a> {
        Held::Lent(bytes, Identity::default())
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Held::Lent(bytes, _) => Some(bytes),
            Held::Made(values) => Some(values.bytes()),
            Held::Away(_) => None,
        }
    }

    fn is_away(&self, identity: &Identity) -> bool {
        matches!(self, Held::Away(own) if own == identity)
    }

    fn identity(&self) -> &Identity {
        match self {
            Held::Lent(_, identity) | Held::Away(identity) => identity,
            Held::Made(values) => values.identity(),
        }
    }
}

/// What one rank measured.
#[derive(Default)]
pub(crate) struct Tally {
    pub bytes_sent: usize,
    pub devices: DeviceUse,
    pub float_flags: FloatFlags,
    pub memory: usize,
    /// For each stage: how often it ran, the seconds of all those runs, and the latest's timings.
    pub stages: Vec<(usize, f64, Vec<Timing>)>,
}

pub(crate) struct Driver<'a> {
    pub script: &'a Script,
    /// One for each stage.
    pub plans: &'a [Arc<Planned>],
    pub group: Option<&'a Group>,
    pub arguments: Arguments<'a>,
    pub watch: &'a Watch<'a>,
}

enum Stop {
    /// The other ranks have yet to hear of it.
    Own(Error),
    Agreed(Error),
}

struct Walk<'a, 'e> {
    executor: &'e mut Executor,
    slots: Vec<Option<Held<'a>>>,
    tally: Tally,
    asked: Instant,
    /// How far the outermost loop has come, while one runs.
    rounds: Option<Progress>,
}

impl Walk<'_, '_> {
    fn control(&self, slot: usize) -> &[u8] {
        self.slots[slot].as_ref().and_then(Held::bytes).expect("every rank has a control")
    }

    /// Makes the host have the array in `slot`.
    fn recall(&mut self, slot: usize) -> Result<()> {
        let Some(Held::Away(identity)) = self.slots[slot].clone() else { return Ok(()) };
        let values = Arc::new(self.executor.download(&identity)?);
        self.tally.devices.downloaded += values.bytes().len();
        for held in self.slots.iter_mut().flatten() {
            if held.is_away(&identity) {
                *held = Held::Made(values.clone());
            }
        }
        Ok(())
    }

    /// Recalls all that a stage does not take on its device, which may then be evicted.
    fn recall_for(&mut self, executable: &Executable, inputs: &[usize]) -> Result<()> {
        for slot in 0..self.slots.len() {
            let Some(Held::Away(identity)) = &self.slots[slot] else { continue };
            let is_same = |&input: &usize| {
                self.slots[inputs[input]].as_ref().is_some_and(|held| held.is_away(identity))
            };
            let mut uses = (0..inputs.len()).filter(is_same).peekable();
            let stays = uses.peek().is_some()
                && uses.all(|input| self.executor.can_spare(executable, input, identity));
            if !stays {
                self.recall(slot)?;
            }
        }
        Ok(())
    }
}

impl<'a> Driver<'a> {
    /// Runs the script on this rank's part of the inputs, and gives what `conclude` makes of its
    /// part of the results, with each rank's tally. All ranks fail or none does.
    pub(crate) fn drive<T>(
        &self,
        executor: &mut Executor,
        mut slots: Vec<Option<Held<'a>>>,
        conclude: impl FnOnce(Vec<Option<Arc<Values>>>) -> T,
    ) -> Result<(T, Vec<Tally>)> {
        slots.resize(self.script.slots.len(), None);
        let tally =
            Tally { stages: vec![Default::default(); self.plans.len()], ..Tally::default() };
        let mut walk = Walk { executor, slots, tally, asked: Instant::now(), rounds: None };
        let results = match self.follow(&self.script.steps, &mut walk) {
            Ok(()) => self.results(&mut walk).map(conclude),
            Err(Stop::Own(error)) => Err(error),
            Err(Stop::Agreed(error)) => return Err(error),
        };
        let Some(group) = self.group else { return Ok((results?, vec![walk.tally])) };
        let Tally { bytes_sent, devices, float_flags, memory, .. } = walk.tally;
        let (results, status) = split(results, |_| (bytes_sent, devices, float_flags, memory));
        let tally = |(bytes_sent, devices, float_flags, memory)| Tally {
            bytes_sent,
            devices,
            float_flags,
            memory,
            stages: Vec::new(),
        };
        let mut tallies: Vec<_> = group.agree(status, self.watch)?.into_iter().map(tally).collect();
        tallies[self.rank()] = walk.tally;
        Ok((results.expect("no rank has failed"), tallies))
    }

    fn rank(&self) -> usize {
        self.group.map_or(0, |group| group.communicator.rank())
    }

    fn results(&self, walk: &mut Walk) -> Result<Vec<Option<Arc<Values>>>> {
        self.script.results.iter().try_for_each(|&slot| walk.recall(slot))?;
        let slots = std::mem::take(&mut walk.slots);
        let own = |slot: usize, held: &Held| match held {
            Held::Made(values) => Ok(values.clone()),
            Held::Away(_) => unreachable!("results were recalled"),
            Held::Lent(bytes, _) => {
                Ok(Arc::new(Values::from_bytes(&self.script.slots[slot].ty, bytes)?))
            }
        };
        let result = |&slot: &usize| slots[slot].as_ref().map(|held| own(slot, held)).transpose();
        self.script.results.iter().map(result).collect()
    }

    fn follow(&self, steps: &[Step], walk: &mut Walk<'a, '_>) -> Result<(), Stop> {
        for step in steps {
            match step {
                Step::Run(stage) => self.run(*stage, walk)?,
                Step::Assign(moves) => {
                    let arrays = moves.iter().map(|&(from, _)| walk.slots[from].clone());
                    for (array, &(_, to)) in arrays.collect::<Vec<_>>().into_iter().zip(moves) {
                        walk.slots[to] = array;
                    }
                }
                Step::Free(slots) => slots.iter().for_each(|&slot| walk.slots[slot] = None),
                Step::Loop { control, body, .. } => {
                    let (mut rounds, outer) = (0, walk.rounds);
                    while self.goes_on(*control, rounds, walk).map_err(Stop::Own)? {
                        let total = self.count(*control, walk).map(|count| count as usize);
                        let own = Progress { done: rounds as usize, total, unit: "rounds" };
                        walk.rounds = outer.or(Some(own));
                        self.heed_interrupt(walk)?;
                        self.follow(body, walk)?;
                        rounds += 1;
                    }
                    walk.rounds = outer;
                }
            }
        }
        Ok(())
    }

    fn goes_on(&self, control: usize, rounds: i64, walk: &mut Walk) -> Result<bool> {
        walk.recall(control)?;
        let count = self.count(control, walk);
        Ok(count.map_or_else(|| walk.control(control)[0] != 0, |count| rounds < count))
    }

    /// The rounds of a loop, unless a condition ends it.
    fn count(&self, control: usize, walk: &Walk) -> Option<i64> {
        let is_counted = self.script.slots[control].ty.dtype != DType::Bool;
        let bytes = is_counted.then(|| walk.control(control))?;
        Some(i64::from_ne_bytes(bytes.try_into().expect("a count is one I64")))
    }

    fn heed_interrupt(&self, walk: &mut Walk) -> Result<(), Stop> {
        let Arguments { interrupted, progress: show, .. } = self.arguments;
        if (interrupted.is_some() || show.is_some()) && walk.asked.elapsed() >= ASK_EVERY {
            walk.asked = Instant::now();
            show.zip(walk.rounds).into_iter().for_each(|(show, rounds)| show(rounds));
            if interrupted.is_some_and(|interrupted| interrupted()) {
                return Err(Stop::Own(RunError::Interrupted.into()));
            }
        }
        Ok(())
    }

    fn run(&self, index: usize, walk: &mut Walk<'a, '_>) -> Result<(), Stop> {
        let (stage, rank) = (&self.script.stages[index], self.rank());
        let executable = self.plans[index].executable(rank).map_err(Stop::Own)?;
        walk.recall_for(executable, &stage.inputs).map_err(Stop::Own)?;
        let &mut Walk { ref mut executor, ref mut slots, ref mut tally, rounds, .. } = walk;
        let held = stage.inputs.iter().map(|&slot| slots[slot].as_ref());
        let inputs: &Vec<_> = &held.clone().map(|held| held?.bytes()).collect();
        let named = held.filter(|_| executable.uses_devices());
        let identities: &Vec<_> = &named.map(|held| held.map(Held::identity)).collect();
        let communicator = self.group.map(|group| &group.communicator);
        let load = |&slot: &usize| {
            let Slot { is_loaded, place, .. } = self.script.slots[slot];
            self.arguments
                .files
                .load(slot)
                .filter(|_| is_loaded && (rank == 0 || place == Outputs::All))
        };
        let loads = stage.inputs.iter().filter(|_| !stage.files.loaded.is_empty()).map(load);
        let loads: Vec<_> = loads.collect();
        let saves = if stage.files.saved > 0 { self.arguments.files.saves } else { &[] };
        let files = CallFiles { loads: &loads, saves };
        let shown = self.arguments.progress;
        let show = |own| shown.into_iter().for_each(|show| show(rounds.unwrap_or(own)));
        let progress = shown.map(|_| &show as _);
        let call =
            Call { inputs, identities, files, communicator, progress, ..self.arguments.call() };
        let reserved =
            executor.reserve(executable, call).map_err(|error| Stop::Own(error.into()))?;
        if let Some(group) = self.group.filter(|group| group.communicator.size() > 1) {
            group.agree(Ok(()), self.watch).map_err(Stop::Agreed)?;
        }
        let finished = reserved.run().map_err(|error| Stop::Own(error.into()))?;
        tally.bytes_sent += finished.bytes_sent;
        tally.devices = tally.devices.plus(finished.devices);
        tally.float_flags |= finished.float_flags;
        tally.memory = tally.memory.max(finished.memory + stage.kept[rank]);
        let (rounds, seconds, timings) = &mut tally.stages[index];
        *seconds += finished.timings.iter().map(|timing| timing.end).fold(0.0, f64::max);
        (*rounds, *timings) = (*rounds + 1, finished.timings);
        for (&slot, values) in stage.outputs.iter().zip(finished.outputs) {
            slots[slot] = values.map(|values| Held::Made(Arc::new(values)));
        }
        for (output, identity) in finished.stayed {
            slots[stage.outputs[output]] = Some(Held::Away(identity));
        }
        Ok(())
    }
}
