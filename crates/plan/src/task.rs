//! The task graph: what must be computed, with no word yet on where or when.

use std::sync::Arc;

use partita_base::{ArrayType, DType, IndexMap, Kernel, Region, Shape, Strides, define_id};
use partita_ir::{Envelope, Source, SourceId};
use serde::{Deserialize, Serialize};

use crate::Exchange;

define_id!(
    /// An array of a [`TaskGraph`].
    ArrayId,
    "a"
);
define_id!(
    /// A task of a [`TaskGraph`].
    TaskId,
    "t"
);
define_id!(
    /// A kernel of a [`TaskGraph`].
    KernelId,
    "k"
);

/// Tasks that read and write boxes of mutable arrays.
///
/// The graph means what running the tasks in the listed order would do. Two tasks depend on each
/// other when they touch overlapping boxes of an array and one of them writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskGraph {
    pub arrays: Vec<ArrayInfo>,
    pub kernels: Vec<Kernel>,
    pub tasks: Vec<Task>,
    pub exchanges: Vec<Exchange>,
    pub sources: Vec<Source>,
    /// The array of each input, in the caller's order.
    pub inputs: Vec<ArrayId>,
    /// The array of each output. They are distinct, and tasks write every element of each that does
    /// not begin as a donated input.
    pub outputs: Vec<ArrayId>,
}

impl TaskGraph {
    /// The bytes of a box of an array.
    pub fn bytes(&self, array: ArrayId, region: &Region) -> usize {
        region.elements() * self.arrays[array.index()].ty.dtype.size()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArrayInfo {
    pub ty: ArrayType,
    pub role: Role,
    pub source: SourceId,
}

/// Where an array's elements come from and go to. No task writes an input or a constant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Input(u32),
    /// Elements in C order, which every rank has.
    Constant(Arc<[u8]>),
    Temporary,
    Output(u32),
    /// The input at this position, in a file. Steps only copy it into scratch.
    Loaded(u32),
    /// The file at this position among those that a call saves. Steps only copy into it.
    Saved(u32),
}

impl Role {
    pub fn is_file(&self) -> bool {
        matches!(self, Role::Loaded(_) | Role::Saved(_))
    }
}

/// What the scheduler places: some operations over one tile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub accesses: Vec<Access>,
    pub body: Vec<Loop>,
    /// Bytes of the machine's own memory, aligned to 64, that the body uses.
    pub scratch_bytes: usize,
    pub work: Work,
    /// How many cores it can keep busy. If more than one, its rank runs it in [portions](Task::portions).
    pub width: usize,
    /// The names of the main operations.
    pub operations: Arc<[String]>,
    pub source: SourceId,
    /// It guides placement, and means nothing in a finished plan.
    #[serde(skip)]
    pub owner: Owner,
    /// The ranks that may run it, or `None` for all.
    pub ranks: Option<Vec<usize>>,
    /// Set if the task is a hand-placed message, which has no body and occupies no core. Its first
    /// access is the array that it moves. Messages on one channel depend on each other.
    pub message: Option<Arc<Envelope>>,
    /// Set if the task is one member's part in this one of the graph's exchanges. It occupies no core,
    /// and takes what the other members' tasks read, wherever those are listed.
    pub exchange: Option<u32>,
    /// What replaces the body if the task goes to a device. No task of a finished plan has one.
    #[serde(skip)]
    pub on_device: Option<Box<Lowering>>,
}

impl Task {
    /// The steps of its body, each once.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.body.iter().flat_map(|run| &run.steps)
    }
}

/// Which of the equal parts of its operation a task is. Each rank can own one run of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub part: usize,
    pub parts: usize,
}

impl Default for Owner {
    /// An operation that is not cut.
    fn default() -> Owner {
        Owner { part: 0, parts: 1 }
    }
}

impl Owner {
    /// Which of so many equal `takers` has the middle of the part.
    pub fn among(self, takers: usize) -> usize {
        ((2 * self.part as u128 + 1) * takers as u128 / (2 * self.parts as u128)) as usize
    }
}

/// Other steps that do a task's work within the same accesses.
#[derive(Clone, Debug)]
pub struct Lowering {
    pub body: Vec<Loop>,
    pub scratch_bytes: usize,
    pub work: Work,
}

/// A non-empty box of an array that a task touches. A task's accesses may overlap.
///
/// A box that is read may include elements that no task has written; the task ignores those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub array: ArrayId,
    pub region: Region,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Read,
    /// Replaces the box without looking at what it held.
    Write,
    /// Reads and writes, or writes only a part.
    Update,
}

impl Mode {
    pub fn reads(self) -> bool {
        self != Mode::Write
    }

    pub fn writes(self) -> bool {
        self != Mode::Read
    }

    /// What a byte costs in [`Work::memory_bytes`]. A line that is written is fetched first.
    pub fn passes(self) -> f64 {
        if self.writes() { 1.5 } else { 1.0 }
    }
}

/// Steps that run `count` times, moving from one cache-sized block to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub count: usize,
    pub steps: Vec<Step>,
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kernel: KernelId,
    pub operands: Vec<Operand>,
    pub source: SourceId,
}

/// What a step passes to its kernel, in the first round of its loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operand {
    /// A view, in the array's own indices, that stays inside one of the task's accesses. Each
    /// round adds `advance` to the index along each axis of the array; an empty one adds nothing.
    Array { access: u32, view: IndexMap, advance: Strides },
    /// A view of the core's scratch memory whose first element is `offset` bytes in.
    Scratch { dtype: DType, offset: usize, shape: Shape, strides: Strides },
    /// An `I64` with no axes that grows by `advance` each round.
    Counter { start: i64, advance: i64 },
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        match self {
            Operand::Array { view, .. } => &view.shape,
            Operand::Scratch { shape, .. } => shape,
            Operand::Counter { .. } => &[],
        }
    }
}

/// What a task does, in the units that a machine's speeds price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Floating-point operations in dense algebra, as they would count at full GEMM speed in f64.
    pub dense_flops: f64,
    /// Elementwise work in cache, in units of one vectorised f64 addition of one element.
    pub map_ops: f64,
    /// Bytes moved to or from main memory.
    pub memory_bytes: f64,
    /// Calls of kernels.
    pub steps: f64,
    /// Time that no speed changes, such as the user's estimate for a function of their own.
    pub fixed_seconds: f64,
}

impl Work {
    /// Adds `times` repeats of `other`.
    pub fn add(&mut self, other: &Work, times: f64) {
        self.dense_flops += other.dense_flops * times;
        self.map_ops += other.map_ops * times;
        self.memory_bytes += other.memory_bytes * times;
        self.steps += other.steps * times;
        self.fixed_seconds += other.fixed_seconds * times;
    }
}
