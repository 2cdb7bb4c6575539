//! Runs every rank of a plan in this process, each on threads of its own.

use std::sync::atomic::{AtomicBool, Ordering};

use partita_comm::Communicator;
use partita_runtime::{Call, Executor, Finished, Reserved};

use crate::function::Planned;
use crate::shelf::RankShelf;
use crate::{Arguments, Error, Result, rank_threads};

pub(crate) struct Simulation {
    ranks: RankShelf<Ranks>,
    shuffle: Option<u64>,
    /// Why nothing may run, if these ranks only describe real ones.
    refusal: Option<Error>,
}

struct Ranks {
    communicators: Vec<Communicator>,
    executors: Vec<Executor>,
}

impl Simulation {
    /// Starts no thread until the first run, so it may describe a large cluster.
    pub(crate) fn new(shuffle: Option<u64>) -> Simulation {
        Simulation { ranks: RankShelf::default(), shuffle, refusal: None }
    }

    /// Ranks that can be planned for, but not run.
    pub(crate) fn out_of_reach(reason: Error) -> Simulation {
        Simulation { refusal: Some(reason), ..Simulation::new(None) }
    }

    /// One of the same kind, with threads of its own.
    pub(crate) fn another(&self) -> Simulation {
        Simulation { refusal: self.check_reach().err(), ..Simulation::new(self.shuffle) }
    }

    pub(crate) fn check_reach(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |reason| Err(reason.copy()))
    }

    /// Gives what each rank finished with.
    pub(crate) fn run(&self, planned: &Planned, arguments: &Arguments) -> Result<Vec<Finished>> {
        let size = planned.compiled.plan().programs.len();
        let make = || {
            let executors = (0..size).map(|_| Executor::default()).collect();
            Ok(Ranks { communicators: self.communicators(size)?, executors })
        };
        self.ranks.lend(make, |ranks| self.run_on(ranks, planned, arguments))
    }

    pub(crate) fn communicators(&self, size: usize) -> Result<Vec<Communicator>> {
        self.check_reach()?;
        Ok(match self.shuffle {
            Some(seed) => Communicator::shuffled_threads(size, seed)?,
            None => Communicator::threads(size)?,
        })
    }

    fn run_on(
        &self,
        ranks: &mut Ranks,
        planned: &Planned,
        arguments: &Arguments,
    ) -> Result<Vec<Finished>> {
        let boundary = &planned.compiled.plan().boundary;
        let held_by = |rank| -> Vec<_> {
            let inputs = arguments.inputs.iter().enumerate();
            inputs.map(|(at, input)| input.filter(|_| boundary.start(at).includes(rank))).collect()
        };
        let held: Vec<_> = (0..ranks.executors.len()).map(held_by).collect();
        let stop = AtomicBool::new(false);
        let follow = || stop.load(Ordering::Relaxed);
        let lead = || {
            stop.fetch_or(arguments.interrupted.is_some_and(|hook| hook()), Ordering::Relaxed);
            follow()
        };
        let Ranks { communicators, executors } = ranks;
        let reserved = executors.iter_mut().enumerate().map(|(rank, executor)| {
            let call = Call {
                inputs: &held[rank],
                identities: &[],
                files: arguments.files,
                host_functions: arguments.host_functions,
                communicator: Some(&communicators[rank]),
                interrupted: Some(if rank == 0 { &lead } else { &follow }),
                progress: arguments.progress.filter(|_| rank == 0),
                shuffle: self.shuffle.map(|seed| seed.wrapping_add(rank as u64)),
            };
            Ok(executor.reserve(planned.executable(rank)?, call)?)
        });
        let reserved = Error::of_ranks(reserved.collect())?;
        let run = |reserved: Reserved| Ok(reserved.run()?);
        Error::of_ranks(rank_threads::side_by_side(reserved, &communicators[0], run))
    }
}
