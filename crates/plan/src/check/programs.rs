//! Checks each buffer and instruction by itself, and that tasks and waits occur exactly once.

use partita_base::Region;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{is_part_of, require};
use super::{At, Budget, CheckError, Site, exchanges};
use crate::{
    ARENA_ALIGNMENT, Action, ArrayId, Buffer, BufferId, BusCopy, DEVICE_ALIGNMENT, Gather, Home,
    Instruction, InstructionId, MAX_TAG, Message, Plan, Program, RegionMap, Role, Task, TaskId,
};

/// The wait for each start of one rank.
pub(super) type Waits = FxHashMap<InstructionId, InstructionId>;

pub(super) fn check(plan: &Plan, budget: &Budget) -> Result<Vec<Waits>, CheckError> {
    let mut runs = vec![None; plan.graph.tasks.len()];
    let check = |rank| {
        check_resources(plan, rank)?;
        check_instructions(plan, rank, &mut runs, budget)
    };
    let waits = (0..plan.programs.len()).map(check).collect::<Result<_, _>>()?;
    if let Some(index) = runs.iter().position(Option::is_none) {
        let line = plan.graph.sources[plan.graph.tasks[index].source.index()].clone();
        return Err(CheckError::TaskNeverRuns { task: TaskId::new(index), line });
    }
    Ok(waits)
}

fn check_resources(plan: &Plan, rank: usize) -> Result<(), CheckError> {
    let program = &plan.programs[rank];
    let (wanted, available) = (program.cores, plan.topology.ranks[rank].cores);
    if !(1..=available).contains(&wanted) {
        return Err(CheckError::BadCores { rank, wanted, available });
    }
    let mut external = FxHashSet::default();
    for (index, buffer) in program.buffers.iter().enumerate() {
        check_buffer(plan, rank, buffer, &mut external).map_err(|problem| {
            CheckError::BadBuffer { rank, buffer: BufferId::new(index), problem }
        })?;
    }
    Ok(())
}

fn check_buffer(
    plan: &Plan,
    rank: usize,
    buffer: &Buffer,
    external: &mut FxHashSet<ArrayId>,
) -> Result<(), &'static str> {
    let array = plan.graph.arrays.get(buffer.array.index()).ok_or("holds an unknown array")?;
    let whole = Region::whole(&array.ty.shape);
    require(is_part_of(&buffer.region, &whole), "holds a box that is empty or outside its array")?;
    let bytes = plan.graph.bytes(buffer.array, &buffer.region);
    match buffer.home {
        Home::Arena { offset } => {
            require(offset.is_multiple_of(ARENA_ALIGNMENT), "is not aligned")?;
            let room = plan.programs[rank].arena_bytes.saturating_sub(offset);
            require(bytes <= room, "leaves the arena")
        }
        Home::Device { device, offset } => {
            require(offset.is_multiple_of(DEVICE_ALIGNMENT), "is not aligned")?;
            let arena = plan.programs[rank].device_arenas.get(device);
            let room = arena.ok_or("is on a device that its rank lacks")?.saturating_sub(offset);
            require(bytes <= room, "leaves its device's arena")
        }
        Home::External => {
            let is_held = plan.boundary.is_external(&array.role, rank)
                && buffer.region == plan.boundary.external_box(array, rank);
            require(is_held, "is external, but not what this rank holds of its array")?;
            require(external.insert(buffer.array), "is the second external buffer of its array")
        }
    }
}

fn check_instructions(
    plan: &Plan,
    rank: usize,
    runs: &mut [Option<At>],
    budget: &Budget,
) -> Result<Waits, CheckError> {
    let instructions = &plan.programs[rank].instructions;
    let site = |id| Site::new(plan, (rank, id));
    let mut waits = Waits::default();
    for (index, instruction) in instructions.iter().enumerate() {
        let id = InstructionId::new(index);
        let bad = |problem| CheckError::BadInstruction { site: site(id), problem };
        check_instruction(plan, (rank, id), instruction).map_err(bad)?;
        let mut run = |task: TaskId| {
            let earlier = runs.get_mut(task.index()).ok_or_else(|| bad("runs an unknown task"))?;
            earlier.replace((rank, id)).map_or(Ok(()), |first| {
                Err(CheckError::TaskRunsTwice { first: Site::new(plan, first), second: site(id) })
            })
        };
        instruction.action.placed_message().map_or(Ok(()), &mut run)?;
        match &instruction.action {
            Action::StartExchange(end) => run(end.task)?,
            Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
                run(*task)?;
                let task = &plan.graph.tasks[task.index()];
                require(task.exchange.is_none(), "computes an exchange").map_err(bad)?;
                if task.ranks.as_ref().is_some_and(|allowed| !allowed.contains(&rank)) {
                    return Err(CheckError::ForbiddenRank(site(id)));
                }
                if !sees_own_writes(task, buffers, budget)? {
                    return Err(bad("keeps elements that its task writes in two buffers"));
                }
            }
            Action::Wait(start) => {
                if let Some(first) = waits.insert(*start, id) {
                    return Err(CheckError::AwaitedTwice { first: site(first), second: site(id) });
                }
            }
            Action::Copy { .. }
            | Action::StartSend(_)
            | Action::StartReceive(_)
            | Action::StartGather(_)
            | Action::StartUpload(_)
            | Action::StartDownload(_) => {}
        }
    }
    let is_forgotten =
        |id: &InstructionId| is_start(&instructions[id.index()]) && !waits.contains_key(id);
    match (0..instructions.len()).map(InstructionId::new).find(is_forgotten) {
        Some(start) => Err(CheckError::NeverAwaited(site(start))),
        None => Ok(waits),
    }
}

