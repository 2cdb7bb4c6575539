//! Shares one wide task among the cores of its rank.
//!
//! A large cluster's plan has a task for each rank, not for each core. Only the rank that runs one
//! cuts it, into runs of its loops' rounds. Their order follows from the boxes that they touch, as
//! that of tasks does, so any task may be cut.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use partita_base::{Kernel, Region};
use rustc_hash::FxHashMap;

use crate::{ArrayId, Loop, Operand, RegionMap, Step, Task, TaskGraph};

/// A spare portion for each core lets one that is ahead take over.
const FOR_EACH_CORE: f64 = 2.0;
/// The least weight that repays another core.
const LIGHTEST: f64 = 65_536.0;
/// A smaller part of a copy does not repay another core.
const COPIED_BYTES: usize = 1 << 19;

/// Some rounds of one of a task's loops.
#[derive(Clone, Debug, PartialEq)]
pub struct Portion {
    /// A position in the task's body.
    pub body: usize,
    pub rounds: Range<usize>,
    /// The earlier portions that must end first.
    pub after: Vec<usize>,
    weight: f64,
}

/// How many cores share a copy of so many bytes.
pub fn copy_width(bytes: usize, cores: usize) -> usize {
    (bytes / COPIED_BYTES).clamp(1, cores.max(1))
}

impl Task {
    /// Whether it is one call of a kernel that shares the work among `width` threads by itself.
    pub fn starts_threads(&self, graph: &TaskGraph) -> bool {
        let [Loop { count: 1, steps }] = &self.body[..] else { return false };
        self.width > 1
            && matches!(&steps[..], [it] if graph.kernels[it.kernel.index()].starts_threads())
    }

    /// There are none if it must run as one piece.
    pub fn portions(&self, graph: &TaskGraph, cores: usize) -> Vec<Portion> {
        let has_file = self.accesses.iter().any(|it| graph.arrays[it.array.index()].role.is_file());
        if has_file || !self.body.iter().all(|body| keeps_no_scratch(graph, body)) {
            return Vec::new();
        }
        let of_round = |body: &Loop| body.steps.iter().map(|it| weight(graph, it)).sum::<f64>();
        let total: f64 = self.body.iter().map(|body| body.count as f64 * of_round(body)).sum();
        // Each of a panel's many loops needs all of the last, so following its boxes would only take time.
        let is_in_step =
            self.steps().any(|it| matches!(graph.kernels[it.kernel.index()], Kernel::Seats { .. }));
        let (mut portions, mut histories) = (Vec::new(), FxHashMap::<ArrayId, History>::default());
        for access in self.accesses.iter().filter(|access| access.mode.writes()) {
            histories.entry(access.array).or_default();
        }
        for (at, body) in self.body.iter().enumerate().filter(|(_, body)| body.count > 0) {
            let share = body.count as f64 * of_round(body) / total;
            // The other loops may have to wait for this one, so it is cut further where that pays.
            let affordable = (share * total / LIGHTEST).min(cores as f64);
            let parts = (share * FOR_EACH_CORE * cores as f64).round().max(affordable);
            let parts = (parts as usize).clamp(1, body.count);
            if is_in_step {
                let parts = if self.has_independent_rounds(graph, body) { parts } else { 1 };
                append_in_step(&mut portions, (at, body.count), parts, of_round(body));
                continue;
            }
            for part in 0..parts {
                let rounds = part * body.count / parts..(part + 1) * body.count / parts;
                let (own, mut after) = (portions.len(), Vec::new());
                self.for_each_box(graph, body, &rounds, |array, region, writes| {
                    let history = histories.get_mut(&array);
                    history.into_iter().for_each(|it| it.record(region(), writes, own, &mut after));
                });
                after.retain(|&other| other != own);
                after.sort_unstable();
                after.dedup();
                let weight = rounds.len() as f64 * of_round(body);
                portions.push(Portion { body: at, rounds, after, weight });
            }
        }
        portions
    }

    /// How many times as fast so many cores run its portions as one does.
    pub fn speed_up(&self, graph: &TaskGraph, cores: usize) -> f64 {
        let portions = self.portions(graph, cores);
        // Positive floats order as their bits do.
        let mut free: BinaryHeap<_> = vec![Reverse(0); cores].into();
        let mut ends: Vec<f64> = Vec::with_capacity(portions.len());
        let mut chains = ends.clone();
        for Portion { after, weight, .. } in &portions {
            chains.push(after.iter().map(|&it| chains[it]).fold(0.0, f64::max) + weight);
            let mut earliest = free.peek_mut().expect("there is a core");
            ends.push(f64::from_bits(earliest.0) + weight);
            earliest.0 = ends[ends.len() - 1].to_bits();
        }
        let total: f64 = portions.iter().map(|it| it.weight).sum();
        (total / ends.into_iter().chain(chains).fold(1.0, f64::max)).max(1.0)
    }

