//! A second opinion on the checker: runs a plan element by element, in a random interleaving.

use std::collections::HashMap;

use fastrand::Rng;
use partita_base::Region;
use partita_plan::{Action, ArrayId, BufferId, Home, Location, Message, Plan, Role, TaskId};

/// An array, an index into it, and the task that wrote it, if any did.
type Element = (ArrayId, Vec<usize>, Option<TaskId>);

/// A rank, an external array or else the arena of its host or a device, and a byte offset.
type Address = (usize, Result<ArrayId, Option<usize>>, usize);

/// A rank and the position of an instruction.
type At = (usize, usize);

fn indices(region: &Region) -> Vec<Vec<usize>> {
    region.iter().fold(vec![Vec::new()], |prefixes, span| {
        let extend = |prefix: &Vec<usize>| {
            (span.start..span.end).map(|i| [&prefix[..], &[i]].concat()).collect::<Vec<_>>()
        };
        prefixes.iter().flat_map(extend).collect()
    })
}

fn address(plan: &Plan, rank: usize, buffer: BufferId, index: &[usize]) -> Address {
    let buffer = &plan.programs[rank].buffers[buffer.index()];
    let spans = buffer.region.iter().zip(index);
    let element = spans.fold(0, |sum, (span, i)| sum * span.len() + i - span.start);
    let byte = element * plan.graph.arrays[buffer.array.index()].ty.dtype.size();
    match buffer.home {
        Home::Arena { offset } => (rank, Err(None), offset + byte),
        Home::Device { device, offset } => (rank, Err(Some(device)), offset + byte),
        Home::External => (rank, Ok(buffer.array), byte),
    }
}

type Writers = HashMap<(ArrayId, Vec<usize>), TaskId>;

/// What each access of each task finds when tasks run in order, and who writes each element last.
fn run_in_order(plan: &Plan) -> (Vec<Vec<(usize, Element)>>, Writers) {
    let mut writers = Writers::new();
    let mut found = Vec::new();
    for (id, task) in plan.graph.tasks.iter().enumerate() {
        let mut own = Vec::new();
        for (position, access) in task.accesses.iter().enumerate() {
            let role = &plan.graph.arrays[access.array.index()].role;
            for index in indices(&access.region).into_iter().filter(|_| access.mode.reads()) {
                let writer = writers.get(&(access.array, index.clone())).copied();
                if writer.is_some() || matches!(role, Role::Input(_) | Role::Constant(_)) {
                    own.push((position, (access.array, index, writer)));
                }
            }
        }
        found.push(own);
        for access in task.accesses.iter().filter(|access| access.mode.writes()) {
            let elements = indices(&access.region).into_iter().map(|index| (access.array, index));
            writers.extend(elements.map(|element| (element, TaskId::new(id))));
        }
    }
    (found, writers)
}

