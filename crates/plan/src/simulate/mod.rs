//! Predicts a run by playing the ranks' programs as the executor does.
//!
//! Idle cores of a rank take the next ready instruction in listed order, and share the rank's
//! memory bandwidth. A message moves once both its ends have started, and occupies no core. A rank
//! that uses several cores first pays to wake them. A device takes its tasks in the same way, and
//! its bus carries one box at a time in each direction. Lasting arrays are where an earlier run of
//! the same programs would have left them.

mod cores;
mod costs;
mod devices;
mod engine;
mod exchanges;
mod links;

use serde::{Deserialize, Serialize};

pub use costs::{CoreTime, Costs, ModelCosts, TransferTime};

use crate::{Boundary, InstructionId, Program, Slot, TaskGraph, Topology};

/// A simulated run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Simulation {
    /// When the last instruction ends: never, if the costs forbid one of them.
    pub makespan: f64,
    /// One for each task.
    pub slots: Vec<Slot>,
    /// For each rank, one for each instruction.
    pub timings: Vec<Vec<Timing>>,
    pub messages: usize,
    pub bytes_sent: usize,
    pub critical: Breakdown,
}

/// When one instruction runs, in seconds since the run began. A wait spans its whole transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Which of the rank's cores runs it. `None` for whatever occupies no core.
    pub core: Option<u32>,
    /// When it begins.
    pub start: f64,
    /// When it ends.
    pub end: f64,
}

/// The makespan, divided by what the chain of instructions that ends last spends it on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    pub arithmetic: f64,
    pub memory: f64,
    pub messages: f64,
    /// Waking cores, starting tasks and calling kernels.
    pub overhead: f64,
    /// Transfers to and from devices.
    pub bus: f64,
}

/// An instruction that never ends. No checked plan has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("instruction {instruction} of rank {rank} never ends")]
pub struct Stalled {
    pub rank: usize,
    pub instruction: InstructionId,
}

/// Plays `programs`, one for each rank. [`ModelCosts`] gives the topology's own `costs`.
pub fn simulate(
    graph: &TaskGraph,
    topology: &Topology,
    boundary: &Boundary,
    programs: &[Program],
    costs: &dyn Costs,
) -> Result<Simulation, Stalled> {
    let spelled: Vec<_> =
        programs.iter().enumerate().map(|(rank, it)| it.with_gathers_spelled_out(rank)).collect();
    let spelled: Vec<&Program> = spelled.iter().map(AsRef::as_ref).collect();
    let mut run =
        engine::Engine::new(ModelCosts { graph, topology }, boundary, &spelled, costs).run()?;
    for (timings, program) in run.timings.iter_mut().zip(programs) {
        timings.truncate(program.instructions.len());
    }
    Ok(run)
}
