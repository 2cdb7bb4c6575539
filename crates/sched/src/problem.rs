//! A scheduling problem that is known to be well formed.

use crate::Network;

/// What runs one task at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// What schedules and charts call it.
    pub name: String,
    /// Machines of one kind take the same time over each task. Kinds count from 0.
    pub kind: usize,
    /// Machines at one site share values for free. Sites count from 0.
    pub site: usize,
}

impl Machine {
    /// Machines that each have a kind and a site of their own.
    pub fn distinct(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<Machine> {
        let names = names.into_iter().enumerate();
        names.map(|(index, name)| Machine { name: name.into(), kind: index, site: index }).collect()
    }
}

/// A dependency, seen from one of its ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Edge {
    pub(crate) other: u32,
    pub(crate) network: u32,
    pub(crate) size: f64,
}

impl Edge {
    /// The task at the other end.
    #[inline]
    pub fn task(&self) -> usize {
        self.other as usize
    }
}

/// Each task's edges in one direction.
#[derive(Clone, Debug)]
pub(crate) struct Adjacency {
    starts: Vec<usize>,
    edges: Vec<Edge>,
}

impl Adjacency {
    pub(crate) fn new(tasks: usize, all: impl Iterator<Item = (usize, Edge)> + Clone) -> Adjacency {
        let mut starts = vec![0; tasks + 1];
        all.clone().for_each(|(task, _)| starts[task + 1] += 1);
        (0..tasks).for_each(|task| starts[task + 1] += starts[task]);
        let mut next = starts.clone();
        let mut edges = vec![Edge::default(); starts[tasks]];
        for (task, edge) in all {
            edges[next[task]] = edge;
            next[task] += 1;
        }
        Adjacency { starts, edges }
    }

    #[inline]
    pub(crate) fn of(&self, task: usize) -> &[Edge] {
        &self.edges[self.starts[task]..self.starts[task + 1]]
    }
}

/// Tasks, machines and costs, made by a [`Builder`](crate::Builder).
///
/// Tasks and machines are numbered in the order in which they were given. The edges form no cycle,
/// and each task can run somewhere.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) machines: Vec<Machine>,
    pub(crate) kinds: usize,
    pub(crate) sites: usize,
    pub(crate) names: Vec<String>,
    /// A row of `kinds` for each task.
    pub(crate) costs: Vec<f64>,
    pub(crate) releases: Vec<f64>,
    pub(crate) networks: Vec<Network>,
    pub(crate) inputs: Adjacency,
    pub(crate) outputs: Adjacency,
    pub(crate) order: Vec<usize>,
}

impl Problem {
    /// How many tasks there are.
    pub fn task_count(&self) -> usize {
        self.names.len()
    }

    /// How many edges there are.
    pub fn edge_count(&self) -> usize {
        self.inputs.edges.len()
    }

    /// The machines, by number.
    pub fn machines(&self) -> &[Machine] {
        &self.machines
    }

    /// The name of a task.
    pub fn name(&self, task: usize) -> &str {
        &self.names[task]
    }

    /// The earliest time at which a task may start.
    pub fn release(&self, task: usize) -> f64 {
        self.releases[task]
    }

    /// The time that `task` takes on `machine`, or infinity if it cannot run there.
    #[inline]
    pub fn cost(&self, task: usize, machine: usize) -> f64 {
        self.costs[task * self.kinds + self.machines[machine].kind]
    }

    /// The time that `edge` takes from one machine to another, or infinity if it cannot go.
    #[inline]
    pub fn transfer(&self, edge: &Edge, from: usize, to: usize) -> f64 {
        self.network(edge).seconds(edge.size, self.machines[from].site, self.machines[to].site)
    }

    /// The edges from the tasks that `task` depends on.
    #[inline]
    pub fn inputs(&self, task: usize) -> &[Edge] {
        self.inputs.of(task)
    }

    /// The edges to the tasks that depend on `task`.
    #[inline]
    pub fn outputs(&self, task: usize) -> &[Edge] {
        self.outputs.of(task)
    }

    /// Every task, each after those that it depends on.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// Each pair of tasks that no path of edges orders, once. It takes quadratic memory.
    #[doc(hidden)]
    pub fn unordered_pairs(&self) -> Vec<(usize, usize)> {
        let mut ancestors = vec![Vec::new(); self.task_count()];
        let mut pairs = Vec::new();
        for (index, &task) in self.order.iter().enumerate() {
            let mut own = vec![false; self.task_count()];
            for edge in self.inputs(task) {
                own.iter_mut()
                    .zip(&ancestors[edge.task()])
                    .for_each(|(own, theirs)| *own |= theirs);
                own[edge.task()] = true;
            }
            let others = self.order[..index].iter().filter(|&&other| !own[other]);
            pairs.extend(others.map(|&other| (other, task)));
            ancestors[task] = own;
        }
        pairs
    }

    #[inline]
    pub(crate) fn network(&self, edge: &Edge) -> &Network {
        &self.networks[edge.network as usize]
    }

    pub(crate) fn costs_by_kind(&self, task: usize) -> &[f64] {
        &self.costs[task * self.kinds..(task + 1) * self.kinds]
    }

    pub(crate) fn least_cost(&self, task: usize) -> f64 {
        self.costs_by_kind(task).iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub(crate) fn machines_per_kind(&self) -> Vec<usize> {
        let mut counts = vec![0; self.kinds];
        self.machines.iter().for_each(|machine| counts[machine.kind] += 1);
        counts
    }

    pub(crate) fn machines_per_site(&self) -> Vec<usize> {
        let mut counts = vec![0; self.sites];
        self.machines.iter().for_each(|machine| counts[machine.site] += 1);
        counts
    }
}
