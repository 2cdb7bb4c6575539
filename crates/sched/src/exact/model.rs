//! The constraints that a schedule must meet.

use std::collections::BTreeMap;

use pumpkin_constraints::less_than_or_equals;
use pumpkin_core::predicates::Predicate;
use pumpkin_core::proof::ConstraintTag;
use pumpkin_core::variables::{AffineView, DomainId, Literal, TransformableVariable};
use pumpkin_core::{Solver, predicate};

use super::ticks::Ticks;
use crate::Problem;

/// How many of the earliest starts, and of the shortest tails, bound the machines' loads.
const WINDOWS: usize = 3;

pub(super) struct Model {
    pub solver: Solver,
    tag: ConstraintTag,
    pub makespan: DomainId,
    pub starts: Vec<DomainId>,
    pub ends: Vec<DomainId>,
    /// By task and machine.
    pub runs_on: Vec<Vec<Literal>>,
    /// Whether one task ends before another starts, for those that no path of edges orders.
    pub precedes: BTreeMap<(usize, usize), Literal>,
}

impl Model {
    pub(super) fn new(ticks: &Ticks) -> Model {
        let problem = ticks.problem;
        let (tasks, machines) = (problem.task_count(), problem.machines().len());
        // The solver makes no more variables once it has met a contradiction, so they come first.
        let mut solver = Solver::default();
        let mut times = |count| -> Vec<_> {
            (0..count).map(|_| solver.new_bounded_integer(0, ticks.horizon)).collect()
        };
        let (makespan, starts, ends) = (times(1)[0], times(tasks), times(tasks));
        let (durations, delays) = (times(tasks), times(problem.edge_count()));
        let runs_on = (0..tasks).map(|_| solver.new_literals().take(machines).collect()).collect();
        let pairs = problem.unordered_pairs().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        let precedes = pairs.zip(solver.new_literals()).collect();
        let tag = solver.new_constraint_tag();
        let mut model = Model { solver, tag, makespan, starts, ends, runs_on, precedes };
        model.run_each_task(ticks, &durations);
        model.follow_edges(ticks, &delays);
        model.share_machines();
        model.limit_loads(ticks);
        model.break_symmetry(problem);
        model
    }

    pub(super) fn clause(&mut self, predicates: impl IntoIterator<Item = Predicate>) {
        if !self.solver.is_inconsistent() {
            self.solver.add_clause(predicates, self.tag);
        }
    }

    fn at_most(&mut self, terms: Vec<AffineView<DomainId>>, limit: i32, when: Option<Literal>) {
        if !self.solver.is_inconsistent() {
            let constraint =
                self.solver.add_constraint(less_than_or_equals(terms, limit, self.tag));
            match when {
                Some(literal) => constraint.implied_by(literal),
                None => constraint.post(),
            }
        }
    }

    /// The sum of `parts` is at most `total`.
    fn fits(&mut self, parts: &[DomainId], total: DomainId, when: Option<Literal>) {
        let terms = parts.iter().map(|part| part.scaled(1)).chain([total.scaled(-1)]);
        self.at_most(terms.collect(), 0, when);
    }

    pub(super) fn on(&self, task: usize, machine: usize) -> Predicate {
        self.runs_on[task][machine].get_true_predicate()
    }

    /// Unless `escape` holds, `time` is at least the value for the machine of `task`. It rises as
    /// soon as the machines with lower values are ruled out.
    fn at_least(&mut self, time: DomainId, task: usize, values: &[i32], escape: Option<Predicate>) {
        let mut levels = values.to_vec();
        levels.sort_unstable();
        levels.dedup();
        for level in levels.into_iter().filter(|&level| level > 0) {
            let lower = (0..values.len()).filter(|&machine| values[machine] < level);
            let mut clause: Vec<_> = lower.map(|machine| self.on(task, machine)).collect();
            clause.extend(escape.into_iter().chain([predicate![time >= level]]));
            self.clause(clause);
        }
    }

    fn run_each_task(&mut self, ticks: &Ticks, durations: &[DomainId]) {
        let machines = 0..ticks.problem.machines().len();
        for (task, &duration) in durations.iter().enumerate() {
            self.clause(machines.clone().map(|machine| self.on(task, machine)).collect::<Vec<_>>());
            for (a, b) in machines.clone().flat_map(|a| (0..a).map(move |b| (a, b))) {
                self.clause([!self.on(task, a), !self.on(task, b)]);
            }
            let costs: Vec<_> = machines.clone().map(|machine| ticks.cost(task, machine)).collect();
            self.at_least(duration, task, &costs, None);
            let (start, end) = (self.starts[task], self.ends[task]);
            self.clause([predicate![start >= ticks.of(ticks.problem.release(task))]]);
            self.fits(&[start, duration], end, None);
            if ticks.problem.outputs(task).is_empty() {
                self.fits(&[end], self.makespan, None);
            }
        }
    }

