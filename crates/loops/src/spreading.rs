//! Runs the rounds of a loop on several cores, where they are proved independent.
//!
//! The compiler shows that each round writes only to its own *slab* of each array: the part at the
//! loop's index along one axis. What depends on the arrays' addresses is checked here. Each chunk
//! of rounds first saves its slabs, so that it can be undone if an earlier one stops.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use partita_base::{Kernel, Layout, MapProgram};
use partita_kernels::Workspace;

use crate::routines::overlap::{is_same, may_overlap};
use crate::{
    ArrayWords, Cause, Frame, Host, Outcome, Progress, Register, Step, Type, Unit, Verdict,
};

/// Less work than this does not repay starting threads.
pub const SPREAD_WORK: u64 = 1 << 21;
/// The work of each core between two polls.
const BATCH_WORK: u64 = 1 << 26;
/// A chunk with more work is cut short, since no signal is heard while it runs.
const MOST_WORK: u64 = 1 << 31;
const CHUNKS_PER_CORE: usize = 6;
/// Saving slabs must cost little beside the work, and take bounded memory.
const WORK_PER_SAVED_BYTE: u64 = 3;
const MOST_SAVED_BYTES: u64 = 64 << 20;

/// The part of an array at an index that is another in each round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slab {
    pub axis: usize,
    /// The range whose item the index follows. Without one it follows the round's number.
    pub range: Option<Register>,
    pub offset: i64,
}

/// A use of an array that is an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Access {
    pub array: Register,
    pub slab: Option<Slab>,
    pub is_write: bool,
}

/// All that the rounds of a loop share.
#[derive(Clone, Default)]
pub(crate) struct Sharing {
    /// What the loop runs over.
    pub sequences: Vec<Register>,
    pub accesses: Vec<Access>,
}

/// A written array, in which each round has one index along the first axis.
struct Written {
    data: usize,
    layout: Layout,
}

fn array_in(frame: &Frame, register: Register) -> Option<(ArrayWords<'_>, crate::ArrayType)> {
    let (&Type::Array(ty), words) = frame.registers.get(register)? else { return None };
    Some((ArrayWords::read(words, ty.axes), ty))
}

impl Sharing {
    fn rounds(&self, frame: &Frame) -> Option<u64> {
        let length = |&register: &Register| match frame.registers.get(register)? {
            (Type::Range, words) => Some(words[3]),
            _ => array_in(frame, register).map(|(array, _)| array.shape[0] as u64),
        };
        self.sequences.iter().map(length).min()?
    }

    /// The arrays that are written, if no round can see what another writes.
    fn written(&self, frame: &Frame, rounds: u64) -> Option<Vec<Written>> {
        let mut all = Vec::new();
        for write in self.accesses.iter().filter(|it| it.is_write) {
            let (slab, (array, ty)) = (write.slab?, array_in(frame, write.array)?);
            let (own, size) = ((&array, ty.dtype.size()), ty.dtype.size() as isize);
            for other in &self.accesses {
                let (words, ty) = array_in(frame, other.array)?;
                let theirs = (&words, ty.dtype.size());
                (!may_overlap(own, theirs) || is_same(own, theirs) && other.slab == write.slab)
                    .then_some(())?;
            }
            let (start, step) = match slab.range {
                Some(range) => {
                    frame.registers.get(range).map(|(_, it)| (it[0] as i64, it[2] as i64))?
                }
                None => (0, 1),
            };
            let first = start.checked_add(slab.offset)?;
            let last = first.checked_add(step.checked_mul(rounds as i64 - 1)?)?;
            [first, last]
                .iter()
                .all(|it| (0..array.shape[slab.axis] as i64).contains(it))
                .then_some(())?;
            let (mut shape, mut strides) = (array.shape.to_vec(), array.strides.to_vec());
            let stride = strides.remove(slab.axis);
            shape.remove(slab.axis);
            let shape = [rounds as usize].into_iter().chain(shape).collect();
            let strides = [stride * step as isize].into_iter().chain(strides).map(|by| by / size);
            let data = array.data.wrapping_offset(first as isize * stride).expose_provenance();
            all.push(Written {
                data,
                layout: Layout { dtype: ty.dtype, shape, strides: strides.collect() },
            });
        }
        Some(all)
    }
}

