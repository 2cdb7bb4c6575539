//! A call that every rank makes.
//!
//! It opens with one exchange, in which each rank says what it was asked, what it holds and which
//! plan it is ready to run, and closes with one that says how its run ended. Only if some rank
//! lacks the right plan does rank 0 make and send one in between. Any rank's error, at any stage,
//! goes into the next exchange, so all ranks leave the call at the same point.

mod arrival;
mod opening;

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

pub(crate) use arrival::start_mpi;
use arrival::{TIMEOUT_VARIABLE, arrival_timeout, warning_time};
pub(crate) use opening::{Opening, common_boundary};
use partita_comm::{Communicator, Watch};
use partita_plan::Boundary;
use partita_runtime::{Call, Executor, Reserved, RunError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

use crate::function::{Outcome, Planned};
use crate::round::watch;
use crate::spmd::Checks;
use crate::{Arguments, Error, ErrorKind, Function, Interrupt, Result, Run};

/// This rank's end of a cluster whose ranks each make every call.
pub(crate) struct Group {
    pub communicator: Communicator,
    executor: Mutex<Executor>,
    timeout: Duration,
    process: u32,
    pub checks: Checks,
}

impl Group {
    pub(crate) fn new(communicator: Communicator) -> Result<Group> {
        let (timeout, process) = (arrival_timeout()?, std::process::id());
        Ok(Group {
            communicator,
            executor: Mutex::default(),
            timeout,
            process,
            checks: Checks::default(),
        })
    }

    pub(crate) fn abstain(&self, reason: &Error, interrupted: Interrupt) {
        if let Ok(_turn) = self.turn() {
            // The caller has its own error to report, whatever the others say.
            let _ = self.agree::<Opening>(Err(reason.copy()), &self.arrival_watch(interrupted));
        }
    }

    pub(crate) fn run(&self, function: &Function, arguments: &Arguments) -> Result<Outcome> {
        let mut executor = self.turn()?;
        let rank = self.communicator.rank();
        let watch = watch(arguments.interrupted);
        let call = Call { communicator: Some(&self.communicator), ..arguments.call() };

        let held = function.current();
        let ready = held.as_ref().and_then(|planned| {
            Some((planned, executor.reserve(planned.executable(rank).ok()?, call).ok()?))
        });
        let opening = self.opening(function, arguments, ready.as_ref().map(|ready| &**ready.0));
        let openings = self.agree(opening, &self.arrival_watch(arguments.interrupted))?;
        let (boundary, saves) = (common_boundary(function, &openings)?, arguments.files.saves);
        let loaded = openings[0].loaded();
        let saved = function.saved_types();
        let settle = |outcome| self.settle_saves(&saved, saves, outcome, &watch);
        if let Err(error) = self.open_files((arguments.files, !loaded.is_empty()), &saved, &watch) {
            return settle(Err(error));
        }
        let all_agree = openings.iter().all(|opening| opening.plan() == openings[0].plan());
        if let Some((_, reserved)) =
            ready.filter(|(planned, _)| all_agree && planned.suits(&boundary, &loaded))
        {
            return settle(self.finish(reserved, &watch));
        }
        let planned = self.share_plan(function, &boundary, &loaded, &watch);
        settle(planned.and_then(|planned| self.run_new(&planned, &mut executor, call, &watch)))
    }

    /// Runs a plan for which some rank was not ready.
    fn run_new(
        &self,
        planned: &Result<Arc<Planned>>,
        executor: &mut Executor,
        call: Call,
        watch: &Watch,
    ) -> Result<Outcome> {
        let rank = self.communicator.rank();
        let reserved = planned.as_ref().map_err(Error::copy);
        let reserved =
            reserved.and_then(|planned| Ok(executor.reserve(planned.executable(rank)?, call)?));
        let (reserved, status) = split(reserved, |_| ());
        self.agree(status, watch)?;
        self.finish(reserved.expect("no rank has failed"), watch)
    }

    pub(crate) fn turn(&self) -> Result<MutexGuard<'_, Executor>> {
        if std::process::id() != self.process {
            let message =
                "a forked process is no rank of its parent's cluster: use Cluster.local()";
            return Err(Error::new(ErrorKind::Communication, message));
        }
        match self.executor.try_lock() {
            Ok(executor) => Ok(executor),
            Err(TryLockError::Poisoned(executor)) => Ok(executor.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::Disagreement,
                "another call is running on this MPI cluster, and ranks must make their calls \
                 one at a time: use Cluster.local() for calls from threads or inside an op",
            )),
        }
    }

    pub(crate) fn arrival_watch<'a>(&self, interrupted: Interrupt<'a>) -> Watch<'a> {
        Watch {
            warn_after: Some(warning_time(self.timeout)),
            fail_after: Some(self.timeout),
            ..watch(interrupted)
        }
    }

    /// Gives every rank the plan of rank 0. The inner error is this rank's alone, so far.
    pub(crate) fn share_plan(
        &self,
        function: &Function,
        boundary: &Boundary,
        loaded: &[usize],
        watch: &Watch,
    ) -> Result<Result<Arc<Planned>>> {
        let is_root = self.communicator.rank() == 0;
        let encode = || Ok(postcard::to_stdvec(&function.planned_for(boundary, loaded)?.compiled)?);
        let (bytes, status) = split(if is_root { encode() } else { Ok(Vec::new()) }, |_| ());
        self.agree(status, watch)?;
        let bytes = self.communicator.broadcast(0, bytes.unwrap_or_default(), watch)?;
        let id = xxh3_128(&bytes);
        if let Some(held) = function.current().filter(|held| held.id().is_ok_and(|own| own == id)) {
            return Ok(Ok(held));
        }
        // Reading a plan checks it.
        let read = || Ok(RunError::catch(|| postcard::from_bytes(&bytes))??);
        Ok(read().map(|compiled| function.adopt(Planned::new(compiled, Some(id)))))
    }

    pub(crate) fn finish(&self, reserved: Reserved, watch: &Watch) -> Result<Outcome> {
        let began = Instant::now();
        let finished = reserved.run().map_err(Error::from);
        let (finished, status) =
            split(finished, |done| (done.bytes_sent, done.memory, done.float_flags, done.devices));
        let all = self.agree(status, watch)?;
        let finished = finished.expect("no rank has failed");
        let mut timings = vec![Vec::new(); all.len()];
        timings[self.communicator.rank()] = finished.timings;
        let bytes_sent = all.iter().map(|&(sent, ..)| sent).sum();
        let devices = all.iter().map(|&(.., devices)| devices).sum();
        let peak_memory = all.iter().map(|&(_, memory, ..)| memory).collect();
        let float_flags = all.iter().map(|&(_, _, flags, _)| flags).collect();
        Ok((
            finished.outputs,
            Run {
                seconds: began.elapsed().as_secs_f64(),
                bytes_sent,
                devices,
                float_flags,
                peak_memory,
                timings,
                stages: Vec::new(),
            },
        ))
    }

    /// Every rank's value, or one error for all. A rank that has failed may have skipped ahead to
    /// another agreement, whose values are of another type.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T>,
        watch: &Watch,
    ) -> Result<Vec<T>> {
        let gathered = self.communicator.all_gather(postcard::to_stdvec(&own)?, watch);
        let gathered = gathered.map_err(|error| match error {
            partita_comm::Error::Timeout(_) => {
                let advice =
                    format!("every rank must make each call; {TIMEOUT_VARIABLE} sets the wait");
                Error::new(ErrorKind::Communication, format!("{error} ({advice})"))
            }
            error => error.into(),
        })?;
        let read = |bytes: &Vec<u8>| {
            postcard::from_bytes::<Result<T>>(bytes)
                .map_err(|it| Error::from(it).into_consequence())?
        };
        let mut all: Vec<Result<T>> = gathered.iter().map(read).collect();
        // This one keeps what cannot travel.
        all[self.communicator.rank()] = own;
        Error::of_ranks(all)
    }
}

/// Parts a result into the value that stays here and what the other ranks are told.
pub(crate) fn split<T, S>(
    result: Result<T>,
    summary: impl FnOnce(&T) -> S,
) -> (Option<T>, Result<S>) {
    match result {
        Ok(value) => {
            let summary = summary(&value);
            (Some(value), Ok(summary))
        }
        Err(error) => (None, Err(error)),
    }
}
