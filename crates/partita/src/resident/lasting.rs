//! Which inputs and outputs of each stage devices should keep.

use partita_plan::Lasting;
use rustc_hash::FxHashSet;

use super::script::{Script, Step};

impl Script {
    /// `call` names the call's own inputs and outputs that are resident.
    pub(super) fn mark_lasting(&mut self, call: &Lasting) {
        let mut lasting = vec![Lasting::default(); self.stages.len()];
        self.mark(&self.steps, None, call, &mut lasting);
        for (stage, lasting) in self.stages.iter_mut().zip(lasting) {
            stage.lasting = lasting;
        }
    }

    /// `changed` has the slots that `steps` fill, if they are a loop's body.
    fn mark(
        &self,
        steps: &[Step],
        changed: Option<&FxHashSet<usize>>,
        call: &Lasting,
        all: &mut [Lasting],
    ) {
        for step in steps {
            match step {
                Step::Run(stage) => all[*stage] = self.lasting_in(*stage, steps, changed, call),
                Step::Loop { body, .. } => {
                    let mut changed = FxHashSet::default();
                    self.list_changed(body, &mut changed);
                    self.mark(body, Some(&changed), call, all);
                }
                Step::Assign(_) | Step::Free(_) => {}
            }
        }
    }

    fn lasting_in(
        &self,
        index: usize,
        steps: &[Step],
        changed: Option<&FxHashSet<usize>>,
        call: &Lasting,
    ) -> Lasting {
        let (stage, mut lasting) = (&self.stages[index], Lasting::default());
        let is_only_run = self.stages.len() == 1 && changed.is_none();
        for (input, slot) in stage.inputs.iter().enumerate() {
            let is_handle = call.inputs.contains(slot);
            if !self.slots[*slot].is_loaded && (is_handle || !is_only_run) {
                lasting.inputs.push(input);
                let is_settled = is_handle || changed.is_some_and(|it| !it.contains(slot));
                lasting.settled.extend(is_settled.then_some(input));
            }
        }
        let is_handle = |slot: usize| call.outputs.iter().any(|&at| self.results[at] == slot);
        let is_last = index == 0;
        let is_used =
            |&output: &usize| changed.is_some() || !is_last || is_handle(stage.outputs[output]);
        lasting.outputs.extend((0..stage.outputs.len()).filter(is_used));

        // Another stage between two runs of this one might need the host to have the state.
        if changed.is_some() && steps.iter().filter(runs).count() == 1 {
            let moves = steps.iter().flat_map(|step| match step {
                Step::Assign(moves) => &moves[..],
                _ => &[],
            });
            let position = |slots: &[usize], slot| slots.iter().position(|it| it == slot);
            let pairs = moves.filter_map(|(from, to)| {
                position(&stage.outputs, from).zip(position(&stage.inputs, to))
            });
            lasting.carried.extend(pairs);
        }
        lasting
    }

    fn list_changed(&self, steps: &[Step], slots: &mut FxHashSet<usize>) {
        for step in steps {
            match step {
                Step::Run(stage) => slots.extend(&self.stages[*stage].outputs),
                Step::Assign(moves) => {
                    slots.extend(moves.iter().filter(|(from, to)| from != to).map(|it| it.1));
                }
                Step::Loop { body, .. } => self.list_changed(body, slots),
                Step::Free(_) => {}
            }
        }
    }
}

fn runs(step: &&Step) -> bool {
    matches!(step, Step::Run(_) | Step::Loop { .. })
}
