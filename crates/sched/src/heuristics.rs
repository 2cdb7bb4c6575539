//! The published list schedulers.

use crate::list::{by_priority, only_if, place};
use crate::{Edge, Problem, Schedule, Unroutable};

/// Costs averaged over the machines, as priorities need them before any task has a machine.
struct Means {
    tasks: Vec<f64>,
    links: Vec<(f64, f64)>,
}

impl Means {
    fn new(problem: &Problem) -> Means {
        let counts = problem.machines_per_kind();
        let mean = |task| {
            let costs = problem.costs_by_kind(task).iter().zip(&counts);
            let allowed = costs.filter(|(cost, _)| cost.is_finite());
            let (sum, count) =
                allowed.fold((0.0, 0), |(sum, all), (cost, &n)| (sum + cost * n as f64, all + n));
            sum / count as f64
        };
        let sites = problem.machines_per_site();
        Means {
            tasks: (0..problem.task_count()).map(mean).collect(),
            links: problem.networks.iter().map(|network| network.mean_link(&sites)).collect(),
        }
    }

    fn edge(&self, edge: &Edge) -> f64 {
        let (latency, rate) = self.links[edge.network as usize];
        latency + edge.size * rate
    }

    /// The longest path from each task's start to the end.
    fn upward(&self, problem: &Problem) -> Vec<f64> {
        let mut rank = vec![0.0; problem.task_count()];
        for &task in problem.order().iter().rev() {
            let paths =
                problem.outputs(task).iter().map(|edge| self.edge(edge) + rank[edge.task()]);
            rank[task] = self.tasks[task] + paths.fold(0.0, f64::max);
        }
        rank
    }

    /// The longest path from the beginning to each task's start.
    fn downward(&self, problem: &Problem) -> Vec<f64> {
        let mut rank = vec![0.0; problem.task_count()];
        for &task in problem.order() {
            let path = |edge: &Edge| rank[edge.task()] + self.tasks[edge.task()] + self.edge(edge);
            rank[task] =
                problem.inputs(task).iter().map(path).fold(problem.release(task), f64::max);
        }
        rank
    }
}

/// Heterogeneous earliest finish time, with insertion (Topcuoglu, Hariri and Wu, 2002).
pub fn heft(problem: &Problem) -> Result<Schedule, Unroutable> {
    list_schedule(problem, &Means::new(problem).upward(problem))
}

/// Critical path on a processor (Topcuoglu, Hariri and Wu, 2002).
pub fn cpop(problem: &Problem) -> Result<Schedule, Unroutable> {
    let means = Means::new(problem);
    let (upward, downward) = (means.upward(problem), means.downward(problem));
    let priority: Vec<_> = upward.iter().zip(downward).map(|(up, down)| up + down).collect();
    let entries = (0..problem.task_count()).filter(|&task| problem.inputs(task).is_empty());
    let entry = entries.rev().max_by(|&a, &b| priority[a].total_cmp(&priority[b]));
    let next = |&task: &usize| {
        let rest = |edge: &Edge| means.edge(edge) + upward[edge.task()];
        problem
            .outputs(task)
            .iter()
            .rev()
            .max_by(|a, b| rest(a).total_cmp(&rest(b)))
            .map(Edge::task)
    };
    let path: Vec<_> = std::iter::successors(entry, next).collect();
    let mut critical = vec![false; problem.task_count()];
    path.iter().for_each(|&task| critical[task] = true);
    let home = fastest_machine(problem, &path);
    let penalty =
        |task: usize, machine| only_if(!critical[task] || home.is_none_or(|home| home == machine));
    place(problem, &by_priority(problem, &priority), penalty)
}

/// Predict earliest finish time (Arabnejad and Barbosa, 2014).
pub fn peft(problem: &Problem) -> Result<Schedule, Unroutable> {
    let (means, machines, sites) = (Means::new(problem), problem.machines(), problem.sites);
    // The optimistic cost table: the least time from a task's end at a site to the end of all.
    let mut table = vec![0.0f64; problem.task_count() * sites];
    let mut priority = vec![0.0; problem.task_count()];
    let mut from_start = vec![0.0; sites];
    for &task in problem.order().iter().rev() {
        from_start.fill(f64::INFINITY);
        for (index, machine) in machines.iter().enumerate() {
            let after = table[task * sites + machine.site];
            priority[task] += after / machines.len() as f64;
            from_start[machine.site] =
                from_start[machine.site].min(problem.cost(task, index) + after);
        }
        let anywhere = from_start.iter().copied().fold(f64::INFINITY, f64::min);
        for edge in problem.inputs(task) {
            let moved = anywhere + means.edge(edge);
            for (entry, stayed) in table[edge.task() * sites..].iter_mut().zip(&from_start) {
                *entry = entry.max(stayed.min(moved));
            }
        }
    }
    let penalty = |task: usize, machine: usize| table[task * sites + machines[machine].site];
    place(problem, &by_priority(problem, &priority), penalty)
}

/// The machine that runs all of `tasks` in the least time, if any can run them all.
fn fastest_machine(problem: &Problem, tasks: &[usize]) -> Option<usize> {
    let mut totals = vec![0.0; problem.kinds];
    for &task in tasks {
        totals.iter_mut().zip(problem.costs_by_kind(task)).for_each(|(total, cost)| *total += cost);
    }
    let totals = problem.machines().iter().map(|machine| totals[machine.kind]).enumerate();
    let able = totals.filter(|(_, total)| total.is_finite());
    able.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(machine, _)| machine)
}

/// The best schedule on a single machine: the order is that of the times at which the tasks'
/// releases, and those of all that they depend on, have passed.
pub(crate) fn on_one_machine(problem: &Problem) -> Option<Schedule> {
    let mut order = problem.order().to_vec();
    let mut released = problem.releases.clone();
    for &task in &order {
        let inputs = problem.inputs(task).iter().map(|edge| released[edge.task()]);
        released[task] = inputs.fold(released[task].abs(), f64::max);
    }
    order.sort_by(|&a, &b| released[a].total_cmp(&released[b]));
    let mut kinds_tried = vec![false; problem.kinds];
    let alone = |machine: usize| {
        let end = |free: f64, &task: &usize| free.max(released[task]) + problem.cost(task, machine);
        (order.iter().fold(0.0, end), machine)
    };
    let machines = 0..problem.machines().len();
    let distinct =
        machines.filter(|&m| !std::mem::replace(&mut kinds_tried[problem.machines[m].kind], true));
    let ends = distinct.map(alone).filter(|(end, _)| end.is_finite());
    let (_, machine) = ends.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut schedule = Schedule::default();
    schedule.replay(problem, order.iter().map(|&task| (task, machine)));
    Some(schedule)
}

/// Takes the ready task with the highest priority, or else the lowest number, and puts it where it
/// ends first. There is one priority for each task, and none is negative.
///
/// # Panics
/// If there are fewer priorities than tasks.
pub fn list_schedule(problem: &Problem, priority: &[f64]) -> Result<Schedule, Unroutable> {
    place(problem, &by_priority(problem, priority), |_, _| 0.0)
}
