//! Small programs of each kind of work, and the speeds that best explain their times.

use std::time::{Duration, Instant};

use ndarray::Array2;
use partita_plan::{Action, Rank, Speed, Work};

use crate::{Argument, Array, Cluster, Options, Over, Result, Scheduler, at, compile};

type Program = fn(&Array) -> partita_array::Result<Array>;

#[derive(Clone, Copy)]
enum Input {
    /// Symmetric and positive definite.
    Square,
    /// Too large for any cache.
    Tall,
}

const STREAM: Program = |x| x * 2.0;
const PROBES: [(&str, Input, Program); 8] = [
    ("matrix products", Input::Square, |a| a.matmul(a)),
    ("solves", Input::Square, |a| a.solve(a)),
    ("factorisations", Input::Square, Array::cholesky),
    ("elementwise functions", Input::Tall, |x| (x.log()? * x.tanh()? + x.sqrt()?)?.exp()),
    ("elementwise arithmetic", Input::Tall, |x| {
        let step = |y: Array, _| ((&y * x)? + 0.5)? / (&y + 2.0)?;
        (0..4).try_fold(x.clone(), step)?.sum(&Over::axis(1))
    }),
    ("stencils", Input::Tall, |x| {
        let smooth = |u: Array, _| {
            let rows = (u.get(at![..-2, 1..-1])? + u.get(at![2.., 1..-1])?)?;
            (rows + u.get(at![1..-1, ..-2])? + u.get(at![1..-1, 2..])?)? * 0.25
        };
        (0..6).try_fold(x.clone(), smooth)
    }),
    ("matrix-vector products", Input::Tall, |x| x.matmul(&x.get(at![0])?)),
    ("memory", Input::Tall, STREAM),
];

pub(super) const STEPS: usize = PROBES.len() + 1;

/// Each probe repeats for this long, so that a throttled or shared core shows as one.
const PROBE_TIME: Duration = Duration::from_millis(600);

/// The work of a plan, and the seconds that its cores together spent on it.
struct Sample {
    work: Work,
    tasks: f64,
    busy: f64,
}

/// `rank` with measured speeds. `begin` is called before each step, even after one has failed,
/// unless it fails itself.
pub(super) fn fit(rank: Rank, begin: &dyn Fn(&str) -> Result<()>) -> Result<Rank> {
    let cores = rank.cores;
    let order = (1200.0 * (cores as f64).cbrt()) as usize;
    let square = Array2::from_shape_fn((order, order), |(i, j)| 0.5 / (1 + i.abs_diff(j)) as f64);
    let square = square + Array2::<f64>::eye(order) * 8.0;
    let bytes = ((128 << 20) * cores.isqrt().min(8)).min(rank.memory.unwrap_or(usize::MAX) / 8);
    let row = ndarray::Array1::linspace(0.5, 1.5, 1024);
    let rows = (bytes / (8 * row.len())).max(16);
    let tall = row.broadcast((rows, row.len())).expect("the rows have its length").to_owned();

    let mut samples = Vec::new();
    for (name, input, program) in PROBES {
        begin(name)?;
        let input = match input {
            Input::Square => &square,
            Input::Tall => &tall,
        };
        samples.push(sample(program, input, cores));
    }
    begin("memory from one core")?;
    let samples = samples.into_iter().collect::<Result<Vec<_>>>()?;
    let together = speeds(&samples, rank.speed);
    let shared = samples.last().expect("the last probe streams").busy;
    let gain = if cores > 1 { shared / sample(STREAM, &tall, 1)?.busy } else { 1.0 };
    let alone = together.memory_bandwidth * gain.clamp(1.0, cores as f64);
    Ok(Rank {
        speed: Speed { memory_bandwidth: alone, ..together },
        memory_bandwidth: together.memory_bandwidth * cores as f64,
        ..rank
    })
}

fn sample(program: Program, input: &Array2<f64>, cores: usize) -> Result<Sample> {
    let cluster = Some(Cluster::local(Some(cores))?);
    let options = Options { cluster, scheduler: Scheduler::Heft, ..Options::default() };
    let plan = compile(|[x]| Ok([program(&x)?]), [input.spec()], &options)?;
    let compiled = plan.compiled();
    let (tasks, program) = (&compiled.plan().graph.tasks, &compiled.plan().programs[0]);
    // The first call pays for its pages.
    plan.call(&[input])?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || began.elapsed() < PROBE_TIME {
        plan.call(&[input])?;
        let run = plan.last_run().expect("a call has succeeded");
        let timed = program.instructions.iter().zip(&run.timings[0]);
        let computes = timed.filter(|(it, _)| matches!(it.action, Action::Compute { .. }));
        times.push(computes.map(|(_, timing)| timing.end - timing.start).sum::<f64>());
    }
    // The slowest quarter may have met something else that ran.
    times.sort_by(f64::total_cmp);
    times.truncate(times.len() - times.len() / 4);
    let mut work = Work::default();
    tasks.iter().for_each(|task| work.add(&task.work, 1.0));
    let busy = (times.iter().sum::<f64>() / times.len() as f64).max(1e-9);
    Ok(Sample { work, tasks: tasks.len() as f64, busy })
}

/// The rates with the least squared relative error, and the overheads of `typical`.
fn speeds(samples: &[Sample], typical: Speed) -> Speed {
    let rates = [typical.dense_flops, typical.map_ops, typical.memory_bandwidth];
    // Each sample's time at the typical rates, by cause, as parts of its real time.
    let parts = samples.iter().map(|Sample { work, tasks, busy }| {
        let overhead = work.steps * typical.step_seconds + tasks * typical.task_seconds;
        let amounts = [work.dense_flops, work.map_ops, work.memory_bytes];
        std::array::from_fn(|i| amounts[i] / rates[i] / (busy - overhead).max(busy / 2.0))
    });
    let parts: Vec<[f64; 3]> = parts.collect();
    let mut slowness = [1.0; 3];
    for cause in (0..3).cycle().take(600) {
        let error = |part: &[f64; 3]| 1.0 - (0..3).map(|i| part[i] * slowness[i]).sum::<f64>();
        let slope: f64 = parts.iter().map(|part| part[cause] * error(part)).sum();
        let weight: f64 = parts.iter().map(|part| part[cause] * part[cause]).sum();
        slowness[cause] = (slowness[cause] + slope / weight).max(1.0 / 16.0);
    }
    let [dense_flops, map_ops, memory_bandwidth] = std::array::from_fn(|i| rates[i] / slowness[i]);
    Speed { dense_flops, map_ops, memory_bandwidth, ..typical }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_finds_the_speeds_that_made_the_times() {
        let real =
            Speed { dense_flops: 9e9, map_ops: 3e10, memory_bandwidth: 4e9, ..Speed::default() };
        let sample = |[dense_flops, map_ops, memory_bytes]: [f64; 3]| {
            let work = Work { dense_flops, map_ops, memory_bytes, steps: 100.0, ..Work::default() };
            Sample { work, tasks: 1.0, busy: real.seconds(&work) }
        };
        let mixtures = [[9e9, 1e8, 1e7], [0.0, 5e9, 2e8], [0.0, 1e8, 9e8], [1e9, 1e9, 1e9]];
        let found = speeds(&mixtures.map(sample), Speed::default());
        assert!((found.dense_flops / real.dense_flops - 1.0).abs() < 1e-6);
        assert!((found.map_ops / real.map_ops - 1.0).abs() < 1e-6);
        assert!((found.memory_bandwidth / real.memory_bandwidth - 1.0).abs() < 1e-6);
    }
}
