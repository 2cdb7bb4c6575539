//! A task graph on a cluster, and the scheduling problems that it poses.

use std::collections::{BTreeMap, BTreeSet};

use partita_plan::{
    Boundary, Costs, Dependencies, Dependency, Machine, ModelCosts, Outputs, Placement, Role, Slot,
    TaskGraph, TaskId, Topology,
};
use partita_sched::{self as sched, Builder, Network, NetworkId, Problem, Schedule};

use super::scope::Scope;
use crate::CompileError;
use crate::pricing::Prices;

/// The problem's task that stands for the inputs on rank 0. The graph's tasks follow it, and then
/// those that stand for the inputs on other ranks and for the outputs' arrival.
const INPUTS: usize = 0;

fn number(task: TaskId) -> usize {
    task.index() + 1
}

pub(super) struct Workload<'a> {
    pub graph: &'a TaskGraph,
    pub topology: &'a Topology,
    pub boundary: &'a Boundary,
    pub costs: &'a Prices<'a>,
    dependencies: Dependencies,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Placing,
    /// The problem asks nothing that a run could escape. So messages are free, since one may serve
    /// many edges, and a write waits for no reader that could have a copy on another rank.
    Bounding,
}

/// A problem, and the cluster's machine for each of its own.
pub(super) struct Posed {
    pub problem: Problem,
    machines: Vec<Machine>,
}

impl<'a> Workload<'a> {
    pub fn new(
        graph: &'a TaskGraph,
        topology: &'a Topology,
        boundary: &'a Boundary,
        costs: &'a Prices<'a>,
    ) -> Workload<'a> {
        Workload { graph, topology, boundary, costs, dependencies: Dependencies::new(graph) }
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.graph.tasks.len()).map(TaskId::new)
    }

    /// The seconds that `task` takes on a core of `rank`, or infinity if it may not run there.
    pub fn seconds(&self, task: TaskId, rank: usize) -> f64 {
        match &self.graph.tasks[task.index()].ranks {
            Some(ranks) if !ranks.contains(&rank) => f64::INFINITY,
            _ => self.costs.task(task, rank).total(),
        }
    }

    /// The ranks that can run `task`. There is at least one.
    pub fn able_ranks(&self, task: TaskId) -> Result<Vec<usize>, CompileError> {
        let ranks = 0..self.topology.ranks.len();
        let able: Vec<_> = ranks.filter(|&rank| self.seconds(task, rank).is_finite()).collect();
        if able.is_empty() {
            let task = describe(self.graph, task);
            return Err(CompileError::Infeasible(format!("no rank of the cluster can run {task}")));
        }
        Ok(able)
    }

    /// The problem of placing each task on the rank that `wish` names, or else anywhere in `scope`.
    /// A task that cannot run there goes wherever it can.
    pub fn pose(
        &self,
        scope: Scope,
        wish: &dyn Fn(TaskId) -> Option<usize>,
        purpose: Purpose,
    ) -> Result<Posed, CompileError> {
        let wished = |task| wish(task).map_or(0..scope.ranks, |rank| rank..rank + 1);
        let granted: Vec<bool> = self
            .tasks()
            .map(|task| wished(task).any(|rank| self.seconds(task, rank).is_finite()))
            .collect();
        // One idle rank beyond the scope is enough to price outputs that must reach every rank.
        let mut ranks = (scope.ranks + 1).min(self.topology.ranks.len());
        let named: BTreeSet<usize> = self.boundary.named_ranks().collect();
        ranks = named.last().map_or(ranks, |last| ranks.max(last + 1));
        for task in self.tasks().filter(|task| !granted[task.index()]) {
            ranks = self.able_ranks(task)?.into_iter().fold(ranks, |most, rank| most.max(rank + 1));
        }
        let machines = Scope { ranks, ..scope }.machines(self.topology);
        let describe = |&Machine { rank, .. }: &Machine| sched::Machine {
            name: format!("rank {rank}"),
            kind: rank,
            site: rank,
        };
        let mut builder = Builder::new(machines.iter().map(describe).collect());
        let only_on = |home| move |rank| if rank == home { 0.0 } else { f64::INFINITY };
        builder.task("", only_on(0));
        for task in self.tasks() {
            let allowed = if granted[task.index()] { wished(task) } else { 0..ranks };
            builder.task("", |rank| match allowed.contains(&rank) {
                true => self.seconds(task, rank),
                false => f64::INFINITY,
            });
        }

        let mut sources = BTreeMap::from([(0, INPUTS)]);
        sources.extend(named.iter().map(|&rank| (rank, builder.task("", only_on(rank)))));

        let free = builder.network(Network::free(ranks));
        let links = builder.network(Network::from_fn(ranks, |from, to| {
            let link = self.topology.link(from, to);
            (link.latency, link.bandwidth)
        }));
        let links = (purpose == Purpose::Placing && ranks > 1).then_some(links);
        let mut wiring =
            Wiring { workload: self, purpose, builder, sources, free, links, merged: Vec::new() };
        for task in self.tasks() {
            wiring.connect(self.dependencies.of(task), number(task));
        }
        // Wherever a part of an output is made, it has to travel to rank 0, 1 or a named one.
        // The user's transfer times may differ for every rank.
        let receivers = if self.costs.has_own_transfers() { ranks } else { ranks.min(2) };
        let receivers = (0..receivers).chain(named.range(receivers..).copied());
        for rank in receivers.filter(|_| links.is_some()) {
            let arrival = wiring.builder.task("", only_on(rank));
            for (output, &outputs) in self.boundary.outputs.iter().enumerate() {
                if outputs == Outputs::All || outputs.only_rank() == Some(rank) {
                    wiring.connect(self.dependencies.of_output(output), arrival);
                }
            }
        }
        self.costs.confirm()?;
        let problem = wiring.builder.build().map_err(|error| CompileError::Option(error.0))?;
        Ok(Posed { problem, machines })
    }

    /// The error for a problem's task that the links do not reach.
    pub fn cut_off(&self, number: usize) -> CompileError {
        let what = match number.checked_sub(1) {
            None => "the inputs".into(),
            Some(task) if task < self.graph.tasks.len() => describe(self.graph, TaskId::new(task)),
            Some(_) => "the outputs".into(),
        };
        CompileError::Infeasible(format!("commtime forbids a transfer that is needed for {what}"))
    }

    /// The graph's part of a schedule of `posed`.
    pub fn placement(&self, posed: &Posed, schedule: &Schedule) -> Placement {
        let slot = |task| {
            let sched::Slot { machine, start, end } = schedule.slots[number(task)];
            Slot { machine: posed.machines[machine], start, end }
        };
        let own = |number: usize| number.checked_sub(1).filter(|&i| i < self.graph.tasks.len());
        let order = schedule.order(&posed.problem).into_iter().filter_map(own).map(TaskId::new);
        Placement { slots: self.tasks().map(slot).collect(), order: order.collect() }
    }
}

