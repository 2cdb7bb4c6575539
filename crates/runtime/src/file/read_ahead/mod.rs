//! Brings the boxes that tasks are about to read into the system's cache, while the cores compute.
//!
//! A program lists every read that it will make. When a core first has to wait for one, a thread
//! starts to follow the cores through that list, a bounded way ahead. So a run whose files are
//! cached pays for nothing but a counter.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use partita_base::IndexMap;

use super::strided::NEAR_BYTES;
use super::{CallFiles, FileError, FileId, FileStep, StoredArray};
use crate::Executable;
use crate::executable::{Bound, Routine};

/// How far ahead of each core the files are fetched, unless its blocks are larger.
const LEAST_LEAD: usize = 16 << 20;
/// A task wakes the thread each time that it has read this much more.
const WAKE_BYTES: usize = 2 << 20;
/// Reads count as one long run once they have gone on for this far with no gap.
const LONG_RUN: u64 = 1 << 20;
/// The most tasks for each core that are fetched for before they begin, which bounds the scout's
/// work where tasks are tiny.
const MOST_WAITING: usize = 64;

/// The reads of one rank's program.
#[derive(Default)]
pub(crate) struct Reads {
    /// The tasks that read files, in planned order. Each has loops of rounds of steps.
    tasks: Vec<Vec<(usize, Vec<FileStep>)>>,
    cores: usize,
    lead: usize,
}

impl Reads {
    /// Lists the reads of `executable`, and tells each its task's place in the list.
    pub(crate) fn survey(executable: &mut Executable) -> Option<Arc<Reads>> {
        if executable.loads.is_empty() {
            return None;
        }
        let mut tasks = Vec::new();
        for instruction in &executable.instructions {
            let Bound::Compute(compute) = instruction else { continue };
            let mut loops = Vec::new();
            for body in &executable.loops[compute.loops.clone()] {
                let mut reads = Vec::new();
                for step in &executable.steps[body.steps.clone()] {
                    if let Routine::File(copy) = &mut executable.routines[step.routine as usize]
                        && let FileId::Loaded(_) = copy.file
                    {
                        copy.reader = tasks.len();
                        reads.push(copy.clone());
                    }
                }
                loops.extend((body.count > 0 && !reads.is_empty()).then_some((body.count, reads)));
            }
            tasks.extend((!loops.is_empty()).then_some(loops));
        }
        let lead = LEAST_LEAD.max(executable.scratch_bytes);
        Some(Arc::new(Reads { tasks, cores: executable.cores, lead }))
    }

    /// The input and the view of each read of one task, in order.
    fn of_task(&self, task: usize) -> impl Iterator<Item = (usize, IndexMap)> {
        self.tasks[task].iter().flat_map(|(count, steps)| {
            (0..*count as isize).flat_map(move |round| {
                steps.iter().filter_map(move |step| match step.file {
                    FileId::Loaded(input) => Some((input, step.view_in(round))),
                    FileId::Saved(_) => None,
                })
            })
        })
    }
}

/// How far the cores have come.
struct Progress {
    /// For each task, the bytes that it has read.
    read: Vec<AtomicUsize>,
    /// For each task, whether it has begun to read.
    begun: Vec<AtomicBool>,
    /// One past the last task that has begun.
    frontier: AtomicUsize,
    over: AtomicBool,
}

impl Progress {
    fn new(tasks: usize) -> Progress {
        Progress {
            read: (0..tasks).map(|_| AtomicUsize::new(0)).collect(),
            begun: (0..tasks).map(|_| AtomicBool::new(false)).collect(),
            frontier: AtomicUsize::new(0),
            over: AtomicBool::new(false),
        }
    }

    /// Whether this is news.
    fn begin(&self, task: usize) -> bool {
        let is_new = !self.begun[task].load(Relaxed);
        if is_new {
            self.begun[task].store(true, Relaxed);
            self.frontier.fetch_max(task + 1, Relaxed);
        }
        is_new
    }
}

/// Makes the reads of one run.
pub(crate) struct Reader<'a> {
    reads: &'a Arc<Reads>,
    files: CallFiles<'a>,
    progress: Arc<Progress>,
    /// `None` inside if the system refused a thread. The cores then wait for their own reads.
    thread: OnceLock<Option<JoinHandle<()>>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(reads: &'a Arc<Reads>, files: CallFiles<'a>) -> Reader<'a> {
        let progress = Arc::new(Progress::new(reads.tasks.len()));
        Reader { reads, files, progress, thread: OnceLock::new() }
    }

    /// Reads `view` of `file` for `step`, as [`StoredArray::read`] does.
    pub(crate) fn read(
        &self,
        step: &FileStep,
        (file, view): (&StoredArray, &IndexMap),
        target: &mut [u8],
    ) -> Result<(), FileError> {
        if self.progress.begin(step.reader) {
            self.wake();
        }
        let start = || _ = self.thread.get_or_init(|| self.spawn());
        let on_miss = self.thread.get().is_none().then_some(&start as &dyn Fn());
        file.read(view, target, on_miss)?;
        let before = self.progress.read[step.reader].fetch_add(target.len(), Relaxed);
        if before / WAKE_BYTES != (before + target.len()) / WAKE_BYTES {
            self.wake();
        }
        Ok(())
    }

    fn wake(&self) {
        if let Some(Some(handle)) = self.thread.get() {
            handle.thread().unpark();
        }
    }

    fn spawn(&self) -> Option<JoinHandle<()>> {
        let files: Vec<_> = self.files.loads.iter().map(|file| file.cloned()).collect();
        let (reads, progress) = (self.reads.clone(), self.progress.clone());
        let follow = move || {
            let mut scout = Scout::new(&reads, &files, &progress);
            while !progress.over.load(Relaxed) {
                match scout.next() {
                    Some(next) => next.file.fetch(next.bytes, next.is_in_long_run),
                    None => std::thread::park(),
                }
            }
        };
        std::thread::Builder::new().name("partita-reads".into()).spawn(follow).ok()
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.progress.over.store(true, Relaxed);
        self.wake();
        if let Some(Some(handle)) = self.thread.take() {
            // The thread only gives advice, so nothing depends on how it ended.
            let _ = handle.join();
        }
    }
}

