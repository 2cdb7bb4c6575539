//! Keeps the time and memory of a proof proportional to the size of the plan.

use std::cell::Cell;

use partita_base::Region;

use super::CheckError;
use crate::{Plan, RegionMap, Task, TaskGraph};

/// Steps that any plan may take, and further steps for each instruction, edge and access.
const BASE_STEPS: usize = 1 << 22;
const STEPS_PER_ITEM: usize = 256;

/// The steps that remain. Searches for paths, and boxes that cut each other into pieces, use them.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub(super) fn for_plan(plan: &Plan) -> Budget {
        let instructions = plan.programs.iter().flat_map(|program| &program.instructions);
        let items = instructions.map(|instruction| 1 + instruction.after.len()).sum::<usize>()
            + plan.graph.tasks.iter().map(|task| task.accesses.len()).sum::<usize>();
        Budget::for_items(items)
    }

    /// For comparing each step's operands.
    pub(super) fn for_operands(graph: &TaskGraph) -> Budget {
        let steps = graph.tasks.iter().flat_map(Task::steps);
        Budget::for_items(steps.map(|step| step.operands.len()).sum())
    }

    fn for_items(items: usize) -> Budget {
        Budget(Cell::new(items.saturating_mul(STEPS_PER_ITEM).saturating_add(BASE_STEPS)))
    }

    pub(super) fn spend(&self, steps: usize) -> Result<(), CheckError> {
        self.0.set(self.0.get().checked_sub(steps).ok_or(CheckError::TooIntricate)?);
        Ok(())
    }

    /// What `map` holds inside `region`.
    pub(super) fn look<T: Copy>(
        &self,
        map: &RegionMap<T>,
        region: &Region,
    ) -> Result<Vec<(Region, T)>, CheckError> {
        let parts = map.inside(region);
        self.spend(parts.len() * (1 + region.len()))?;
        Ok(parts)
    }

    /// Removes what `map` holds inside `region`, and returns it.
    pub(super) fn cut<T: Copy>(
        &self,
        map: &mut RegionMap<T>,
        region: &Region,
    ) -> Result<Vec<(Region, T)>, CheckError> {
        let parts = map.cut(region);
        // Each part may have left two pieces per axis behind.
        self.spend(parts.len() * (1 + region.len() * region.len()))?;
        Ok(parts)
    }
}
