//! A script as a bundle holds it: flat, so that reading does not recurse, and checked when read.

use std::sync::Arc;

use partita_base::{ArrayType, DType};
use partita_compile::Files;
use partita_ir::Source;
use partita_plan::{ArrayId, Outputs, Plan, Role, Topology};
use serde::{Deserialize, Serialize};

use super::script::{Script, Slot, Stage, Step};
use crate::function::Planned;

const DEEPEST_LOOP: usize = 200;

#[derive(Serialize, Deserialize)]
enum Mark {
    Run(usize),
    Assign(Vec<(usize, usize)>),
    Free(Vec<usize>),
    Enter { control: usize, source: Source },
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredScript {
    slots: Vec<Slot>,
    /// Each stage's input slots, output slots and kept bytes.
    stages: Vec<(Vec<usize>, Vec<usize>, Vec<usize>)>,
    marks: Vec<Mark>,
    results: Vec<usize>,
}

fn require(holds: bool, fault: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(fault) }
}

fn types<'a>(plan: &'a Plan, arrays: &'a [ArrayId]) -> impl Iterator<Item = &'a ArrayType> {
    arrays.iter().map(|array| &plan.graph.arrays[array.index()].ty)
}

/// The type of each file that a plan saves.
pub(crate) fn saved_types(plan: &Plan) -> impl Iterator<Item = &ArrayType> {
    let saved = plan.graph.arrays.iter().filter(|array| matches!(array.role, Role::Saved(_)));
    saved.map(|array| &array.ty)
}

fn flatten(steps: &[Step], marks: &mut Vec<Mark>) {
    for step in steps {
        match step {
            Step::Run(stage) => marks.push(Mark::Run(*stage)),
            Step::Assign(moves) => marks.push(Mark::Assign(moves.clone())),
            Step::Free(slots) => marks.push(Mark::Free(slots.clone())),
            Step::Loop { control, body, source } => {
                marks.push(Mark::Enter { control: *control, source: source.clone() });
                flatten(body, marks);
                marks.push(Mark::Leave);
            }
        }
    }
}

impl StoredScript {
    pub(crate) fn of(script: &Script) -> StoredScript {
        let stage = |it: &Stage| (it.inputs.clone(), it.outputs.clone(), it.kept.clone());
        let (slots, results, mut marks) =
            (script.slots.clone(), script.results.clone(), Vec::new());
        flatten(&script.steps, &mut marks);
        StoredScript { slots, stages: script.stages.iter().map(stage).collect(), marks, results }
    }

    /// The script of a call that is one plan.
    pub(crate) fn around(planned: &Planned) -> StoredScript {
        let plan = planned.compiled.plan();
        let inputs = types(plan, &plan.graph.inputs).enumerate().map(|(input, ty)| Slot {
            ty: ty.clone(),
            place: plan.boundary.start(input),
            is_loaded: planned.loaded.contains(&input),
        });
        let outputs = types(plan, &plan.graph.outputs).zip(&plan.boundary.outputs);
        let outputs = outputs.map(|(ty, &place)| Slot { ty: ty.clone(), place, is_loaded: false });
        let (slots, first): (Vec<_>, _) =
            (inputs.chain(outputs).collect(), plan.graph.inputs.len());
        let results: Vec<_> = (first..slots.len()).collect();
        let stage = ((0..first).collect(), results.clone(), vec![0; plan.programs.len()]);
        StoredScript { slots, stages: vec![stage], marks: vec![Mark::Run(0)], results }
    }

    /// The slots of a call's first `inputs`, and of its results, as far as they exist.
    pub(crate) fn ends(&self, inputs: usize) -> impl Iterator<Item = &Slot> {
        let results = self.results.iter().filter_map(|&slot| self.slots.get(slot));
        self.slots.iter().take(inputs).chain(results)
    }

    pub(crate) fn results(&self) -> usize {
        self.results.len()
    }

