//! Collects a problem and refuses one that is not well formed.

use std::collections::HashMap;

use crate::problem::Adjacency;
use crate::{Edge, Machine, Network, Problem};

/// Larger times could overflow when a million of them are added or scaled.
const LARGEST_TIME: f64 = 1e100;

/// What is wrong with a problem, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProblemError(String);

/// A network that was given to a [`Builder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkId(u32);

/// Makes a [`Problem`]. All checks happen in [`Builder::build`].
#[derive(Clone, Debug)]
pub struct Builder {
    machines: Vec<Machine>,
    kinds: usize,
    sites: usize,
    names: Vec<String>,
    costs: Vec<f64>,
    releases: Vec<f64>,
    networks: Vec<Network>,
    /// Networks made from functions, by their times' bits, so that equal ones are stored once.
    tabulated: HashMap<Vec<u64>, NetworkId>,
    edges: Vec<(usize, usize, f64, NetworkId)>,
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(ProblemError(format!($($message)*)));
        }
    };
}

fn is_time(value: f64) -> bool {
    (0.0..=LARGEST_TIME).contains(&value)
}

fn is_time_or_never(value: f64) -> bool {
    is_time(value) || value == f64::INFINITY
}

const RANGE: &str = "it must be a number from 0 to 1e100";

impl Builder {
    /// A problem on these machines, with no tasks yet.
    pub fn new(machines: Vec<Machine>) -> Builder {
        Builder {
            kinds: machines.iter().map(|machine| machine.kind + 1).max().unwrap_or(0),
            sites: machines.iter().map(|machine| machine.site + 1).max().unwrap_or(0),
            machines,
            names: Vec::new(),
            costs: Vec::new(),
            releases: Vec::new(),
            networks: Vec::new(),
            tabulated: HashMap::new(),
            edges: Vec::new(),
        }
    }

    /// Adds a network for edges to use.
    pub fn network(&mut self, network: Network) -> NetworkId {
        self.networks.push(network);
        NetworkId(self.networks.len() as u32 - 1)
    }

    /// Adds a task and gives its number. `cost` gives its time on each kind of machine, or
    /// infinity where it cannot run.
    pub fn task(&mut self, name: impl Into<String>, cost: impl FnMut(usize) -> f64) -> usize {
        self.names.push(name.into());
        self.costs.extend((0..self.kinds).map(cost));
        self.releases.push(0.0);
        self.names.len() - 1
    }

    /// Keeps a task from starting before `time`.
    ///
    /// # Panics
    /// If the task has not been added.
    pub fn release(&mut self, task: usize, time: f64) {
        self.releases[task] = time;
    }

    /// Makes `to` wait for data of `size` that `from` sends over `network`.
    pub fn edge(&mut self, from: usize, to: usize, size: f64, network: NetworkId) {
        self.edges.push((from, to, size, network));
    }

    /// Makes `to` wait for `from`. `seconds` gives the transfer's time from one site to another,
    /// or infinity where it cannot go.
    pub fn edge_with(
        &mut self,
        from: usize,
        to: usize,
        mut seconds: impl FnMut(usize, usize) -> f64,
    ) {
        let network = Network::from_fn(self.sites, |a, b| (seconds(a, b), f64::INFINITY));
        let key = network.pairs().map(|(a, b)| network.link(a, b).0.to_bits()).collect();
        let next = NetworkId(self.networks.len() as u32);
        let id = *self.tabulated.entry(key).or_insert(next);
        if id == next {
            self.networks.push(network);
        }
        self.edge(from, to, 0.0, id);
    }

    /// The problem, or the first thing that is wrong with it.
    pub fn build(self) -> Result<Problem, ProblemError> {
        self.check_machines()?;
        self.check_tasks()?;
        self.check_edges()?;
        let Builder { machines, kinds, sites, names, costs, releases, networks, edges, .. } = self;
        let edge = |other: usize, size, network: NetworkId| Edge {
            other: other as u32,
            network: network.0,
            size,
        };
        let inputs = edges.iter().map(|&(from, to, size, via)| (to, edge(from, size, via)));
        let outputs = edges.iter().map(|&(from, to, size, via)| (from, edge(to, size, via)));
        let inputs = Adjacency::new(names.len(), inputs);
        let outputs = Adjacency::new(names.len(), outputs);
        let order = sort(&names, &inputs, &outputs)?;
        Ok(Problem {
            machines,
            kinds,
            sites,
            names,
            costs,
            releases,
            networks,
            inputs,
            outputs,
            order,
        })
    }

