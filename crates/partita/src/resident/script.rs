//! A call as stages without loops, which pass arrays to each other through numbered slots.

use partita_base::ArrayType;
use partita_compile::Files;
use partita_ir::Source;
use partita_plan::{Boundary, Lasting, Outputs, piece};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub ty: ArrayType,
    pub place: Outputs,
    /// Whether it is an input that lies in a file, which each stage reads for itself.
    pub is_loaded: bool,
}

pub(crate) struct Stage {
    /// The slot of each of its graph's inputs and outputs.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The graph's inputs that lie in files, and how many more outputs it has that go to files.
    pub files: Files,
    /// For each rank, the bytes that earlier stages made and that are kept while this one runs.
    pub kept: Vec<usize>,
    /// The line of the innermost loop around it.
    pub within: Option<Source>,
    pub lasting: Lasting,
}

impl Stage {
    pub(crate) fn new(inputs: Vec<usize>, outputs: Vec<usize>, files: Files) -> Stage {
        Stage {
            inputs,
            outputs,
            files,
            kept: Vec::new(),
            within: None,
            lasting: Lasting::default(),
        }
    }

    /// The most that any rank keeps.
    pub(crate) fn most_kept(&self) -> usize {
        self.kept.iter().copied().max().unwrap_or(0)
    }
}

pub(crate) enum Step {
    Run(usize),
    /// All at once, gives the second slot of each pair the array of the first. Nothing is copied.
    Assign(Vec<(usize, usize)>),
    Free(Vec<usize>),
    /// Repeats as often as an integer `control` says at the start, or while a bool one is true.
    Loop {
        control: usize,
        body: Vec<Step>,
        source: Source,
    },
}

pub(crate) struct Script {
    /// The call's inputs come first.
    pub slots: Vec<Slot>,
    /// The last to run comes first. There is at least one.
    pub stages: Vec<Stage>,
    pub steps: Vec<Step>,
    /// The slot of each of the call's outputs.
    pub results: Vec<usize>,
    pub ranks: usize,
}

impl Script {
    /// Adds the steps that free each slot after its last use.
    pub(crate) fn new(
        slots: Vec<Slot>,
        stages: Vec<Stage>,
        steps: Vec<Step>,
        results: Vec<usize>,
        ranks: usize,
    ) -> Script {
        let lasting = results.iter().copied().collect();
        let mut script = Script { slots, stages, steps: Vec::new(), results, ranks };
        script.steps = script.with_frees(steps, &lasting, Vec::new(), None);
        script
    }

    pub(crate) fn boundary(&self, stage: &Stage) -> Boundary {
        let place = |&slot: &usize| self.slots[slot].place;
        let inputs = || stage.inputs.iter().map(place);
        let spread = inputs().enumerate().filter(|&(_, place)| place == Outputs::Spread);
        Boundary {
            replicated: inputs().map(|place| place == Outputs::All).collect(),
            placed: spread.collect(),
            outputs: stage.outputs.iter().map(place).collect(),
            lasting: stage.lasting.clone(),
        }
    }

    /// `steps` with frees for the slots that they fill, but for the `lasting` ones. `live` are
    /// those that outer steps have filled.
    fn with_frees(
        &mut self,
        steps: Vec<Step>,
        lasting: &FxHashSet<usize>,
        mut live: Vec<usize>,
        within: Option<&Source>,
    ) -> Vec<Step> {
        let mut used_later = lasting.clone();
        used_later.extend(&live);
        let last_uses = steps.iter().rev().map(|step| {
            let mut used = Vec::new();
            self.list_slots(step, &mut used);
            used.into_iter().filter(|&slot| used_later.insert(slot)).collect::<FxHashSet<_>>()
        });
        let last_uses: Vec<_> = last_uses.collect();
        let mut result = Vec::new();
        for (mut step, last_uses) in steps.into_iter().zip(last_uses.into_iter().rev()) {
            match &mut step {
                Step::Run(stage) => {
                    let bytes = |rank| live.iter().map(|&slot| self.bytes(slot, rank)).sum();
                    self.stages[*stage].kept = (0..self.ranks).map(bytes).collect();
                    self.stages[*stage].within = within.cloned();
                    live.extend(&self.stages[*stage].outputs);
                }
                Step::Assign(moves) => {
                    let new: Vec<_> = moves.iter().filter(|(_, to)| !live.contains(to)).collect();
                    live.extend(new.into_iter().map(|(_, to)| to));
                }
                Step::Loop { body, source, .. } => {
                    let steps = std::mem::take(body);
                    *body = self.with_frees(steps, lasting, live.clone(), Some(source));
                }
                Step::Free(_) => {}
            }
            result.push(step);
            let freed: Vec<_> = live.extract_if(.., |slot| last_uses.contains(slot)).collect();
            result.extend((!freed.is_empty()).then_some(Step::Free(freed)));
        }
        result
    }

    /// Appends every slot that `step` reads or fills.
    fn list_slots(&self, step: &Step, slots: &mut Vec<usize>) {
        match step {
            Step::Run(stage) => {
                slots.extend(self.stages[*stage].inputs.iter().chain(&self.stages[*stage].outputs));
            }
            Step::Assign(moves) => slots.extend(moves.iter().flat_map(|&(from, to)| [from, to])),
            Step::Loop { control, body, .. } => {
                slots.push(*control);
                body.iter().for_each(|step| self.list_slots(step, slots));
            }
            Step::Free(_) => {}
        }
    }

    fn bytes(&self, slot: usize, rank: usize) -> usize {
        let Slot { ty, place, .. } = &self.slots[slot];
        match place {
            Outputs::Spread => piece(ty, rank, self.ranks).elements() * ty.dtype.size(),
            place if place.includes(rank) => ty.bytes(),
            _ => 0,
        }
    }
}
