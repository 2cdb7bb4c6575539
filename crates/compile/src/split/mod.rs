//! Splits a placed task graph into one program for each rank.
//!
//! Every instruction of every rank gets a place in one global sequence, in which all starts of a
//! transfer or a gather precede all of its waits, and all edges point backwards. The first unfinished
//! instruction of that sequence can always run, so nothing deadlocks even if sends never buffer.
//! Planned times only steer the reuse of memory: wrong ones cost speed or bytes, never an answer.
//!
//! A device's tasks are instructions of its rank. Transfers over its bus need no other rank, so
//! they cannot deadlock, and each rank adds its own.

mod arena;
mod bus;
mod draft;
mod edges;
mod gathers;
mod ordered;
mod pieces;
mod reorder;
mod route;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use partita_base::Region;
use partita_plan::{
    Action, ArrayId, Boundary, Instruction, Placement, Program, Rank, Slot, Task, TaskGraph,
    Topology,
};

use self::bus::Thrift;
pub(crate) use self::draft::cover;
pub(crate) use self::gathers::FEWEST_MEMBERS;
use crate::order::{Rule, RuleError};

/// The shares of a device's memory that are filled in turn, if its values do not all fit. Scratch
/// and the holes between buffers take some of the rest.
const EVICTING_SHARES: [f64; 4] = [0.9, 0.6, 0.3, 0.0];

/// How often the largest mirrors are given up before all are.
const MIRROR_RETREATS: usize = 2;

/// One program for each rank of `topology`.
pub fn split(
    graph: &TaskGraph,
    placement: &Placement,
    topology: &Topology,
    boundary: &Boundary,
) -> Vec<Program> {
    split_in_order(graph, placement, topology, boundary, &[]).expect("only a user's rule fails")
}

/// As [`split`], with each rank's instructions listed by `rules` before buffers get addresses.
pub(crate) fn split_in_order(
    graph: &TaskGraph,
    placement: &Placement,
    topology: &Topology,
    boundary: &Boundary,
    rules: &[Rule],
) -> Result<Vec<Program>, RuleError> {
    let is_ordered = !rules.is_empty() || graph.tasks.iter().any(|task| task.message.is_some());
    let job = Job { graph, placement, topology, boundary };
    let routes = route::route(job);
    let timetable = sequence::sequence(job, &routes);
    let program = |rank, thrift| -> Result<Program, RuleError> {
        let mut draft = draft::draft(job, rank, &routes, &timetable, thrift);
        let (mut arena, edges) = if is_ordered {
            ordered::finish(graph, rank, &mut draft, rules)?
        } else {
            let arena = arena::lay_out(graph, &mut draft);
            let edges = edges::edges(&draft, &arena.previous_tenants);
            (arena, edges)
        };
        arena.add_mirrors(graph, &mut draft);
        let instruction =
            |(step, after): (draft::Step, _)| Instruction { action: step.action, after };
        Ok(Program {
            buffers: draft.buffers,
            instructions: draft.steps.into_iter().zip(edges).map(instruction).collect(),
            arena_bytes: arena.bytes[0],
            cores: draft.cores,
            device_arenas: arena.bytes[1..].to_vec(),
        })
    };
    let fitting = |rank: usize| {
        let mut made = program(rank, Thrift::Roomy { mirrored: usize::MAX })?;
        let fewer = job.smaller_mirrors(rank).map(|mirrored| Thrift::Roomy { mirrored });
        for thrift in fewer.chain(EVICTING_SHARES.map(Thrift::Evicting)) {
            if overflow(graph, &topology.ranks[rank], &made).is_none() {
                break;
            }
            made = program(rank, thrift)?;
        }
        Ok(made)
    };
    (0..topology.ranks.len()).map(fitting).collect()
}

/// The first of a rank's devices that `program` asks too much of, and the bytes that it asks.
pub(crate) fn overflow(
    graph: &TaskGraph,
    rank: &Rank,
    program: &Program,
) -> Option<(usize, usize)> {
    if rank.devices.is_empty() {
        return None;
    }
    let mut scratch = vec![0; rank.devices.len()];
    for instruction in &program.instructions {
        if let Action::Launch { task, device, .. } = instruction.action {
            scratch[device] = scratch[device].max(device_scratch(&graph.tasks[task.index()]));
        }
    }
    let needs = program.device_arenas.iter().zip(scratch).map(|(arena, scratch)| arena + scratch);
    needs.enumerate().find(|&(device, need)| need > rank.devices[device].budget())
}

/// The least bytes in which a device can run `task`.
pub(crate) fn device_bytes(graph: &TaskGraph, task: &Task) -> usize {
    bus::footprint(graph, task).saturating_add(device_scratch(task))
}

fn device_scratch(task: &Task) -> usize {
    task.on_device.as_ref().map_or(task.scratch_bytes, |lowered| lowered.scratch_bytes)
}

/// What is being split. A *position* is an index into the placement's order.
#[derive(Clone, Copy)]
struct Job<'a> {
    graph: &'a TaskGraph,
    placement: &'a Placement,
    topology: &'a Topology,
    boundary: &'a Boundary,
}

impl Job<'_> {
    fn slot(&self, position: usize) -> Slot {
        self.placement.slots[self.placement.order[position].index()]
    }

    /// Where the task at `position` takes place. The members of an exchange follow each other in the
    /// order, and all take place where the first does.
    fn beginning(&self, position: usize) -> usize {
        let exchange = self.graph.exchange_of(self.placement.order[position]);
        let rank = self.slot(position).machine.rank;
        position - exchange.and_then(|it| it.team.place_of(rank)).unwrap_or(0)
    }

    /// The box that `rank` has of `array` outside its arena.
    fn kept(&self, rank: usize, array: ArrayId) -> Option<Region> {
        let whole = || Region::whole(&self.graph.arrays[array.index()].ty.shape);
        let kept = self.holds_whole(rank, array).then(whole);
        kept.or_else(|| self.piece(rank, array)).filter(|kept| !kept.is_empty())
    }

    /// The box and the bytes of the mirror that `array` would have, if it is lasting.
    fn mirror(&self, rank: usize, array: ArrayId) -> Option<(Region, usize)> {
        let info = &self.graph.arrays[array.index()];
        let kept = self.boundary.lasting.includes(&info.role).then(|| self.kept(rank, array))??;
        let bytes = self.graph.bytes(array, &kept);
        Some((kept, bytes))
    }

    /// Falling limits on a mirror's bytes, each of which rules out more. The last rules out all.
    fn smaller_mirrors(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        let ends = self.graph.inputs.iter().chain(&self.graph.outputs);
        let sizes: BTreeSet<_> = ends.filter_map(|&it| Some(self.mirror(rank, it)?.1)).collect();
        let none = (!sizes.is_empty()).then_some(0);
        sizes.into_iter().rev().skip(1).take(MIRROR_RETREATS).chain(none)
    }

    /// Whether `rank` has memory for all of `array` outside its arena.
    fn holds_whole(&self, rank: usize, array: ArrayId) -> bool {
        let role = &self.graph.arrays[array.index()].role;
        self.boundary.is_external(role, rank) && self.distribution(array).is_none()
    }
}