    fn site_name(&self, site: usize) -> &str {
        self.machines.iter().find(|machine| machine.site == site).map_or("", |first| &first.name)
    }

    fn kind_name(&self, kind: usize) -> &str {
        self.machines.iter().find(|machine| machine.kind == kind).map_or("", |first| &first.name)
    }

    fn check_machines(&self) -> Result<(), ProblemError> {
        require!(!self.machines.is_empty(), "there are no machines");
        let (mut kinds, mut sites) = (vec![false; self.kinds], vec![false; self.sites]);
        for machine in &self.machines {
            (kinds[machine.kind], sites[machine.site]) = (true, true);
        }
        require!(!kinds.contains(&false), "the machines' kinds must count up from 0 without gaps");
        require!(!sites.contains(&false), "the machines' sites must count up from 0 without gaps");
        for network in &self.networks {
            let (has, needs) = (network.site_count(), self.sites);
            require!(has == needs, "a network joins {has} sites, but the machines are at {needs}");
            for (from, to) in network.pairs() {
                let (latency, bandwidth) = network.link(from, to);
                let link =
                    || format!("from {:?} to {:?}", self.site_name(from), self.site_name(to));
                require!(
                    is_time_or_never(latency),
                    "the latency {} is {latency:?}; {RANGE}",
                    link()
                );
                require!(
                    bandwidth >= 1.0 / LARGEST_TIME,
                    "the bandwidth {} is {bandwidth:?}; it must be at least 1e-100",
                    link()
                );
            }
        }
        Ok(())
    }

    fn check_tasks(&self) -> Result<(), ProblemError> {
        require!(u32::try_from(self.names.len()).is_ok(), "there are more than 2^32 tasks");
        let rows = self.costs.chunks(self.kinds);
        for ((name, costs), &release) in self.names.iter().zip(rows).zip(&self.releases) {
            for (kind, &cost) in costs.iter().enumerate() {
                require!(
                    is_time_or_never(cost),
                    "the cost of task {name:?} on {:?} is {cost:?}; {RANGE}",
                    self.kind_name(kind)
                );
            }
            require!(
                costs.iter().any(|cost| cost.is_finite()),
                "task {name:?} can run on no machine"
            );
            require!(is_time(release), "the release time of task {name:?} is {release:?}; {RANGE}");
        }
        Ok(())
    }

    fn check_edges(&self) -> Result<(), ProblemError> {
        for (index, &(from, to, size, network)) in self.edges.iter().enumerate() {
            let (last, tasks) = (from.max(to), self.names.len());
            require!(last < tasks, "edge {index} names task {last}, but there are only {tasks}");
            let (from, to) = (&self.names[from], &self.names[to]);
            require!(is_time(size), "the size of the edge {from:?} -> {to:?} is {size:?}; {RANGE}");
            require!(
                (network.0 as usize) < self.networks.len(),
                "the edge {from:?} -> {to:?} uses a network of another problem"
            );
        }
        Ok(())
    }
}

/// A topological order, or an error that lists a cycle.
fn sort(
    names: &[String],
    inputs: &Adjacency,
    outputs: &Adjacency,
) -> Result<Vec<usize>, ProblemError> {
    let mut waiting: Vec<_> = (0..names.len()).map(|task| inputs.of(task).len()).collect();
    let mut order: Vec<_> = (0..names.len()).filter(|&task| waiting[task] == 0).collect();
    let mut done = 0;
    while let Some(&task) = order.get(done) {
        done += 1;
        for edge in outputs.of(task) {
            waiting[edge.task()] -= 1;
            if waiting[edge.task()] == 0 {
                order.push(edge.task());
            }
        }
    }
    let Some(stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };

    // Each stuck task has a stuck input, so a walk along those ends up going round a cycle.
    let back = |task: &usize| inputs.of(*task).iter().map(Edge::task).find(|&t| waiting[t] > 0);
    let mut seen = vec![false; names.len()];
    let mut walk = std::iter::successors(Some(stuck), back);
    let first = walk.find(|&task| std::mem::replace(&mut seen[task], true)).unwrap_or(stuck);
    let mut cycle: Vec<_> = walk.take_while(|&task| task != first).chain([first]).collect();
    cycle.reverse();
    let mut shown: Vec<_> =
        cycle.iter().take(8).map(|&task| format!("{:?}", names[task])).collect();
    if cycle.len() > shown.len() {
        shown.push(format!("({} more)", cycle.len() - shown.len()));
    }
    let path = shown.join(" -> ");
    Err(ProblemError(format!("the tasks form a cycle: {path} -> {:?}", names[first])))
}
