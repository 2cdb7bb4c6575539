//! Chooses a machine for each task, by simulating candidates and keeping the fastest.

mod floor;
mod method;
mod scope;
#[cfg(test)]
mod tests;
mod workload;

use partita_plan::{
    Boundary, ModelCosts, Placement, Plan, Program, Simulation, Slot, TaskGraph, TaskId, Topology,
    check, simulate,
};
use serde::{Deserialize, Serialize};

pub(crate) use method::Method;
use scope::Scope;
use workload::Workload;

use crate::compiled::Forecast;
use crate::split::{split, split_in_order};
use crate::tile::Tiling;
use crate::{CompileError, Compiled, Options, Scheduler};

/// A candidate this close to its scope's bound is not worth trying to beat.
const CLOSE_ENOUGH: f64 = 1.01;

/// What the simulator made of one candidate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub method: Method,
    pub tasks: usize,
    /// The ranks and the cores that run tasks.
    pub ranks: usize,
    pub cores: usize,
    pub makespan: f64,
}

struct Candidate {
    trial: Trial,
    order: Vec<TaskId>,
    programs: Vec<Program>,
    simulation: Simulation,
}

/// The best candidate so far, with its tasks.
struct Leader {
    candidate: Candidate,
    graph: TaskGraph,
    lower_bound: f64,
}

/// Plans the tasks that `tile` gives, asking it once for each size of cluster that is worth a try.
pub(crate) fn plan(
    tile: &dyn Fn(&Tiling) -> Result<TaskGraph, CompileError>,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    let whole = Scope::whole(topology);
    let scopes = match options.scheduler {
        Scheduler::Auto => Scope::narrowing(topology),
        _ => vec![whole],
    };
    let mut leader: Option<Leader> = None;
    let mut trials = Vec::new();
    for scope in scopes {
        let to_beat = leader.as_ref().map_or(f64::INFINITY, |best| best.candidate.trial.makespan);
        let machines = scope.machines(topology).len();
        let Options { tile: side, block, .. } = *options;
        let graph = tile(&Tiling { machines, ranks: scope.ranks, tile: side, block })?;
        let costs = ModelCosts { graph: &graph, topology };
        if floor::capacity(&graph, topology, &costs, scope) > to_beat * CLOSE_ENOUGH {
            break;
        }
        let work = Workload::new(&graph, topology, boundary, &costs);
        let floor = floor::lower_bound(&work, scope)?;
        if floor > to_beat * CLOSE_ENOUGH {
            continue;
        }
        let methods = methods(options.scheduler, scope.ranks, machines);
        let candidate = fastest(&work, scope, &methods, floor, &mut trials)?;
        // Of two that tie, the one on fewer machines wins.
        if candidate.trial.makespan <= to_beat {
            let lower_bound =
                if scope == whole { floor } else { floor::lower_bound(&work, whole)? };
            let slots = &candidate.simulation.slots;
            let smallest = slots.len() <= 1 && slots.iter().all(|slot| slot.machine.rank == 0);
            leader = Some(Leader { candidate, graph, lower_bound });
            if smallest {
                break;
            }
        }
    }
    let Leader { candidate, graph, lower_bound } = leader.expect("the first scope has no rival");
    let Candidate { mut trial, mut order, mut programs, mut simulation } = candidate;
    if !options.order.is_empty() {
        let placement = Placement { slots: simulation.slots, order };
        programs = split_in_order(&graph, &placement, topology, boundary, &options.order)
            .map_err(CompileError::Rule)?;
        simulation =
            simulate(&graph, topology, &programs, &ModelCosts { graph: &graph, topology })?;
        (order, trial.makespan) = (placement.order, simulation.makespan);
    }
    let Simulation { makespan, slots, messages, bytes_sent, critical } = simulation;
    // The bound and the simulator add up the same times in different orders.
    debug_assert!(lower_bound <= makespan * (1.0 + 1e-6), "{lower_bound} > {makespan}");
    let forecast = Forecast {
        placement: Placement { slots, order },
        lower_bound: lower_bound.min(makespan),
        messages,
        bytes_sent,
        critical,
        chosen: trial,
        trials,
    };
    let plan = Plan { graph, topology: topology.clone(), boundary: boundary.clone(), programs };
    Ok(Compiled { checked: check(plan)?, forecast })
}

fn methods(scheduler: Scheduler, ranks: usize, machines: usize) -> Vec<Method> {
    match scheduler {
        Scheduler::Auto if machines == 1 => vec![Method::ProgramOrder],
        Scheduler::Auto if ranks == 1 => vec![Method::ProgramOrder, Method::Heft],
        Scheduler::Auto => vec![Method::OwnerComputes, Method::Heft],
        Scheduler::Heft => vec![Method::Heft],
        Scheduler::InOrder => vec![Method::OwnersInOrder],
        Scheduler::RoundRobin => vec![Method::RoundRobin],
        Scheduler::Random(seed) => vec![Method::Random(seed)],
    }
}

/// The fastest of `methods`, or the first that comes close to `floor`.
fn fastest(
    work: &Workload,
    scope: Scope,
    methods: &[Method],
    floor: f64,
    trials: &mut Vec<Trial>,
) -> Result<Candidate, CompileError> {
    let mut attempt = |method| attempt(work, scope, method).inspect(|new| trials.push(new.trial));
    let mut best = attempt(methods[0])?;
    for &method in &methods[1..] {
        if best.trial.makespan <= floor * CLOSE_ENOUGH {
            break;
        }
        let next = attempt(method)?;
        if next.trial.makespan < best.trial.makespan {
            best = next;
        }
    }
    Ok(best)
}

fn attempt(work: &Workload, scope: Scope, method: Method) -> Result<Candidate, CompileError> {
    let Workload { graph, topology, boundary, costs, .. } = *work;
    let placement = method.place(work, scope)?;
    let programs = split(graph, &placement, topology, boundary);
    let simulation = simulate(graph, topology, &programs, costs)?;
    let mut cores = vec![0; topology.ranks.len()];
    for Slot { machine, .. } in &simulation.slots {
        cores[machine.rank] = cores[machine.rank].max(machine.core + 1);
    }
    let trial = Trial {
        method,
        tasks: graph.tasks.len(),
        ranks: cores.iter().filter(|&&count| count > 0).count(),
        cores: cores.iter().sum(),
        makespan: simulation.makespan,
    };
    Ok(Candidate { trial, order: placement.order, programs, simulation })
}
