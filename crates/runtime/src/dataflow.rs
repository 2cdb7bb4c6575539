//! One run of a program's DAG by several cores, beside its transfers.
//!
//! Each instruction counts down the events that it awaits. Whichever thread ends an instruction also
//! starts the transfers and ends the waits that it frees, so those never queue for a core.
//!
//! After a failure every instruction is still passed through, so that each message is matched.
//! Tasks are skipped, and sends go out empty, which tells the receiver to skip its tasks too:
//! nothing is ever computed from values that were not.

mod failure;
mod in_order;
mod lanes;
mod lock;
mod pinning;
mod queues;
mod seating;
#[cfg(test)]
mod tests;
mod turns;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use partita_comm::Communicator;
use smallvec::SmallVec;

use self::failure::Failure;
pub(crate) use self::in_order::run_in_order;
use self::lanes::Lane;
pub(crate) use self::lock::Lock;
pub(crate) use self::pinning::Pinning;
use self::queues::Queues;
pub(crate) use self::seating::Seating;
use self::seating::Ticket;
use crate::buffer::{Frame, Loan};
use crate::device::{DeviceWork, Job, LANES};
use crate::executable::Bound;
use crate::{Executable, RunError, Timing};

pub(crate) struct Dataflow {
    executable: Arc<Executable>,
    frame: Loan,
    /// Present if the program has transfers.
    communicator: Option<Communicator>,
    shuffle: Option<u64>,
    began: Instant,
    /// One for each instruction.
    slots: Vec<Slot>,
    /// Includes those that a busy core has ended and not yet reported.
    unfinished: CachePadded<AtomicUsize>,
    queues: Queues,
    lanes: Vec<Lane>,
    failure: Failure,
}

const NO_CORE: u32 = u32::MAX;

/// The state of one instruction.
struct Slot {
    awaited: AtomicU32,
    /// The core that has claimed it.
    core: AtomicU32,
    /// The bits of its start and its end.
    times: [AtomicU64; 2],
}

impl Slot {
    fn new(awaited: u32) -> Slot {
        Slot { awaited: awaited.into(), core: NO_CORE.into(), times: Default::default() }
    }

    /// Counts one event, and says whether that was the last.
    fn count_down(&self) -> bool {
        self.awaited.fetch_sub(1, AcqRel) == 1
    }

    /// Only one core succeeds.
    fn claim(&self, core: usize) -> bool {
        self.core.compare_exchange(NO_CORE, core as u32, Relaxed, Relaxed).is_ok()
    }

    fn is_claimed(&self) -> bool {
        self.core.load(Relaxed) != NO_CORE
    }

    fn time(&self, start: f64, end: f64) {
        self.times[0].store(start.to_bits(), Relaxed);
        self.times[1].store(end.to_bits(), Relaxed);
    }

    fn timing(&self) -> Timing {
        let [start, end] = self.times.each_ref().map(|bits| f64::from_bits(bits.load(Relaxed)));
        Timing { core: Some(self.core.load(Relaxed)).filter(|&core| core != NO_CORE), start, end }
    }
}

/// What follows from the events that one thread has seen.
#[derive(Default)]
struct Wave {
    /// Instructions that have ended, and whose successors have yet to hear of it.
    ending: SmallVec<[u32; 4]>,
    /// Transfers that need only to be started.
    starts: SmallVec<[u32; 8]>,
    /// Instructions that need only a core.
    freed: SmallVec<[Ticket; 8]>,
    /// How many have ended, and still count as unfinished.
    ended: usize,
}

impl Dataflow {
    /// Begins a run: its first transfers start, and its first tasks become ready. The scope of the
    /// loan must last until [`Dataflow::work`] has returned on some core.
    pub(crate) fn start(
        executable: Arc<Executable>,
        frame: Loan,
        communicator: Option<Communicator>,
        shuffle: Option<u64>,
    ) -> Arc<Dataflow> {
        let is_brief = Seating::of(&executable).is_brief;
        let communicator = communicator.map(|it| if is_brief { it.attended() } else { it });
        let run = Arc::new(Dataflow {
            slots: executable.awaited.iter().copied().map(Slot::new).collect(),
            unfinished: CachePadded::new(executable.instructions.len().into()),
            queues: Queues::new(executable.cores, communicator.clone()),
            lanes: (0..LANES * executable.devices.len()).map(|_| Lane::default()).collect(),
            failure: Failure::default(),
            executable,
            frame,
            communicator,
            shuffle,
            began: Instant::now(),
        });
        let mut wave = Wave::default();
        for &index in &Seating::of(&run.executable).sources {
            run.free(index, &mut wave);
        }
        run.pass_on(wave);
        run
    }

