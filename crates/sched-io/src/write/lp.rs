//! The problem as the mixed-integer linear program of Tompkins (MIT, 2003), in LP format.

use partita_sched::{Problem, heft};

const MOST_TASKS: usize = 2000;
const MOST_ROWS: usize = 5_000_000;

type Term = (f64, String);

struct Program<'a> {
    problem: &'a Problem,
    text: String,
    rows: usize,
}

fn on(task: usize, machine: usize) -> String {
    format!("x{task}_{machine}")
}

fn start(task: usize) -> String {
    format!("s{task}")
}

fn makespan() -> Term {
    (1.0, "makespan".into())
}

/// Why a problem cannot be written: it is too large, or its links allow no schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WriteError(String);

/// A mixed-integer program, in LP format, whose optimum is the least makespan.
pub fn linear_program(problem: &Problem) -> Result<String, WriteError> {
    let (tasks, machines) = (problem.task_count(), problem.machines().len());
    if tasks > MOST_TASKS {
        return Err(WriteError(format!(
            "the limit for a linear program is {MOST_TASKS} tasks, not {tasks}"
        )));
    }
    let pairs = problem.unordered_pairs();
    let rows = (2 * pairs.len() + problem.edge_count() * machines) * machines;
    if rows > MOST_ROWS {
        return Err(WriteError(format!(
            "the linear program needs up to {rows} rows; the limit is {MOST_ROWS}"
        )));
    }
    // Some optimal schedule ends by then, so adding this much switches a constraint off.
    let horizon = heft(problem).map_err(|error| WriteError(error.to_string()))?.makespan();

    let mut text = String::from(concat!(
        "\\ sT is the start of task T; xT_M is 1 if it runs on machine M;\n",
        "\\ oT_U is 1 if T goes before U, should they share a machine.\n",
    ));
    text.extend((0..tasks).map(|task| format!("\\ task {task}: {:?}\n", problem.name(task))));
    let names = problem.machines().iter().enumerate();
    text.extend(names.map(|(index, machine)| format!("\\ machine {index}: {:?}\n", machine.name)));
    text += "Minimize\n objective: makespan\nSubject To\n";
    let mut program = Program { problem, text, rows: 0 };
    program.run_each_task();
    program.follow_edges();
    program.share_machines(&pairs, horizon);

    let choices = (0..tasks).flat_map(|task| program.able(task).map(move |(m, _)| on(task, m)));
    let binaries = choices.chain(pairs.iter().map(|(a, b)| format!("o{a}_{b}")));
    let binaries: String = binaries.map(|name| format!(" {name}\n")).collect();
    let releases =
        (0..tasks).map(|task| format!(" {} >= {:?}\n", start(task), problem.release(task)));
    let releases: String = releases.collect();
    Ok(format!("{}Bounds\n makespan >= 0\n{releases}Binary\n{binaries}End\n", program.text))
}

impl<'a> Program<'a> {
    fn row(&mut self, terms: impl IntoIterator<Item = Term>, relation: &str, limit: f64) {
        self.rows += 1;
        self.text += &format!(" r{}:", self.rows);
        for (index, (factor, name)) in terms.into_iter().filter(|term| term.0 != 0.0).enumerate() {
            // Some solvers limit a line's length.
            let space = if index % 6 == 5 { "\n   " } else { " " };
            let sign = if factor < 0.0 { '-' } else { '+' };
            self.text += &format!("{space}{sign} {:?} {name}", factor.abs());
        }
        self.text += &format!(" {relation} {limit:?}\n");
    }

    /// The machines that can run `task`, with its cost there.
    fn able(&self, task: usize) -> impl Iterator<Item = (usize, f64)> + Clone + use<'a> {
        let problem = self.problem;
        let costs = (0..problem.machines().len()).map(move |m| (m, problem.cost(task, m)));
        costs.filter(|(_, cost)| cost.is_finite())
    }

    /// The negative of the end of `task`, less `extra` for each machine.
    fn less_end(&self, task: usize, extra: impl Fn(usize) -> f64) -> Vec<Term> {
        let costs = self.able(task).map(|(m, cost)| (-cost - extra(m), on(task, m)));
        costs.chain([(-1.0, start(task))]).collect()
    }

    fn run_each_task(&mut self) {
        let problem = self.problem;
        for task in 0..problem.task_count() {
            self.row(self.able(task).map(|(machine, _)| (1.0, on(task, machine))), "=", 1.0);
            if problem.outputs(task).is_empty() {
                self.row([makespan()].into_iter().chain(self.less_end(task, |_| 0.0)), ">=", 0.0);
            }
        }
        // The other rows imply these, but only for whole values.
        for machine in 0..problem.machines().len() {
            let costs =
                (0..problem.task_count()).map(|t| (-problem.cost(t, machine), on(t, machine)));
            self.row(
                [makespan()].into_iter().chain(costs.filter(|term| term.0.is_finite())),
                ">=",
                0.0,
            );
        }
    }

    fn follow_edges(&mut self) {
        let problem = self.problem;
        for (to, edge) in
            (0..problem.task_count()).flat_map(|t| problem.inputs(t).iter().map(move |e| (t, e)))
        {
            let from = edge.task();
            for (source, _) in self.able(from) {
                let times = self.able(to).map(|(m, _)| (m, problem.transfer(edge, source, m)));
                let (linked, cut): (Vec<_>, Vec<_>) = times.partition(|(_, time)| time.is_finite());
                for (target, _) in cut {
                    self.row([(1.0, on(from, source)), (1.0, on(to, target))], "<=", 1.0);
                }
                // The transfer counts only if the first task is on `source`.
                let longest = linked.iter().map(|&(_, time)| time).fold(0.0, f64::max);
                let mut terms = self.less_end(from, |m| if m == source { longest } else { 0.0 });
                terms.extend(linked.into_iter().map(|(target, time)| (-time, on(to, target))));
                self.row([(1.0, start(to))].into_iter().chain(terms), ">=", 0.0 - longest);
            }
        }
    }

    fn share_machines(&mut self, pairs: &[(usize, usize)], horizon: f64) {
        let problem = self.problem;
        for &(a, b) in pairs {
            for (machine, _) in self.able(a).filter(|&(m, _)| problem.cost(b, m).is_finite()) {
                for (first, second, sign, switches) in [(a, b, 1.0, 3.0), (b, a, -1.0, 2.0)] {
                    let cost = problem.cost(first, machine);
                    let big = horizon + cost;
                    let terms = [
                        (1.0, start(first)),
                        (-1.0, start(second)),
                        (big, on(a, machine)),
                        (big, on(b, machine)),
                        (sign * big, format!("o{a}_{b}")),
                    ];
                    self.row(terms, "<=", switches * big - cost);
                }
            }
        }
    }
}
