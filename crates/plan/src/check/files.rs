//! Checks the use of arrays that lie in files, and so in no rank's memory.

use partita_base::{Kernel, MapProgram, dense_strides};

use super::CheckError;
use super::graph::require;
use crate::{Action, ArrayId, BufferId, Home, Mode, Operand, Plan, RegionMap, Role};
use crate::{Step, Task, TaskGraph, TaskId};

/// Unless it `is_whole`, the plan lacks the tasks of other ranks.
pub(super) fn check(plan: &Plan, is_whole: bool) -> Result<(), CheckError> {
    let graph = &plan.graph;
    if !graph.arrays.iter().any(|info| info.role.is_file()) {
        return Ok(());
    }
    let mut written = vec![RegionMap::<()>::default(); graph.arrays.len()];
    for (index, task) in graph.tasks.iter().enumerate() {
        check_task(graph, task, &mut written).map_err(|problem| {
            let line = Some(graph.sources[task.source.index()].clone());
            CheckError::BadTask { task: TaskId::new(index), line, problem }
        })?;
    }
    let mut saves = 0..;
    for (index, (info, written)) in graph.arrays.iter().zip(&written).enumerate() {
        let Role::Saved(save) = info.role else { continue };
        let elements: usize = written.iter().map(|(region, ())| region.elements()).sum();
        require(saves.next() == Some(save), "is saved out of turn")
            .and(require(
                elements == info.ty.elements() || !is_whole,
                "is saved, but not written whole",
            ))
            .map_err(|problem| CheckError::BadArray { array: ArrayId::new(index), problem })?;
    }
    for program in &plan.programs {
        let is_file =
            |id: BufferId| graph.arrays[program.buffers[id.index()].array.index()].role.is_file();
        let mut homes = program.buffers.iter().zip((0..).map(BufferId));
        let is_held = homes.any(|(buffer, id)| is_file(id) && buffer.home != Home::External);
        let is_moved = program.instructions.iter().any(|instruction| match &instruction.action {
            Action::Copy { from, .. } => is_file(*from),
            Action::StartSend(message) | Action::StartReceive(message) => is_file(message.buffer),
            Action::StartExchange(end) => end.buffers.into_iter().any(is_file),
            Action::StartGather(gather) => is_file(gather.buffer),
            Action::StartUpload(copy) | Action::StartDownload(copy) => is_file(copy.host),
            Action::Compute { .. } | Action::Launch { .. } | Action::Wait(_) => false,
        });
        require(!is_held && !is_moved, "it treats a file as memory")
            .map_err(CheckError::BadPlan)?;
    }
    Ok(())
}

fn check_task(
    graph: &TaskGraph,
    task: &Task,
    written: &mut [RegionMap<()>],
) -> Result<(), &'static str> {
    for access in &task.accesses {
        match graph.arrays[access.array.index()].role {
            Role::Loaded(_) => require(access.mode == Mode::Read, "writes a file that is loaded")?,
            Role::Saved(_) => {
                let boxes = &mut written[access.array.index()];
                let is_new = boxes.overlapping(&access.region).next().is_none();
                require(access.mode == Mode::Write, "reads a file that is being saved")?;
                require(is_new, "writes a part of a file that is already written")?;
                boxes.push(access.region.clone(), ());
            }
            Role::Input(_) | Role::Constant(_) | Role::Temporary | Role::Output(_) => {}
        }
    }
    require(task.steps().all(|step| copies_or_has_no_file(graph, task, step)), "computes on a file")
}

/// A file is only ever copied: into gapless scratch, or from memory.
fn copies_or_has_no_file(graph: &TaskGraph, task: &Task, step: &Step) -> bool {
    let describe = |operand: &Operand| match operand {
        Operand::Array { access, view, .. } => {
            let info = &graph.arrays[task.accesses[*access as usize].array.index()];
            Some((info.role.is_file().then_some(&info.role), (info.ty.dtype, view.shape.clone())))
        }
        Operand::Scratch { dtype, shape, .. } => Some((None, (*dtype, shape.clone()))),
        Operand::Counter { .. } => None,
    };
    if step.operands.iter().filter_map(describe).all(|(file, _)| file.is_none()) {
        return true;
    }
    let [from, to] = &step.operands[..] else { return false };
    let Some(((source, ty), (target, target_ty))) = describe(from).zip(describe(to)) else {
        return false;
    };
    let has_direction = match (source, target, to) {
        (Some(Role::Loaded(_)), None, Operand::Scratch { shape, strides, .. }) => {
            *strides == dense_strides(shape)
        }
        (None, Some(Role::Saved(_)), _) => true,
        _ => false,
    };
    has_direction
        && ty == target_ty
        && !ty.1.contains(&0)
        && graph.kernels[step.kernel.index()] == Kernel::Map(MapProgram::copy(ty.0, None))
}
