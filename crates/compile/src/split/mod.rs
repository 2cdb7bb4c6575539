//! Splits a placed task graph into one program for each rank.
//!
//! Every instruction of every rank gets a place in one global sequence, in which both starts of a
//! transfer precede both of its waits and all edges point backwards. The first unfinished
//! instruction of that sequence can always run, so nothing deadlocks even if sends never buffer.
//! Planned times only steer the reuse of memory: wrong ones cost speed or bytes, never an answer.

mod arena;
mod draft;
mod edges;
mod ordered;
mod pieces;
mod reorder;
mod route;
mod sequence;
#[cfg(test)]
mod tests;

use partita_plan::{
    ArrayId, Boundary, Instruction, Placement, Program, Role, Slot, TaskGraph, Topology,
};

use crate::order::{Rule, RuleError};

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
pub fn split_in_order(
    graph: &TaskGraph,
    placement: &Placement,
    topology: &Topology,
    boundary: &Boundary,
    rules: &[Rule],
) -> Result<Vec<Program>, RuleError> {
    let is_ordered = !rules.is_empty() || graph.tasks.iter().any(|task| task.message.is_some());
    let job = Job { graph, placement, topology, boundary };
    let transfers = route::route(job);
    let timetable = sequence::sequence(job, &transfers);
    let program = |rank| {
        let mut draft = draft::draft(job, rank, &transfers, &timetable);
        let (arena, edges) = if is_ordered {
            ordered::finish(graph, rank, &mut draft, rules)?
        } else {
            let arena = arena::lay_out(graph, &mut draft);
            let edges = edges::edges(&draft, &arena.previous_tenants);
            (arena, edges)
        };
        let instruction =
            |(step, after): (draft::Step, _)| Instruction { action: step.action, after };
        Ok(Program {
            buffers: draft.buffers,
            instructions: draft.steps.into_iter().zip(edges).map(instruction).collect(),
            arena_bytes: arena.bytes,
            cores: draft.cores,
        })
    };
    (0..topology.ranks.len()).map(program).collect()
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

    /// Whether `rank` has memory for all of `array` outside its arena.
    fn holds_whole(&self, rank: usize, array: ArrayId) -> bool {
        let role = &self.graph.arrays[array.index()].role;
        match *role {
            _ if self.boundary.spreads(role) => false,
            Role::Input(input) => self.boundary.start(input as usize).includes(rank),
            Role::Constant(_) | Role::Loaded(_) | Role::Saved(_) => true,
            Role::Temporary => false,
            Role::Output(output) => self.boundary.outputs[output as usize].includes(rank),
        }
    }
}
