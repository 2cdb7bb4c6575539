//! A solution, and the test of whether it is one.

use crate::Problem;

/// Where and when one task runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slot {
    /// Its position in [`Problem::machines`].
    pub machine: usize,
    /// When the task starts.
    pub start: f64,
    /// When the task ends.
    pub end: f64,
}

/// One slot for each task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// By task.
    pub slots: Vec<Slot>,
}

/// A rule that a schedule breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

/// Whether `a` is earlier than `b` by more than rounding.
fn before(a: f64, b: f64) -> bool {
    a < b * (1.0 - 1e-12)
}

impl Schedule {
    /// When the last task ends.
    pub fn makespan(&self) -> f64 {
        self.slots.iter().map(|slot| slot.end).fold(0.0, f64::max)
    }

    /// Every task by its start, each after those that it depends on, even if they take no time.
    pub fn order(&self, problem: &Problem) -> Vec<usize> {
        let mut order = problem.order().to_vec();
        order.sort_by(|&a, &b| {
            let (a, b) = (&self.slots[a], &self.slots[b]);
            a.start.total_cmp(&b.start).then(a.end.total_cmp(&b.end))
        });
        order
    }

    /// Starts each task as early as it can, on its machine and after those listed before it there.
    /// `placements` lists every task after all that it depends on.
    pub(crate) fn replay(
        &mut self,
        problem: &Problem,
        placements: impl Iterator<Item = (usize, usize)>,
    ) {
        self.slots.resize(problem.task_count(), Slot::default());
        let mut free = vec![0.0f64; problem.machines().len()];
        for (task, machine) in placements {
            let arrivals = problem.inputs(task).iter().map(|edge| {
                let source = &self.slots[edge.task()];
                source.end + problem.transfer(edge, source.machine, machine)
            });
            let start = arrivals.fold(free[machine].max(problem.release(task)), f64::max);
            free[machine] = start + problem.cost(task, machine);
            self.slots[task] = Slot { machine, start, end: free[machine] };
        }
    }

    /// Finds the first rule of `problem` that this schedule breaks.
    pub fn validate(&self, problem: &Problem) -> Result<(), Violation> {
        let (slots, tasks) = (self.slots.len(), problem.task_count());
        if slots != tasks {
            return Err(Violation(format!("there are {slots} slots for {tasks} tasks")));
        }
        let blame = |task, fault| Violation(format!("task {:?} {fault}", problem.name(task)));
        for &task in problem.order() {
            self.check_task(problem, task).map_err(|fault| blame(task, fault))?;
        }
        let mut previous = vec![None; problem.machines().len()];
        for task in self.order(problem) {
            let Slot { machine, start, .. } = self.slots[task];
            if let Some(other) = previous[machine].replace(task)
                && before(start, self.slots[other].end)
            {
                return Err(blame(task, format!("overlaps task {:?}", problem.name(other))));
            }
        }
        Ok(())
    }

    fn check_task(&self, problem: &Problem, task: usize) -> Result<(), String> {
        let Slot { machine, start, end } = self.slots[task];
        if machine >= problem.machines().len() || problem.cost(task, machine).is_infinite() {
            return Err(format!("cannot run on machine {machine}"));
        }
        let (cost, release) = (problem.cost(task, machine), problem.release(task));
        if !(start + end).is_finite() || before(end, start + cost) || before(start + cost, end) {
            return Err(format!("runs from {start} to {end}, but takes {cost}"));
        }
        if before(start, release) {
            return Err(format!("starts at {start}, before its release at {release}"));
        }
        for edge in problem.inputs(task) {
            let source = self.slots[edge.task()];
            let arrival = source.end + problem.transfer(edge, source.machine, machine);
            if before(start, arrival) {
                let name = problem.name(edge.task());
                return Err(format!("starts at {start}, but {name:?} reaches it at {arrival}"));
            }
        }
        Ok(())
    }
}
