//! A call that every rank makes.
//!
//! It opens with one exchange, in which each rank says what it was asked, what it holds and which
//! plan it is ready to run, and closes with one that says how its run ended. Only if some rank
//! lacks the right plan does rank 0 make and send one in between. Any rank's error, at any stage,
//! goes into the next exchange, so all ranks leave the call at the same point.

use std::hash::Hash;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use partita_comm::{Communicator, Watch};
use partita_plan::Boundary;
use partita_runtime::{Call, Executor, NewFile, Reserved, RunError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::function::{Outcome, Planned};
use crate::spmd::Checks;
use crate::{Arguments, Error, ErrorKind, Function, Inputs, Interrupt, Result, Run};

/// Seconds for which a call waits for the other ranks to make it too.
const TIMEOUT_VARIABLE: &str = "PARTITA_ARRIVAL_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const WARN_AFTER: Duration = Duration::from_secs(60);

/// This rank's end of a cluster whose ranks each make every call.
pub(crate) struct Group {
    pub communicator: Communicator,
    executor: Mutex<Executor>,
    timeout: Duration,
    process: u32,
    pub checks: Checks,
}

/// What a rank says as it arrives.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub graph: u128,
    options: u64,
    inputs: Vec<Holding>,
    /// The outputs that it needs even if the results go only to rank 0.
    needed: Vec<usize>,
    /// The plan for which it has reserved memory.
    ready: Option<u128>,
    /// A hash of the paths that it saves to.
    saves: u128,
}

impl Opening {
    /// For a call that compares nothing but plans.
    pub fn of_plan(graph: u128, plan: u128) -> Opening {
        Opening { graph, ready: Some(plan), ..Opening::default() }
    }

    /// The inputs that lie in files, ascending.
    pub fn loaded(&self) -> Vec<usize> {
        (0..self.inputs.len()).filter(|&at| matches!(self.inputs[at], Holding::File(_))).collect()
    }