    fn follow_edges(&mut self, ticks: &Ticks, delays: &[DomainId]) {
        let problem = ticks.problem;
        let machines = 0..problem.machines().len();
        let edges = (0..problem.task_count())
            .flat_map(|to| problem.inputs(to).iter().map(move |e| (e, to)));
        for ((edge, to), &delay) in edges.zip(delays) {
            for here in machines.clone() {
                let away: Vec<_> =
                    machines.clone().map(|m| ticks.transfer(edge, here, m)).collect();
                self.at_least(delay, to, &away, Some(!self.on(edge.task(), here)));
                let back: Vec<_> =
                    machines.clone().map(|m| ticks.transfer(edge, m, here)).collect();
                self.at_least(delay, edge.task(), &back, Some(!self.on(to, here)));
            }
            self.fits(&[self.ends[edge.task()], delay], self.starts[to], None);
        }
    }

    fn share_machines(&mut self) {
        for ((a, b), forward) in self.precedes.clone() {
            self.fits(&[self.ends[a]], self.starts[b], Some(forward));
            if a < b {
                let orders = [forward, self.precedes[&(b, a)]].map(|l| l.get_true_predicate());
                self.clause(orders.map(|order| !order));
                for machine in 0..self.runs_on[a].len() {
                    self.clause([!self.on(a, machine), !self.on(b, machine), orders[0], orders[1]]);
                }
            }
        }
    }

    /// On each machine, the tasks that have at least some time before and after them fit between.
    /// The other constraints imply this, but only once all orders are known.
    fn limit_loads(&mut self, ticks: &Ticks) {
        let problem = ticks.problem;
        let (tasks, machines) = (problem.task_count(), 0..problem.machines().len());
        let least = |task| machines.clone().map(|m| ticks.cost(task, m)).min().unwrap_or(0);
        let (mut heads, mut tails) = (vec![0; tasks], vec![0; tasks]);
        for &task in problem.order() {
            let ends = problem.inputs(task).iter().map(|e| heads[e.task()] + least(e.task()));
            heads[task] = ends.fold(ticks.of(problem.release(task)), i32::max);
        }
        for &task in problem.order().iter().rev() {
            let rests = problem.outputs(task).iter().map(|e| tails[e.task()] + least(e.task()));
            tails[task] = rests.fold(0, i32::max);
        }
        let lowest = |times: &[i32]| {
            let distinct: std::collections::BTreeSet<_> = times.iter().copied().collect();
            distinct.into_iter().take(WINDOWS).collect::<Vec<_>>()
        };
        for head in lowest(&heads) {
            for tail in lowest(&tails) {
                let within = (0..tasks).filter(|&task| heads[task] >= head && tails[task] >= tail);
                for machine in machines.clone() {
                    let busy = within.clone().filter(|&task| ticks.cost(task, machine) > 0);
                    let load = |task: usize| {
                        let literal = self.runs_on[task][machine].get_integer_variable();
                        literal.scaled(ticks.cost(task, machine))
                    };
                    let mut terms: Vec<_> = busy.map(load).collect();
                    if !terms.is_empty() {
                        terms.push(self.makespan.scaled(-1));
                        self.at_most(terms, -head - tail, None);
                    }
                }
            }
        }
    }

    /// Of two machines that nothing tells apart, the first gets its first task first.
    fn break_symmetry(&mut self, problem: &Problem) {
        for second in 0..problem.machines().len() {
            let Some(first) = (0..second).rev().find(|&first| are_alike(problem, first, second))
            else {
                continue;
            };
            for (index, &task) in problem.order().iter().enumerate() {
                let earlier = problem.order()[..index].iter().map(|&task| self.on(task, first));
                self.clause(earlier.chain([!self.on(task, second)]).collect::<Vec<_>>());
            }
        }
    }
}

fn are_alike(problem: &Problem, a: usize, b: usize) -> bool {
    let machines = problem.machines();
    let same_links = |network: &crate::Network| {
        let link = |from: usize, to: usize| network.link(machines[from].site, machines[to].site);
        let mut others = (0..machines.len()).filter(|&other| other != a && other != b);
        link(a, b) == link(b, a)
            && others.all(|c| link(a, c) == link(b, c) && link(c, a) == link(c, b))
    };
    (0..problem.task_count()).all(|task| problem.cost(task, a) == problem.cost(task, b))
        && problem.networks.iter().all(same_links)
}
