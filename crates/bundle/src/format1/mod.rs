//! Reads format 1, which has no graph: its plans are converted to today's, and run as they are.
//!
//! Its one file is the postcard form of `frozen::File`, and then the values of captured arrays.
//! Types that `frozen` takes from other crates are pinned by `tests`. Before one of those changes,
//! copy it there and convert it here.

mod frozen;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;

use partita_base::ArrayType;
use partita_compile::{Compiled, CompiledScript, Prediction};
use partita_plan::{
    ArrayId, Boundary, Cut, Distribution, Lasting, Location, Owner, Plan, Role, Script, Stage,
    Statement, Task, TaskGraph, Variable,
};
use partita_session::Options;

use self::frozen::Mark;
use crate::contents::{Code, Contents, Place, Places, Site};
use crate::folder::{Files, PLAN};
use crate::{Interface, require};

pub(crate) fn read(files: &Files) -> Result<Contents, String> {
    let bytes = &files.contents[PLAN];
    let (frozen::File { interface, is_simulated, script, plans }, captured) =
        postcard::take_from_bytes(bytes).map_err(|_| "its plan cannot be decoded")?;
    let frozen::Interface { inputs, outputs, loads, saves, signature } = interface;
    let compiled = compiled_script(script, inputs.len(), plans)?;
    let (script, topology) = (compiled.script(), compiled.checked().topology().clone());

    let place = |variable: &Variable| Place::of(Some(&variable.location));
    let places = Places {
        inputs: script.input_variables().iter().map(place).collect(),
        outputs: script.result_variables().filter(|it| !it.location.is_file()).map(place).collect(),
        loaded: (0..script.inputs).filter(|&it| script.variables[it].location.is_file()).collect(),
    };
    let stays = places.inputs.iter().chain(&places.outputs).any(|&it| it == Place::Resident);
    require(!stays, "it has arrays that stay on their ranks")?;
    Ok(Contents {
        code: Code::Script(compiled),
        interface: Interface { inputs, outputs, loads, saves, signature, ..Interface::default() },
        places,
        options: Options::default(),
        site: Site { topology, is_simulated, seat: None },
        captured_from: bytes.len() - captured.len(),
    })
}

fn compiled_script(
    frozen::Script { slots, stages, marks, mut results }: frozen::Script,
    inputs: usize,
    plans: Vec<(frozen::Plan, frozen::Forecast)>,
) -> Result<CompiledScript, String> {
    require(!plans.is_empty() && plans.len() == stages.len(), "a stage lacks a plan")?;
    let ranks = plans[0].0.programs.len();
    let variable = |frozen::Slot { ty, place, is_loaded }| Variable {
        location: place.location(&ty, is_loaded, ranks),
        ty,
    };
    let mut variables: Vec<_> = slots.into_iter().map(variable).collect();
    let (slots, last) = (variables.len(), stages.len() - 1);
    require(results.iter().all(|&slot| slot < slots), "it names an unknown array")?;

    // Stages were listed last first, and the files that they save were no arrays of the script.
    let (mut listed, mut compiled) = (Vec::new(), Vec::new());
    for ((inputs, mut outputs, _), (old, forecast)) in stages.into_iter().zip(plans).rev() {
        let saved = old.graph.arrays.iter().filter(|array| matches!(array.role, Role::Saved(_)));
        for array in saved {
            outputs.push(variables.len());
            results.push(variables.len());
            variables.push(Variable { ty: array.ty.clone(), location: Location::File(None) });
        }
        listed.push(Stage { inputs, outputs });
        let checked = Compiled::new(plan(old)?, prediction(forecast));
        compiled
            .push(Arc::new(checked.map_err(|fault| format!("its plan is not sound: {fault}"))?));
    }
    let statement = |mark| match mark {
        Mark::Run(stage) => Some(Statement::Run(last.wrapping_sub(stage))),
        Mark::Assign(moves) => Some(Statement::Assign(moves)),
        Mark::Free(_) => None,
        Mark::Enter { control, source } => {
            Some(Statement::While { control, source, pace: Default::default() })
        }
        Mark::Leave => Some(Statement::End),
    };
    let statements = marks.into_iter().filter_map(statement).collect();
    let script = Script { variables, inputs, stages: listed, statements, results };
    CompiledScript::new(script, compiled).map_err(|fault| fault.to_string())
}

