//! One run of a program's DAG by several cores, beside its transfers.
//!
//! Whichever thread ends an instruction also starts the transfers and ends the waits that it
//! frees, so those never queue for a core.
//!
//! After a failure every instruction is still passed through, so that each message is matched.
//! Tasks are skipped, and sends go out empty, which tells the receiver to skip its tasks too:
//! nothing is ever computed from values that were not.

mod in_order;
mod lanes;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

use partita_comm::Communicator;
use partita_kernels::Workspace;
use partita_plan::TaskId;
use smallvec::SmallVec;

pub(crate) use self::in_order::run_in_order;
use crate::buffer::{Frame, Loan};
use crate::device::{DeviceWork, Job, LANES};
use crate::executable::Bound;
use crate::executor::Watch;
use crate::workers::spin_until;
use crate::{Executable, RunError, Timing};

pub(crate) struct Dataflow {
    executable: Arc<Executable>,
    frame: Loan,
    /// Present if the program has transfers.
    communicator: Option<Communicator>,
    began: Instant,
    state: Mutex<State>,
    /// Whether an instruction is ready or the run is over, for cores that spin.
    news: AtomicBool,
    /// Whether the caller has said to stop, for cores that are inside a task.
    interrupted: AtomicBool,
    wake: Condvar,
    wake_lanes: Vec<Condvar>,
}

struct State {
    awaited: Vec<u32>,
    /// Instructions that need only a core, by priority and then position.
    ready: BinaryHeap<Reverse<(u32, u32)>>,
    /// As `ready`, for each lane of each device.
    lanes: Vec<BinaryHeap<Reverse<(u32, u32)>>>,
    /// Transfers that need only to be started.
    starts: SmallVec<[u32; 8]>,
    /// Whether a thread is starting them. A transfer that ends at once then deepens no stack.
    starting: bool,
    unfinished: usize,
    sleepers: usize,
    /// Whether the calling thread is idle, and driving transfers meanwhile.
    driving: bool,
    /// The cores whose scratch some thread has taken.
    working: Vec<bool>,
    shuffle: Option<fastrand::Rng>,
    timings: Vec<Timing>,
    error: Option<RunError>,
    /// Tasks from this one on are skipped. Earlier ones depend on none of those, and may yet fail.
    first_skipped: Option<TaskId>,
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    /// Keeps the error that running the tasks in their listed order would meet first.
    fn fail(&mut self, error: RunError) {
        let from = error.task().unwrap_or(TaskId(0));
        self.first_skipped = Some(self.first_skipped.map_or(from, |first| first.min(from)));
        let priority = |error: &RunError| match error {
            RunError::PeerFailed(_) => (2, None),
            error => (1, error.task()),
        };
        if self.error.as_ref().is_none_or(|kept| priority(&error) < priority(kept)) {
            self.error = Some(error);
        }
    }
}

impl Dataflow {
    /// Begins a run: its first transfers start, and its first tasks become ready.
    pub(crate) fn start(
        executable: Arc<Executable>,
        frame: Loan,
        communicator: Option<Communicator>,
        shuffle: Option<u64>,
    ) -> Arc<Dataflow> {
        let (count, lanes) = (executable.instructions.len(), LANES * executable.devices.len());
        let state = Mutex::new(State {
            awaited: executable.awaited.clone(),
            ready: BinaryHeap::with_capacity(count),
            lanes: vec![BinaryHeap::new(); lanes],
            starts: SmallVec::new(),
            starting: false,
            unfinished: count,
            sleepers: 0,
            driving: false,
            working: vec![false; executable.cores],
            shuffle: shuffle.map(fastrand::Rng::with_seed),
            timings: vec![Timing::default(); count],
            error: None,
            first_skipped: None,
        });
        let (news, interrupted, wake) = Default::default();
        let run = Arc::new(Dataflow {
            executable,
            frame,
            communicator,
            began: Instant::now(),
            state,
            news,
            interrupted,
            wake,
            wake_lanes: (0..lanes).map(|_| Condvar::new()).collect(),
        });
        let mut state = run.lock();
        for (index, _) in run.executable.awaited.iter().enumerate().filter(|(_, n)| **n == 0) {
            run.enqueue(&mut state, index as u32);
        }
        drop(run.settle(state, 0));
        run
    }

