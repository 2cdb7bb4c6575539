//! One rank's program with every kernel prepared and every operand reduced to an offset.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use partita_base::ArrayType;
use partita_kernels::Prepared;
use partita_plan::{Donation, TaskId};

use crate::buffer::{Block, release_memory_of};
use crate::dataflow::Seating;
use crate::device::{DeviceProgram, DeviceWork, Job};
use crate::file::{FileStep, Reads};

/// What an offset counts from.
#[derive(Clone, Copy)]
pub(crate) enum Base {
    /// A position in a run's table: the arena, then each of [`Executable::externals`].
    Table(u32),
    Scratch,
    /// The offset is itself the operand's value.
    Counter,
}

/// An operand's place in the first round, and how many bytes it moves in each.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub base: Base,
    pub offset: i64,
    pub advance: i64,
}

pub(crate) enum External {
    Input(usize),
    Constant(Block),
    /// A position in [`Executable::results`].
    Result(usize),
}

pub(crate) enum Routine {
    Kernel(Prepared),
    /// A kernel whose workspace is too large for its core to keep afterwards, or that starts threads.
    Roomy(Prepared),
    Host(HostRoutine),
    File(FileStep),
}

/// A host function sees arrays of its own, which are copied from and to its operands.
pub(crate) struct HostRoutine {
    pub function: usize,
    pub inputs: Vec<(ArrayType, Prepared)>,
    pub outputs: Vec<(ArrayType, Prepared)>,
}

pub(crate) struct BoundStep {
    pub routine: u32,
    pub addresses: Range<u32>,
    /// A position in the task graph's sources.
    pub source: u32,
    /// The elements of its largest operand, by which a long task knows when to look up.
    pub elements: u32,
}

pub(crate) struct BoundLoop {
    pub count: usize,
    pub steps: Range<usize>,
}

pub(crate) struct Transfer {
    pub sends: bool,
    pub address: Address,
    pub bytes: usize,
    pub peer: usize,
    pub tag: u32,
    /// The instruction that waits for it.
    pub wait: u32,
}

/// A task, or a copy that belongs to none.
pub(crate) struct Compute {
    pub task: Option<TaskId>,
    pub loops: Range<usize>,
}

pub(crate) enum Bound {
    Compute(Compute),
    Start(Transfer),
    Wait,
    Device(Job),
}

impl Bound {
    /// The instruction that waits for the transfer which this one starts.
    pub(crate) fn wait_mut(&mut self) -> Option<&mut u32> {
        match self {
            Bound::Start(Transfer { wait, .. })
            | Bound::Device(Job { work: DeviceWork::Transfer { wait, .. }, .. }) => Some(wait),
            Bound::Compute(_) | Bound::Wait | Bound::Device(_) => None,
        }
    }
}

/// One rank's part of a checked plan, ready to run.
#[derive(Default)]
pub struct Executable {
    pub(crate) instructions: Vec<Bound>,
    /// For each instruction, how many events it awaits: its edges, and for a wait its transfer.
    pub(crate) awaited: Vec<u32>,
    pub(crate) successors: Vec<Vec<u32>>,
    /// How many the plan lists. The others are the copies and messages of collectives, and portions.
    pub(crate) listed: usize,
    /// The start and the wait of each collective, and the instructions that end it.
    pub(crate) collectives: Vec<([usize; 2], Vec<usize>)>,
    /// Each instruction that runs in portions, and where those are among the entries after the last.
    pub(crate) widened: Vec<(usize, Range<usize>)>,
    pub(crate) loops: Vec<BoundLoop>,
    pub(crate) steps: Vec<BoundStep>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) routines: Vec<Routine>,
    pub(crate) externals: Vec<External>,
    pub(crate) inputs: Vec<ArrayType>,
    /// For each output, its type if this rank needs memory for it outside the arena.
    pub(crate) results: Vec<Option<ArrayType>>,
    /// For each output, whether this rank ends a run with it.
    pub(crate) given: Vec<bool>,
    /// Those of the results that this rank is given.
    pub(crate) donations: Vec<Donation>,
    /// The user's lines, for errors.
    pub(crate) sources: Vec<String>,
    pub(crate) cores: usize,
    /// Worked out by the first run.
    pub(crate) seating: OnceLock<Seating>,
    pub(crate) most_operands: usize,
    pub(crate) host_functions: usize,
    /// The inputs whose files this rank reads, ascending.
    pub(crate) loads: Vec<usize>,
    /// Present if there are any.
    pub(crate) reads: Option<Arc<Reads>>,
    pub(crate) saves: usize,
    /// Where the cores' scratch begins in the arena, after the program's buffers.
    pub(crate) scratch_offset: usize,
    /// For each core.
    pub(crate) scratch_bytes: usize,
    pub(crate) transfers: bool,
    /// One for each of the rank's devices, or none if it uses none.
    pub(crate) devices: Vec<Option<DeviceProgram>>,
    pub(crate) device_tasks: usize,
    pub(crate) footprint: Footprint,
}

/// The sizes of the memory that runs of an executable leave behind, which goes when it does.
#[derive(Default)]
pub(crate) struct Footprint {
    pub arena_bytes: usize,
    pub result_bytes: Vec<usize>,
}

impl Drop for Footprint {
    fn drop(&mut self) {
        release_memory_of(self.arena_bytes, &self.result_bytes);
    }
}

impl Executable {
    /// The bytes of arena that a run uses, with the cores' scratch.
    pub(crate) fn arena_bytes(&self) -> usize {
        self.scratch_offset + self.cores * self.scratch_bytes
    }
}
