//! A problem laid out for sweeps in either direction.

use super::lanes::{FAR, Lanes, WIDTH};
use crate::{Edge, Problem};

/// An edge whose size is in the search's units.
#[derive(Clone, Copy)]
pub(super) struct Arc {
    pub task: u32,
    /// The first row of its network in [`Side::links`].
    pub network: u32,
    pub size: f32,
}

/// What lies before each task, or what lies after it.
pub(super) struct Side {
    starts: Vec<u32>,
    arcs: Vec<Arc>,
    /// Latency and time per unit of size, by network, the far end's machine and group of lanes.
    /// On one machine the latency is hugely negative, since its sequence already orders the tasks.
    pub links: Vec<[Lanes; 2]>,
    /// The time that must pass on this side of each task, whatever the others do.
    pub floors: Vec<f32>,
}

impl Side {
    #[inline(always)]
    pub(super) fn arcs(&self, task: usize) -> &[Arc] {
        &self.arcs[self.starts[task] as usize..self.starts[task + 1] as usize]
    }
}

pub(super) struct Tables<'a> {
    pub problem: &'a Problem,
    /// How many [`Lanes`] hold one value for each machine.
    pub groups: usize,
    /// By task and group.
    pub costs: Vec<Lanes>,
    /// Inputs, then outputs.
    pub sides: [Side; 2],
}

impl<'a> Tables<'a> {
    /// Whether the tables of `problem` take a modest amount of memory.
    pub(super) fn fit(problem: &Problem) -> bool {
        let machines = problem.machines().len().next_multiple_of(WIDTH);
        problem.networks.len() * machines * machines <= 1 << 24
            && (problem.task_count() + problem.edge_count()) * machines <= 1 << 26
    }

    /// Times are divided by `unit`.
    pub(super) fn new(problem: &'a Problem, unit: f64) -> Tables<'a> {
        let machines = problem.machines();
        let groups = machines.len().div_ceil(WIDTH);
        let narrow = |value: f64| (value as f32).min(FAR);
        let lanes = |group: usize, value: &dyn Fn(usize) -> f32| -> Lanes {
            let of = |machine| if machine < machines.len() { value(machine) } else { FAR };
            std::array::from_fn(|lane| of(group * WIDTH + lane))
        };
        let tasks = || 0..problem.task_count();
        let sizes = tasks().flat_map(|task| problem.inputs(task)).map(|edge| edge.size);
        let largest = sizes.fold(f64::MIN_POSITIVE, f64::max);
        let side = |before: bool| {
            let edges = |task| if before { problem.inputs(task) } else { problem.outputs(task) };
            let arc = |edge: &Edge| Arc {
                task: edge.other,
                network: edge.network * machines.len() as u32,
                size: (edge.size / largest) as f32,
            };
            let (mut starts, mut arcs, mut links) = (vec![0], Vec::new(), Vec::new());
            for task in tasks() {
                arcs.extend(edges(task).iter().map(arc));
                starts.push(arcs.len() as u32);
            }
            for network in &problem.networks {
                for far in 0..machines.len() {
                    let link = |own: usize| {
                        let (from, to) = if before { (far, own) } else { (own, far) };
                        network.link(machines[from].site, machines[to].site)
                    };
                    let latency = |own| if own == far { -FAR } else { narrow(link(own).0 / unit) };
                    let rate = |own| narrow(largest / link(own).1 / unit);
                    links.extend((0..groups).map(|g| [lanes(g, &latency), lanes(g, &rate)]));
                }
            }
            let floor = |task| match problem.release(task) {
                release if before && release > 0.0 => narrow(release / unit),
                _ => -FAR,
            };
            Side { starts, arcs, links, floors: tasks().map(floor).collect() }
        };
        let costs = tasks().flat_map(|task| {
            (0..groups)
                .map(move |g| lanes(g, &|machine| narrow(problem.cost(task, machine) / unit)))
        });
        Tables { problem, groups, costs: costs.collect(), sides: [side(true), side(false)] }
    }
}
