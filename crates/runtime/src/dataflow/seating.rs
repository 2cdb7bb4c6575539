//! Which core should run each instruction, and how soon. It is the same in every run.

use rustc_hash::FxHashMap;

use crate::Executable;
use crate::executable::{Base, Bound, Compute, Routine};

/// Work on so few elements ends before another thread could have woken.
const BRIEF_ELEMENTS: usize = 1 << 14;
/// A message of so few bytes gains nothing from moving during a task of so few elements, which
/// takes about as long as the progress thread may nap.
const SHORT_MESSAGE_BYTES: usize = 32 << 10;
const SHORT_TASK_ELEMENTS: usize = 1 << 21;

/// With this many for each core, a run outgrows the caches and outlasts a time slice. A shorter one
/// is slower on pinned cores whenever the machine has other work.
const LONG_ELEMENTS: usize = 1 << 22;

/// An instruction's place in a queue. The least comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    priority: u32,
    pub index: u32,
    /// The core that runs it, unless another has time for it sooner.
    pub home: u32,
}

impl Ticket {
    /// For a shuffled run.
    pub(super) fn drawn(index: u32, cores: usize, seed: u64) -> Ticket {
        let first = fastrand::Rng::with_seed(seed).u64(..);
        let mut random = fastrand::Rng::with_seed(first ^ u64::from(index));
        Ticket { priority: random.u32(..), index, home: random.u32(..cores as u32) }
    }
}

pub(crate) struct Seating {
    /// One for each instruction.
    pub(super) tickets: Vec<Ticket>,
    /// The instructions that await nothing.
    pub(super) sources: Vec<u32>,
    /// Whether it is long, and starts no thread or process that would inherit a core's one CPU.
    pub(super) suits_pinning: bool,
    /// Whether the calling thread, alone, is never long away from its transfers.
    pub(super) is_brief: bool,
}

impl Seating {
    pub(super) fn of(executable: &Executable) -> &Seating {
        executable.seating.get_or_init(|| Seating::new(executable))
    }

    /// Tiles are dealt to the cores in turn. Whatever writes a tile again goes to the same core,
    /// which was the first to touch those pages and may have them in its cache.
    fn new(executable: &Executable) -> Seating {
        let mut turns = (0..executable.cores as u32).cycle();
        let mut deal = || turns.next().expect("there is a core");
        let (mut homes, mut firsts) = (FxHashMap::default(), FxHashMap::default());
        let mut ticket = |(index, instruction): (u32, &Bound)| {
            let Bound::Compute(compute) = instruction else {
                return Ticket { priority: index, index, home: 0 };
            };
            let home = match target(executable, compute) {
                Some(target) => *homes.entry(target).or_insert_with(&mut deal),
                None => deal(),
            };
            // The parts of an instruction are listed last, but are as urgent as it is.
            let first = compute.task.map_or(index, |task| *firsts.entry(task).or_insert(index));
            let successors = executable.successors[index as usize].iter().copied();
            Ticket { priority: successors.fold(first, u32::min), index, home }
        };
        let tickets = (0..).zip(&executable.instructions).map(&mut ticket).collect();
        let sources = (0..).zip(&executable.awaited).filter(|(_, awaited)| **awaited == 0);
        let is_plain = executable.routines.iter().all(|it| matches!(it, Routine::Kernel(_)));
        let is_alone = executable.cores == 1 && !executable.uses_devices();
        let elements = elements_of(executable, 0..executable.loops.len());
        let is_short = |instruction: &Bound| match instruction {
            Bound::Compute(it) => elements_of(executable, it.loops.clone()) <= SHORT_TASK_ELEMENTS,
            Bound::Start(transfer) => transfer.bytes <= SHORT_MESSAGE_BYTES,
            Bound::Wait | Bound::Device(_) => true,
        };
        let is_brief = elements <= BRIEF_ELEMENTS || executable.instructions.iter().all(is_short);
        Seating {
            tickets,
            sources: sources.map(|(index, _)| index).collect(),
            suits_pinning: is_plain && elements / executable.cores >= LONG_ELEMENTS,
            is_brief: is_plain && is_alone && is_brief,
        }
    }
}

/// Where the last array that an instruction names begins. Kernels list their results last.
fn target(executable: &Executable, compute: &Compute) -> Option<(u32, i64)> {
    let loops = executable.loops[compute.loops.clone()].iter();
    let steps = loops.flat_map(|body| &executable.steps[body.steps.clone()]);
    let addresses = steps.flat_map(|step| step.addresses.clone());
    addresses.map(|at| executable.addresses[at as usize]).rev().find_map(|it| match it.base {
        Base::Table(base) => Some((base, it.offset)),
        Base::Scratch | Base::Counter => None,
    })
}

/// Roughly how many elements these loops work on.
fn elements_of(executable: &Executable, loops: std::ops::Range<usize>) -> usize {
    let loops = executable.loops[loops].iter().map(|body| {
        let steps = executable.steps[body.steps.clone()].iter();
        steps.map(|step| step.elements as usize + 1).sum::<usize>().saturating_mul(body.count)
    });
    loops.fold(0, usize::saturating_add)
}