    /// Whether each box that a round writes stays clear of all that the other rounds touch.
    fn has_independent_rounds(&self, graph: &TaskGraph, body: &Loop) -> bool {
        let boxes = |rounds: Range<usize>| {
            let mut found = Vec::new();
            self.for_each_box(graph, body, &rounds, |array, region, writes| {
                found.push((array, region(), writes))
            });
            found
        };
        if body.count == 1 {
            return true;
        }
        let (first, second, all) = (boxes(0..1), boxes(1..2), boxes(0..body.count));
        let are_apart = |a: usize, b: usize| {
            let outruns = |axis: usize| {
                let [by, other] = [a, b]
                    .map(|it| second[it].1[axis].start as isize - first[it].1[axis].start as isize);
                by == other && by.unsigned_abs() >= first[a].1.hull(&first[b].1)[axis].len()
            };
            all[a].0 != all[b].0
                || !all[a].1.overlaps(&all[b].1)
                || (0..all[a].1.len()).any(outruns)
        };
        (0..all.len()).filter(|&it| all[it].2).all(|a| (0..all.len()).all(|b| are_apart(a, b)))
    }

    fn for_each_box(
        &self,
        graph: &TaskGraph,
        body: &Loop,
        rounds: &Range<usize>,
        mut visit: impl FnMut(ArrayId, &dyn Fn() -> Region, bool),
    ) {
        for step in &body.steps {
            let inputs = graph.kernels[step.kernel.index()].inputs(step.operands.len());
            for (position, operand) in step.operands.iter().enumerate() {
                if let Operand::Array { access, view, advance } = operand
                    && !view.shape.contains(&0)
                {
                    let array = self.accesses[*access as usize].array;
                    visit(array, &|| view.swept(advance, rounds.clone()), position >= inputs);
                }
            }
        }
    }
}

/// Adds a loop's portions after all earlier ones, for which the last in the list always stands.
fn append_in_step(
    portions: &mut Vec<Portion>,
    (body, count): (usize, usize),
    parts: usize,
    of_round: f64,
) {
    let first = portions.len();
    portions.extend((0..parts).map(|part| {
        let rounds = part * count / parts..(part + 1) * count / parts;
        let (after, weight) =
            (first.checked_sub(1).into_iter().collect(), rounds.len() as f64 * of_round);
        Portion { body, rounds, after, weight }
    }));
    if parts > 1 {
        portions.push(Portion {
            body,
            rounds: 0..0,
            after: (first..first + parts).collect(),
            weight: 0.0,
        });
    }
}

/// Which portions have used which boxes of an array.
#[derive(Default)]
struct History {
    writers: RegionMap<usize>,
    readers: RegionMap<usize>,
}

impl History {
    fn record(&mut self, region: Region, writes: bool, portion: usize, after: &mut Vec<usize>) {
        if writes {
            let earlier = self.writers.cut(&region).into_iter().chain(self.readers.cut(&region));
            after.extend(earlier.map(|(_, other)| other));
            self.writers.push(region, portion);
        } else {
            after.extend(self.writers.overlapping(&region).map(|(_, other)| *other));
            self.readers.push(region, portion);
        }
    }
}

/// Roughly in proportion to the step's time.
fn weight(graph: &TaskGraph, step: &Step) -> f64 {
    let shapes = || step.operands.iter().map(Operand::shape);
    let count = |shape: &[usize]| shape.iter().map(|&len| len as f64).product::<f64>();
    let last = shapes().next_back().map_or(0.0, count);
    let row = shapes().next().and_then(<[_]>::last).map_or(1.0, |&len| len as f64);
    1000.0
        + match graph.kernels[step.kernel.index()] {
            Kernel::MatMul { .. } | Kernel::TriangularSolve { .. } => last * (2.0 + row / 8.0),
            Kernel::Lu { .. } => shapes().next().map_or(0.0, count) * (8.0 + row / 8.0),
            Kernel::SwapRows { .. } => row * shapes().next_back().map_or(0.0, |it| count(&it[1..])),
            Kernel::Sort { .. } | Kernel::Merge { .. } => 50.0 * last,
            Kernel::Gather | Kernel::GatherPiece(_) | Kernel::Pair => 4.0 * last,
            _ => shapes().map(count).fold(0.0, f64::max),
        }
}

/// Whether each round reads only such scratch as it has written, so that any core can run it.
fn keeps_no_scratch(graph: &TaskGraph, body: &Loop) -> bool {
    let mut written = RegionMap::default();
    body.steps.iter().all(|step| {
        let kernel = &graph.kernels[step.kernel.index()];
        let inputs = kernel.inputs(step.operands.len());
        step.operands.iter().enumerate().all(|(position, operand)| {
            let Some(bytes) = scratch_bytes(operand) else { return true };
            if position.checked_sub(inputs).is_some_and(|output| kernel.replaces(output)) {
                written.push(bytes, ());
                return true;
            }
            written.gaps(&bytes).is_empty()
        })
    })
}