    pub fn plan(&self) -> Option<u128> {
        self.ready
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Holding {
    Absent,
    Trusted,
    Hashed(u128),
    /// It lies in a file, with this identity unless that is trusted.
    File(Option<u128>),
    /// It is the spread array with this identity.
    Spread(u64),
}

impl Group {
    pub fn new(communicator: Communicator) -> Result<Group> {
        let (timeout, process) = (arrival_timeout()?, std::process::id());
        Ok(Group {
            communicator,
            executor: Mutex::default(),
            timeout,
            process,
            checks: Checks::default(),
        })
    }

    pub fn abstain(&self, reason: &Error, interrupted: Interrupt) {
        if let Ok(_turn) = self.turn() {
            // The caller has its own error to report, whatever the others say.
            let _ = self.agree::<Opening>(Err(reason.copy()), &self.arrival_watch(interrupted));
        }
    }

    pub fn run(&self, function: &Function, arguments: &Arguments) -> Result<Outcome> {
        let mut executor = self.turn()?;
        let rank = self.communicator.rank();
        let watch =
            Watch { interrupted: arguments.interrupted.map(|hook| hook as _), ..Watch::default() };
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
        if let Err(error) = self.create_saves(&saved, saves, &watch) {
            return settle(Err(error));
        }
        if let Some((planned, reserved)) = ready
            && openings.iter().all(|opening| opening.ready == openings[0].ready)
            && planned.suits(&boundary, &loaded)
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

    pub fn turn(&self) -> Result<MutexGuard<'_, Executor>> {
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

    pub fn arrival_watch<'a>(&self, interrupted: Interrupt<'a>) -> Watch<'a> {
        Watch {
            interrupted: interrupted.map(|hook| hook as _),
            warn_after: Some(warning_time(self.timeout)),
            fail_after: Some(self.timeout),
            warn: None,
        }
    }

    fn opening(
        &self,
        function: &Function,
        arguments: &Arguments,
        ready: Option<&Planned>,
    ) -> Result<Opening> {
        function.check_count(arguments.inputs.len())?;
        let holding = |input: usize| {
            let is_compared = function.options.inputs == Inputs::Auto
                && !function.roles.captured[input]
                && !function.options.starts.contains_key(&input)
                && self.communicator.size() > 1;
            match (arguments.files.load(input), arguments.inputs[input]) {
                (Some(file), _) => Holding::File(is_compared.then(|| digest(file.identity()))),
                (None, Some(bytes)) if is_compared => Holding::Hashed(xxh3_128(bytes)),
                (None, Some(_)) => Holding::Trusted,
                (None, None) => Holding::Absent,
            }
        };
        let (graph, options) = function.fingerprint();
        Ok(Opening {
            graph,
            options,
            inputs: (0..arguments.inputs.len()).map(holding).collect(),
            saves: digest(arguments.files.saves.iter().map(NewFile::path).collect::<Vec<_>>()),
            needed: function.roles.written.clone(),
            ready: ready.map(Planned::id).transpose()?,
        })
    }

    /// For a call in stages: with the identities of its `spread` inputs, and of the plans at hand.
    pub fn staged_opening(
        &self,
        function: &Function,
        arguments: &Arguments,
        spread: &[(usize, u64)],
        ready: Option<u128>,
    ) -> Result<Opening> {
        let mut opening = self.opening(function, arguments, None)?;
        spread.iter().for_each(|&(input, id)| opening.inputs[input] = Holding::Spread(id));
        Ok(Opening { ready, ..opening })
    }

    /// Gives every rank the plan of rank 0. The inner error is this rank's alone, so far.
    pub fn share_plan(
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

    pub fn finish(&self, reserved: Reserved, watch: &Watch) -> Result<Outcome> {
        let began = Instant::now();
        let finished = reserved.run().map_err(Error::from);
        let (finished, status) =
            split(finished, |done| (done.bytes_sent, done.memory, done.device_tasks));
        let all = self.agree(status, watch)?;
        let finished = finished.expect("no rank has failed");
        let mut timings = vec![Vec::new(); all.len()];
        timings[self.communicator.rank()] = finished.timings;
        let bytes_sent = all.iter().map(|&(sent, ..)| sent).sum();
        let device_tasks = all.iter().map(|&(.., tasks)| tasks).sum();
        let peak_memory = all.iter().map(|&(_, memory, _)| memory).collect();
        Ok((
            finished.outputs,
            Run {
                seconds: began.elapsed().as_secs_f64(),
                bytes_sent,
                device_tasks,
                peak_memory,
                timings,
                stages: Vec::new(),
            },
        ))
    }

    /// Every rank's value, or one error for all.
    pub fn agree<T: Serialize + DeserializeOwned>(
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
        let read = |bytes: &Vec<u8>| postcard::from_bytes::<Result<T>>(bytes)?;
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

fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// Where inputs start and outputs end, if the ranks agree on the call.
pub(crate) fn common_boundary(function: &Function, openings: &[Opening]) -> Result<Boundary> {
    let root = &openings[0];
    let refuse = |message: String| Err(Error::new(ErrorKind::Disagreement, message));
    if let Some(rank) = openings.iter().position(|opening| opening.graph != root.graph) {
        return refuse(format!(
            "ranks 0 and {rank} made different calls: the function differs, or the shape, dtype \
             or fixed value of an argument. {SHARDS}"
        ));
    }
    if let Some(rank) = openings.iter().position(|opening| opening.options != root.options) {
        return refuse(format!("ranks 0 and {rank} made the same call with different options"));
    }
    if let Some(rank) = openings.iter().position(|opening| opening.saves != root.saves) {
        return refuse(format!("ranks 0 and {rank} save to different paths. {SHARDS}"));
    }
    let mut everywhere = Vec::with_capacity(root.inputs.len());
    for (input, &own) in root.inputs.iter().enumerate() {
        if openings[function.home(input)].inputs[input] == Holding::Absent {
            return Err(function.lacks_values(input));
        }
        let mut holdings = openings.iter().map(|opening| opening.inputs[input]);
        let is_spread = |holding| matches!(holding, Holding::Spread(_));
        let is_other = |holding| holding != own && (is_spread(own) || is_spread(holding));
        if let Some(rank) = holdings.clone().position(is_other) {
            let name = &function.roles.names[input];
            return refuse(format!(
                "ranks 0 and {rank} did not pass the same resident array for {name}"
            ));
        }
        let is_file = |holding| matches!(holding, Holding::File(_));
        everywhere.push(
            holdings
                .clone()
                .all(|holding| holding != Holding::Absent && is_file(holding) == is_file(own)),
        );
        let is_compared = |holding| matches!(holding, Holding::Hashed(_) | Holding::File(Some(_)));
        let differs = |holding| is_compared(own) && is_compared(holding) && holding != own;
        if let Some(rank) = holdings.position(differs) {
            let name = &function.roles.names[input];
            let has_file = is_file(own) || is_file(openings[rank].inputs[input]);
            let what = if has_file { "files" } else { "values" };
            return refuse(format!(
                "ranks 0 and {rank} passed different {what} for {name}. {SHARDS}"
            ));
        }
    }
    let needed = openings[1..].iter().flat_map(|opening| &opening.needed);
    Ok(function.boundary(|input| everywhere[input], needed))
}

const SHARDS: &str = "A call on an MPI cluster is one computation that all ranks share. To let each \
    rank work on its own data, use cluster=Cluster.local(), or spmd if they exchange messages; to \
    use rank 0's values, pass inputs=\"root\"";

/// Joins the job. Starting MPI waits for every rank and cannot be interrupted, so if one never
/// comes, the only way out is to end the job.
pub(crate) fn start_mpi() -> Result<Communicator> {
    let timeout = arrival_timeout()?;
    let (_starting, started) = mpsc::channel::<()>();
    let outlasts = move |limit| started.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
    let watchdog = std::thread::Builder::new().spawn(move || {
        let reason = "some rank has not started MPI, and may have exited without a call";
        if outlasts(warning_time(timeout)) {
            eprintln!("partita: warning: {reason}");
        }
        if outlasts(timeout - warning_time(timeout)) {
            eprintln!("partita: ending the job: {reason} ({TIMEOUT_VARIABLE} sets the wait)");
            partita_comm::abort_job(1);
        }
    });
    watchdog.map_err(|error| {
        Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}"))
    })?;
    Ok(Communicator::mpi_world()?)
}

fn warning_time(timeout: Duration) -> Duration {
    WARN_AFTER.min(timeout / 2)
}

fn arrival_timeout() -> Result<Duration> {
    let Ok(text) = std::env::var(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => {
            let message = format!("{TIMEOUT_VARIABLE} must be seconds above zero, not {text:?}");
            Err(Error::new(ErrorKind::Option, message))
        }
    }
}
