//! The ways in which a plan can be wrong.

use std::fmt;

use partita_base::Region;
use partita_ir::Source;

use super::{At, action};
use crate::{Action, ArrayId, BufferId, InstructionId, KernelId, Plan, TaskId};

/// Why a plan is unsound.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CheckError {
    #[error("the plan is malformed: {0}")]
    BadPlan(&'static str),
    #[error("the script is malformed: {0}")]
    BadScript(&'static str),
    #[error("array {array} {problem}")]
    BadArray { array: ArrayId, problem: &'static str },
    #[error("kernel {0} is a map whose operations do not fit together")]
    BadKernel(KernelId),
    #[error("task {task}{} {problem}", Line(.line))]
    BadTask { task: TaskId, line: Option<Source>, problem: &'static str },
    #[error("operand {operand} of step {step} of task {task} ({line}) {problem}")]
    BadOperand { task: TaskId, step: usize, operand: usize, line: Source, problem: &'static str },
    #[error("task {task} ({line}) writes {array}, which is an input or a constant")]
    WritesReadOnly { task: TaskId, line: Source, array: ArrayId },
    #[error("the program of rank {rank} wants {wanted} cores, but may have 1 to {available}")]
    BadCores { rank: usize, wanted: usize, available: usize },
    #[error("buffer {buffer} of rank {rank} {problem}")]
    BadBuffer { rank: usize, buffer: BufferId, problem: &'static str },
    #[error("{site} {problem}")]
    BadInstruction { site: Site, problem: &'static str },
    #[error("no rank runs task {task} ({line})")]
    TaskNeverRuns { task: TaskId, line: Source },
    #[error("{first} and {second} run the same task")]
    TaskRunsTwice { first: Site, second: Site },
    #[error("{0} runs a task that this rank may not run")]
    ForbiddenRank(Site),
    #[error("nothing waits for the transfer that {0} starts")]
    NeverAwaited(Site),
    #[error("{first} and {second} wait for the same transfer")]
    AwaitedTwice { first: Site, second: Site },
    #[error("{site} sends with tag {tag} to rank {peer}, which has no receive for it")]
    UnmatchedSend { site: Site, peer: usize, tag: u32 },
    #[error("{site} receives with tag {tag} from rank {peer}, which has no send for it")]
    UnmatchedReceive { site: Site, peer: usize, tag: u32 },
    #[error("{send} sends {sent}, but its partner {receive} receives {received}")]
    MismatchedMessage { send: Site, sent: Box<Part>, receive: Site, received: Box<Part> },
    #[error("{first} and {second} have the same peer and tag, and may start in either order")]
    UnorderedMessages { first: Site, second: Site },
    #[error("{second} may run before {first} ends, and one writes where the other uses {part}")]
    Race { first: Site, second: Site, part: Box<Part> },
    #[error("{second} may use buffer {new} while {first} still uses its bytes for buffer {old}")]
    UnsafeReuse { first: Site, old: BufferId, second: Site, new: BufferId },
    #[error("deadlock: {}", Cycle(.0))]
    Deadlock(Vec<Site>),
    #[error("{site} needs {part} as {expected} left it, but may find something else")]
    WrongValue { site: Site, part: Box<Part>, expected: Origin },
    #[error("rank {rank} does not end with the final values of the output {part} ({line})")]
    IncompleteOutput { rank: usize, part: Box<Part>, line: Source },
    #[error("rank {rank} needs more memory than can be addressed")]
    TooLarge { rank: usize },
    #[error("device {device} of rank {rank} is given {wanted} bytes, but has {available}")]
    DeviceFull { rank: usize, device: usize, wanted: usize, available: usize },
    #[error("the proof takes too many steps for a plan of this size")]
    TooIntricate,
}

/// An instruction, and the line of the user's program that it serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub rank: usize,
    pub instruction: InstructionId,
    pub line: Option<Source>,
}

impl Site {
    /// The instruction must exist, but the ids in it may be wrong.
    pub(super) fn new(plan: &Plan, at @ (rank, instruction): At) -> Site {
        let (graph, program) = (&plan.graph, &plan.programs[rank]);
        let mut served = action(plan, at);
        if let Action::Wait(start) = served
            && let Some(start) = program.instructions.get(start.index())
        {
            served = &start.action;
        }
        let of_buffer = |buffer: BufferId| {
            Some(graph.arrays.get(program.buffers.get(buffer.index())?.array.index())?.source)
        };
        let source = match served {
            Action::Compute { task, .. } | Action::Launch { task, .. } => {
                graph.tasks.get(task.index()).map(|task| task.source)
            }
            Action::Copy { from, .. } => of_buffer(*from),
            Action::StartSend(message) | Action::StartReceive(message) => match message.task {
                Some(task) => graph.tasks.get(task.index()).map(|task| task.source),
                None => of_buffer(message.buffer),
            },
            Action::StartUpload(copy) | Action::StartDownload(copy) => of_buffer(copy.host),
            Action::StartExchange(end) => of_buffer(end.buffers[0]),
            Action::StartGather(gather) => of_buffer(gather.buffer),
            Action::Wait(_) => None,
        };
        let line = source.and_then(|source| graph.sources.get(source.index())).cloned();
        Site { rank, instruction, line }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of rank {}{}", self.instruction, self.rank, Line(&self.line))
    }
}

/// A box of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub array: ArrayId,
    pub region: Region,
}

impl Part {
    pub(super) fn boxed(array: ArrayId, region: &Region) -> Box<Part> {
        Box::new(Part { array, region: region.clone() })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.array, self.region)
    }
}

/// Who gave some elements of an array their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// They are an input or a constant.
    Caller,
    Task(TaskId),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Caller => f.write_str("the caller"),
            Origin::Task(task) => write!(f, "task {task}"),
        }
    }
}

struct Line<'a>(&'a Option<Source>);

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|line| write!(f, " ({line})"))
    }
}

/// Instructions that each wait for the next, and the last for the first.
struct Cycle<'a>(&'a [Site]);

impl fmt::Display for Cycle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        for site in self.0.iter().take(SHOWN) {
            write!(f, "{site} waits for ")?;
        }
        if self.0.len() > SHOWN {
            write!(f, "a chain of {} more, which waits for ", self.0.len() - SHOWN)?;
        }
        f.write_str("the first of these")
    }
}
