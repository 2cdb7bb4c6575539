//! Lists a rank's instructions by rules, before its buffers have addresses.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use partita_plan::{Action, InstructionId, TaskGraph};

use super::draft::Draft;
use crate::order::{Comparison, Listing, Rule, RuleError};

/// Reorders `draft`, whose instructions have these `edges`.
pub(super) fn reorder(
    graph: &TaskGraph,
    rank: usize,
    draft: &mut Draft,
    edges: &[Vec<InstructionId>],
    rules: &[Rule],
) -> Result<(), RuleError> {
    let steps = draft.steps.iter().zip(edges).map(|(step, after)| (&step.action, &after[..]));
    let listing = Arc::new(Listing::new(graph, rank, &draft.buffers, &steps.collect::<Vec<_>>()));
    let built_in = [Rule::start_early_wait_late(), Rule::lower_tag_first(), Rule::planned()];
    let comparisons = rules.iter().chain(&built_in).map(|rule| rule.prepare(&listing));
    let judge =
        Judge { comparisons: comparisons.collect::<Result<_, _>>()?, error: OnceCell::new() };
    let places = places(edges, &judge);
    if let Some(error) = judge.error.into_inner() {
        return Err(error);
    }

    let mut steps: Vec<_> = places.iter().zip(std::mem::take(&mut draft.steps)).collect();
    steps.sort_unstable_by_key(|&(place, _)| place);
    draft.steps = steps.into_iter().map(|(_, step)| step).collect();
    for step in &mut draft.steps {
        if let Action::Wait(start) = &mut step.action {
            *start = places[start.index()];
        }
    }
    for touch in &mut draft.touches {
        (touch.first, touch.last) = (places[touch.first.index()], places[touch.last.index()]);
    }
    draft.touches.sort_by_key(|touch| touch.first);
    Ok(())
}

/// The new place of each instruction.
fn places(edges: &[Vec<InstructionId>], judge: &Judge) -> Vec<InstructionId> {
    let mut followers = vec![Vec::new(); edges.len()];
    for (position, after) in edges.iter().enumerate() {
        after.iter().for_each(|earlier| followers[earlier.index()].push(position));
    }
    let mut awaited: Vec<usize> = edges.iter().map(Vec::len).collect();
    let free = (0..edges.len()).filter(|&position| awaited[position] == 0);
    let mut ready: BinaryHeap<_> = free.map(|position| Ready { position, judge }).collect();
    let mut places = vec![InstructionId(0); edges.len()];
    for place in 0..edges.len() {
        let Ready { position, .. } = ready.pop().expect("edges point backwards");
        places[position] = InstructionId::new(place);
        for &follower in &followers[position] {
            awaited[follower] -= 1;
            if awaited[follower] == 0 {
                ready.push(Ready { position: follower, judge });
            }
        }
    }
    places
}

struct Judge {
    comparisons: Vec<Comparison>,
    /// Once a rule has failed, none is asked again.
    error: OnceCell<RuleError>,
}

/// The greatest is listed next. Rules that contradict themselves still give a valid order.
struct Ready<'a> {
    position: usize,
    judge: &'a Judge,
}

impl Ord for Ready<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let Judge { comparisons, error } = self.judge;
        for compare in comparisons.iter().take_while(|_| error.get().is_none()) {
            match compare(other.position, self.position) {
                Ok(Ordering::Equal) => {}
                Ok(decided) => return decided,
                Err(failure) => drop(error.set(failure)),
            }
        }
        Ordering::Equal
    }
}

impl PartialOrd for Ready<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ready<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ready<'_> {}