    /// Proves that every stage and loop finds what it expects, whatever number of rounds run.
    pub(crate) fn check(
        self,
        inputs: usize,
        plans: &[Arc<Planned>],
    ) -> Result<Script, &'static str> {
        let StoredScript { slots, stages, marks, results } = self;
        require(!plans.is_empty() && plans.len() == stages.len(), "a stage lacks a plan")?;
        require(inputs <= slots.len(), "an input lacks a type")?;
        for (index, Slot { ty, is_loaded, .. }) in slots.iter().enumerate() {
            let mut lengths = ty.shape.iter().map(|&length| length.max(1));
            let bytes = lengths.try_fold(ty.dtype.size(), usize::checked_mul);
            require(bytes.is_some_and(|it| isize::try_from(it).is_ok()), "an array is too large")?;
            require(index < inputs || !is_loaded, "a file is no input")?;
        }
        let topology = widest_topology(plans);
        let stage = |((inputs, outputs, kept), planned): (_, &Arc<Planned>)| {
            let saved = saved_types(planned.compiled.plan()).count();
            let files = Files { loaded: planned.loaded.clone(), saved };
            Stage { kept, ..Stage::new(inputs, outputs, files) }
        };
        let stages = stages.into_iter().zip(plans).map(stage).collect();
        let ranks = topology.ranks.len();
        let mut script = Script { slots, stages, steps: Vec::new(), results, ranks };
        for (index, (stage, planned)) in script.stages.iter().zip(plans).enumerate() {
            let plan = planned.compiled.plan();
            require(is_part_of(&plan.topology, topology), "its stages are for different clusters")?;
            require(index == 0 || stage.files.saved == 0, "an early stage saves files")?;
            require(suits(&script, stage, plan), "a stage does not suit its plan")?;
        }
        script.steps = nest(&mut script, inputs, marks)?;
        Ok(script)
    }
}

fn suits(script: &Script, stage: &Stage, plan: &Plan) -> bool {
    let slot = |&slot: &usize| script.slots.get(slot);
    let are_typed = |slots: &[usize], arrays| {
        slots.iter().map(|it| Some(&slot(it)?.ty)).eq(types(plan, arrays).map(Some))
    };
    let is_placed = |(input, &slot): (usize, &usize)| {
        let Slot { place, is_loaded, .. } = script.slots[slot];
        place == plan.boundary.start(input) && is_loaded == stage.files.loaded.contains(&input)
    };
    let places = stage.outputs.iter().map(|&slot| &script.slots[slot].place);
    are_typed(&stage.inputs, &plan.graph.inputs)
        && are_typed(&stage.outputs, &plan.graph.outputs)
        && stage.inputs.iter().enumerate().all(is_placed)
        && places.eq(&plan.boundary.outputs)
        && stage.kept.len() == script.ranks
        && stage.kept.iter().all(|&bytes| isize::try_from(bytes).is_ok())
}

/// Which slots surely hold an array. A loop may run no round, so what it fills counts only in it.
struct Filled {
    inputs: usize,
    /// For each slot that does, how many loops were open when it was filled.
    depths: Vec<Option<usize>>,
    /// What was filled outside all loops, and in each open one.
    levels: Vec<Vec<usize>>,
}

impl Filled {
    fn read(&self, slot: usize) -> Result<(), &'static str> {
        require(
            self.depths.get(slot).is_some_and(Option::is_some),
            "it uses an array that it lacks",
        )
    }

    fn fill(&mut self, slot: usize) -> Result<(), &'static str> {
        require((self.inputs..self.depths.len()).contains(&slot), "it fills no place of its own")?;
        let depth = self.levels.len() - 1;
        if *self.depths[slot].get_or_insert(depth) == depth {
            self.levels[depth].push(slot);
        }
        Ok(())
    }

    fn free(&mut self, slot: usize) -> Result<(), &'static str> {
        let depth = self.depths.get_mut(slot).ok_or("it frees an unknown array")?.take();
        let is_own = depth.is_none_or(|depth| depth + 1 == self.levels.len());
        require(is_own, "a loop frees an array that its next round needs")
    }

    fn leave(&mut self) {
        self.levels.pop().into_iter().flatten().for_each(|slot| self.depths[slot] = None);
    }
}

