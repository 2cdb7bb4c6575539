//! What must hold of any problem that a reader accepts.

use partita::schedule::{Machines, Problem, Solution, gantt, heft, json, linear_program};
use partita::schedule::{lower_bound, parse_schedule, read_problem, summary};

/// Reads `bytes` as a problem's file, and uses the problem in every way that takes no search.
pub fn read_and_use(bytes: &[u8]) {
    let path = crate::file("problem", bytes);
    let two = Machines::Alike { count: 2, latency: None, bandwidth: None };
    if let Ok(problem) =
        read_problem(&path, &two).or_else(|_| read_problem(&path, &Machines::Listed))
    {
        use_problem(&problem);
    }
}

pub fn use_problem(problem: &Problem) {
    if problem.task_count() + problem.edge_count() + problem.machines().len() > 60 {
        return;
    }
    let Ok(schedule) = heft(problem) else { return };
    let (makespan, lower_bound) = (schedule.makespan(), lower_bound(problem));
    assert!(lower_bound <= makespan * (1.0 + 1e-9), "{lower_bound} is above {makespan}");
    let solution = Solution { schedule, makespan, lower_bound, optimal: false };
    let again = parse_schedule(&json(problem, &solution), problem).unwrap();
    assert_eq!(again.schedule, solution.schedule);
    drop((summary(problem, &solution), gantt(problem, &solution), linear_program(problem)));
}