/// Panics unless the plan finishes, with sends that never buffer, and every value is right.
pub(super) fn run(plan: &Plan, rng: &mut Rng) {
    let spelled = plan
        .programs
        .iter()
        .enumerate()
        .map(|(rank, it)| it.spelled_out(&plan.graph, rank).into_owned());
    let plan = &Plan { programs: spelled.collect(), ..plan.clone() };
    let (expected, writers) = run_in_order(plan);
    let mut memory: HashMap<Address, Option<Element>> = HashMap::new();
    let mut pending: Vec<At> = Vec::new();
    for (rank, program) in plan.programs.iter().enumerate() {
        pending.extend((0..program.instructions.len()).map(|position| (rank, position)));
        for (id, buffer) in program.buffers.iter().enumerate() {
            let is_output = plan.graph.outputs.contains(&buffer.array);
            if buffer.home == Home::External && !is_output {
                for index in indices(&buffer.region) {
                    let at = address(plan, rank, BufferId::new(id), &index);
                    memory.insert(at, Some((buffer.array, index, None)));
                }
            }
        }
    }
    let copy = |memory: &mut HashMap<_, Option<Element>>, ends: [(usize, BufferId); 2], region| {
        for index in indices(region) {
            let [from, to] = ends.map(|(rank, buffer)| address(plan, rank, buffer, &index));
            memory.insert(to, memory.get(&from).cloned().flatten());
        }
    };

    let mut done: Vec<At> = Vec::new();
    let mut delivered: Vec<At> = Vec::new();
    let mut sends: Vec<(At, &Message)> = Vec::new();
    let mut receives = sends.clone();
    let mut crossings: Vec<(At, [BufferId; 2], &Region)> = Vec::new();
    while !pending.is_empty() {
        let is_ready = |&(rank, position): &At| {
            let instruction = &plan.programs[rank].instructions[position];
            let is_delivered = match instruction.action {
                _ if plan.programs[rank].gather_awaited_by(instruction).is_some() => true,
                Action::Wait(start) => delivered.contains(&(rank, start.index())),
                _ => true,
            };
            is_delivered && instruction.after.iter().all(|id| done.contains(&(rank, id.index())))
        };
        rng.shuffle(&mut pending);
        let ready = pending.iter().position(is_ready);
        if !crossings.is_empty() && (ready.is_none() || rng.u8(..8) == 0) {
            let (at, ends, region) = crossings.swap_remove(rng.usize(..crossings.len()));
            copy(&mut memory, ends.map(|buffer| (at.0, buffer)), region);
            delivered.push(at);
            continue;
        }
        let matched = sends.iter().enumerate().find_map(|(i, &((from, _), send))| {
            let is_partner = |&((to, _), receive): &(At, &Message)| {
                (send.peer, receive.peer, send.tag) == (to, from, receive.tag)
            };
            Some((i, receives.iter().position(is_partner)?))
        });
        if let Some((send, receive)) = matched.filter(|_| ready.is_none() || rng.u8(..8) == 0) {
            let ((from, send), (to, receive)) = (sends.remove(send), receives.remove(receive));
            copy(&mut memory, [(from.0, send.buffer), (to.0, receive.buffer)], &send.region);
            delivered.extend([from, to]);
            continue;
        }
        let at @ (rank, position) = pending.swap_remove(ready.expect("no deadlock"));
        done.push(at);
        match &plan.programs[rank].instructions[position].action {
            Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
                for (access, element) in &expected[task.index()] {
                    let found = &memory[&address(plan, rank, buffers[*access], &element.1)];
                    assert_eq!(found.as_ref(), Some(element), "in {task}");
                }
                let uses = plan.graph.tasks[task.index()].accesses.iter().zip(buffers);
                for (access, &buffer) in uses.filter(|(access, _)| access.mode.writes()) {
                    for index in indices(&access.region) {
                        let at = address(plan, rank, buffer, &index);
                        memory.insert(at, Some((access.array, index, Some(*task))));
                    }
                }
            }
            Action::Copy { from, to, region } => {
                copy(&mut memory, [(rank, *from), (rank, *to)], region);
            }
            Action::StartSend(message) => sends.push((at, message)),
            Action::StartReceive(message) => receives.push((at, message)),
            Action::StartUpload(bus) => crossings.push((at, [bus.host, bus.device], &bus.region)),
            Action::StartDownload(bus) => crossings.push((at, [bus.device, bus.host], &bus.region)),
            Action::StartGather(_) | Action::StartExchange(_) | Action::Wait(_) => {}
        }
    }

    for (&array, outputs) in plan.graph.outputs.iter().zip(&plan.boundary.outputs) {
        let ty = &plan.graph.arrays[array.index()].ty;
        let holders = if *outputs == Location::All { plan.programs.len() } else { 1 };
        for (element, index) in indices(&Region::whole(&ty.shape)).into_iter().enumerate() {
            let expected = Some((array, index.clone(), Some(writers[&(array, index)])));
            for rank in 0..holders {
                assert_eq!(memory[&(rank, Ok(array), element * ty.dtype.size())], expected);
            }
        }
    }
}
