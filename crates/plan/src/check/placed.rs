//! Checks that hand-placed messages are what their tasks say.

use partita_base::Region;
use rustc_hash::FxHashMap;

use super::graph::require;
use super::{CheckError, Site};
use crate::{Action, InstructionId, Mode, Plan, TaskId};

pub(super) fn check(plan: &Plan) -> Result<(), CheckError> {
    let mut latest = FxHashMap::default();
    for (rank, program) in plan.programs.iter().enumerate() {
        for (index, instruction) in program.instructions.iter().enumerate() {
            let checked = match &instruction.action {
                Action::Compute { task, .. } => {
                    require(plan.graph.tasks[task.index()].message.is_none(), "computes a message")
                }
                action => check_start(plan, action, &mut latest),
            };
            checked.map_err(|problem| {
                let site = Site::new(plan, (rank, InstructionId::new(index)));
                CheckError::BadInstruction { site, problem }
            })?;
        }
    }
    Ok(())
}

fn check_start(
    plan: &Plan,
    action: &Action,
    latest: &mut FxHashMap<partita_ir::Channel, TaskId>,
) -> Result<(), &'static str> {
    let (Action::StartSend(message) | Action::StartReceive(message)) = action else {
        return Ok(());
    };
    let Some(id) = message.task else { return Ok(()) };
    require(plan.programs.len() == 1, "is hand-placed in a plan for several ranks")?;
    let task = &plan.graph.tasks[id.index()];
    let envelope = task.message.as_deref().ok_or("starts a task that is no message")?;
    let sends = matches!(action, Action::StartSend(_));
    let agrees =
        (sends, message.peer, message.tag) == (envelope.sends(), envelope.peer, envelope.tag);
    require(agrees, "has another direction, peer or tag than its task")?;
    let access = task.accesses.first().ok_or("starts a message that has no array")?;
    let ty = &plan.graph.arrays[access.array.index()].ty;
    require(
        plan.programs[0].buffers[message.buffer.index()].array == access.array
            && access.mode == if sends { Mode::Read } else { Mode::Write }
            && message.region == access.region
            && access.region == Region::whole(&ty.shape)
            && (*ty == envelope.ty || envelope.ty.shape.contains(&0)),
        "does not move the array of its task",
    )?;
    let in_order = latest.insert(envelope.channel(), id).is_none_or(|previous| previous < id);
    require(in_order, "overtakes an earlier message with its peer and tag")
}
