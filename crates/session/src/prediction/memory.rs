//! What a plan's traffic costs, in whichever cache or memory its arrays fit.

use std::time::Duration;

use partita_base::{DType, Kernel, Layout, MapProgram, ReduceOp};
use partita_plan::{Access, Home, Operand, Plan, Speed, Task, TaskGraph};
use partita_runtime::Rehearsal;

use super::logbook::Logbook;
use crate::planned::digest;

/// So many bytes outgrow every cache: in all, or else for each core.
const UNCACHED: usize = 192 << 20;
const UNCACHED_EACH: usize = 8 << 20;

/// Less for each core takes too short a time to measure.
const LEAST_EACH: usize = 256 << 10;

const SWEEPING: Duration = Duration::from_millis(30);

/// The seconds that one core spends on a byte, while the others do the same.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    read: f64,
    write: f64,
}

impl Pace {
    /// Sweeps over as many bytes as the plan's `ranks` use together.
    pub(super) fn timed(
        plan: &Plan,
        ranks: impl Iterator<Item = usize>,
        threads: usize,
        logbook: &mut Logbook,
    ) -> Pace {
        let most = (UNCACHED / threads).max(UNCACHED_EACH);
        let each = (ranks.map(|rank| held(plan, rank)).sum::<f64>() / threads as f64) as usize;
        let each = each.clamp(LEAST_EACH, most);
        // Three leading bits, so that few sizes are ever timed.
        let each = each & !((1 << (each.ilog2() - 2)) - 1);
        let mut sweep = |fold: Option<ReduceOp>, bytes: usize| {
            let from = Layout::dense(DType::F64, &[bytes / 8]);
            let to = Layout { strides: [isize::from(fold.is_none())][..].into(), ..from.clone() };
            let rehearsal = Rehearsal {
                kernel: Kernel::Map(MapProgram::copy(DType::F64, fold)),
                operands: vec![from, to],
                arrays: vec![None; 2],
                longest: usize::MAX,
                calls: 1,
            };
            let measure = || Some(rehearsal.seconds(threads, SWEEPING)? / bytes as f64);
            logbook.figure(digest((fold, bytes, threads)), measure)
        };
        let read = sweep(Some(ReduceOp::Sum), each);
        let read = read.unwrap_or(1.0 / Speed::default().memory_bandwidth);
        let copy = sweep(None, each / 2).unwrap_or(2.5 * read);
        Pace { read, write: (copy - read).max(read / 2.0) }
    }

    /// Bytes a second, in a copy.
    pub(super) fn bandwidth(self) -> f64 {
        2.0 / (self.read + self.write)
    }
}

/// The bytes of a rank's arena, and of the arrays outside it.
fn held(plan: &Plan, rank: usize) -> f64 {
    let program = &plan.programs[rank];
    let outside = program.buffers.iter().filter(|it| it.home == Home::External);
    let outside = outside.filter(|it| !plan.graph.arrays[it.array.index()].role.is_file());
    let bytes = outside.map(|it| plan.graph.bytes(it.array, &it.region) as f64);
    program.arena_bytes as f64 + bytes.sum::<f64>()
}

/// The seconds of each step's traffic, in all its rounds. A box is paid for by the first step of each
/// loop that touches it.
pub(super) fn traffic(graph: &TaskGraph, task: &Task, pace: Pace) -> Vec<f64> {
    let (mut shares, mut touched) = (Vec::new(), vec![0.0; task.accesses.len()]);
    for body in &task.body {
        let mut seen = Vec::new();
        for step in &body.steps {
            let mut own = Vec::new();
            for operand in &step.operands {
                let &Operand::Array { access, ref view, .. } = operand else { continue };
                if !seen.contains(&access) {
                    seen.push(access);
                    let elements = body.count as f64 * view.elements().max(1) as f64;
                    touched[access as usize] += elements;
                    own.push((access as usize, elements));
                }
            }
            shares.push(own);
        }
    }
    let bytes = |access: &Access| graph.bytes(access.array, &access.region) as f64;
    // The task's own figure allows for small arrays, short runs, scattered rows and files.
    let counted = |it: &Access| bytes(it) * it.mode.passes();
    let scale = task.work.memory_bytes / task.accesses.iter().map(counted).sum::<f64>().max(1.0);
    let seconds = |&(index, elements): &(usize, f64)| {
        let access = &task.accesses[index];
        let pace = if access.mode.writes() { pace.write } else { pace.read };
        scale * bytes(access) * pace * elements / touched[index]
    };
    shares.iter().map(|own| own.iter().map(seconds).sum()).collect()
}
