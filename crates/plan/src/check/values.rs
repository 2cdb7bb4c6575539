//! Runs the task graph and the programs on symbols, and compares what each task finds.
//!
//! A box of an array or of a buffer holds the [`Origin`] of its elements. Copies and messages keep
//! array and indices, so equal origins mean equal values.

use partita_base::Region;
use rustc_hash::FxHashMap;

use super::messages::Partners;
use super::{At, Budget, CheckError, Origin, Part, Site, action};
use crate::{Action, ArrayId, ArrayInfo, BusCopy, Home, Plan, RegionMap, TaskId};

/// Disjoint boxes. Elements that are in none have no value yet.
type Contents = RegionMap<Origin>;

/// What the task graph means.
struct Meaning {
    /// For each task, the parts of its accesses that it reads and that have a value.
    needs: Vec<Vec<Need>>,
    /// Each array after the last task.
    finals: Vec<Contents>,
}

struct Need {
    access: usize,
    region: Region,
    origin: Origin,
}

pub(super) fn check(
    plan: &Plan,
    interleaving: &[At],
    partners: &Partners,
    budget: &Budget,
) -> Result<(), CheckError> {
    let graph = &plan.graph;
    let meaning = meaning(plan, budget)?;
    let mut memories: Vec<Vec<Contents>> = Vec::new();
    for program in &plan.programs {
        let buffers = program.buffers.iter().map(|buffer| match buffer.home {
            Home::External => initial(plan, &graph.arrays[buffer.array.index()]),
            Home::Arena { .. } | Home::Device { .. } => Contents::default(),
        });
        memories.push(buffers.collect());
    }

    // What is on its way to each receive.
    let mut in_flight: FxHashMap<At, Vec<(Region, Origin)>> = FxHashMap::default();
    for &at @ (rank, _) in interleaving {
        let memory = &mut memories[rank];
        // A hand-placed message acts as its task when it starts: nothing can tell before its wait.
        let task = match action(plan, at) {
            Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
                Some((task, &buffers[..]))
            }
            Action::StartSend(message) | Action::StartReceive(message) => {
                message.task.as_ref().map(|task| (task, std::slice::from_ref(&message.buffer)))
            }
            Action::Copy { .. }
            | Action::Wait(_)
            | Action::StartUpload(_)
            | Action::StartDownload(_) => None,
        };
        if let Some((task, buffers)) = task {
            let accesses = &graph.tasks[task.index()].accesses;
            for &Need { access, ref region, origin } in &meaning.needs[task.index()] {
                let found = buffers.get(access).map(|buffer| &memory[buffer.index()]);
                if !found.map_or(Ok(false), |found| holds(found, region, origin, budget))? {
                    let part = Part::boxed(accesses[access].array, region);
                    let site = Site::new(plan, at);
                    return Err(CheckError::WrongValue { site, part, expected: origin });
                }
            }
            for (access, buffer) in accesses.iter().zip(buffers) {
                if access.mode.writes() {
                    write(&mut memory[buffer.index()], &access.region, *task, budget)?;
                }
            }
            continue;
        }
        match action(plan, at) {
            // Nothing else may use what crosses a bus before its wait, so it can arrive at once.
            Action::Copy { from, to, region }
            | Action::StartUpload(BusCopy { host: from, device: to, region })
            | Action::StartDownload(BusCopy { device: from, host: to, region }) => {
                let parts = budget.look(&memory[from.index()], region)?;
                replace(&mut memory[to.index()], region, parts, budget)?;
            }
            Action::StartSend(send) => {
                let parts = budget.look(&memory[send.buffer.index()], &send.region)?;
                in_flight.insert(partners[&at], parts);
            }
            Action::Compute { .. } | Action::Launch { .. } | Action::StartReceive(_) => {}
            Action::Wait(start) => {
                if let Action::StartReceive(receive) = action(plan, (rank, *start))
                    && receive.task.is_none()
                {
                    let parts = in_flight.remove(&(rank, *start)).unwrap_or_default();
                    replace(&mut memory[receive.buffer.index()], &receive.region, parts, budget)?;
                }
            }
        }
    }
    for (rank, memory) in memories.iter().enumerate() {
        check_outputs(plan, rank, memory, &meaning, budget)?;
    }
    Ok(())
}

