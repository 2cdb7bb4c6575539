//! A rank's instructions, as ordering rules see them.

use std::sync::Arc;

use partita_ir::{Direction, Envelope, Source};
use partita_plan::{Action, Buffer, BusCopy, InstructionId, Message, Plan, TaskGraph};
use rustc_hash::FxHashSet;

/// Transfers over a bus are ordered as if they had this tag, which is above that of any message.
const BUS_TAG: u32 = u32::MAX - 1;

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Runs a task.
    Compute,
    /// Copies a box within a rank.
    Copy,
    /// Starts a transfer.
    Start,
    /// Waits for a transfer to end.
    Wait,
}

impl Kind {
    /// Its name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Compute => "compute",
            Kind::Copy => "copy",
            Kind::Start => "start",
            Kind::Wait => "wait",
        }
    }
}

/// An instruction, as rules see it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    /// Its place in the listing. Rules get the planned order.
    pub position: usize,
    /// What it does.
    pub kind: Kind,
    /// The message that it starts or waits for. A transfer to or from a device has none.
    pub message: Option<Envelope>,
    /// The names of the operations that it serves.
    pub operations: Arc<[String]>,
    /// The line of the user's program.
    pub line: Source,
    /// The same wherever the instruction is listed.
    pub text: String,
    /// The positions of the instructions that must end before it begins.
    pub after: Vec<usize>,
    /// The lowest tag among the starts that it is, or that need it with no wait in between.
    pub feeds: Option<u32>,
}

impl Instruction {
    /// Starts, then the compute that starts need, then other compute, then waits.
    pub fn stage(&self) -> u8 {
        match self.kind {
            Kind::Start => 0,
            Kind::Compute | Kind::Copy => 1 + u8::from(self.feeds.is_none()),
            Kind::Wait => 3,
        }
    }

    /// The tag of its message or else of the start that it feeds, or a number above every tag.
    pub fn tag_order(&self) -> u32 {
        self.message.as_ref().map(|message| message.tag).or(self.feeds).unwrap_or(u32::MAX)
    }
}

/// One rank's instructions, each after all that it depends on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// Whose they are.
    pub rank: usize,
    /// In the listed order.
    pub instructions: Vec<Instruction>,
}

impl Listing {
    /// The instructions of `rank` in their final order.
    #[doc(hidden)]
    pub fn of(plan: &Plan, rank: usize) -> Listing {
        let program = &plan.programs[rank];
        let steps = program.instructions.iter().map(|step| (&step.action, &step.after[..]));
        Listing::new(&plan.graph, rank, &program.buffers, &steps.collect::<Vec<_>>())
    }

    pub(crate) fn new(
        graph: &TaskGraph,
        rank: usize,
        buffers: &[Buffer],
        steps: &[(&Action, &[InstructionId])],
    ) -> Listing {
        let mut instructions: Vec<Instruction> = Vec::with_capacity(steps.len());
        for (position, &(action, after)) in steps.iter().enumerate() {
            let described = describe(graph, buffers, action, &instructions);
            let after = after.iter().map(|earlier| earlier.index()).collect();
            instructions.push(Instruction { position, after, ..described });
        }
        for position in (0..instructions.len()).rev() {
            let (earlier, [this, ..]) = instructions.split_at_mut(position) else { continue };
            let Some(tag) = this.feeds.filter(|_| this.kind != Kind::Wait) else { continue };
            for &other in &this.after {
                earlier[other].feeds = Some(earlier[other].feeds.map_or(tag, |own| own.min(tag)));
            }
        }
        Listing { rank, instructions }
    }

    /// Whether the instruction at `position` cannot begin until the one at `other` has ended.
    pub fn depends(&self, position: usize, other: usize) -> bool {
        let (mut pending, mut seen) = (vec![position], FxHashSet::default());
        while let Some(next) = pending.pop() {
            let after = &self.instructions[next].after;
            if after.contains(&other) {
                return true;
            }
            pending.extend(after.iter().filter(|&&step| step > other && seen.insert(step)));
        }
        false
    }
}

fn describe(
    graph: &TaskGraph,
    buffers: &[Buffer],
    action: &Action,
    earlier: &[Instruction],
) -> Instruction {
    let plain = |kind, source: partita_ir::SourceId, text| Instruction {
        position: 0,
        kind,
        message: None,
        operations: Arc::default(),
        line: graph.sources[source.index()].clone(),
        text,
        after: Vec::new(),
        feeds: None,
    };
    let start = |direction, &Message { buffer, ref region, peer, tag, task }: &Message| {
        let array = &graph.arrays[buffers[buffer.index()].array.index()];
        let task = task.map(|task| &graph.tasks[task.index()]);
        let envelope = task.and_then(|task| task.message.as_deref()).cloned();
        let envelope = envelope.unwrap_or_else(|| {
            let ty = partita_base::ArrayType::new(array.ty.dtype, &region.shape());
            Envelope { direction, peer, tag, ty }
        });
        let source = task.map_or(array.source, |task| task.source);
        let described = plain(Kind::Start, source, format!("start {envelope}"));
        Instruction { message: Some(envelope), feeds: Some(tag), ..described }
    };
    let cross = |verb: &str, towards: &str, BusCopy { device, region, .. }: &BusCopy| {
        let Buffer { array, home, .. } = buffers[device.index()];
        let device = home.device().unwrap_or_default();
        let text = format!("start {verb} of {array}{region} {towards} device {device}");
        let described = plain(Kind::Start, graph.arrays[array.index()].source, text);
        Instruction { feeds: Some(BUS_TAG), ..described }
    };
    match action {
        Action::Launch { task: id, device, .. } => {
            let task = &graph.tasks[id.index()];
            let text = format!("compute {task} as {id} on device {device}");
            let described = plain(Kind::Compute, task.source, text);
            Instruction { operations: task.operations.clone(), ..described }
        }
        Action::StartUpload(copy) => cross("upload", "to", copy),
        Action::StartDownload(copy) => cross("download", "from", copy),
        Action::Compute { task: id, .. } => {
            let task = &graph.tasks[id.index()];
            let described = plain(Kind::Compute, task.source, format!("compute {task} as {id}"));
            Instruction { operations: task.operations.clone(), ..described }
        }
        Action::Copy { from, region, .. } => {
            let array = buffers[from.index()].array;
            plain(Kind::Copy, graph.arrays[array.index()].source, format!("copy {array}{region}"))
        }
        Action::StartGather(gather) => {
            let array = buffers[gather.buffer.index()].array;
            let text = format!("start gather of {array}{}", gather.region);
            let described = plain(Kind::Start, graph.arrays[array.index()].source, text);
            Instruction { feeds: Some(gather.tag), ..described }
        }
        Action::StartExchange(end) => {
            let task = &graph.tasks[end.task.index()];
            let described = plain(Kind::Start, task.source, format!("start exchange {task}"));
            Instruction { feeds: task.exchange.map(partita_plan::Exchange::tag), ..described }
        }
        Action::StartSend(message) => start(Direction::Send, message),
        Action::StartReceive(message) => start(Direction::Receive, message),
        Action::Wait(start) => {
            let start = earlier[start.index()].clone();
            let text = start.text.replacen("start", "wait for", 1);
            Instruction { kind: Kind::Wait, text, feeds: None, ..start }
        }
    }
}