/// From its first byte to its last, as a box with one axis.
fn scratch_bytes(operand: &Operand) -> Option<Region> {
    let Operand::Scratch { dtype, offset, shape, strides } = operand else { return None };
    let size = dtype.size() as isize;
    let moves = shape.iter().zip(strides).map(|(&len, &by)| (len as isize - 1) * by * size);
    let (low, high) = moves.fold((0, size), |(low, high), by| (low + by.min(0), high + by.max(0)));
    let span =
        partita_base::Span::new(offset.wrapping_add_signed(low), offset.wrapping_add_signed(high));
    (!shape.contains(&0)).then(|| Region::from_iter([span]))
}

#[cfg(test)]
mod tests {
    use partita_base::{ArrayType, DType, IndexMap, MapProgram, Span};
    use partita_ir::SourceId;

    use super::*;
    use crate::{Access, ArrayInfo, KernelId, Mode, Owner, Role, Work};

    const BLOCK: usize = 1 << 16;

    fn block(first: usize) -> Operand {
        let view =
            IndexMap::window(&Region::from_iter([Span::new(first * BLOCK, (first + 1) * BLOCK)]));
        Operand::Array { access: 0, view, advance: smallvec::smallvec![BLOCK as isize] }
    }

    fn scratch() -> Operand {
        let (shape, strides) = (smallvec::smallvec![BLOCK], smallvec::smallvec![1]);
        Operand::Scratch { dtype: DType::F64, offset: 0, shape, strides }
    }

    /// What each portion waits for, of loops of four rounds whose steps are copies.
    fn order(loops: &[&[[Operand; 2]]]) -> Vec<Vec<usize>> {
        order_of(Kernel::Map(MapProgram::copy(DType::F64, None)), loops)
    }

    /// The first operand of a step stands for all of the kernel's inputs.
    fn order_of(kernel: Kernel, loops: &[&[[Operand; 2]]]) -> Vec<Vec<usize>> {
        let inputs = kernel.inputs(3);
        let (ty, source) = (ArrayType::new(DType::F64, &[16 * BLOCK]), SourceId(0));
        let access =
            Access { array: ArrayId::new(0), region: Region::whole(&ty.shape), mode: Mode::Update };
        let graph = TaskGraph {
            arrays: vec![ArrayInfo { ty, role: Role::Temporary, source }],
            kernels: vec![kernel],
            ..TaskGraph::default()
        };
        let step = |it: &[Operand; 2]| Step {
            kernel: KernelId::new(0),
            operands: [vec![it[0].clone(); inputs], vec![it[1].clone()]].concat(),
            source,
        };
        let task = Task {
            accesses: vec![access],
            body: loops
                .iter()
                .map(|it| Loop { count: 4, steps: it.iter().map(step).collect() })
                .collect(),
            scratch_bytes: 8 * BLOCK,
            work: Work::default(),
            width: 4,
            operations: [].into(),
            source,
            owner: Owner::default(),
            ranks: None,
            message: None,
            exchange: None,
            on_device: None,
        };
        task.portions(&graph, 4).into_iter().map(|it| it.after).collect()
    }

    #[test]
    fn portions_wait_for_those_whose_boxes_they_meet() {
        assert_eq!(order(&[&[[block(0), block(4)]]]), [[]; 4]);
        let chain = [vec![], vec![0], vec![1], vec![2]];
        assert_eq!(order(&[&[[block(0), block(1)]]]), chain, "each reads what the last wrote");
        assert_eq!(order(&[&[[block(1), block(0)]]]), chain, "each writes what the last read");
        assert_eq!(
            order(&[&[[block(0), block(4)]], &[[block(4), block(8)]]])[4..],
            [[0], [1], [2], [3]]
        );
    }

    #[test]
    fn the_loops_of_a_panel_run_in_step_and_only_independent_rounds_are_cut() {
        let (free, chained) = ([[block(0), block(4)]], [[block(0), block(1)]]);
        let found =
            order_of(Kernel::Seats { first_row: 0, block: 1 }, &[&chained, &free, &chained]);
        assert_eq!(found, [vec![], vec![0], vec![0], vec![0], vec![0], vec![1, 2, 3, 4], vec![5]]);
    }

    #[test]
    fn a_task_that_keeps_values_in_scratch_stays_whole() {
        assert_eq!(order(&[&[[block(0), scratch()], [scratch(), block(4)]]]).len(), 4);
        assert_eq!(order(&[&[[scratch(), block(4)], [block(0), scratch()]]]).len(), 0);
        assert_eq!(order(&[&[[block(0), scratch()]], &[[scratch(), block(4)]]]).len(), 0);
    }
}
