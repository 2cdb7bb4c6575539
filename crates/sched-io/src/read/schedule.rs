//! A schedule that [`json`](crate::json) wrote.

use std::path::Path;

use partita_sched::{Problem, Schedule, Slot, Solution, lower_bound};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::draft::Place;
use super::json_values::{Format, Name, Numbers, from_json};
use super::{ReadError, Result, fail, read_text};

#[derive(Deserialize)]
#[serde(expecting = "a schedule with a list of tasks")]
struct File {
    #[serde(rename = "format")]
    _format: Option<Format>,
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(expecting = "a task with id, machine, start and end")]
struct Task {
    id: Name,
    machine: Name,
    start: Numbers,
    end: Numbers,
}

/// Reads a saved schedule, and checks it against `problem`.
///
/// The problem may have changed since, so the makespan and the lower bound are worked out afresh.
pub fn read_schedule(path: &Path, problem: &Problem) -> Result<Solution> {
    let solution = read_text(path).and_then(|text| parse_schedule(&text, problem));
    solution.map_err(|error| error.within(path.display()))
}

/// As [`read_schedule`], from the file's text.
pub fn parse_schedule(text: &str, problem: &Problem) -> Result<Solution> {
    let tasks: FxHashMap<_, _> =
        (0..problem.task_count()).map(|at| (problem.name(at), at)).collect();
    let machines: FxHashMap<_, _> =
        problem.machines().iter().map(|machine| machine.name.as_str()).zip(0..).collect();
    let mut slots = vec![None; problem.task_count()];
    let mut add = |Task { id: Name(id), machine: Name(name), start, end }| {
        let Some(&task) = tasks.get(id.as_str()) else {
            return fail(format!("the problem has no task {id:?}"));
        };
        let Some(&machine) = machines.get(name.as_str()) else {
            return fail(format!("the problem has no machine {name:?}"));
        };
        let slot = Slot { machine, start: start.one("start")?, end: end.one("end")? };
        slots[task].replace(slot).map_or(Ok(()), |_| fail(format!("task {id:?} is listed twice")))
    };
    for (index, task) in from_json::<File>(text)?.tasks.into_iter().enumerate() {
        add(task).map_err(|error| error.within(Place::Entry("tasks", index)))?;
    }
    if let Some(task) = slots.iter().position(Option::is_none) {
        return fail(format!("task {:?} is missing", problem.name(task)));
    }
    let schedule = Schedule { slots: slots.into_iter().flatten().collect() };
    schedule.validate(problem).map_err(|violation| ReadError(violation.to_string()))?;
    let makespan = schedule.makespan();
    let lower_bound = lower_bound(problem).min(makespan);
    Ok(Solution { schedule, makespan, lower_bound, optimal: lower_bound == makespan })
}