fn initial(plan: &Plan, array: &ArrayInfo) -> Contents {
    let mut contents = Contents::default();
    if plan.boundary.is_given(&array.role) {
        contents.push(Region::whole(&array.ty.shape), Origin::Caller);
    }
    contents
}

fn meaning(plan: &Plan, budget: &Budget) -> Result<Meaning, CheckError> {
    let graph = &plan.graph;
    let mut arrays: Vec<Contents> = graph.arrays.iter().map(|it| initial(plan, it)).collect();
    let mut needs = Vec::with_capacity(graph.tasks.len());
    for (index, task) in graph.tasks.iter().enumerate() {
        let mut own = Vec::new();
        for (access, read) in task.accesses.iter().enumerate().filter(|(_, a)| a.mode.reads()) {
            let parts = budget.look(&arrays[read.array.index()], &read.region)?;
            own.extend(parts.into_iter().map(|(region, origin)| Need { access, region, origin }));
        }
        needs.push(own);
        for access in task.accesses.iter().filter(|access| access.mode.writes()) {
            write(&mut arrays[access.array.index()], &access.region, TaskId::new(index), budget)?;
        }
    }
    Ok(Meaning { needs, finals: arrays })
}

fn write(
    contents: &mut Contents,
    region: &Region,
    task: TaskId,
    budget: &Budget,
) -> Result<(), CheckError> {
    replace(contents, region, [(region.clone(), Origin::Task(task))], budget)
}

/// Leaves nothing but `parts` inside `region`.
fn replace(
    contents: &mut Contents,
    region: &Region,
    parts: impl IntoIterator<Item = (Region, Origin)>,
    budget: &Budget,
) -> Result<(), CheckError> {
    budget.cut(contents, region)?;
    parts.into_iter().for_each(|(part, origin)| contents.push(part, origin));
    Ok(())
}

/// Whether every element of `region` comes from `origin`.
fn holds(
    contents: &Contents,
    region: &Region,
    origin: Origin,
    budget: &Budget,
) -> Result<bool, CheckError> {
    let parts = budget.look(contents, region)?;
    let right = parts.iter().filter(|(_, found)| *found == origin);
    Ok(right.map(|(part, _)| part.elements()).sum::<usize>() == region.elements())
}

fn check_outputs(
    plan: &Plan,
    rank: usize,
    memory: &[Contents],
    meaning: &Meaning,
    budget: &Budget,
) -> Result<(), CheckError> {
    let buffers = plan.programs[rank].buffers.iter().zip(memory);
    let external = buffers.filter(|(buffer, _)| buffer.home == Home::External);
    let results: FxHashMap<ArrayId, &Contents> =
        external.map(|(buffer, contents)| (buffer.array, contents)).collect();
    for array in &plan.graph.outputs {
        let info = &plan.graph.arrays[array.index()];
        if !plan.boundary.is_external(&info.role, rank) {
            continue;
        }
        let incomplete = |region: &Region| {
            let line = plan.graph.sources[info.source.index()].clone();
            Err(CheckError::IncompleteOutput { rank, part: Part::boxed(*array, region), line })
        };
        let untouched = initial(plan, info);
        let contents = results.get(array).copied().unwrap_or(&untouched);
        let (mut written, kept) = (0, plan.boundary.external_box(info, rank));
        for (region, origin) in meaning.finals[array.index()].overlapping(&kept) {
            let Some(region) = region.intersect(&kept) else { continue };
            if !holds(contents, &region, *origin, budget)? {
                return incomplete(&region);
            }
            written += region.elements();
        }
        if written != kept.elements() {
            return incomplete(&kept);
        }
    }
    Ok(())
}
