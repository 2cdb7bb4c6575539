//! Proves that every statement of a script finds what it expects, whichever way a call goes.

use std::sync::Arc;

use partita_base::DType;

use super::flow::filled_at;
use super::{Flow, Script, Statement, Variable};
use crate::check::{is_addressable, require};
use crate::{CheckError, Checked, Location, Plan, Role, Topology};

/// A script and its plans, which passed [`check_script`]. Nothing else can make one.
#[derive(Clone, Debug)]
pub struct CheckedScript {
    script: Script,
    plans: Vec<Arc<Checked>>,
    flow: Flow,
    freed: Vec<Vec<usize>>,
    kept: Vec<Vec<usize>>,
}

impl CheckedScript {
    pub fn script(&self) -> &Script {
        &self.script
    }

    /// One for each stage.
    pub fn plans(&self) -> &[Arc<Checked>] {
        &self.plans
    }

    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// The variables whose arrays are no longer needed once `line` is reached.
    pub fn freed(&self, line: usize) -> &[usize] {
        &self.freed[line]
    }

    /// For each rank, the bytes that earlier stages made and that are kept while `stage` runs.
    pub fn kept(&self, stage: usize) -> &[usize] {
        &self.kept[stage]
    }

    /// The cluster that the stages need. Under a budget, some may use fewer cores than others.
    pub fn topology(&self) -> &Topology {
        widest(&self.plans)
    }

    pub fn ranks(&self) -> usize {
        self.kept[0].len()
    }

    /// The most bytes that each rank allocates in a call.
    pub fn peak_memory(&self) -> Vec<usize> {
        let peak = |rank: usize| {
            let stages = self.plans.iter().zip(&self.kept);
            stages.map(|(plan, kept)| plan.peak_memory()[rank].saturating_add(kept[rank])).max()
        };
        (0..self.ranks()).filter_map(peak).collect()
    }
}

/// Checks `script`, with one plan for each stage. Any values may come here.
pub fn check_script(script: Script, plans: Vec<Arc<Checked>>) -> Result<CheckedScript, CheckError> {
    let flow = prove(&script, &plans).map_err(CheckError::BadScript)?;
    let ranks = plans[0].plan().programs.len();
    let kept = (0..plans.len()).map(|stage| flow.kept(&script, stage, ranks)).collect();
    Ok(CheckedScript { freed: flow.freed(&script), kept, flow, script, plans })
}

fn prove(script: &Script, plans: &[Arc<Checked>]) -> Result<Flow, &'static str> {
    require(!plans.is_empty() && plans.len() == script.stages.len(), "a stage lacks a plan")?;
    let topology = widest(plans);
    check_variables(script, topology.ranks.len())?;
    let flow = Flow::of(script)?;
    require(flow.needed_first().all(|it| it < script.inputs), "it uses an array that it lacks")?;
    (0..script.statements.len()).try_for_each(|line| check_statement(script, line))?;
    for (stage, plan) in plans.iter().map(|checked| checked.plan()).enumerate() {
        require(is_part_of(&plan.topology, topology), "its stages are for different clusters")?;
        check_stage(script, &flow, stage, plan)?;
    }
    Ok(flow)
}