/// A task as its user knows it.
pub(super) fn describe(graph: &TaskGraph, task: TaskId) -> String {
    let task = &graph.tasks[task.index()];
    format!("{} at {}", task.operations.join(", "), graph.sources[task.source.index()])
}

/// Turns dependencies into a problem's edges.
struct Wiring<'a> {
    workload: &'a Workload<'a>,
    purpose: Purpose,
    builder: Builder,
    /// The task that stands for the inputs on each rank where some start.
    sources: BTreeMap<usize, usize>,
    free: NetworkId,
    links: Option<NetworkId>,
    merged: Vec<(usize, usize)>,
}

impl Wiring<'_> {
    /// Adds the edges into `to`: with the topology's links, one for each task that it depends on.
    fn connect(&mut self, dependencies: &[Dependency], to: usize) {
        let Workload { graph, topology, boundary, costs, .. } = self.workload;
        let model = ModelCosts { graph, topology };
        self.merged.clear();
        for dependency in dependencies {
            let mut source = INPUTS;
            let binds = match dependency {
                Dependency::Input { array, .. } => match graph.arrays[array.index()].role {
                    Role::Input(input) => {
                        let home = boundary.start(input as usize).only_rank();
                        source = home.map_or(INPUTS, |rank| self.sources[&rank]);
                        home.is_some()
                    }
                    _ => true,
                },
                Dependency::Data { .. } => true,
                Dependency::Order(_) => {
                    self.purpose == Purpose::Placing || topology.ranks.len() == 1
                }
            };
            if !binds {
                continue;
            }
            let from = dependency.task().map_or(source, number);
            match dependency.data() {
                Some((array, region)) if self.links.is_some() && costs.has_own_transfers() => {
                    self.builder
                        .edge_with(from, to, |a, b| costs.transfer(array, region, a, b).latency);
                }
                Some((array, region)) => self.merged.push((from, model.bytes(array, region))),
                None => self.merged.push((from, 0)),
            }
        }
        self.merged.sort_unstable();
        for parts in self.merged.chunk_by(|a, b| a.0 == b.0) {
            let bytes: usize = parts.iter().map(|part| part.1).sum();
            let network = self.links.filter(|_| bytes > 0).unwrap_or(self.free);
            self.builder.edge(parts[0].0, to, bytes as f64, network);
        }
    }
}
