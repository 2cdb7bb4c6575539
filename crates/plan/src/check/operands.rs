//! Checks that an operand stays inside the memory that its task has, in every round of its loop.

use partita_base::{DType, IndexMap, Kernel, Span, dense_strides};
use smallvec::SmallVec;

use super::MAX_BYTES;
use super::graph::{is_addressable, require};
use crate::{Access, ArrayInfo, Operand, Task, TaskGraph};

const REPEATS: &str = "is written, but reaches some element more than once";
const TOO_LARGE: &str = "is too large to address";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    Read,
    Store,
    /// Combined with what is there, so that reaching an element twice has a meaning.
    Fold,
}

/// What `kernel` does with each operand, unless it cannot have that many.
pub(super) fn usages(kernel: &Kernel, operands: usize) -> Option<SmallVec<[Usage; 16]>> {
    let inputs = kernel.inputs(operands);
    let outputs = operands.checked_sub(inputs)?;
    let mut usages = SmallVec::from_elem(Usage::Read, inputs);
    usages.resize(operands, Usage::Store);
    if let Kernel::Map(program) = kernel {
        if program.outputs.len() != outputs {
            return None;
        }
        for (usage, output) in usages[inputs..].iter_mut().zip(&program.outputs) {
            if output.fold.is_some() {
                *usage = Usage::Fold;
            }
        }
    }
    Some(usages)
}

pub(super) fn check(
    graph: &TaskGraph,
    task: &Task,
    operand: &Operand,
    usage: Usage,
    rounds: usize,
) -> Result<(), &'static str> {
    let last_round = rounds.saturating_sub(1) as i128;
    match operand {
        Operand::Array { access, view, advance } => {
            let access = task.accesses.get(*access as usize).ok_or("names an unknown access")?;
            let may_write = access.mode.writes();
            require(usage == Usage::Read || may_write, "is written through a read-only access")?;
            check_view(&graph.arrays[access.array.index()], access, view, advance, last_round)?;
            require(usage != Usage::Store || view.is_injective(), REPEATS)
        }
        Operand::Scratch { dtype, offset, shape, strides } => {
            check_scratch(task.scratch_bytes, *dtype, *offset, shape, strides)?;
            require(usage != Usage::Store || is_injective(shape, strides), REPEATS)
        }
        Operand::Counter { start, advance } => {
            require(usage == Usage::Read, "is a counter, but is written")?;
            let last = i128::from(*start).saturating_add(i128::from(*advance) * last_round);
            require(i64::try_from(last).is_ok(), "is a counter that overflows")
        }
    }
}

/// The lowest and highest sums of one multiple of each step, from 0 to its count.
fn extremes(moves: impl IntoIterator<Item = (isize, i128)>) -> (i128, i128) {
    moves.into_iter().fold((0, 0), |(low, high): (i128, i128), (step, count)| {
        let distance = step as i128 * count;
        (low.saturating_add(distance.min(0)), high.saturating_add(distance.max(0)))
    })
}

fn check_view(
    array: &ArrayInfo,
    access: &Access,
    view: &IndexMap,
    advance: &[isize],
    last_round: i128,
) -> Result<(), &'static str> {
    let axes = access.region.len();
    let has_axes = view.axes.len() == axes && (advance.is_empty() || advance.len() == axes);
    require(has_axes, "does not have its array's number of axes")?;
    require(is_addressable(&view.shape, array.ty.dtype), TOO_LARGE)?;
    let is_empty = view.shape.contains(&0);
    let strides = dense_strides(&array.ty.shape);
    // Addresses are worked out even for empty views and for advances that no round uses.
    let mut reach: i128 = 0;
    for (index, axis) in view.axes.iter().enumerate() {
        let len = axis.view_axis().map_or(Some(&1), |from| view.shape.get(from));
        let last = len.ok_or("follows an axis that it lacks")?.saturating_sub(1) as i128;
        let advance = advance.get(index).copied().unwrap_or(0);
        let (low, high) = extremes([(axis.step, last), (advance, last_round)]);
        let start = axis.start as i128;
        let Span { start: from, end: until } = access.region[index];
        let is_inside =
            start.saturating_add(low) >= from as i128 && start.saturating_add(high) < until as i128;
        require(is_empty || is_inside, "leaves its access")?;
        let distance = high.saturating_sub(low).saturating_add(start + (advance as i128).abs());
        reach = reach.saturating_add(distance.saturating_mul(strides[index] as i128));
    }
    require(reach <= (MAX_BYTES / array.ty.dtype.size()) as i128, TOO_LARGE)
}

fn check_scratch(
    available: usize,
    dtype: DType,
    offset: usize,
    shape: &[usize],
    strides: &[isize],
) -> Result<(), &'static str> {
    require(shape.len() == strides.len(), "does not have one stride for each axis")?;
    let size = dtype.size();
    let has_small_strides = strides.iter().all(|stride| stride.unsigned_abs() <= MAX_BYTES / size);
    require(is_addressable(shape, dtype) && has_small_strides, TOO_LARGE)?;
    require(offset.is_multiple_of(dtype.real().size()), "is not aligned")?;
    if shape.contains(&0) {
        return require(offset <= available, "leaves the task's scratch");
    }
    let moves = strides.iter().zip(shape).map(|(&stride, &len)| (stride, len as i128 - 1));
    let (low, high) = extremes(moves);
    let byte = |element: i128| element.saturating_mul(size as i128).saturating_add(offset as i128);
    let is_inside = byte(low) >= 0 && byte(high.saturating_add(1)) <= available as i128;
    require(is_inside, "leaves the task's scratch")
}

/// Whether each stride steps over all that the smaller ones reach. The view is within bounds.
fn is_injective(shape: &[usize], strides: &[isize]) -> bool {
    if shape.contains(&0) {
        return true;
    }
    let axes = strides.iter().map(|stride| stride.unsigned_abs()).zip(shape.iter().copied());
    let mut axes: SmallVec<[(usize, usize); 4]> = axes.filter(|&(_, len)| len > 1).collect();
    axes.sort_unstable();
    let extend = |reach, (stride, len)| (stride > reach).then(|| reach + stride * (len - 1));
    axes.into_iter().try_fold(0_usize, extend).is_some()
}
