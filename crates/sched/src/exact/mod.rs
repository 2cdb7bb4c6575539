//! Proves a schedule optimal, or finds a better one, with the constraint solver Pumpkin.
//!
//! The solver is asked again and again for a schedule that beats the best so far. Where times had
//! to be rounded, its answer may be no better in real times; then that answer's real critical path
//! is forbidden. So when no answer is left, the best schedule is optimal for the real costs.

mod model;
mod ticks;

use pumpkin_conflict_resolvers::resolvers::ResolutionResolver;
use pumpkin_core::branching::branchers::autonomous_search::AutonomousSearch;
use pumpkin_core::branching::{Brancher, BrancherEvent, SelectionContext};
use pumpkin_core::predicate;
use pumpkin_core::predicates::Predicate;
use pumpkin_core::results::{ProblemSolution, SatisfactionResult, Solution};
use pumpkin_core::termination::TerminationCondition;

use crate::board::Board;
use crate::{Problem, Schedule};
use model::Model;
use ticks::Ticks;

/// Whether the solver's model of `problem` is small enough to build in a fraction of a second.
pub(crate) fn fits(problem: &Problem) -> bool {
    let (tasks, machines) = (problem.task_count(), problem.machines().len());
    tasks <= 200
        && (tasks * tasks + (tasks + 4 * problem.edge_count()) * machines) * machines <= 250_000
}

/// Improves the board's schedule and bound until they meet, or for `steps` rounds of propagation.
pub(crate) fn prove(problem: &Problem, board: &Board, steps: u64) {
    let ticks = Ticks::new(problem, board.target());
    let mut model = Model::new(&ticks);
    let makespan = model.makespan;
    let mut brancher = AutonomousSearch::new(EarliestFirst);
    let mut resolver = ResolutionResolver::default();
    let mut limit = Limit { board, steps };
    while !model.solver.is_inconsistent() {
        let solution = match model.solver.satisfy(&mut brancher, &mut limit, &mut resolver) {
            SatisfactionResult::Satisfiable(found) => Some(Solution::from(found.solution())),
            SatisfactionResult::Unsatisfiable(..) => break,
            SatisfactionResult::Unknown(..) => None,
        };
        let Some(solution) = solution else {
            let least = ticks.seconds(model.solver.lower_bound(&makespan));
            return board.raise_bound(least.min(board.target()));
        };
        let (schedule, order) = decode(problem, &model, &solution);
        board.offer(&schedule);
        if !ticks.is_exact {
            let reasons = critical_choices(problem, &model, &schedule, &order);
            model.clause(reasons.into_iter().map(|reason| !reason));
        }
        model.clause([predicate![makespan <= ticks.below(board.target())]]);
    }
    board.raise_bound(board.target());
}

/// The solver's machines and order, with real times.
fn decode(problem: &Problem, model: &Model, solution: &Solution) -> (Schedule, Vec<usize>) {
    let mut order = problem.order().to_vec();
    let value = |time| solution.get_integer_value(time);
    order.sort_by_key(|&task| (value(model.starts[task]), value(model.ends[task])));
    let machine = |task: usize| {
        let chosen = model.runs_on[task].iter().position(|&on| solution.get_literal_value(on));
        chosen.expect("a constraint gives each task a machine")
    };
    let mut schedule = Schedule::default();
    schedule.replay(problem, order.iter().map(|&task| (task, machine(task))));
    (schedule, order)
}

/// Choices that together make any schedule at least as long as this one.
fn critical_choices(
    problem: &Problem,
    model: &Model,
    schedule: &Schedule,
    order: &[usize],
) -> Vec<Predicate> {
    let slots = &schedule.slots;
    let mut choices = Vec::new();
    let makespan = schedule.makespan();
    let mut exit = order.iter().rposition(|&task| slots[task].end == makespan);
    let mut ends_schedule = true;
    // The critical path is a chain of blocks, each of tasks that run back to back on one machine.
    while let Some(position) = exit {
        let (last, machine) = (order[position], slots[order[position]].machine);
        let (mut first, mut block) = (last, vec![last]);
        let mut earlier = order[..position].iter().rev().filter(|&&t| slots[t].machine == machine);
        while let Some(&task) = earlier.next().filter(|&&t| slots[t].end == slots[first].start) {
            block.push(task);
            first = task;
        }
        // The order within a block matters only at the ends where the path enters and leaves it.
        let precedes =
            |a, b| model.precedes.get(&(a, b)).map(|literal| literal.get_true_predicate());
        for task in block {
            choices.push(model.on(task, machine));
            choices.extend(precedes(first, task).filter(|_| slots[first].start > 0.0));
            choices.extend(precedes(task, last).filter(|_| !ends_schedule));
        }
        ends_schedule = false;
        let binding = problem.inputs(first).iter().find(|edge| {
            let source = slots[edge.task()];
            source.end + problem.transfer(edge, source.machine, machine) == slots[first].start
        });
        let binding = binding.filter(|_| slots[first].start > problem.release(first));
        exit = binding.and_then(|edge| order.iter().position(|&task| task == edge.task()));
    }
    choices
}

struct Limit<'a> {
    board: &'a Board,
    steps: u64,
}

impl TerminationCondition for Limit<'_> {
    fn should_stop(&mut self) -> bool {
        self.steps = self.steps.saturating_sub(1);
        self.steps == 0 || self.board.is_over()
    }
}

/// Decides what past conflicts give no hint about: the choices first, and then the times.
#[derive(Debug)]
struct EarliestFirst;

impl Brancher for EarliestFirst {
    fn next_decision(&mut self, context: &mut SelectionContext) -> Option<Predicate> {
        let open = || context.get_domains().filter(|&domain| !context.is_integer_fixed(domain));
        let choice = open().find(|&domain| context.upper_bound(domain) == 1);
        let time = || open().min_by_key(|&domain| context.lower_bound(domain));
        choice.or_else(time).map(|domain| predicate![domain <= context.lower_bound(domain)])
    }

    fn subscribe_to_events(&self) -> Vec<BrancherEvent> {
        Vec::new()
    }
}
