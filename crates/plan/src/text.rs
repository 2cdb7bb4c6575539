//! The text forms of task graphs and programs: one line for each array, task and instruction.

use std::fmt::{self, Display, Formatter};

use partita_base::{Kernel, MapProgram, Reg, ScalarOp};

use crate::{
    Access, Action, ArrayId, Buffer, BufferId, BusCopy, Gather, Home, Instruction, InstructionId,
    KernelId, Message, Mode, Operand, Program, Role, Step, Task, TaskGraph, TaskId,
};

/// Items with commas between them.
struct List<I>(I);

impl<I: Iterator<Item: Display> + Clone> Display for List<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.clone().enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

/// The alternate form, `{:#}`, also shows the kernels and the body of each task.
impl Display for TaskGraph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, array) in self.arrays.iter().enumerate() {
            writeln!(f, "{} = {} {}", ArrayId::new(index), array.role, array.ty)?;
        }
        if f.alternate() {
            for (index, kernel) in self.kernels.iter().enumerate() {
                write!(f, "{} = ", KernelId::new(index))?;
                if let Kernel::Map(program) = kernel {
                    write_map(f, program)?;
                } else {
                    writeln!(f, "{kernel:?}")?;
                }
            }
        }
        for (index, task) in self.tasks.iter().enumerate() {
            write!(f, "{} = {task}", TaskId::new(index))?;
            match self.sources.get(task.source.index()) {
                Some(source) => writeln!(f, "  # {source}")?,
                None => writeln!(f)?,
            }
            if f.alternate() {
                for run in &task.body {
                    writeln!(f, "  repeat {}:", run.count)?;
                    run.steps.iter().try_for_each(|step| writeln!(f, "    {step}"))?;
                }
            }
        }
        Ok(())
    }
}

fn write_map(f: &mut Formatter<'_>, program: &MapProgram) -> fmt::Result {
    writeln!(f, "map({})", List(program.inputs.iter()))?;
    for (index, op) in program.ops.iter().enumerate() {
        write!(f, "  {} = ", Reg::new(index))?;
        match op {
            ScalarOp::Load(input) => writeln!(f, "input {input}")?,
            ScalarOp::Constant(value) => writeln!(f, "{}({value:?})", value.dtype())?,
            ScalarOp::Apply(func, args) => writeln!(f, "{}({})", func.name(), List(args.iter()))?,
        }
    }
    program.outputs.iter().try_for_each(|output| {
        writeln!(f, "  {} {}", output.fold.map_or("store", |op| op.name()), output.value)
    })
}

impl Display for Role {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Role::Input(input) => write!(f, "input {input}"),
            Role::Constant(_) => f.write_str("constant"),
            Role::Temporary => f.write_str("temporary"),
            Role::Output(output) => write!(f, "output {output}"),
            Role::Loaded(input) => write!(f, "the file of input {input}"),
            Role::Saved(save) => write!(f, "saved file {save}"),
        }
    }
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.operations.join("+"), List(self.accesses.iter()))?;
        self.message.iter().try_for_each(|envelope| write!(f, ", the {envelope}"))?;
        self.exchange.iter().try_for_each(|number| write!(f, ", in exchange {number}"))?;
        self.ranks.iter().try_for_each(|ranks| write!(f, " on ranks {ranks:?}"))
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mode = match self.mode {
            Mode::Read => "read",
            Mode::Write => "write",
            Mode::Update => "update",
        };
        write!(f, "{mode} {}{}", self.array, self.region)
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kernel, List(self.operands.iter()))
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Array { access, view, advance } => {
                write!(f, "access {access} {view:?}")?;
                if advance.is_empty() { Ok(()) } else { write!(f, " advancing {advance:?}") }
            }
            Operand::Scratch { dtype, offset, shape, strides } => {
                write!(f, "scratch {offset} {dtype}{shape:?} by {strides:?}")
            }
            Operand::Counter { start, advance } => write!(f, "counter {start} advancing {advance}"),
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "cores {}, arena {} bytes", self.cores, self.arena_bytes)?;
        for (device, bytes) in self.device_arenas.iter().enumerate() {
            writeln!(f, "device {device}, arena {bytes} bytes")?;
        }
        for (index, buffer) in self.buffers.iter().enumerate() {
            writeln!(f, "{} = {buffer}", BufferId::new(index))?;
        }
        for (index, instruction) in self.instructions.iter().enumerate() {
            writeln!(f, "{}: {instruction}", InstructionId::new(index))?;
        }
        Ok(())
    }
}

impl Display for Buffer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.array, self.region)?;
        match self.home {
            Home::Arena { offset } => write!(f, " at {offset}"),
            Home::External => f.write_str(" external"),
            Home::Device { device, offset } => write!(f, " on device {device} at {offset}"),
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.action)?;
        if self.after.is_empty() { Ok(()) } else { write!(f, " after {}", List(self.after.iter())) }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Action::Compute { task, buffers } => {
                write!(f, "compute {task}({})", List(buffers.iter()))
            }
            Action::Copy { from, to, region } => write!(f, "copy {from}{region} to {to}"),
            Action::StartSend(Message { buffer, region, peer, tag, .. }) => {
                write!(f, "send {buffer}{region} to rank {peer} tag {tag}")
            }
            Action::StartReceive(Message { buffer, region, peer, tag, .. }) => {
                write!(f, "receive {buffer}{region} from rank {peer} tag {tag}")
            }
            Action::StartGather(gather) => {
                let Gather { buffer, region, team, givers, tag } = &**gather;
                write!(
                    f,
                    "gather {buffer}{region} from the first {givers} of ranks {team} tag {tag}"
                )
            }
            Action::StartExchange(end) => {
                write!(f, "exchange {}({})", end.task, List(end.buffers.iter()))?;
                end.staging.iter().try_for_each(|staging| write!(f, " through {staging}"))
            }
            Action::Wait(start) => write!(f, "wait {start}"),
            Action::Launch { task, device, buffers } => {
                write!(f, "launch {task}({}) on device {device}", List(buffers.iter()))
            }
            Action::StartUpload(BusCopy { host, device, region }) => {
                write!(f, "upload {host}{region} to {device}")
            }
            Action::StartDownload(BusCopy { host, device, region }) => {
                write!(f, "download {device}{region} to {host}")
            }
        }
    }
}
