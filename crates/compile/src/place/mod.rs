//! Chooses a machine for each task, by simulating candidates and keeping the fastest.

mod devices;
mod floor;
mod method;
mod ordering;
mod owners;
mod repricing;
mod scope;
pub(crate) mod shares;
mod size;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeSet;

use partita_plan::{
    Boundary, Location, Machine, ModelCosts, Placement, Plan, Program, Simulation, Slot, TaskGraph,
    TaskId, Topology, check, simulate,
};
use serde::{Deserialize, Serialize};

pub use method::Method;
use scope::Scope;
use shares::Owning;
use workload::Workload;

use crate::compiled::Compiled;
use crate::compiled::Prediction;
use crate::error::{CompileError, Refusal};
use crate::options::{Options, Scheduler};
use crate::pricing::Prices;
use crate::split::split;
use crate::tile::Tiling;

/// A candidate this close to its scope's bound is not worth trying to beat.
const CLOSE_ENOUGH: f64 = 1.01;

/// A plan with devices must be this many times faster than one without, which needs no driver and
/// builds no kernels.
const DEVICE_MARGIN: f64 = 1.03;

/// The steps of local search that a second of predicted time earns, and their limit. So the search
/// costs a few percent of one call.
const STEPS_PER_SECOND: f64 = 1e5;
const MOST_STEPS: u64 = 300_000;

/// Fewer steps than this for each task achieve little.
const LEAST_STEPS_PER_TASK: u64 = 100;

/// List schedulers try each task on each machine. Beyond this many pairs, one method must do.
const MOST_PAIRS: usize = 30_000_000;

/// A cluster of several ranks with so many cores is planned rank by rank. With a vast array fewer will
/// do, since each core would have many tasks.
const FEWEST_WIDE_CORES: usize = 256;
const FEWEST_WITH_VAST: usize = 64;
const VAST_BYTES: usize = 256 << 20;
/// Its plan narrows no further once more tries than this in a row have been slower.
const MOST_WIDE_LOSSES: usize = 1;

/// Whether tasks are cut for whole ranks, and placed by their owners. What the user asks of single
/// tasks, and what needs them to be small, rules that out.
pub(crate) fn is_wide(
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
    largest_bytes: usize,
) -> bool {
    let fewest = if largest_bytes >= VAST_BYTES { FEWEST_WITH_VAST } else { FEWEST_WIDE_CORES };
    topology.ranks.len() > 1
        && topology.ranks.iter().map(|rank| rank.cores).sum::<usize>() >= fewest
        && matches!(options.scheduler, Scheduler::Auto | Scheduler::InOrder)
        && (options.tile, options.block) == (None, None)
        && !(options.calls_back() || topology.has_devices())
        && !boundary.locations().any(Location::is_file)
}