/// Some bytes of a file that a task will read.
struct Stretch<'a> {
    file: &'a StoredArray,
    bytes: Range<u64>,
    /// How many bytes of the task's reads they account for.
    worth: usize,
    is_in_long_run: bool,
}

/// What remains to be fetched for one task.
struct Trail<'a> {
    task: usize,
    rest: Box<dyn Iterator<Item = Stretch<'a>> + 'a>,
}

/// Chooses what to fetch next. Each task that has begun may be `lead` bytes behind what is fetched
/// for it, and all the others together as much again for each core.
struct Scout<'a> {
    reads: &'a Reads,
    files: &'a [Option<StoredArray>],
    progress: &'a Progress,
    /// For each task that has come into sight, the bytes that have been fetched.
    fetched: Vec<usize>,
    /// Those of these tasks that have more to fetch, in order.
    trails: Vec<Trail<'a>>,
    /// Those for which something was fetched before they began, and that still have not.
    waiting: Vec<usize>,
}

impl<'a> Scout<'a> {
    fn new(reads: &'a Reads, files: &'a [Option<StoredArray>], progress: &'a Progress) -> Self {
        let (fetched, trails, waiting) = Default::default();
        Scout { reads, files, progress, fetched, trails, waiting }
    }

    /// The next bytes to fetch, or `None` until the cores have come further.
    fn next(&mut self) -> Option<Stretch<'a>> {
        loop {
            self.look_further();
            let position = self.neediest()?;
            let Trail { task, rest } = &mut self.trails[position];
            let (task, read) = (*task, self.progress.read[*task].load(Relaxed));
            if self.fetched[task] == 0 {
                self.waiting.push(task);
            }
            for stretch in rest {
                self.fetched[task] += stretch.worth;
                if self.fetched[task] > read {
                    return Some(stretch);
                }
            }
            self.trails.remove(position);
        }
    }

    /// Keeps a trail for every task that has begun, and for at least one task for each core.
    fn look_further(&mut self) {
        let (files, frontier) = (self.files, self.progress.frontier.load(Relaxed));
        while self.fetched.len() < self.reads.tasks.len()
            && (self.fetched.len() < frontier || self.trails.len() < self.reads.cores)
        {
            let task = self.fetched.len();
            let ranges = self.reads.of_task(task).flat_map(move |(input, view)| {
                let file = files[input].as_ref().expect("the call was checked");
                file.stretches(&view).map(move |(bytes, worth)| (input, file, bytes, worth))
            });
            let mut runs = vec![0..0; files.len()];
            let rest = ranges.map(move |(input, file, bytes, worth)| {
                let run = &mut runs[input];
                let goes_on = (run.start..=run.end + NEAR_BYTES as u64).contains(&bytes.start);
                *run = if goes_on { run.start..run.end.max(bytes.end) } else { bytes.clone() };
                Stretch { file, bytes, worth, is_in_long_run: run.end - run.start > LONG_RUN }
            });
            self.trails.push(Trail { task, rest: Box::new(rest) });
            self.fetched.push(0);
        }
    }

    /// The position of the trail whose task is nearest to running out, among those with room.
    fn neediest(&mut self) -> Option<usize> {
        let (Reads { lead, cores, .. }, progress) = (self.reads, self.progress);
        let has_begun = |task: usize| progress.begun[task].load(Relaxed);
        self.waiting.retain(|&task| !has_begun(task));
        let early: usize = self.waiting.iter().map(|&task| self.fetched[task]).sum();
        let may_be_early = early < lead * cores && self.waiting.len() < MOST_WAITING * cores;
        let candidates = self.trails.iter().enumerate().filter_map(|(position, trail)| {
            let read = progress.read[trail.task].load(Relaxed);
            let ahead = self.fetched[trail.task].saturating_sub(read);
            let has_begun = has_begun(trail.task);
            let has_room = ahead < *lead && (has_begun || may_be_early);
            has_room.then_some((!has_begun, ahead, position))
        });
        candidates.min().map(|(.., position)| position)
    }
}

#[cfg(test)]
mod tests;
