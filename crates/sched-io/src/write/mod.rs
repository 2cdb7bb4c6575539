//! Schedules for people and for programs.

mod gantt;
mod lp;

use partita_sched::{Problem, Solution};
use serde::Serialize;

pub use gantt::gantt;
pub use lp::{WriteError, linear_program};

/// The schedule as one JSON object, with tasks in the problem's order and machines by name.
pub fn json(problem: &Problem, solution: &Solution) -> String {
    #[derive(Serialize)]
    struct Task<'a> {
        id: &'a str,
        machine: &'a str,
        start: f64,
        end: f64,
    }
    #[derive(Serialize)]
    struct Report<'a> {
        format: u64,
        makespan: f64,
        lower_bound: f64,
        gap: f64,
        optimal: bool,
        tasks: Vec<Task<'a>>,
    }
    let Solution { ref schedule, makespan, lower_bound, optimal } = *solution;
    let tasks = schedule.slots.iter().enumerate().map(|(task, slot)| Task {
        id: problem.name(task),
        machine: &problem.machines()[slot.machine].name,
        start: slot.start,
        end: slot.end,
    });
    let (gap, tasks) = (solution.gap(), tasks.collect());
    let report = Report { format: crate::FORMAT, makespan, lower_bound, gap, optimal, tasks };
    serde_json::to_string(&report).expect("names and numbers have a JSON form")
}

/// A few lines on the problem and on how good the schedule is.
pub fn summary(problem: &Problem, solution: &Solution) -> String {
    let mut used = vec![false; problem.machines().len()];
    let mut busy = 0.0;
    for slot in &solution.schedule.slots {
        used[slot.machine] = true;
        busy += slot.end - slot.start;
    }
    let used = used.into_iter().filter(|&used| used).count();
    let share = 100.0 * busy / (used as f64 * solution.makespan).max(f64::MIN_POSITIVE);
    let lines = [
        format!(
            "Problem      {}, {}",
            count(problem.task_count(), "task"),
            count(problem.edge_count(), "edge")
        ),
        format!("Makespan     {}", short(solution.makespan)),
        format!("Lower bound  {} ({})", short(solution.lower_bound), verdict(solution)),
        format!(
            "Machines     {used} of {} used, busy {share:.0}% of the time",
            problem.machines().len()
        ),
    ];
    lines.join("\n")
}

fn verdict(solution: &Solution) -> String {
    match 100.0 * solution.gap() {
        _ if solution.optimal => "optimal".into(),
        ..0.1 => "gap under 0.1%".into(),
        gap => format!("gap {gap:.1}%"),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most seven digits.
fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.6e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}
