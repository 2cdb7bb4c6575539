//! The published list schedulers.

use crate::list::{by_priority, place};
use crate::{Edge, Problem, Schedule, Stranded};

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
            tasks: (0..problem.tasks()).map(mean).collect(),
            links: problem.networks.iter().map(|network| network.mean_link(&sites)).collect(),
        }
    }

    fn edge(&self, edge: &Edge) -> f64 {
        let (latency, rate) = self.links[edge.network as usize];
        latency + edge.size * rate
    }

    /// The longest path from each task's start to the end.
    fn upward(&self, problem: &Problem) -> Vec<f64> {
        let mut rank = vec![0.0; problem.tasks()];
        for &task in problem.order().iter().rev() {
            let paths =
                problem.outputs(task).iter().map(|edge| self.edge(edge) + rank[edge.task()]);
            rank[task] = self.tasks[task] + paths.fold(0.0, f64::max);
        }
        rank
    }
}

/// Heterogeneous earliest finish time, with insertion (Topcuoglu, Hariri and Wu, 2002).
pub fn heft(problem: &Problem) -> Result<Schedule, Stranded> {
    list_schedule(problem, &Means::new(problem).upward(problem))
}

/// Takes the ready task with the highest priority, or else the lowest number, and puts it where it
/// ends first. There is one priority for each task, and none is negative.
pub fn list_schedule(problem: &Problem, priority: &[f64]) -> Result<Schedule, Stranded> {
    place(problem, &by_priority(problem, priority), |_, _| 0.0)
}
