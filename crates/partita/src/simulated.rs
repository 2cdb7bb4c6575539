//! Runs every rank of a plan in this process, each on threads of its own.

use std::sync::atomic::{AtomicBool, Ordering};

use partita_comm::Communicator;
use partita_runtime::{Call, Executor, Finished, Reserved};

use crate::cluster::Shelf;
use crate::function::Planned;
use crate::{Arguments, Error, ErrorKind, Result};

pub(crate) struct Simulation {
    ranks: Shelf<Ranks>,
    shuffle: Option<u64>,
    /// Why nothing may run, if these ranks only describe real ones.
    refusal: Option<Error>,
}

struct Ranks {
    communicators: Vec<Communicator>,
    executors: Vec<Executor>,
    process: u32,
}

impl Simulation {
    /// Starts no thread until the first run, so it may describe a large cluster.
    pub fn new(shuffle: Option<u64>) -> Simulation {
        Simulation { ranks: Shelf::default(), shuffle, refusal: None }
    }

    /// Ranks that can be planned for, but not run.
    pub fn out_of_reach(reason: Error) -> Simulation {
        Simulation { refusal: Some(reason), ..Simulation::new(None) }
    }

    /// One of the same kind, with threads of its own.
    pub fn another(&self) -> Simulation {
        Simulation { refusal: self.check_reach().err(), ..Simulation::new(self.shuffle) }
    }

    pub fn check_reach(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |reason| Err(reason.copy()))
    }

    /// Gives what each rank finished with.
    pub fn run(&self, planned: &Planned, arguments: &Arguments) -> Result<Vec<Finished>> {
        let mut ranks = self.take_ranks(planned.compiled.plan().programs.len())?;
        let finished = self.run_on(&mut ranks, planned, arguments);
        if !finished.as_ref().is_err_and(|error| *error.kind() == ErrorKind::Communication) {
            self.ranks.put(ranks);
        }
        finished
    }

    pub fn communicators(&self, size: usize) -> Result<Vec<Communicator>> {
        self.check_reach()?;
        Ok(match self.shuffle {
            Some(seed) => Communicator::shuffled_threads(size, seed)?,
            None => Communicator::threads(size)?,
        })
    }

    fn take_ranks(&self, size: usize) -> Result<Box<Ranks>> {
        let process = std::process::id();
        match self.ranks.take() {
            Some(ranks) if ranks.process == process => return Ok(ranks),
            // Their threads stayed behind in the parent of a fork.
            inherited => std::mem::forget(inherited),
        }
        let communicators = self.communicators(size)?;
        let executors = (0..size).map(|_| Executor::default()).collect();
        Ok(Box::new(Ranks { communicators, executors, process }))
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
        let Ranks { communicators, executors, .. } = ranks;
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
        let mut reserved = Error::of_ranks(reserved.collect())?.into_iter();
        let root = reserved.next().expect("a cluster has a rank");
        let run = |reserved: Reserved| reserved.run().map_err(Error::from);
        Error::of_ranks(std::thread::scope(|scope| {
            let spawn = |reserved| {
                let builder = std::thread::Builder::new().stack_size(8 << 20);
                builder.spawn_scoped(scope, move || run(reserved)).map_err(|error| {
                    communicators[0].abort(1);
                    Error::new(ErrorKind::Communication, format!("cannot start a thread: {error}"))
                })
            };
            let threads: Vec<_> = reserved.map(spawn).collect();
            let first = run(root);
            let others =
                threads.into_iter().map(|thread| thread?.join().expect("runs do not panic"));
            std::iter::once(first).chain(others).collect()
        }))
    }
}