/// What the simulator made of one candidate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Trial {
    pub method: Method,
    pub tasks: usize,
    /// The ranks, the cores and the devices that run tasks.
    pub ranks: usize,
    pub cores: usize,
    pub devices: usize,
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
/// `is_large` is what [`is_wide`] says.
pub(crate) fn plan(
    tile: &dyn Fn(&Tiling, &Owning) -> Result<TaskGraph, CompileError>,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
    is_large: bool,
) -> Result<Compiled, CompileError> {
    let whole = Scope::whole(topology);
    let scopes = match options.scheduler {
        Scheduler::Auto => Scope::narrowing(topology),
        _ => vec![whole],
    };
    let mut leader: Option<Leader> = None;
    let mut trials = Vec::new();
    let (mut refusal, mut losses) = (None, 0);
    for scope in scopes {
        let to_beat = leader.as_ref().map_or(f64::INFINITY, |best| {
            let Trial { makespan, devices, .. } = best.candidate.trial;
            if devices > 0 && !scope.has_devices() { makespan * DEVICE_MARGIN } else { makespan }
        });
        // Each try takes seconds, and fewer ranks would first have to fetch the others' pieces.
        if is_large && leader.is_some() && (boundary.is_spread() || losses > MOST_WIDE_LOSSES) {
            break;
        }
        losses += 1;
        let is_wide = is_large && !scope.one_core;
        let (machines, ranks) = match boundary.is_spread() {
            // The pieces of the arrays already follow the ranks' speeds.
            true => (scope.machines(topology).len(), scope.ranks),
            false => shares::count(topology, scope),
        };
        let Options { tile: side, block, .. } = *options;
        // Merged with other work, a task that `comptime` keeps off the cores would escape it.
        let is_judged = options.pricing.comptime.is_some() && !scope.has_devices();
        let devices = devices::tiling(topology, if is_judged { whole } else { scope }, machines);
        let tiling = Tiling { machines, ranks, tile: side, block, devices, is_wide };
        let graph = tile(&tiling, &Owning::new(topology, boundary, scope.ranks))?;
        if let Err(error) =
            size::admit(&graph, boundary, (topology.ranks.len(), scope.ranks), is_wide)
        {
            refusal.get_or_insert(error);
            continue;
        }
        let costs = Prices::new(ModelCosts { graph: &graph, topology }, &options.pricing)?;
        if floor::capacity(&graph, topology, &costs, scope) > to_beat * CLOSE_ENOUGH {
            break;
        }
        let work = Workload::new(&graph, topology, boundary, &costs);
        let lower_bound = |scope| match is_large {
            true => Ok(floor::of_large(&work, scope)),
            false => floor::lower_bound(&work, scope),
        };
        let floor = match lower_bound(scope) {
            // What only a device can run rules out just the scopes that lack it.
            Err(error @ CompileError::Infeasible(_)) if whole.has_devices() => {
                refusal.get_or_insert(error);
                continue;
            }
            other => other?,
        };
        if floor > to_beat * CLOSE_ENOUGH {
            continue;
        }
        let candidate = match is_large {
            true => {
                by_owners(&work, scope, options.scheduler).inspect(|new| trials.push(new.trial))
            }
            false => fastest(&work, scope, options.scheduler, floor, &mut trials),
        };
        let candidate = match candidate {
            Err(error @ CompileError::Infeasible(_)) => {
                refusal.get_or_insert(error);
                continue;
            }
            other => other?,
        };
        // Of two that tie, the one on fewer machines wins.
        if candidate.trial.makespan <= to_beat {
            let lower_bound = if scope == whole { floor } else { lower_bound(whole)? };
            losses = 0;
            let slots = &candidate.simulation.slots;
            let smallest = !scope.has_devices()
                && slots.len() <= 1
                && slots.iter().all(|slot| slot.machine.rank == 0);
            leader = Some(Leader { candidate, graph, lower_bound });
            if smallest {
                break;
            }
        }
    }
    let Some(Leader { candidate, graph, lower_bound }) = leader else {
        return Err(
            refusal.expect("the first scope has no rival, so only a refusal passes it over")
        );
    };
    let Candidate { mut trial, mut order, mut programs, mut simulation } = candidate;
    if ordering::applies(&graph, options) {
        let placement = Placement { slots: simulation.slots, order };
        programs = ordering::reorder(&graph, &placement, topology, boundary, options, programs)?;
        let costs = Prices::new(ModelCosts { graph: &graph, topology }, &options.pricing)?;
        simulation = simulate(&graph, topology, boundary, &programs, &costs)?;
        costs.confirm()?;
        (order, trial.makespan) = (placement.order, simulation.makespan);
    }
    let Simulation { makespan, slots, timings, messages, bytes_sent, critical } = simulation;
    // The bound and the simulator add up the same times in different orders.
    debug_assert!(lower_bound <= makespan * (1.0 + 1e-6), "{lower_bound} > {makespan}");
    check_limit(makespan, lower_bound, options.pricing.max_makespan)?;
    let graph = devices::settle(graph, &slots);
    let forecast = Prediction {
        placement: Placement { slots, order },
        timings,
        lower_bound: lower_bound.min(makespan),
        messages,
        bytes_sent,
        critical,
        chosen: trial,
        trials,
    };
    let plan = Plan { graph, topology: topology.clone(), boundary: boundary.clone(), programs };
    Ok(Compiled { checked: check(plan)?.into(), forecast })
}

pub(crate) fn check_limit(
    makespan: f64,
    lower_bound: f64,
    limit: Option<f64>,
) -> Result<(), CompileError> {
    let Some(limit) = limit.filter(|&limit| makespan > limit) else { return Ok(()) };
    Err(Refusal::TooSlow { makespan, lower_bound, limit }.into())
}