    /// Runs ready instructions on this thread until the run is over.
    pub(crate) fn work(
        self: &Arc<Self>,
        core: usize,
        workspace: &mut Workspace,
        mut watch: Option<&mut Watch>,
    ) {
        let mut state = self.lock();
        assert!(!std::mem::replace(&mut state.working[core], true), "each core has one thread");
        while state.unfinished > 0 {
            watch.iter_mut().for_each(|watch| watch.unfinished = state.unfinished);
            let Some(Reverse((_, index))) = state.ready.pop() else {
                state = self.idle(state, watch.as_deref_mut());
                continue;
            };
            self.news.store(!state.ready.is_empty(), Ordering::Release);
            let Bound::Compute(compute) = &self.executable.instructions[index as usize] else {
                unreachable!("only compute instructions wait for a core");
            };
            let skipped = compute.task.zip(state.first_skipped).is_some_and(|(t, from)| t >= from);
            drop(state);
            let mut result = watch.as_mut().map_or(Ok(()), |watch| self.attend(watch));
            let start = self.now();
            if result.is_ok() && !skipped {
                let go_on = &mut || match watch.as_deref_mut() {
                    _ if self.interrupted.load(Ordering::Relaxed) => Err(RunError::Interrupted),
                    Some(watch) => self.ask(watch),
                    None => Ok(()),
                };
                // SAFETY: it was ready, so all that it lists has ended. Only this thread has `core`.
                let run = |frame: &Frame| unsafe { frame.compute(compute, core, workspace, go_on) };
                result = self.frame.with(run);
            }
            let end = self.now();
            state = self.lock();
            if let Err(error) = result {
                state.fail(error);
            }
            state.timings[index as usize] = Timing { core: Some(core as u32), start, end };
            self.finish(&mut state, index);
            state = self.settle(state, 1);
        }
    }

    /// The timings or the error of a run that is over.
    pub(crate) fn outcome(&self) -> Result<Vec<Timing>, RunError> {
        let mut state = self.lock();
        state.error.take().map_or_else(|| Ok(std::mem::take(&mut state.timings)), Err)
    }

    fn lock(&self) -> Locked<'_> {
        self.state.lock().expect("no holder panics")
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Waits a while for an instruction to become ready. The calling thread has the `watch`.
    fn idle<'a>(&'a self, mut state: Locked<'a>, watch: Option<&mut Watch>) -> Locked<'a> {
        let is_caller = watch.is_some();
        let driven = self.communicator.as_ref().filter(|_| is_caller);
        state.driving |= driven.is_some();
        drop(state);
        let mut result = watch.map_or(Ok(()), |watch| self.ask(watch));
        let has_news = || self.news.load(Ordering::Acquire);
        let may_sleep = if let Some(communicator) = driven {
            let end = Instant::now() + Watch::PERIOD;
            let waited =
                communicator.wait_until(|| has_news() || Instant::now() > end, &Default::default());
            result = result.and(waited.map_err(RunError::from));
            false
        } else {
            !spin_until(has_news)
        };
        let mut state = self.lock();
        state.driving &= !is_caller;
        if let Err(error) = result {
            state.fail(error);
        }
        if may_sleep && state.ready.is_empty() && state.unfinished > 0 {
            state.sleepers += 1;
            state = if is_caller {
                self.wake.wait_timeout(state, Watch::PERIOD).expect("no holder panics").0
            } else {
                self.wake.wait(state).expect("no holder panics")
            };
            state.sleepers -= 1;
        }
        state
    }

    /// What the calling thread owes between tasks.
    fn attend(&self, watch: &mut Watch) -> Result<(), RunError> {
        if let Some(communicator) = &self.communicator
            && !communicator.has_progress_thread()
        {
            communicator.progress()?;
        }
        self.ask(watch)
    }

    /// Asks the caller whether to stop, and passes a yes on to the other cores.
    fn ask(&self, watch: &mut Watch) -> Result<(), RunError> {
        watch.check(self.now()).inspect_err(|error| {
            self.interrupted.fetch_or(matches!(error, RunError::Interrupted), Ordering::Relaxed);
        })
    }