    /// The timings or the error of a run that is over.
    pub(crate) fn outcome(&self) -> Result<Vec<Timing>, RunError> {
        self.failure.take().map_or_else(|| Ok(self.slots.iter().map(Slot::timing).collect()), Err)
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    fn is_over(&self) -> bool {
        self.unfinished.load(SeqCst) == 0
    }

    fn slot(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }

    fn ticket(&self, index: u32) -> Ticket {
        match self.shuffle {
            None => Seating::of(&self.executable).tickets[index as usize],
            Some(seed) => Ticket::drawn(index, self.executable.cores, seed),
        }
    }

    /// Takes up an instruction that awaits nothing more.
    fn free(&self, index: u32, wave: &mut Wave) {
        match &self.executable.instructions[index as usize] {
            Bound::Compute(_) => wave.freed.push(self.ticket(index)),
            Bound::Wait => wave.ending.push(index),
            Bound::Device(job @ Job { work: DeviceWork::Launch { .. }, .. }) => {
                self.enqueue_job(index, job);
            }
            Bound::Start(_) | Bound::Device(_) => wave.starts.push(index),
        }
    }

    /// Follows a wave as far as it goes with no core.
    fn spread(self: &Arc<Self>, wave: &mut Wave) {
        loop {
            while let Some(index) = wave.ending.pop() {
                wave.ended += 1;
                for &next in &self.executable.successors[index as usize] {
                    if self.slot(next).count_down() {
                        self.free(next, wave);
                    }
                }
            }
            if wave.starts.is_empty() {
                return;
            }
            wave.starts.sort_unstable();
            let now = self.now();
            for index in wave.starts.drain(..) {
                self.start_transfer(index, now);
                self.slot(index).time(now, now);
                wave.ending.push(index);
            }
        }
    }

    /// For a thread that is no core: spreads a wave, and leaves what it frees to the cores.
    fn pass_on(self: &Arc<Self>, mut wave: Wave) {
        self.spread(&mut wave);
        wave.freed.sort_unstable();
        wave.freed.iter().for_each(|&ticket| self.queues.post(ticket));
        self.report(&mut wave);
    }

    /// Counts what a wave has ended. The run cannot be over before this.
    fn report(&self, wave: &mut Wave) {
        let ended = std::mem::take(&mut wave.ended);
        if ended > 0 && self.unfinished.fetch_sub(ended, SeqCst) == ended {
            self.queues.wake(usize::MAX);
            self.lanes.iter().for_each(Lane::wake);
        }
    }

    fn start_transfer(self: &Arc<Self>, index: u32, start: f64) {
        let transfer = match &self.executable.instructions[index as usize] {
            Bound::Start(transfer) => transfer,
            Bound::Device(job) => return self.enqueue_job(index, job),
            Bound::Compute(_) | Bound::Wait => unreachable!("only starts are queued as transfers"),
        };
        let (run, wait, failed) = (self.clone(), transfer.wait, self.failure.has_happened());
        let done =
            move |result: Result<(), _>| run.end_transfer(wait, start, result.map_err(Into::into));
        let begin = |frame: &Frame| {
            let communicator = self.communicator.as_ref().expect("the call was checked");
            // SAFETY: all that it lists has ended, and the run lasts until its wait has.
            unsafe { frame.start(communicator, transfer, failed, done) };
            Ok(())
        };
        // SAFETY: the start has not ended, so neither has the run.
        let started = unsafe { self.frame.with(begin) };
        if started.is_err() {
            self.end_transfer(wait, start, started);
        }
    }

    /// A wait also awaits its start, so a transfer that ends at once deepens no stack.
    fn end_transfer(self: &Arc<Self>, wait: u32, start: f64, result: Result<(), RunError>) {
        self.failure.note(result);
        self.slot(wait).time(start, self.now());
        if self.slot(wait).count_down() {
            self.end(wait);
        }
    }

    /// Ends an instruction that no core has run.
    fn end(self: &Arc<Self>, index: u32) {
        self.pass_on(Wave { ending: smallvec::smallvec![index], ..Wave::default() });
    }
}
