//! Checks that each buffer is used only by what can reach its memory, and that devices get only
//! tasks and bytes that they can take.

use super::graph::require;
use super::{CheckError, Site};
use crate::{Action, BufferId, InstructionId, Plan};

pub(super) fn check(plan: &Plan) -> Result<(), CheckError> {
    let unsettled = plan.graph.tasks.iter().any(|task| task.on_device.is_some());
    require(!unsettled, "a task has two bodies").map_err(CheckError::BadPlan)?;
    for (rank, program) in plan.programs.iter().enumerate() {
        let devices = &plan.topology.ranks[rank].devices;
        require(program.device_arenas.len() == devices.len(), "it needs an arena for each device")
            .map_err(CheckError::BadPlan)?;
        let mut scratch = vec![0; devices.len()];
        for (index, instruction) in program.instructions.iter().enumerate() {
            check_action(plan, rank, &instruction.action, &mut scratch).map_err(|problem| {
                let site = Site::new(plan, (rank, InstructionId::new(index)));
                CheckError::BadInstruction { site, problem }
            })?;
        }
        for (device, (arena, scratch)) in program.device_arenas.iter().zip(scratch).enumerate() {
            let (wanted, available) = (arena.saturating_add(scratch), devices[device].budget());
            if wanted > available {
                return Err(CheckError::DeviceFull { rank, device, wanted, available });
            }
        }
    }
    Ok(())
}

fn check_action(
    plan: &Plan,
    rank: usize,
    action: &Action,
    scratch: &mut [usize],
) -> Result<(), &'static str> {
    let device_of = |id: &BufferId| plan.programs[rank].buffers[id.index()].home.device();
    let on_host = |buffers: &[BufferId]| {
        require(buffers.iter().all(|id| device_of(id).is_none()), "cannot reach a device's buffer")
    };
    match action {
        Action::Compute { buffers, .. } => on_host(buffers),
        Action::Copy { from, to, .. } => on_host(&[*from, *to]),
        Action::StartSend(message) | Action::StartReceive(message) => on_host(&[message.buffer]),
        Action::StartExchange(end) => on_host(&end.buffers),
        Action::StartGather(gather) => on_host(&[gather.buffer]),
        Action::StartUpload(copy) | Action::StartDownload(copy) => {
            let crosses = device_of(&copy.host).is_none() && device_of(&copy.device).is_some();
            require(crosses, "needs one buffer on the host and one on a device")
        }
        Action::Launch { task, device, buffers } => {
            let described = plan.topology.ranks[rank].devices.get(*device);
            let described = described.ok_or("launches on a device that its rank lacks")?;
            let task = &plan.graph.tasks[task.index()];
            scratch[*device] = scratch[*device].max(task.scratch_bytes);
            let are_there = buffers.iter().all(|id| device_of(id) == Some(*device));
            require(are_there, "uses a buffer that is not on its device")?;
            let is_able = described.abilities.suffice_for(&plan.graph, task);
            require(is_able, "launches a task that its device cannot run")
        }
        Action::Wait(_) => Ok(()),
    }
}