    /// Queues an instruction that awaits nothing more and is no wait.
    fn enqueue(&self, state: &mut State, index: u32) {
        match &self.executable.instructions[index as usize] {
            Bound::Device(job @ Job { work: DeviceWork::Launch { .. }, .. }) => {
                self.enqueue_job(state, index, job);
            }
            Bound::Start(_) | Bound::Device(_) => state.starts.push(index),
            Bound::Compute(_) | Bound::Wait => {
                let priority = state.shuffle.as_mut().map_or(0, |random| random.u32(..));
                state.ready.push(Reverse((priority, index)));
            }
        }
    }

    /// Ends an instruction, and every wait that awaited only it.
    fn finish(&self, state: &mut State, index: u32) {
        let mut ended: SmallVec<[u32; 4]> = smallvec::smallvec![index];
        while let Some(index) = ended.pop() {
            state.unfinished -= 1;
            for &next in &self.executable.successors[index as usize] {
                state.awaited[next as usize] -= 1;
                match self.executable.instructions[next as usize] {
                    _ if state.awaited[next as usize] > 0 => {}
                    Bound::Wait => ended.push(next),
                    Bound::Compute(_) | Bound::Start(_) | Bound::Device(_) => {
                        self.enqueue(state, next)
                    }
                }
            }
        }
    }

    /// Starts the queued transfers, and wakes cores for all but `kept` of the ready instructions.
    fn settle<'a>(self: &'a Arc<Self>, mut state: Locked<'a>, kept: usize) -> Locked<'a> {
        if !state.starting {
            state.starting = true;
            while !state.starts.is_empty() {
                self.announce(&state, kept);
                let mut starts = std::mem::take(&mut state.starts);
                starts.sort_unstable();
                let failed = state.error.is_some();
                drop(state);
                let now = self.now();
                for &index in &starts {
                    self.start_transfer(index, now, failed);
                }
                state = self.lock();
                for index in starts {
                    state.timings[index as usize] = Timing { core: None, start: now, end: now };
                    self.finish(&mut state, index);
                }
            }
            state.starting = false;
        }
        self.announce(&state, kept);
        state
    }

    fn announce(&self, state: &State, kept: usize) {
        let over = state.unfinished == 0;
        self.news.store(over || !state.ready.is_empty(), Ordering::Release);
        let wanted = if over { usize::MAX } else { state.ready.len().saturating_sub(kept) };
        if let Some(communicator) =
            self.communicator.as_ref().filter(|_| state.driving && wanted > 0)
        {
            communicator.wake();
        }
        if over {
            self.wake_lanes.iter().for_each(Condvar::notify_one);
        }
        if wanted < state.sleepers {
            (0..wanted).for_each(|_| self.wake.notify_one());
        } else if state.sleepers > 0 {
            self.wake.notify_all();
        }
    }

    fn start_transfer(self: &Arc<Self>, index: u32, start: f64, failed: bool) {
        let transfer = match &self.executable.instructions[index as usize] {
            Bound::Start(transfer) => transfer,
            Bound::Device(job) => return self.enqueue_job(&mut self.lock(), index, job),
            Bound::Compute(_) | Bound::Wait => unreachable!("only starts are queued as transfers"),
        };
        let (run, wait) = (self.clone(), transfer.wait);
        let done =
            move |result: Result<(), _>| run.end_transfer(wait, start, result.map_err(Into::into));
        let started = self.frame.with(|frame| {
            let communicator = self.communicator.as_ref().expect("the call was checked");
            // SAFETY: all that it lists has ended, and the run lasts until its wait has.
            unsafe { frame.start(communicator, transfer, failed, done) };
            Ok(())
        });
        if started.is_err() {
            self.end_transfer(wait, start, started);
        }
    }

    fn end_transfer(self: &Arc<Self>, wait: u32, start: f64, result: Result<(), RunError>) {
        let end = self.now();
        let mut state = self.lock();
        if let Err(error) = result {
            state.fail(error);
        }
        state.timings[wait as usize] = Timing { core: None, start, end };
        state.awaited[wait as usize] -= 1;
        if state.awaited[wait as usize] == 0 {
            self.finish(&mut state, wait);
        }
        drop(self.settle(state, 0));
    }
}