impl Written {
    fn bytes_per_round(&self) -> usize {
        self.layout.shape[1..].iter().product::<usize>() * self.layout.dtype.size()
    }

    /// Copies the slabs of some rounds to `saved`, or back.
    ///
    /// # Safety
    /// No other thread uses those slabs, and `saved` has room for them.
    unsafe fn copy(&self, rounds: &Range<u64>, saved: *mut u8, is_back: bool) {
        let mut own = self.layout.clone();
        own.shape[0] = (rounds.end - rounds.start) as usize;
        let step = own.strides[0] * own.dtype.size() as isize;
        let first = std::ptr::with_exposed_provenance_mut::<u8>(self.data)
            .wrapping_offset(rounds.start as isize * step);
        let (mut layouts, mut pointers) =
            ([own.clone(), Layout::dense(own.dtype, &own.shape)], [first, saved]);
        if is_back {
            layouts.reverse();
            pointers.reverse();
        }
        let copy =
            partita_kernels::prepare(&Kernel::Map(MapProgram::copy(own.dtype, None)), &layouts, 1);
        // SAFETY: the caller vouches for both.
        unsafe { copy.expect("the layouts suit a copy").run(&pointers, &mut Workspace::default()) }
            .expect("a map never fails");
    }
}

/// Serves a chunk, which has no steps.
struct Worker;

impl Host for Worker {
    fn step(&mut self, _: &Step, _: &mut [u64], _: &mut Frame) -> Option<usize> {
        None
    }

    fn poll(&mut self, _: &mut Frame, progress: Progress) -> Verdict {
        if progress.work < MOST_WORK { Verdict::GoOn } else { Verdict::Stop }
    }
}

struct Chunk {
    rounds: Range<u64>,
    frame: Frame,
    saved: Vec<Vec<u128>>,
    outcome: Outcome,
}

impl Unit {
    pub(crate) fn position(&self, frame: &Frame) -> u64 {
        frame.registers.get(self.position).map_or(0, |(_, words)| words[0])
    }

    fn is_at_head(&self, outcome: &Outcome) -> bool {
        outcome.exit.cause == Cause::Paused && outcome.exit.at == self.head
    }

    /// Runs the loop, with its rounds spread over so many cores if they can be and if that pays.
    ///
    /// # Safety
    /// The frame is this unit's, and holds inputs that it accepts. Whatever the host puts there is
    /// true to its type, and the memory of each array lives as long as its owner is in the heap.
    pub unsafe fn run_on(&self, cores: usize, frame: &mut Frame, host: &mut dyn Host) -> Outcome {
        let first = self.position(frame);
        let proof = self.sharing.as_ref().filter(|_| cores > 1).and_then(|sharing| {
            let rounds = sharing.rounds(frame).filter(|&rounds| rounds > first + 2)?;
            Some((rounds, sharing.written(frame, rounds)?))
        });
        // SAFETY: the caller's contract is passed on, and the proof is of this frame.
        unsafe {
            let Some((rounds, written)) = proof else { return self.run(frame, i64::MAX, host) };
            let mut all = self.run(frame, first as i64 + 1, host);
            let (mut last, bytes) =
                ((all.work, 1), written.iter().map(Written::bytes_per_round).sum::<usize>() as u64);
            while self.is_at_head(&all) && !all.is_asked {
                let (from, per_round) = (self.position(frame), (last.0 / last.1).max(1));
                let left = rounds.saturating_sub(from);
                let count = (BATCH_WORK / per_round).max(1).saturating_mul(cores as u64);
                let count = count.min(left).min(MOST_SAVED_BYTES / bytes.max(1));
                let pays =
                    count * per_round >= SPREAD_WORK && per_round >= WORK_PER_SAVED_BYTE * bytes;
                let mut next = match count > 1
                    && (pays || self.is_eager)
                    && per_round < MOST_WORK / 8
                {
                    true => self.run_batch(cores, frame, from..from + count, &written),
                    // Later rounds may have more work than the first.
                    false => self.run(frame, (from + (from - first).max(left / 8)) as i64, host),
                };
                last = (next.work, next.rounds.max(1));
                if next.is_spread && self.is_at_head(&next) {
                    next.is_asked = host.poll(frame, Progress::default()) != Verdict::GoOn;
                }
                all = all.followed_by(next);
            }
            all
        }
    }