fn is_start(instruction: &Instruction) -> bool {
    matches!(instruction.action, Action::StartSend(_) | Action::StartReceive(_))
        || instruction.action.starts_collective()
        || instruction.action.bus_copy().is_some()
}

fn check_instruction(
    plan: &Plan,
    (rank, id): At,
    instruction: &Instruction,
) -> Result<(), &'static str> {
    let program = &plan.programs[rank];
    let looks_back = instruction.after.iter().all(|&other| other < id);
    require(looks_back, "waits for an instruction that is not listed before it")?;
    let check_task = |task: TaskId, buffers: &[BufferId]| {
        let task = plan.graph.tasks.get(task.index()).ok_or("runs an unknown task")?;
        require(buffers.len() == task.accesses.len(), "needs one buffer for each access")?;
        task.accesses.iter().zip(buffers).try_for_each(|(access, &buffer)| {
            let array = holder(program, buffer, &access.region)?.array;
            require(array == access.array, "gives an access a buffer of another array")
        })
    };
    match &instruction.action {
        Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
            check_task(*task, buffers)
        }
        Action::StartExchange(end) => {
            check_task(end.task, &end.buffers)?;
            exchanges::check_end(plan, rank, end)
        }
        Action::Copy { from, to, region }
        | Action::StartUpload(BusCopy { host: from, device: to, region })
        | Action::StartDownload(BusCopy { device: from, host: to, region }) => {
            require(from != to, "copies a buffer onto itself")?;
            let (from, to) = (holder(program, *from, region)?, holder(program, *to, region)?);
            require(from.array == to.array, "copies between buffers of different arrays")?;
            check_writable(plan, to)
        }
        Action::StartSend(message) => check_message(plan, rank, message).map(drop),
        Action::StartReceive(message) => check_writable(plan, check_message(plan, rank, message)?),
        Action::StartGather(gather) => check_writable(plan, check_gather(plan, rank, gather)?),
        Action::Wait(start) => {
            require(instruction.after.contains(start), "does not list the start that it awaits")?;
            require(is_start(&program.instructions[start.index()]), "awaits what is no transfer")
        }
    }
}

/// The buffer `id`, which must hold all of `region`.
fn holder<'a>(
    program: &'a Program,
    id: BufferId,
    region: &Region,
) -> Result<&'a Buffer, &'static str> {
    let buffer = program.buffers.get(id.index()).ok_or("uses an unknown buffer")?;
    require(is_part_of(region, &buffer.region), "uses a box that is empty or outside its buffer")?;
    Ok(buffer)
}

fn check_writable(plan: &Plan, buffer: &Buffer) -> Result<(), &'static str> {
    let role = &plan.graph.arrays[buffer.array.index()].role;
    let is_ours = buffer.home != Home::External || matches!(role, Role::Output(_));
    require(is_ours, "overwrites an input or a constant")
}

fn check_message<'a>(
    plan: &'a Plan,
    rank: usize,
    message: &Message,
) -> Result<&'a Buffer, &'static str> {
    let is_peer = message.peer < plan.programs.len() && message.peer != rank;
    if message.task.is_none() {
        require(is_peer, "has a peer that is not one of the other ranks")?;
        require(message.tag <= MAX_TAG, "has a tag above 32,767")?;
    }
    let buffer = holder(&plan.programs[rank], message.buffer, &message.region)?;
    require(message.region.is_contiguous_in(&buffer.region), "transfers a box that has gaps")?;
    Ok(buffer)
}

fn check_gather<'a>(
    plan: &'a Plan,
    rank: usize,
    gather: &Gather,
) -> Result<&'a Buffer, &'static str> {
    let Gather { buffer, ref region, ref team, givers, tag } = *gather;
    let is_team = team.is_among(plan.programs.len()) && team.size() > 1;
    require(is_team && team.place_of(rank).is_some(), "has no team of this rank and others")?;
    require((1..=team.size()).contains(&givers), "has no giver, or more than members")?;
    require(tag <= MAX_TAG + 1 - Gather::TAGS, "has a tag above 32,767")?;
    let buffer = holder(&plan.programs[rank], buffer, region)?;
    let is_run = region.elements() > 1 && region.is_contiguous_in(&buffer.region);
    require(is_run, "gathers one element, or a box that has gaps")?;
    Ok(buffer)
}

/// Whether every access that overlaps a written one has the same buffer as that one.
fn sees_own_writes(task: &Task, buffers: &[BufferId], budget: &Budget) -> Result<bool, CheckError> {
    let mut written: FxHashMap<ArrayId, RegionMap<BufferId>> = FxHashMap::default();
    let uses = || task.accesses.iter().zip(buffers.iter().copied());
    for (access, buffer) in uses().filter(|(access, _)| access.mode.writes()) {
        written.entry(access.array).or_default().push(access.region.clone(), buffer);
    }
    for (access, buffer) in uses() {
        if let Some(writes) = written.get(&access.array)
            && budget.look(writes, &access.region)?.iter().any(|&(_, other)| other != buffer)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
