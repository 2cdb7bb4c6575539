//! One rank's way through a script.
//!
//! Ranks agree before every stage and after the last. A rank that fails says so in its next
//! agreement and leaves, and the others meet that one whichever stage they have reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use partita_base::DType;
use partita_comm::Watch;
use partita_plan::Outputs;
use partita_runtime::{Call, CallFiles, Executor, RunError, Timing, Values};

use super::script::{Script, Slot, Step};
use crate::collective::{Group, split};
use crate::function::Planned;
use crate::{Arguments, Error, Result};

/// How often a loop asks whether to stop. A stage asks by itself only if it lasts longer.
const ASK_EVERY: Duration = Duration::from_millis(50);

/// What a rank has of one slot.
#[derive(Clone)]
pub enum Held<'a> {
    Lent(&'a [u8]),
    Made(Arc<Values>),
}

impl Held<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Held::Lent(bytes) => bytes,
            Held::Made(values) => values.bytes(),
        }
    }
}

/// What one rank measured.
#[derive(Default)]
pub struct Tally {
    pub bytes_sent: usize,
    pub memory: usize,
    /// Of each stage's latest run.
    pub timings: Vec<Vec<Timing>>,
}

pub struct Driver<'a> {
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

struct Progress<'a, 'e> {
    executor: &'e mut Executor,
    slots: Vec<Option<Held<'a>>>,
    tally: Tally,
    asked: Instant,
}

impl<'a> Driver<'a> {
    /// Runs the script on this rank's part of the inputs, and gives what `conclude` makes of its
    /// part of the results, with each rank's tally. All ranks fail or none does.
    pub fn drive<T>(
        &self,
        executor: &mut Executor,
        mut slots: Vec<Option<Held<'a>>>,
        conclude: impl FnOnce(Vec<Option<Arc<Values>>>) -> T,
    ) -> Result<(T, Vec<Tally>)> {
        slots.resize(self.script.slots.len(), None);
        let tally = Tally { timings: vec![Vec::new(); self.plans.len()], ..Tally::default() };
        let mut progress = Progress { executor, slots, tally, asked: Instant::now() };
        let results = match self.follow(&self.script.steps, &mut progress) {
            Ok(()) => self.results(std::mem::take(&mut progress.slots)).map(conclude),
            Err(Stop::Own(error)) => Err(error),
            Err(Stop::Agreed(error)) => return Err(error),
        };
        let Some(group) = self.group else { return Ok((results?, vec![progress.tally])) };
        let (results, status) =
            split(results, |_| (progress.tally.bytes_sent, progress.tally.memory));
        let tally = |(bytes_sent, memory)| Tally { bytes_sent, memory, timings: Vec::new() };
        let mut tallies: Vec<_> = group.agree(status, self.watch)?.into_iter().map(tally).collect();
        tallies[self.rank()] = progress.tally;
        Ok((results.expect("no rank has failed"), tallies))
    }

    fn rank(&self) -> usize {
        self.group.map_or(0, |group| group.communicator.rank())
    }

    fn results(&self, slots: Vec<Option<Held>>) -> Result<Vec<Option<Arc<Values>>>> {
        let own = |slot: usize, held: &Held| match held {
            Held::Made(values) => Ok(values.clone()),
            Held::Lent(bytes) => {
                Ok(Arc::new(Values::from_bytes(&self.script.slots[slot].ty, bytes)?))
            }
        };
        let result = |&slot: &usize| slots[slot].as_ref().map(|held| own(slot, held)).transpose();
        self.script.results.iter().map(result).collect()
    }

    fn follow(&self, steps: &[Step], progress: &mut Progress<'a, '_>) -> Result<(), Stop> {
        for step in steps {
            match step {
                Step::Run(stage) => self.run(*stage, progress)?,
                Step::Assign(moves) => {
                    let arrays = moves.iter().map(|&(from, _)| progress.slots[from].clone());
                    for (array, &(_, to)) in arrays.collect::<Vec<_>>().into_iter().zip(moves) {
                        progress.slots[to] = array;
                    }
                }
                Step::Free(slots) => slots.iter().for_each(|&slot| progress.slots[slot] = None),
                Step::Loop { control, body, .. } => {
                    let mut rounds = 0;
                    while self.goes_on(*control, rounds, progress) {
                        self.heed_interrupt(progress)?;
                        self.follow(body, progress)?;
                        rounds += 1;
                    }
                }
            }
        }
        Ok(())
    }

    fn goes_on(&self, control: usize, rounds: i64, progress: &Progress) -> bool {
        let bytes = progress.slots[control].as_ref().expect("every rank has a control").bytes();
        match self.script.slots[control].ty.dtype {
            DType::Bool => bytes[0] != 0,
            _ => rounds < i64::from_ne_bytes(bytes.try_into().expect("a count is one I64")),
        }
    }

    fn heed_interrupt(&self, progress: &mut Progress) -> Result<(), Stop> {
        let Some(interrupted) = self.arguments.interrupted else { return Ok(()) };
        if progress.asked.elapsed() >= ASK_EVERY {
            progress.asked = Instant::now();
            if interrupted() {
                return Err(Stop::Own(RunError::Interrupted.into()));
            }
        }
        Ok(())
    }

    fn run(&self, index: usize, progress: &mut Progress<'a, '_>) -> Result<(), Stop> {
        let Progress { executor, slots, tally, .. } = progress;
        let (stage, rank) = (&self.script.stages[index], self.rank());
        let inputs: Vec<_> =
            stage.inputs.iter().map(|&s| slots[s].as_ref().map(Held::bytes)).collect();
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
        let call = Call { inputs: &inputs, files, communicator, ..self.arguments.call() };
        let executable = self.plans[index].executable(rank).map_err(Stop::Own)?;
        let reserved =
            executor.reserve(executable, call).map_err(|error| Stop::Own(error.into()))?;
        if let Some(group) = self.group.filter(|group| group.communicator.size() > 1) {
            group.agree(Ok((0_usize, 0_usize)), self.watch).map_err(Stop::Agreed)?;
        }
        let finished = reserved.run().map_err(|error| Stop::Own(error.into()))?;
        tally.bytes_sent += finished.bytes_sent;
        tally.memory = tally.memory.max(finished.memory + stage.kept[rank]);
        tally.timings[index] = finished.timings;
        for (&slot, values) in stage.outputs.iter().zip(finished.outputs) {
            slots[slot] = values.map(|values| Held::Made(Arc::new(values)));
        }
        Ok(())
    }
}
