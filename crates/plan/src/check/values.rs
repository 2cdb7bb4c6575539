//! Runs the task graph and the programs on symbols, and compares what each task finds.
//!
//! A box of an array or of a buffer holds the [`Origin`] of its elements. Copies and messages keep
//! array and indices, so equal origins mean equal values.

use partita_base::Region;
use rustc_hash::{FxHashMap, FxHashSet};

use super::gathers::Gathers;
use super::messages::Partners;
use super::{At, Budget, CheckError, Origin, Part, Site, action};
use crate::{Action, ArrayId, ArrayInfo, BusCopy, Home, Plan, RegionMap, TaskId};

/// Disjoint boxes. Elements that are in none have no value yet.
type Contents = RegionMap<Held>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    From(Origin),
    /// Whatever this gather was given. Its members share that list, or it would be kept for each.
    Gathered(usize),
}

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

/// What each gather was given.
struct Given<'a> {
    gathers: Vec<Contents>,
    budget: &'a Budget,
}

impl Given<'_> {
    /// How many elements of `region` come from a place that `count` counts them for.
    /// A gather for which `is_right` holds counts in full.
    fn tally(
        &self,
        contents: &Contents,
        region: &Region,
        is_right: &dyn Fn(usize) -> bool,
        count: &dyn Fn(&Region, Origin) -> Result<usize, CheckError>,
    ) -> Result<usize, CheckError> {
        let (mut total, mut parts) = (0, self.budget.look(contents, region)?);
        while let Some((part, held)) = parts.pop() {
            match held {
                Held::From(origin) => total += count(&part, origin)?,
                Held::Gathered(it) if is_right(it) => total += part.elements(),
                Held::Gathered(it) => parts.extend(self.budget.look(&self.gathers[it], &part)?),
            }
        }
        Ok(total)
    }

    /// Whether every element of `region` comes from `origin`.
    fn holds(
        &self,
        contents: &Contents,
        region: &Region,
        origin: Origin,
    ) -> Result<bool, CheckError> {
        let count = |part: &Region, found| Ok(if found == origin { part.elements() } else { 0 });
        Ok(self.tally(contents, region, &|_| false, &count)? == region.elements())
    }
}

