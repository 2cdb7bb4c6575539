//! What the kernels of one rank's program allocate for themselves, all together.

mod kernels;

use partita_base::{DType, Kernel, Layout, dense_strides};
use rustc_hash::FxHashSet;

pub use self::kernels::KernelMemory;
use crate::{Action, BufferId, Operand, Plan, Program, Step, TaskId};

/// What the kernels of one rank allocate at most, all together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankWorkspace {
    pub bytes: usize,
    /// The task that needs most.
    pub largest: Option<TaskId>,
}

impl Plan {
    /// Every table of a well-formed program, and as many of its largest workspaces as it has cores.
    pub fn workspace(&self, rank: usize) -> RankWorkspace {
        let program = &self.programs[rank];
        let (mut needs, mut tables, mut prepared) = (Vec::new(), 0_usize, FxHashSet::default());
        for instruction in &program.instructions {
            let Action::Compute { task, buffers, .. } = &instruction.action else { continue };
            let mut most = 0;
            for step in self.graph.tasks[task.index()].steps() {
                let kernel = &self.graph.kernels[step.kernel.index()];
                if matches!(kernel, Kernel::Map(_)) {
                    continue;
                }
                let operands = self.layouts(program, step, buffers);
                let memory = KernelMemory::of(kernel, &operands);
                if memory.tables > 0 && prepared.insert((kernel, operands)) {
                    tables = tables.saturating_add(memory.tables);
                }
                most = memory.workspace.max(most);
            }
            let listed = &self.graph.tasks[task.index()];
            let is_cut = listed.width > 1 && !listed.starts_threads(&self.graph);
            let cores = if is_cut { program.cores } else { 1 };
            needs.extend(std::iter::repeat_n((most, *task), if most > 0 { cores } else { 0 }));
        }
        needs.sort_unstable_by_key(|&(bytes, task)| (std::cmp::Reverse(bytes), task));
        let at_once = needs.iter().take(program.cores).map(|&(bytes, _)| bytes);
        let bytes = at_once.fold(tables, usize::saturating_add);
        RankWorkspace { bytes, largest: needs.first().map(|&(_, task)| task) }
    }

    fn layouts(&self, program: &Program, step: &Step, buffers: &[BufferId]) -> Vec<Layout> {
        let layout = |operand: &Operand| match operand {
            Operand::Array { access, view, .. } => {
                let buffer = &program.buffers[buffers[*access as usize].index()];
                let dtype = self.graph.arrays[buffer.array.index()].ty.dtype;
                let (_, strides) =
                    view.locate(&buffer.region, &dense_strides(&buffer.region.shape()));
                Layout { dtype, shape: view.shape.clone(), strides }
            }
            Operand::Scratch { dtype, shape, strides, .. } => {
                Layout { dtype: *dtype, shape: shape.clone(), strides: strides.clone() }
            }
            Operand::Counter { .. } => Layout::dense(DType::I64, &[]),
        };
        step.operands.iter().map(layout).collect()
    }
}
