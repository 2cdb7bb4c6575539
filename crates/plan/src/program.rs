//! What each rank runs: a DAG of explicit instructions over buffers at fixed addresses.

use partita_base::{Region, define_id};
use serde::{Deserialize, Serialize};

use crate::{ArrayId, Boundary, ExchangeEnd, Gather, TaskGraph, TaskId, Topology, Way};

/// Offsets in a rank's arena, and each core's scratch, are multiples of this many bytes.
pub const ARENA_ALIGNMENT: usize = 64;

/// The largest tag that every MPI library allows.
pub const MAX_TAG: u32 = 32_767;

define_id!(
    /// A buffer of one rank's [`Program`].
    BufferId,
    "b"
);
define_id!(
    /// An instruction of one rank's [`Program`].
    InstructionId,
    "i"
);

/// Memory that holds one non-empty box of one array, gapless and in C order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub array: ArrayId,
    pub region: Region,
    pub home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// In the rank's arena, at a multiple of [`ARENA_ALIGNMENT`].
    Arena { offset: usize },
    /// Outside the arena: the caller's input, a constant, or a result. It is the whole array, or
    /// the rank's piece of one that is spread.
    External,
    /// In the arena of one of the rank's devices, at a multiple of
    /// [`DEVICE_ALIGNMENT`](crate::DEVICE_ALIGNMENT).
    Device { device: usize, offset: usize },
}

impl Home {
    /// The device whose memory this is.
    pub fn device(self) -> Option<usize> {
        match self {
            Home::Device { device, .. } => Some(device),
            Home::Arena { .. } | Home::External => None,
        }
    }
}

/// A box that crosses a bus, between two buffers of one array. It may have gaps in both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusCopy {
    pub host: BufferId,
    pub device: BufferId,
    pub region: Region,
}

/// One end of a transfer. Its box is one gapless run of the buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub buffer: BufferId,
    pub region: Region,
    pub peer: usize,
    /// At most [`MAX_TAG`]. Messages with one peer and tag match in the order in which they start.
    pub tag: u32,
    /// The task that it carries out, if it is hand-placed. Then its peer runs another plan.
    pub task: Option<TaskId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Runs a task, with one buffer for each of its accesses.
    Compute {
        task: TaskId,
        buffers: Vec<BufferId>,
    },
    /// Copies a box between two buffers of one array, to pack or unpack a message.
    Copy {
        from: BufferId,
        to: BufferId,
        region: Region,
    },
    /// Begins a transfer, which uses its box until the wait for it ends.
    StartSend(Message),
    StartReceive(Message),
    /// Ends when the transfer that this instruction started has. It occupies no core.
    Wait(InstructionId),
    /// Runs a task on one of the rank's devices, which holds all its buffers. It occupies no core.
    Launch {
        task: TaskId,
        device: usize,
        buffers: Vec<BufferId>,
    },
    /// Begins a transfer to or from a device, which uses both boxes until the wait for it ends.
    StartUpload(BusCopy),
    StartDownload(BusCopy),
    /// Begins a collective, which writes its whole box until the wait for it ends.
    StartGather(Box<Gather>),
    /// Begins a collective, which uses its task's boxes and its staging until the wait for it ends.
    StartExchange(Box<ExchangeEnd>),
}

impl Action {
    /// Which way the transfer that this starts crosses a bus, and what it carries.
    pub fn bus_copy(&self) -> Option<(Way, &BusCopy)> {
        match self {
            Action::StartUpload(copy) => Some((Way::Up, copy)),
            Action::StartDownload(copy) => Some((Way::Down, copy)),
            Action::Compute { .. }
            | Action::Copy { .. }
            | Action::StartSend(_)
            | Action::StartReceive(_)
            | Action::StartGather(_)
            | Action::StartExchange(_)
            | Action::Wait(_)
            | Action::Launch { .. } => None,
        }
    }

    pub fn starts_collective(&self) -> bool {
        matches!(self, Action::StartGather(_) | Action::StartExchange(_))
    }

    /// The task of the hand-placed message that this starts.
    pub fn placed_message(&self) -> Option<TaskId> {
        let (Action::StartSend(message) | Action::StartReceive(message)) = self else {
            return None;
        };
        message.task
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    pub action: Action,
    /// Earlier instructions that must end first. A wait lists its start.
    pub after: Vec<InstructionId>,
}

/// One rank's part of a plan. It displays as one line for each buffer and instruction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    #[doc(hidden)]
    pub buffers: Vec<Buffer>,
    /// Their order is a priority; only the edges bind.
    #[doc(hidden)]
    pub instructions: Vec<Instruction>,
    /// The bytes of the memory in which the rank's intermediate values lie.
    pub arena_bytes: usize,
    /// How many cores run it. Each has its own scratch, as large as the largest task needs.
    pub cores: usize,
    /// The bytes of the arena on each of the rank's devices.
    pub device_arenas: Vec<usize>,
}

/// A complete plan, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub graph: TaskGraph,
    pub topology: Topology,
    pub boundary: Boundary,
    /// One for each rank of the topology.
    pub programs: Vec<Program>,
}