    /// # Safety
    /// As for [`Unit::run`], and `written` proves these rounds independent.
    unsafe fn run_batch(
        &self,
        cores: usize,
        frame: &mut Frame,
        rounds: Range<u64>,
        written: &[Written],
    ) -> Outcome {
        let size = (rounds.end - rounds.start).div_ceil((cores * CHUNKS_PER_CORE) as u64);
        let count = (rounds.end - rounds.start).div_ceil(size) as usize;
        let (next, stopped) = (AtomicUsize::new(0), AtomicUsize::new(count));
        let (chunks, model) = (Mutex::new(Vec::with_capacity(count)), &*frame);
        let work = || {
            loop {
                let at = next.fetch_add(1, Ordering::Relaxed);
                if at >= stopped.load(Ordering::Relaxed) {
                    return;
                }
                let start = rounds.start + at as u64 * size;
                // SAFETY: only this thread has these rounds, and so their slabs.
                let chunk =
                    unsafe { self.run_chunk(model, start..rounds.end.min(start + size), written) };
                if !self.is_at_head(&chunk.outcome) || chunk.outcome.is_asked {
                    stopped.fetch_min(at, Ordering::Relaxed);
                }
                chunks.lock().unwrap_or_else(PoisonError::into_inner).push(chunk);
            }
        };
        std::thread::scope(|scope| {
            // If the system has no more threads, this one does the rest.
            (1..cores.min(count))
                .for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        let mut chunks = chunks.into_inner().unwrap_or_else(PoisonError::into_inner);
        chunks.sort_unstable_by_key(|chunk| chunk.rounds.start);
        for mut undone in chunks.drain(count.min(stopped.into_inner() + 1)..) {
            for (array, saved) in written.iter().zip(&mut undone.saved) {
                // SAFETY: all threads have ended, and the chunk has saved these slabs.
                unsafe { array.copy(&undone.rounds, saved.as_mut_ptr().cast(), true) };
            }
        }
        let outcomes = chunks.into_iter().map(|chunk| {
            frame.take_over(chunk.frame, |register| self.writes(register));
            Outcome { is_spread: true, ..chunk.outcome }
        });
        let all = outcomes.reduce(Outcome::followed_by).expect("the first chunk always runs");
        frame.tidy();
        all
    }

    unsafe fn run_chunk(&self, model: &Frame, rounds: Range<u64>, written: &[Written]) -> Chunk {
        let mut frame = model.for_worker(|register| self.writes(register));
        let position = frame.registers.put(self.position, &Type::python(partita_base::DType::I64));
        position.expect("it is an input")[0] = rounds.start;
        let save = |array: &Written| {
            let bytes = array.bytes_per_round() * (rounds.end - rounds.start) as usize;
            let mut saved = Vec::<u128>::with_capacity(bytes.div_ceil(16));
            // SAFETY: the caller gives this thread the slabs, and there is room for them.
            unsafe { array.copy(&rounds, saved.as_mut_ptr().cast(), false) };
            saved
        };
        let saved = written.iter().map(save).collect();
        // SAFETY: the inputs are those of the model, which keeps their arrays alive.
        let outcome = unsafe { self.run(&mut frame, rounds.end as i64, &mut Worker) };
        Chunk { rounds, frame, saved, outcome }
    }
}
