//! Predicts a script's time on this machine, by timing the kernels that matter most to it.
//!
//! Plans are chosen with typical speeds, so what is timed here never changes a result.

mod kinds;
mod logbook;
mod memory;

use partita_cluster::Cluster;
use partita_compile::{Compiled, CompiledScript};
use partita_error::Result;
use partita_plan::{Plan, Task, Topology, Work};

use self::kinds::Kinds;
use self::logbook::Logbook;
use self::memory::{Pace, traffic};

/// The same script, with the times that the simulator finds at measured speeds.
pub(crate) fn timed(script: &CompiledScript, cluster: &Cluster) -> Result<CompiledScript> {
    let plans = || script.stages().iter().map(|stage| stage.plan());
    let threads = plans().map(|plan| busy_cores(plan, cluster)).max().unwrap_or(1);
    let mut logbook = Logbook::open();
    let kinds = Kinds::timed(plans(), threads, &mut logbook);
    let mut stage = |stage: &Compiled| {
        let plan = stage.plan();
        let pace = Pace::timed(plan, neighbours(plan, cluster), threads, &mut logbook);
        let typical = kinds.in_plan(plan);
        let works = plan.graph.tasks.iter().map(|task| work(plan, task, &typical, pace));
        stage.repriced(works.collect(), &topology(plan, pace))
    };
    let stages = script.stages().iter().map(|it| stage(it)).collect::<Result<_, _>>()?;
    logbook.close();
    Ok(script.with_predictions(stages))
}

/// The plan's ranks that are on this host.
fn neighbours<'a>(plan: &'a Plan, cluster: &'a Cluster) -> impl Iterator<Item = usize> + 'a {
    let host = &cluster.topology().ranks[cluster.rank()].host;
    (0..plan.programs.len()).filter(move |&rank| plan.topology.ranks[rank].host == *host)
}

/// How many cores work side by side here, as far as this process can have that many.
fn busy_cores(plan: &Plan, cluster: &Cluster) -> usize {
    let programs = neighbours(plan, cluster).map(|rank| &plan.programs[rank]);
    let cores: usize = programs.filter(|it| !it.instructions.is_empty()).map(|it| it.cores).sum();
    cores.clamp(1, std::thread::available_parallelism().map_or(1, usize::from))
}

/// A processor fetches ahead, so a step takes less than its arithmetic and its traffic together.
fn work(plan: &Plan, task: &Task, kinds: &kinds::InPlan, pace: Pace) -> Work {
    let mut work = Work { dense_flops: 0.0, map_ops: 0.0, memory_bytes: 0.0, ..task.work };
    let steps = task.body.iter().flat_map(|body| body.steps.iter().map(|step| (body.count, step)));
    for ((count, step), moving) in steps.zip(traffic(&plan.graph, task, pace)) {
        let computing = count as f64 * kinds.seconds(task, step);
        let both = computing.hypot(moving);
        let memory = both * moving / (computing + moving).max(f64::MIN_POSITIVE);
        work.fixed_seconds += both - memory;
        work.memory_bytes += memory * pace.bandwidth();
        work.steps = (work.steps - count as f64).max(0.0);
    }
    work
}

/// The pace was measured with all cores at work, so they slow each other no further.
fn topology(plan: &Plan, pace: Pace) -> Topology {
    let mut topology = plan.topology.clone();
    for rank in &mut topology.ranks {
        rank.speed.memory_bandwidth = pace.bandwidth();
        rank.memory_bandwidth = pace.bandwidth() * rank.cores as f64;
    }
    topology
}
