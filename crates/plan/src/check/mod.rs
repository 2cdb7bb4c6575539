//! Proves that the ranks' programs compute the task graph, in every interleaving.
//!
//! Any [`Plan`] value may come here, so each stage trusts only what the earlier ones showed:
//!
//! 1. `graph`, `operands`: the task graph is well formed, and tasks stay inside their accesses.
//!    `aliasing` adds that what a step writes overlaps none of its other operands.
//! 2. `programs`: so are the programs, every task runs once, and every start has one wait.
//!    `files` adds that files are only copied, and that each saved element has one writer.
//!    `devices` adds that each buffer is used only from its own side of a bus, and that devices
//!    have the kernels and the memory for their tasks.
//! 3. `messages`: sends and receives pair up, in an order that edges fix. `gathers` and
//!    `exchanges` join the members of each collective.
//! 4. `races`: edges order all conflicting uses of memory, so all interleavings agree.
//! 5. `progress`: there is an interleaving that finishes although no send buffers.
//! 6. `values`: in that interleaving, each task finds what the task graph gives it.
//!
//! One rank's [part](crate::OwnPart) goes through stages 1, 2 and 4.
//!
//! Hand-placed messages have their partners in other plans. `placed` checks this end of them, and
//! [`check_together`] does stages 3 and 5 over all ranks' plans.

mod aliasing;
mod budget;
mod devices;
mod error;
mod exchanges;
mod files;
mod gathers;
mod graph;
mod messages;
mod operands;
mod peers;
mod placed;
mod precedence;
mod programs;
mod progress;
mod races;
mod values;

pub use error::{CheckError, Origin, Part, Site};
pub(crate) use graph::{is_addressable, require};
pub use peers::{End, MessageError, Outline, check_together};

use crate::{ARENA_ALIGNMENT, Action, InstructionId, Plan, TaskId};
use budget::Budget;

/// No allocation can be larger.
const MAX_BYTES: usize = isize::MAX as usize;

/// A plan that passed [`check`]. Nothing else can make one.
#[derive(Clone, Debug)]
pub struct Checked {
    plan: Plan,
    peak_memory: Vec<usize>,
    /// If it is one rank's part: that rank, and the number that each task has in the whole plan.
    part: Option<(usize, Vec<TaskId>)>,
}

impl Checked {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether it has the program of `rank`.
    pub fn covers(&self, rank: usize) -> bool {
        self.part.as_ref().map_or(rank < self.plan.programs.len(), |part| part.0 == rank)
    }

    /// The number by which all ranks know one of its tasks.
    pub fn number(&self, task: TaskId) -> TaskId {
        self.part.as_ref().map_or(task, |part| part.1[task.index()])
    }

    /// The most bytes that each rank allocates: its arena, its cores' scratch, its kernels'
    /// workspace and its results, but for those that take over an input's memory.
    pub fn peak_memory(&self) -> &[usize] {
        &self.peak_memory
    }
}

/// Checks `plan`. Whether a step's operands suit its kernel is left to the kernel's preparation.
pub fn check(plan: Plan) -> Result<Checked, CheckError> {
    let (budget, waits) = check_forms(&plan, true)?;
    let partners = messages::pair(&plan, &budget)?;
    let mut gathers = gathers::join(&plan)?;
    exchanges::join(&plan, &mut gathers)?;
    for (rank, waits) in waits.iter().enumerate() {
        races::check(&plan, rank, waits, &budget)?;
    }
    let interleaving = progress::interleaving(&plan, &partners, &gathers)?;
    values::check(&plan, &interleaving, (&partners, &gathers), &budget)?;
    conclude(plan, None)
}

/// Checks a plan in which only `rank` has its program and its tasks, one for each of `numbers`.
pub(crate) fn check_own(
    plan: Plan,
    rank: usize,
    numbers: Vec<TaskId>,
) -> Result<Checked, CheckError> {
    let (budget, waits) = check_forms(&plan, false)?;
    races::check(&plan, rank, &waits[rank], &budget)?;
    conclude(plan, Some((rank, numbers)))
}

/// Stages 1 and 2.
fn check_forms(plan: &Plan, is_whole: bool) -> Result<(Budget, Vec<programs::Waits>), CheckError> {
    graph::check(plan)?;
    aliasing::check(&plan.graph)?;
    let budget = Budget::for_plan(plan);
    let waits = programs::check(plan, &budget)?;
    devices::check(plan)?;
    placed::check(plan)?;
    files::check(plan, is_whole)?;
    Ok((budget, waits))
}

fn conclude(plan: Plan, part: Option<(usize, Vec<TaskId>)>) -> Result<Checked, CheckError> {
    let peak = |rank| peak_memory(&plan, rank).ok_or(CheckError::TooLarge { rank });
    let peak_memory = (0..plan.programs.len()).map(peak).collect::<Result<_, _>>()?;
    Ok(Checked { plan, peak_memory, part })
}

/// One instruction of one rank.
type At = (usize, InstructionId);

fn action(plan: &Plan, (rank, instruction): At) -> &Action {
    &plan.programs[rank].instructions[instruction.index()].action
}

fn peak_memory(plan: &Plan, rank: usize) -> Option<usize> {
    let program = &plan.programs[rank];
    let mut scratch = 0;
    for instruction in &program.instructions {
        if let Action::Compute { task, .. } = instruction.action {
            scratch = scratch.max(plan.graph.tasks[task.index()].scratch_bytes);
        }
    }
    let scratch = scratch.checked_next_multiple_of(ARENA_ALIGNMENT)?.checked_mul(program.cores)?;
    let scratch = scratch.checked_add(plan.workspace(rank).bytes)?;
    let outputs = plan.graph.outputs.iter().map(|array| &plan.graph.arrays[array.index()]);
    outputs
        .filter(|array| plan.boundary.is_external(&array.role, rank))
        .filter(|array| plan.boundary.donor(&array.role).is_none())
        .try_fold(program.arena_bytes.checked_add(scratch)?, |sum, array| {
            sum.checked_add(plan.boundary.external_type(array, rank).bytes())
        })
        .filter(|&bytes| bytes <= MAX_BYTES)
}