/// The steps of `marks`. It also notes which loop each stage is in.
fn nest(script: &mut Script, inputs: usize, marks: Vec<Mark>) -> Result<Vec<Step>, &'static str> {
    let Script { slots, stages, results, .. } = script;
    let depths = (0..slots.len()).map(|slot| (slot < inputs).then_some(0)).collect();
    let mut filled = Filled { inputs, depths, levels: vec![Vec::new()] };
    let (mut steps, mut open) = (Vec::new(), Vec::<(Vec<Step>, usize, Source)>::new());
    let mut has_run = vec![false; stages.len()];
    for mark in marks {
        match mark {
            Mark::Run(index) => {
                let stage = stages.get_mut(index).ok_or("it runs an unknown stage")?;
                require(!std::mem::replace(&mut has_run[index], true), "it lists a stage twice")?;
                require(open.is_empty() || stage.files.saved == 0, "a loop saves files")?;
                stage.within = open.last().map(|(_, _, source)| source.clone());
                stage.inputs.iter().try_for_each(|&slot| filled.read(slot))?;
                stage.outputs.iter().try_for_each(|&slot| filled.fill(slot))?;
                steps.push(Step::Run(index));
            }
            Mark::Assign(moves) => {
                moves.iter().try_for_each(|&(from, _)| filled.read(from))?;
                for &(from, to) in &moves {
                    filled.fill(to)?;
                    require(
                        slots[from] == slots[to],
                        "it moves an array to another kind of place",
                    )?;
                }
                steps.push(Step::Assign(moves));
            }
            Mark::Free(freed) => {
                freed.iter().try_for_each(|&slot| filled.free(slot))?;
                steps.push(Step::Free(freed));
            }
            Mark::Enter { control, source } => {
                require(open.len() < DEEPEST_LOOP, "its loops are nested more than 200 deep")?;
                filled.read(control)?;
                let Slot { ty, place, is_loaded } = &slots[control];
                let is_control = matches!(ty.dtype, DType::Bool | DType::I64) && ty.elements() == 1;
                require(is_control && *place == Outputs::All && !is_loaded, "a loop has no count")?;
                open.push((std::mem::take(&mut steps), control, source));
                filled.levels.push(Vec::new());
            }
            Mark::Leave => {
                let (outer, control, source) = open.pop().ok_or("a loop does not begin")?;
                let body = std::mem::replace(&mut steps, outer);
                steps.push(Step::Loop { control, body, source });
                filled.leave();
            }
        }
    }
    require(open.is_empty(), "a loop does not end")?;
    require(!has_run.contains(&false), "it leaves a stage out")?;
    results.iter().try_for_each(|&slot| filled.read(slot))?;
    require(results.iter().all(|&slot| !slots[slot].is_loaded), "a result is a file")?;
    Ok(steps)
}

/// The cluster that the stages need. Under a budget, some may use fewer cores than others.
pub(crate) fn widest_topology(plans: &[Arc<Planned>]) -> &Topology {
    let cores = |topology: &&Topology| topology.ranks.iter().map(|rank| rank.cores).max();
    let topologies = plans.iter().map(|planned| &planned.compiled.plan().topology);
    topologies.max_by_key(cores).expect("a script has a stage")
}

/// Whether `part` is `whole`, but for cores that it leaves out.
fn is_part_of(part: &Topology, whole: &Topology) -> bool {
    let mut narrowed = whole.clone();
    for (rank, used) in narrowed.ranks.iter_mut().zip(&part.ranks) {
        rank.cores = rank.cores.min(used.cores);
    }
    narrowed == *part
}
