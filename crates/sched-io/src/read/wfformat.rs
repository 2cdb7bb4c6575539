//! WfFormat 1.5, the JSON of WfCommons. Its keys reach this module in lower case.
//!
//! A task costs its measured run time. An edge carries the files that its parent writes and its
//! child reads.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::draft::{self, Draft, End, Place, Transfer};
use super::json_values::{Name, Numbers, from_plain};
use super::{Result, fail};

/// 10 Gbit/s.
const BYTES_PER_SECOND: f64 = 1.25e9;

#[derive(Deserialize)]
struct Instance {
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    specification: Option<Specification>,
    execution: Option<Execution>,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Task>,
    #[serde(default)]
    files: Vec<File>,
}

#[derive(Deserialize)]
struct Task {
    id: Name,
    #[serde(default)]
    parents: Vec<Name>,
    #[serde(default)]
    children: Vec<Name>,
    #[serde(default)]
    inputfiles: FxHashSet<Name>,
    #[serde(default)]
    outputfiles: FxHashSet<Name>,
}

#[derive(Deserialize)]
struct File {
    id: Name,
    sizeinbytes: Numbers,
}

#[derive(Deserialize)]
struct Execution {
    tasks: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    id: Name,
    runtimeinseconds: Numbers,
}

/// Each id's amount, which may be repeated but not contradicted.
fn table(
    entries: impl Iterator<Item = (Name, Numbers)>,
    key: &str,
) -> Result<FxHashMap<Name, f64>> {
    let mut table = FxHashMap::default();
    for (id, value) in entries {
        let what = format!("{key} of {:?}", id.0);
        let value = value.one(&what)?;
        if !(value >= 0.0 && value.is_finite()) {
            return fail(format!("{what} is {value}; it must be a number that is not negative"));
        }
        if table.insert(id, value).is_some_and(|other| other != value) {
            return fail(format!("{what} is given twice, with different values"));
        }
    }
    Ok(table)
}

pub(super) fn parse(plain: &str) -> Result<Draft> {
    let Workflow { specification, execution } = from_plain::<Instance>(plain)?.workflow;
    let (Some(Specification { tasks, files }), Some(execution)) = (specification, execution) else {
        return fail("the workflow needs a specification and an execution, as in WfFormat 1.5");
    };
    let sizes = table(files.into_iter().map(|file| (file.id, file.sizeinbytes)), "sizeInBytes")?;
    let runs = execution.tasks.into_iter().map(|run| (run.id, run.runtimeinseconds));
    let seconds = table(runs, "runtimeInSeconds")?;
    let numbers: FxHashMap<_, _> =
        tasks.iter().enumerate().map(|(i, task)| (&task.id, i)).collect();

    let mut draft = Draft { bandwidth: Some(BYTES_PER_SECOND), ..Draft::default() };
    let place = |index| Place::Entry("workflow.specification.tasks", index);
    let mut pairs = BTreeSet::new();
    for (index, task) in tasks.iter().enumerate() {
        let (id, place) = (task.id.0.clone(), place(index));
        let Some(&cost) = seconds.get(&task.id) else {
            return fail(format!("{place}: task {id:?} has no runtimeInSeconds in the execution"));
        };
        let number = |other: &Name| match numbers.get(other) {
            Some(&number) => Ok(number),
            None => fail(format!("{place}: task {id:?} names the unknown task {:?}", other.0)),
        };
        for parent in &task.parents {
            pairs.insert((number(parent)?, index));
        }
        for child in &task.children {
            pairs.insert((index, number(child)?));
        }
        draft.tasks.push(draft::Task { id, cost: Numbers::One(cost), release: 0.0, place });
    }
    for (parent, child) in pairs {
        let (from, to, place) = (&tasks[parent], &tasks[child], place(child));
        let size = |file: &Name| match sizes.get(file) {
            Some(&size) => Ok(size),
            None => fail(format!("{place}: the file {:?} has no sizeInBytes", file.0)),
        };
        let size = from.outputfiles.intersection(&to.inputfiles).map(size).sum::<Result<f64>>()?;
        let (from, to) = (End::Position(parent), End::Position(child));
        draft.edges.push(draft::Edge { from, to, transfer: Transfer::Size(size), place });
    }
    Ok(draft)
}
