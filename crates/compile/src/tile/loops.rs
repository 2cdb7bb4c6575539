//! Folds a row of blocks into loops, so that a task's size does not grow with its tile.

use partita_base::{IndexMap, Strides};
use partita_plan::{Loop, Operand, Step};

use super::block::Block;
use super::builder::{Body, operands_mut};

/// Appends loops that do what blocks `0..count` do.
///
/// With `is_linear`, the bounds of every box move linearly between seams, so a few blocks tell
/// where a run of alike blocks ends. Otherwise every block is looked at.
pub(super) fn append_row(
    body: &mut Body,
    count: usize,
    is_linear: bool,
    mut lower: impl FnMut(usize) -> Block,
) {
    let mut start = 0;
    while start < count {
        let mut first = lower(start);
        let mut rounds = 1;
        if start + 1 < count && set_advances(&mut first, &lower(start + 1)) {
            let mut continues = |round: usize| is_round(&first, round, &lower(start + round));
            let left = count - start;
            rounds = match is_linear {
                true => run_length(left, continues),
                false => (2..left).find(|&round| !continues(round)).unwrap_or(left),
            };
        }
        body.scratch_bytes = body.scratch_bytes.max(first.scratch_bytes);
        if !first.steps.is_empty() {
            body.loops.push(Loop { count: rounds, steps: first.steps });
        }
        start += rounds;
    }
}

/// A loop that makes only these rounds of `run`.
pub(super) fn rounds_of(run: &Loop, rounds: std::ops::Range<usize>) -> Loop {
    let mut part = [Loop { count: rounds.len(), steps: run.steps.clone() }];
    for operand in operands_mut(&mut part) {
        match operand {
            Operand::Array { view, advance, .. } => move_view(view, advance, rounds.start),
            Operand::Counter { start, advance } => *start += *advance * rounds.start as i64,
            Operand::Scratch { .. } => {}
        }
    }
    let [part] = part;
    part
}

fn move_view(view: &mut IndexMap, advance: &[isize], rounds: usize) {
    for (axis, step) in view.axes.iter_mut().zip(advance) {
        axis.start = axis.start.wrapping_add_signed(step * rounds as isize);
    }
}

/// The first round in `2..limit` that does not continue the run, or `limit`.
fn run_length(limit: usize, mut continues: impl FnMut(usize) -> bool) -> usize {
    let (mut good, mut bad) = (1, limit);
    // Most runs end at the last block or the one before it.
    let mut guesses = [limit - 1, limit - 2].into_iter();
    while good + 1 < bad {
        let round = guesses.next().unwrap_or((good + bad) / 2).clamp(good + 1, bad - 1);
        if continues(round) { good = round } else { bad = round }
    }
    bad
}

fn same_calls(a: &[Step], b: &[Step]) -> bool {
    a.len() == b.len()
        && a.iter()
            .zip(b)
            .all(|(a, b)| a.kernel == b.kernel && a.operands.len() == b.operands.len())
}

/// Makes `first` advance towards `second` each round, if they differ only in position.
fn set_advances(first: &mut Block, second: &Block) -> bool {
    if !same_calls(&first.steps, &second.steps) {
        return false;
    }
    let mut moving = Block { steps: first.steps.clone(), sides: first.sides.clone(), ..*first };
    let operands = moving.steps.iter_mut().flat_map(|step| &mut step.operands);
    for pair in operands.zip(second.steps.iter().flat_map(|step| &step.operands)) {
        match pair {
            (Operand::Array { view, advance, .. }, Operand::Array { view: next, .. }) => {
                let moves = view.axes.iter().zip(&next.axes);
                *advance = moves.map(|(a, b)| b.start as isize - a.start as isize).collect();
                if advance.iter().all(|&step| step == 0) {
                    *advance = Strides::new();
                }
            }
            (Operand::Counter { start, advance }, Operand::Counter { start: next, .. }) => {
                *advance = next - *start;
            }
            _ => {}
        }
    }
    let matches = is_round(&moving, 1, second);
    if matches {
        *first = moving;
    }
    matches
}

/// Whether `block` is what `first` does in the given round.
fn is_round(first: &Block, round: usize, block: &Block) -> bool {
    let same = |pair: (&Operand, &Operand)| match pair {
        (
            Operand::Array { access, view, advance },
            Operand::Array { access: other, view: actual, .. },
        ) => {
            let mut moved = view.clone();
            move_view(&mut moved, advance, round);
            access == other && moved == *actual
        }
        (Operand::Counter { start, advance }, Operand::Counter { start: actual, .. }) => {
            start + advance * round as i64 == *actual
        }
        (a, b) => a == b,
    };
    let steps = || first.steps.iter().zip(&block.steps);
    first.sides == block.sides
        && same_calls(&first.steps, &block.steps)
        && steps().all(|(a, b)| a.operands.iter().zip(&b.operands).all(same))
}