fn plan(
    frozen::Plan { graph, topology, boundary, programs }: frozen::Plan,
) -> Result<Plan, String> {
    let frozen::TaskGraph { arrays, kernels, tasks, sources, inputs, outputs } = graph;
    let tasks = tasks.into_iter().map(task).collect();
    let graph =
        TaskGraph { arrays, kernels, tasks, exchanges: Vec::new(), sources, inputs, outputs };
    let boundary = self::boundary(boundary, &graph, programs.len());
    Ok(Plan {
        boundary: boundary.ok_or("a plan does not suit its arrays")?,
        graph,
        topology: topology.convert(),
        programs,
    })
}

fn boundary(old: frozen::Boundary, graph: &TaskGraph, ranks: usize) -> Option<Boundary> {
    let mut starts: Vec<_> = (old.replicated.iter())
        .map(|&is_replicated| if is_replicated { frozen::Place::All } else { frozen::Place::Root })
        .collect();
    for &(input, place) in &old.placed {
        *starts.get_mut(input)? = place;
    }
    let loaded = graph.arrays.iter().filter_map(|array| match array.role {
        Role::Loaded(input) => Some(input as usize),
        _ => None,
    });
    let locations = |places: &[frozen::Place], arrays: &[ArrayId], files: BTreeSet<usize>| {
        let locate = |(at, place): (usize, &frozen::Place)| {
            let array = graph.arrays.get(arrays.get(at)?.index())?;
            Some(place.location(&array.ty, files.contains(&at), ranks))
        };
        places.iter().enumerate().map(locate).collect::<Option<Vec<_>>>()
    };
    let mut outputs = locations(&old.outputs, &graph.outputs, BTreeSet::new())?;
    let saved = graph.arrays.iter().filter(|array| matches!(array.role, Role::Saved(_)));
    outputs.extend(saved.map(|_| Location::File(None)));
    let inputs = locations(&starts, &graph.inputs, loaded.collect())?;
    Some(Boundary { inputs, outputs, donations: Vec::new(), lasting: lasting(old.lasting) })
}

fn lasting(frozen::Lasting { inputs, outputs, settled, carried }: frozen::Lasting) -> Lasting {
    Lasting { inputs, outputs, settled, carried, left: Vec::new() }
}

impl frozen::Place {
    fn location(self, ty: &ArrayType, is_file: bool, ranks: usize) -> Location {
        let location = match self {
            frozen::Place::All => Location::All,
            frozen::Place::Root => Location::Rank(0),
            frozen::Place::Rank(rank) => Location::Rank(rank),
            frozen::Place::Spread => spread_axis(ty, ranks).map_or(Location::All, |axis| {
                Location::Spread(Distribution { cuts: vec![Cut::even(axis, ranks)] })
            }),
        };
        if is_file { Location::File(location.only_rank()) } else { location }
    }
}

/// The axis along which format 1 cut a spread array into even blocks. Every rank had a small one.
fn spread_axis(ty: &ArrayType, ranks: usize) -> Option<usize> {
    let bytes = ty.shape.iter().fold(ty.dtype.size(), |bytes, &len| bytes.saturating_mul(len));
    let first_of = |least: usize| ty.shape.iter().position(|&len| len >= least);
    first_of(8 * ranks).or_else(|| first_of(ranks)).filter(|_| ranks > 1 && bytes >= 64 << 10)
}

fn task(old: frozen::Task) -> Task {
    let frozen::Task {
        accesses,
        body,
        scratch_bytes,
        work,
        operations,
        source,
        _position,
        ranks,
        message,
    } = old;
    let (owner, on_device) = (Owner::default(), None);
    Task {
        exchange: None,
        accesses,
        body,
        scratch_bytes,
        work,
        width: 1,
        operations,
        source,
        owner,
        ranks,
        message,
        on_device,
    }
}

fn prediction(old: frozen::Forecast) -> Prediction {
    let frozen::Forecast {
        placement,
        timings,
        lower_bound,
        messages,
        bytes_sent,
        critical,
        chosen,
        trials,
    } = old;
    Prediction { placement, timings, lower_bound, messages, bytes_sent, critical, chosen, trials }
}