fn methods(scheduler: Scheduler, scope: Scope, machines: usize) -> Vec<Method> {
    match scheduler {
        Scheduler::Auto if scope.has_devices() => {
            vec![Method::DevicesFirst, Method::Heft, Method::Peft]
        }
        Scheduler::Auto if machines == 1 => vec![Method::ProgramOrder],
        Scheduler::Auto if scope.ranks == 1 => vec![Method::ProgramOrder, Method::Heft],
        Scheduler::Auto => vec![Method::OwnerComputes, Method::Heft, Method::Peft],
        Scheduler::Heft => vec![Method::Heft],
        Scheduler::InOrder => vec![Method::OwnersInOrder],
        Scheduler::Peft => vec![Method::Peft],
        Scheduler::Cpop => vec![Method::Cpop],
        Scheduler::Exact => vec![Method::Exact],
        Scheduler::RoundRobin => vec![Method::RoundRobin],
        Scheduler::Random(seed) => vec![Method::Random(seed)],
    }
}

/// The fastest of the scheduler's methods, or the first that comes close to `floor`.
fn fastest(
    work: &Workload,
    scope: Scope,
    scheduler: Scheduler,
    floor: f64,
    trials: &mut Vec<Trial>,
) -> Result<Candidate, CompileError> {
    let machines = scope.machines(work.topology).len();
    let mut methods = methods(scheduler, scope, machines);
    let steps = ((floor * STEPS_PER_SECOND) as u64).min(MOST_STEPS);
    let repays = steps >= LEAST_STEPS_PER_TASK * work.graph.tasks.len() as u64;
    methods.extend(
        (scheduler == Scheduler::Auto && machines > 1 && repays).then_some(Method::Search(steps)),
    );
    let pairs = machines.saturating_mul(work.graph.tasks.len());
    if pairs > MOST_PAIRS && !work.costs.has_own_transfers() {
        methods.truncate(1);
    }
    let time = |outcome: &Result<Candidate, _>| {
        outcome.as_ref().map_or(f64::INFINITY, |it| it.trial.makespan)
    };
    let mut attempt = |method: Method| {
        simulated(work, method.place(work, scope)?, method).inspect(|new| trials.push(new.trial))
    };
    let mut best = attempt(methods[0]);
    // Where the user forbids links, one method may find a way that another misses.
    let is_fatal =
        |outcome: &Result<_, _>| !matches!(outcome, Ok(_) | Err(CompileError::Infeasible(_)));
    for &method in &methods[1..] {
        if is_fatal(&best) || time(&best) <= floor * CLOSE_ENOUGH {
            break;
        }
        let next = attempt(method);
        if is_fatal(&next) || time(&next) < time(&best) {
            best = next;
        }
    }
    best
}

fn by_owners(
    work: &Workload,
    scope: Scope,
    scheduler: Scheduler,
) -> Result<Candidate, CompileError> {
    let (owners, keeps_order) = (owners::Owners::new(work, scope), scheduler == Scheduler::InOrder);
    if let Some(task) = owners.impossible() {
        let task = workload::describe(work.graph, task);
        return Err(Refusal::NoMachine { task, has_devices: false }.into());
    }
    let method = if keeps_order { Method::OwnersInOrder } else { Method::OwnerComputes };
    simulated(work, owners.place(keeps_order), method)
}

fn simulated(
    work: &Workload,
    placement: Placement,
    method: Method,
) -> Result<Candidate, CompileError> {
    let Workload { graph, topology, boundary, costs, .. } = *work;
    let programs = split(graph, &placement, topology, boundary);
    devices::check_room(graph, topology, &programs)?;
    let simulation = simulate(graph, topology, boundary, &programs, costs)?;
    costs.confirm()?;
    if simulation.makespan.is_infinite() {
        return Err(Refusal::Forbidden { needed_for: None }.into());
    }
    let mut cores = vec![0; topology.ranks.len()];
    let mut devices = BTreeSet::new();
    for (&Slot { machine: Machine { rank, core, device }, .. }, task) in
        simulation.slots.iter().zip(&graph.tasks)
    {
        match device {
            Some(device) => drop(devices.insert((rank, device))),
            None => {
                cores[rank] = cores[rank].max(core + task.width).min(topology.ranks[rank].cores)
            }
        }
    }
    let has_device = |rank| devices.range((rank, 0)..(rank + 1, 0)).next().is_some();
    let trial = Trial {
        method,
        tasks: graph.tasks.len(),
        ranks: (0..cores.len()).filter(|&rank| cores[rank] > 0 || has_device(rank)).count(),
        cores: cores.iter().sum(),
        devices: devices.len(),
        makespan: simulation.makespan,
    };
    Ok(Candidate { trial, order: placement.order, programs, simulation })
}
