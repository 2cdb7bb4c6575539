//! Proves that what a step writes overlaps none of its other operands, as kernels require.
//!
//! Buffers that one instruction uses share no bytes, which `races` shows. So two operands can
//! overlap only if both are views of one array, or both of the scratch.

use partita_base::{Kernel, Region, dense_strides};
use smallvec::SmallVec;

use super::operands::{Usage, usages};
use super::{Budget, CheckError};
use crate::{ArrayId, Operand, Step, Task, TaskGraph, TaskId};

/// A distance in bytes, and the most times that it can be taken.
type Move = (i128, i128);

/// The bytes that an operand reaches.
#[derive(PartialEq)]
struct Footprint {
    /// `None` for scratch.
    array: Option<ArrayId>,
    start: i128,
    element: i128,
    /// One for each axis that is longer than 1.
    axes: SmallVec<[Move; 4]>,
    /// How far it moves each round.
    advance: i128,
}

pub(super) fn check(graph: &TaskGraph) -> Result<(), CheckError> {
    let budget = &Budget::for_operands(graph);
    for (id, task) in graph.tasks.iter().enumerate() {
        let steps = task.body.iter().flat_map(|run| run.steps.iter().map(|step| (run.count, step)));
        for (index, (rounds, step)) in steps.enumerate().filter(|(_, (rounds, _))| *rounds > 0) {
            if let Some(operand) = overlapping(graph, task, step, rounds, budget)? {
                return Err(CheckError::BadOperand {
                    task: TaskId::new(id),
                    step: index,
                    operand,
                    line: graph.sources[step.source.index()].clone(),
                    problem: "is written, but overlaps another operand",
                });
            }
        }
    }
    Ok(())
}

/// A written operand that overlaps an earlier one. Those that are only read come first.
fn overlapping(
    graph: &TaskGraph,
    task: &Task,
    step: &Step,
    rounds: usize,
    budget: &Budget,
) -> Result<Option<usize>, CheckError> {
    let kernel = &graph.kernels[step.kernel.index()];
    let usages = usages(kernel, step.operands.len()).expect("the graph has been checked");
    let all = step.operands.iter().map(|it| footprint(graph, task, it, rounds));
    let all: SmallVec<[_; 4]> = all.collect();
    for (position, written) in all.iter().enumerate() {
        let Some(written) = written.as_ref().filter(|_| usages[position] != Usage::Read) else {
            continue;
        };
        budget.spend(position)?;
        let is_stored = matches!(kernel, Kernel::Map(_)) && usages[position] == Usage::Store;
        for (other, &usage) in all[..position].iter().zip(&usages) {
            let Some(other) = other.as_ref().filter(|other| other.array == written.array) else {
                continue;
            };
            let is_in_place = is_stored && usage == Usage::Read && other == written;
            if !is_in_place && meet(written, other, rounds, budget)? {
                return Ok(Some(position));
            }
        }
    }
    Ok(None)
}

/// `None` if the operand reaches no memory.
fn footprint(
    graph: &TaskGraph,
    task: &Task,
    operand: &Operand,
    rounds: usize,
) -> Option<Footprint> {
    let (array, element, start, shape, strides, advance) = match operand {
        Operand::Counter { .. } => return None,
        Operand::Scratch { dtype, offset, shape, strides } => {
            (None, dtype.size() as i128, *offset as i128, shape, strides.clone(), 0)
        }
        Operand::Array { view, .. } if view.shape.contains(&0) => return None,
        Operand::Array { access, view, advance } => {
            let array = task.accesses[*access as usize].array;
            let ty = &graph.arrays[array.index()].ty;
            let (dense, element) = (dense_strides(&ty.shape), ty.dtype.size() as i128);
            let (start, strides) = view.locate(&Region::whole(&ty.shape), &dense);
            let moves = advance.iter().zip(&dense).filter(|_| rounds > 1);
            let advance: i128 = moves.map(|(&by, &stride)| by as i128 * stride as i128).sum();
            (Some(array), element, start as i128 * element, &view.shape, strides, advance * element)
        }
    };
    let axes = strides.iter().zip(shape).filter(|(_, len)| **len > 1);
    let axes = axes.map(|(&stride, &len)| (stride as i128 * element, len as i128 - 1)).collect();
    (!shape.contains(&0)).then_some(Footprint { array, start, element, axes, advance })
}

/// Whether some element of each shares a byte, in any one round.
fn meet(a: &Footprint, b: &Footprint, rounds: usize, budget: &Budget) -> Result<bool, CheckError> {
    // The address in `a` less that in `b` is `least` plus any choice of forward moves.
    let backward = b.axes.iter().map(|&(stride, most)| (-stride, most));
    let drift = (a.advance - b.advance, rounds as i128 - 1);
    let (mut least, mut moves) = (a.start - b.start, SmallVec::<[Move; 8]>::new());
    for (stride, most) in a.axes.iter().copied().chain(backward).chain([drift]) {
        least += stride.min(0) * most;
        match moves.iter_mut().find(|known| known.0 == stride.abs()) {
            Some(known) => known.1 += most,
            None if stride != 0 => moves.push((stride.abs(), most)),
            None => {}
        }
    }
    moves.sort_unstable();
    reaches(&moves, 1 - a.element - least, b.element - 1 - least, budget)
}

/// Whether some choice of the ascending `moves` adds up to a number from `low` to `high`.
fn reaches(moves: &[Move], low: i128, high: i128, budget: &Budget) -> Result<bool, CheckError> {
    budget.spend(1 + moves.len())?;
    let Some((&(stride, most), shorter)) = moves.split_last() else {
        return Ok((low..=high).contains(&0));
    };
    let divisor = shorter.iter().fold(stride, |divisor, other| gcd(divisor, other.0));
    if high.div_euclid(divisor) * divisor < low {
        return Ok(false);
    }
    let rest: i128 = shorter.iter().map(|(stride, most)| stride * most).sum();
    let fewest = -(rest - low).div_euclid(stride);
    for times in fewest.max(0)..=high.div_euclid(stride).min(most) {
        if reaches(shorter, low - times * stride, high - times * stride, budget)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn gcd(mut a: i128, mut b: i128) -> i128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn bytes(footprint: &Footprint, round: i128) -> BTreeSet<i128> {
        let first = BTreeSet::from([footprint.start + round * footprint.advance]);
        let moves = footprint.axes.iter().copied().chain([(1, footprint.element - 1)]);
        moves.fold(first, |found, (stride, most)| {
            found.iter().flat_map(|at| (0..=most).map(move |times| at + times * stride)).collect()
        })
    }

    #[test]
    fn footprints_meet_exactly_when_they_share_a_byte() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut draw = || {
            let element = 1 << rng.u8(0..3);
            let (start, advance) = (rng.i128(0..40) * element, rng.i128(-6..7) * element);
            let axes = (0..rng.usize(0..4)).map(|_| (rng.i128(-12..13) * element, rng.i128(1..4)));
            Footprint { array: None, start, element, axes: axes.collect(), advance }
        };
        let mut met = 0;
        for rounds in (1..4).cycle().take(3000) {
            let (a, b) = (draw(), draw());
            let shares = (0..rounds).any(|round| !bytes(&a, round).is_disjoint(&bytes(&b, round)));
            let budget = Budget::for_operands(&TaskGraph::default());
            assert_eq!(meet(&a, &b, rounds as usize, &budget), Ok(shares));
            met += usize::from(shares);
        }
        assert!((300..2700).contains(&met));
    }
}