pub(super) fn check(
    plan: &Plan,
    interleaving: &[At],
    (partners, gathers): (&Partners, &Gathers),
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
    let mut in_flight: FxHashMap<At, Vec<(Region, Held)>> = FxHashMap::default();
    let mut given = Given { gathers: vec![Contents::default(); gathers.starts.len()], budget };
    let (mut ended, mut is_seen) = (Vec::new(), FxHashSet::default());
    for &at @ (rank, _) in interleaving {
        let memory = &mut memories[rank];
        // A hand-placed message or an exchange acts as its task when it starts: nothing can tell before its wait.
        let task = match action(plan, at) {
            Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
                Some((task, &buffers[..]))
            }
            Action::StartSend(message) | Action::StartReceive(message) => {
                message.task.as_ref().map(|task| (task, std::slice::from_ref(&message.buffer)))
            }
            Action::StartExchange(end) => {
                end.staging.into_iter().for_each(|it| memory[it.index()] = Contents::default());
                Some((&end.task, &end.buffers[..]))
            }
            Action::Copy { .. }
            | Action::StartGather(_)
            | Action::Wait(_)
            | Action::StartUpload(_)
            | Action::StartDownload(_) => None,
        };
        if let Some((task, buffers)) = task {
            let accesses = &graph.tasks[task.index()].accesses;
            for &Need { access, ref region, origin } in &meaning.needs[task.index()] {
                let found = buffers.get(access).map(|buffer| &memory[buffer.index()]);
                if !found.map_or(Ok(false), |found| given.holds(found, region, origin))? {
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
            Action::StartGather(gather) => {
                let (band, all) = (gather.band_of(rank), &mut given.gathers[gathers.numbers[&at]]);
                if !band.is_empty() {
                    replace(
                        all,
                        &band,
                        budget.look(&memory[gather.buffer.index()], &band)?,
                        budget,
                    )?;
                }
            }
            Action::Compute { .. }
            | Action::Launch { .. }
            | Action::StartReceive(_)
            | Action::StartExchange(_) => {}
            Action::Wait(start) => match action(plan, (rank, *start)) {
                Action::StartReceive(receive) if receive.task.is_none() => {
                    let parts = in_flight.remove(&(rank, *start)).unwrap_or_default();
                    replace(&mut memory[receive.buffer.index()], &receive.region, parts, budget)?;
                }
                Action::StartGather(gather) => {
                    let all =
                        (gather.region.clone(), Held::Gathered(gathers.numbers[&(rank, *start)]));
                    replace(&mut memory[gather.buffer.index()], &gather.region, [all], budget)?;
                    // All its members have started it by now.
                    if is_seen.insert(gathers.numbers[&(rank, *start)]) {
                        ended.push((rank, *start));
                    }
                }
                _ => {}
            },
        }
    }
    let mut are_final = vec![false; gathers.starts.len()];
    for at @ (rank, _) in ended {
        let Action::StartGather(gather) = action(plan, at) else { continue };
        let array = plan.programs[rank].buffers[gather.buffer.index()].array;
        let (number, finals) = (gathers.numbers[&at], &meaning.finals[array.index()]);
        are_final[number] = graph.outputs.contains(&array)
            && is_final(&given.gathers[number], &gather.region, finals, (&given, &are_final))?;
    }
    for (rank, memory) in memories.iter().enumerate() {
        check_outputs(plan, rank, memory, &meaning, (&given, &are_final))?;
    }
    Ok(())
}

fn initial(plan: &Plan, array: &ArrayInfo) -> Contents {
    let mut contents = Contents::default();
    if plan.boundary.is_given(&array.role) {
        contents.push(Region::whole(&array.ty.shape), Held::From(Origin::Caller));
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
            own.extend(parts.into_iter().filter_map(|(region, held)| match held {
                Held::From(origin) => Some(Need { access, region, origin }),
                Held::Gathered(_) => None,
            }));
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
    replace(contents, region, [(region.clone(), Held::From(Origin::Task(task)))], budget)
}

/// Leaves nothing but `parts` inside `region`.
fn replace(
    contents: &mut Contents,
    region: &Region,
    parts: impl IntoIterator<Item = (Region, Held)>,
    budget: &Budget,
) -> Result<(), CheckError> {
    budget.cut(contents, region)?;
    parts.into_iter().for_each(|(part, origin)| contents.push(part, origin));
    Ok(())
}

/// Whether all of `region` is as the last tasks left it. That is known of the gathers that `are_final`.
fn is_final(
    contents: &Contents,
    region: &Region,
    finals: &Contents,
    (given, are_final): (&Given, &[bool]),
) -> Result<bool, CheckError> {
    let count = |part: &Region, origin| {
        let wanted = given.budget.look(finals, part)?;
        Ok(wanted.iter().filter(|it| it.1 == Held::From(origin)).map(|it| it.0.elements()).sum())
    };
    Ok(given.tally(contents, region, &|gather| are_final[gather], &count)? == region.elements())
}

fn check_outputs(
    plan: &Plan,
    rank: usize,
    memory: &[Contents],
    meaning: &Meaning,
    gathered: (&Given, &[bool]),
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
        let (finals, kept) =
            (&meaning.finals[array.index()], plan.boundary.external_box(info, rank));
        if !kept.is_empty() && !is_final(contents, &kept, finals, gathered)? {
            let mut parts = finals.inside(&kept).into_iter().map(|it| it.0);
            let wrong = parts.find(|it| is_final(contents, it, finals, gathered) != Ok(true));
            return incomplete(&wrong.unwrap_or(kept));
        }
    }
    Ok(())
}
