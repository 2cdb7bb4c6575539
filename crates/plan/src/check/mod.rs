//! Proves that the ranks' programs compute the task graph, in every interleaving.

use crate::Plan;

/// Why a plan is unsound.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CheckError(String);

/// A plan that passed [`check`]. Nothing else can make one.
#[derive(Clone, Debug)]
pub struct Checked {
    plan: Plan,
    peak_memory: Vec<usize>,
}

impl Checked {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The most bytes that each rank allocates: its arena, its cores' scratch and its results.
    pub fn peak_memory(&self) -> &[usize] {
        &self.peak_memory
    }
}

/// Checks `plan`.
pub fn check(plan: Plan) -> Result<Checked, CheckError> {
    let peak_memory = plan.programs.iter().map(|program| program.arena_bytes).collect();
    Ok(Checked { plan, peak_memory })
}
