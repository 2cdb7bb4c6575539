//! Large arrays that stay pending across a flush, because they follow from little data.

use pyo3::prelude::*;

use super::ndarray::{Array, copy_as};
use super::tape::{Origin, Step, Tape};

/// A recipe's inputs take at most this fraction of its result, and are copied.
const INPUT_SHARE: usize = 16;
/// With this limit a recipe cannot grow from round to round.
const MOST_STEPS: usize = 64;
/// An array that has been computed this often is kept, unless it is vast.
const MOST_RECOMPUTED: u32 = 2;

/// The steps that make one pending array, on a tape of their own.
pub(super) struct Recipe {
    pub tape: Tape,
    pub result: usize,
}

impl Tape {
    /// The steps that lead to a result, in order, if they are few, only read, and need little.
    pub(super) fn steps_of_recipe(&self, result: usize, vast: usize) -> Option<Vec<usize>> {
        let Origin::Result { recomputed } = self.roots[result].origin else { return None };
        let bytes = self.roots[result].frame.bytes();
        let (mut needed, mut steps) = (vec![result], Vec::new());
        for (at, step) in self.steps.iter().enumerate().rev() {
            if step.results.clone().any(|root| needed.contains(&root)) {
                let is_cheap = step.outcome.saving > 0.3 * step.outcome.work;
                if steps.len() == MOST_STEPS || step.outcome.is_urgent || !is_cheap {
                    return None;
                }
                steps.insert(0, at);
                needed.extend(step.accesses().map(|access| access.root));
            }
        }
        needed.sort_unstable();
        needed.dedup();
        let roots = || needed.iter().map(|&root| &self.roots[root]);
        let copied: usize = roots().filter(|it| !it.is_result()).map(|it| it.frame.bytes()).sum();
        let is_worth =
            copied <= bytes / INPUT_SHARE && (recomputed < MOST_RECOMPUTED || bytes >= vast);
        (is_worth
            && !roots().any(|root| root.is_written || root.is_spread() || root.mask.is_some()))
        .then_some(steps)
    }

    /// Takes a pending array off this tape, with copies of the steps and the inputs that make it.
    pub(super) fn take_recipe(
        &mut self,
        py: Python<'_>,
        result: usize,
        steps: &[usize],
    ) -> PyResult<Recipe> {
        let mut tape = Tape::default();
        let mut renamed = vec![usize::MAX; self.roots.len()];
        for step in steps.iter().map(|&at| &self.steps[at]) {
            for at in step.accesses().map(|access| access.root) {
                if let (usize::MAX, Some(input)) = (renamed[at], &self.roots[at].array) {
                    let frame = &self.roots[at].frame;
                    let input = Array::known(py, input).view(0, frame, false)?;
                    let copy = copy_as(Array(input.as_borrowed()), frame)?;
                    renamed[at] = tape
                        .enter_if_it_can_hold(Array(copy.as_borrowed()), frame)
                        .expect("a copy shares nothing");
                }
            }
            let first = tape.roots.len();
            for at in step.results.clone() {
                let array = self.roots[at].array.as_ref().filter(|_| at == result);
                let array = array.map(|array| array.bind(py).clone());
                let origin = Origin::Result { recomputed: 0 };
                renamed[at] = tape.add_root(array, self.roots[at].frame.clone(), origin);
            }
            let mut copy = Step {
                outcome: step.outcome.clone(),
                tokens: step.tokens.iter().map(|token| token.clone_ref(py)).collect(),
                signature: step.signature,
                results: first..tape.roots.len(),
                site: step.site.clone_ref(py),
            };
            copy.accesses_mut().for_each(|access| access.root = renamed[access.root]);
            tape.steps.push(copy);
        }
        let is_used = self.steps.iter().flat_map(Step::accesses).any(|it| it.root == result);
        let (old, new) = (&mut self.roots[result], &mut tape.roots[renamed[result]]);
        if let Origin::Result { recomputed } = old.origin {
            new.origin = Origin::Result { recomputed: recomputed + u32::from(is_used) };
        }
        new.dropped = std::mem::take(&mut old.dropped);
        (new.views, old.array) = (std::mem::take(&mut old.views), None);
        self.index_roots();
        Ok(Recipe { tape, result: renamed[result] })
    }

    /// Drops the steps that nothing needs, which a recipe that was taken leaves behind.
    pub(super) fn drop_unneeded(&mut self) {
        let mut needed: Vec<_> = self.roots.iter().map(|root| root.array.is_some()).collect();
        self.steps.reverse();
        self.steps.retain(|step| {
            let acts = step.outcome.is_urgent || !step.outcome.written.is_empty();
            let is_needed = acts || step.results.clone().any(|root| needed[root]);
            step.accesses().for_each(|access| needed[access.root] |= is_needed);
            is_needed
        });
        self.steps.reverse();
    }
}