fn check_variables(script: &Script, ranks: usize) -> Result<(), &'static str> {
    let Script { variables, inputs, stages, statements, results } = script;
    let mut named: Vec<usize> = results.clone();
    named.extend(stages.iter().flat_map(|stage| stage.inputs.iter().chain(&stage.outputs)));
    for statement in statements {
        match statement {
            Statement::Assign(moves) => named.extend(moves.iter().flat_map(|it| [it.0, it.1])),
            Statement::While { control, .. } | Statement::If { control, .. } => {
                named.push(*control)
            }
            Statement::Run(_) | Statement::Else | Statement::End => {}
        }
    }
    let are_known = *inputs <= variables.len() && named.iter().all(|&it| it < variables.len());
    require(are_known, "it names an unknown array")?;
    for Variable { ty, location } in variables {
        require(is_addressable(&ty.shape, ty.dtype), "an array is too large")?;
        require(location.suits(ty, ranks), "an array cannot be where it says")?;
    }
    let is_file = |variable: &&usize| variables[**variable].location.is_file();
    require(results.iter().map(|it| is_file(&it)).is_sorted(), "a saved file precedes a result")?;
    let mut saved: Vec<_> = results.iter().filter(is_file).collect();
    let mut written: Vec<_> = stages.iter().flat_map(|it| &it.outputs).filter(is_file).collect();
    saved.sort_unstable();
    written.sort_unstable();
    require(
        saved == written && saved.is_sorted_by(|a, b| a < b),
        "a file needs one stage to save it",
    )?;
    let mut loaded = stages.iter().flat_map(|stage| &stage.inputs).filter(is_file);
    require(loaded.all(|variable| variable < inputs), "it reads a file that it saves")
}

fn check_statement(script: &Script, line: usize) -> Result<(), &'static str> {
    let is_own = filled_at(script, line).iter().all(|&variable| variable >= script.inputs);
    require(is_own, "it replaces one of its inputs")?;
    let is_control = |control: usize, dtypes: &[DType]| {
        let Variable { ty, location } = &script.variables[control];
        let suits = dtypes.contains(&ty.dtype) && ty.elements() == 1 && *location == Location::All;
        require(suits, "a loop or a branch has no condition that every rank knows")
    };
    match script.statements[line] {
        Statement::Assign(ref moves) => {
            let is_alike = |&(from, to): &(usize, usize)| {
                script.variables[from] == script.variables[to]
                    && !script.variables[to].location.is_file()
            };
            require(moves.iter().all(is_alike), "it moves an array to another kind of place")
        }
        Statement::While { control, .. } => is_control(control, &[DType::Bool, DType::I64]),
        Statement::If { control, .. } => is_control(control, &[DType::Bool]),
        Statement::Run(_) | Statement::Else | Statement::End => Ok(()),
    }
}

fn check_stage(
    script: &Script,
    flow: &Flow,
    index: usize,
    plan: &Plan,
) -> Result<(), &'static str> {
    let (stage, graph) = (&script.stages[index], &plan.graph);
    let saved = graph.arrays.iter().filter(|array| matches!(array.role, Role::Saved(_)));
    let held = graph.inputs.iter().chain(&graph.outputs).map(|array| &graph.arrays[array.index()]);
    let variables = stage.inputs.iter().chain(&stage.outputs).map(|&it| &script.variables[it]);
    let suits = stage.inputs.len() == graph.inputs.len()
        && variables.clone().map(|it| &it.ty).eq(held.chain(saved).map(|array| &array.ty))
        && variables.map(|it| &it.location).eq(plan.boundary.locations());
    require(suits, "a stage does not suit its plan")?;
    let is_spent = |variable: usize| {
        flow.dies_in(index, variable)
            && stage.inputs.iter().filter(|&&it| it == variable).count() == 1
    };
    let mut donated = plan.boundary.donations.iter().map(|donation| stage.inputs[donation.input]);
    require(donated.all(is_spent), "a stage overwrites an array that is still needed")
}

fn widest(plans: &[Arc<Checked>]) -> &Topology {
    let cores = |topology: &&Topology| topology.ranks.iter().map(|rank| rank.cores).max();
    let topologies = plans.iter().map(|checked| &checked.plan().topology);
    topologies.max_by_key(cores).expect("a script has a stage")
}

/// Whether `part` is `whole`, but for cores that it leaves out.
fn is_part_of(part: &Topology, whole: &Topology) -> bool {
    std::ptr::eq(part, whole) || {
        let mut narrowed = whole.clone();
        for (rank, used) in narrowed.ranks.iter_mut().zip(&part.ranks) {
            rank.cores = rank.cores.min(used.cores);
        }
        narrowed == *part
    }
}
