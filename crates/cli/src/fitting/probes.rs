//! Small programs of each kind of work, and the speeds that best explain their times.

use std::time::{Duration, Instant};

use ndarray::ArrayView2;
use partita_array::{Array, Over, at};
use partita_cluster::Cluster;
use partita_compile::Scheduler;
use partita_error::Result;
use partita_plan::{Rank, Speed, Work};
use partita_session::{Argument, Options};
use partita_typed::{Plan, compile};

type Program = fn(&Array) -> partita_array::Result<Array>;

#[derive(Clone, Copy)]
enum Input {
    /// Symmetric and positive definite.
    Square,
    /// Too large for any cache, in long rows.
    Wide,
    /// As large, in rows shorter than a page, which processors fetch less well.
    Narrow,
}

const WIDE: usize = 1200;
const NARROW: usize = 120;

const READ: Program = |x| x.sum(&Over::axis(0));
const PROBES: [(&str, Input, Program); 9] = [
    ("matrix products", Input::Square, |a| a.matmul(a)),
    ("solves", Input::Square, |a| a.solve(a)),
    ("thin products", Input::Narrow, |x| {
        let rows = x.get(at![..x.shape()[0] as isize / 2])?;
        rows.matmul(&x.get(at![.., ..48])?.get(at![..NARROW as isize])?)?.max(&Over::axis(1))
    }),
    ("elementwise functions", Input::Wide, |x| {
        let x = outer(x)?;
        (x.log()? * x.tanh()? + x.sqrt()?)?.sum(&Over::axis(1))
    }),
    ("exponentials", Input::Wide, |x| outer(x)?.exp()?.sum(&Over::axis(1))),
    ("elementwise arithmetic", Input::Wide, |x| {
        let x = outer(x)?;
        let step = |y: Array, _| ((&y * &x)? + 0.5)? / (&y + 2.0)?;
        (0..4).try_fold(x.clone(), step)?.sum(&Over::axis(1))
    }),
    ("stencils", Input::Wide, |x| {
        let smooth = |u: Array, _| {
            let rows = (u.get(at![..-2, 1..-1])? + u.get(at![2.., 1..-1])?)?;
            (rows + u.get(at![1..-1, ..-2])? + u.get(at![1..-1, 2..])?)? * 0.25
        };
        (0..6).try_fold(x.clone(), smooth)
    }),
    ("matrix-vector products", Input::Narrow, |x| x.matmul(&x.get(at![0])?)),
    ("reads from memory", Input::Wide, READ),
];

/// As many elements as `x` has, made in cache from one column and one row.
fn outer(x: &Array) -> partita_array::Result<Array> {
    x.get(at![.., ..1])? * x.get(at![0])?
}

/// The probes take turns, so that a spell in which the machine is slow meets them all alike.
const ROUNDS: usize = 10;

pub(super) const STEPS: usize = ROUNDS * (PROBES.len() + 1);

/// A turn lasts many time slices, so that a throttled or shared core shows as one.
const TURN: Duration = Duration::from_millis(60);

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
    let order = (1100.0 * (cores as f64).cbrt()) as usize / 16 * 16;
    let square = square(order);
    let bytes = ((128 << 20) * cores.isqrt().min(8)).min(rank.memory.unwrap_or(usize::MAX) / 8);
    let row: Vec<f64> = (0..WIDE).map(|at| 0.5 + at as f64 / WIDE as f64).collect();
    let large = row.repeat((bytes / (8 * WIDE)).max(16));
    let view = |input: Input| {
        let (values, columns) = match input {
            Input::Square => (&square, order),
            Input::Wide => (&large, WIDE),
            Input::Narrow => (&large, NARROW),
        };
        ArrayView2::from_shape((values.len() / columns, columns), values).expect("rows are whole")
    };

    // Plans on one cluster share their memory.
    let (all, one) = (Cluster::local(Some(cores))?, Cluster::local(Some(1))?);
    let probe = |(name, input, program)| (name, Probe::new(program, view(input), &all));
    let mut probes = Vec::from(PROBES.map(probe));
    probes.push(("reads by one core", Probe::new(READ, view(Input::Wide), &one)));
    for _ in 0..ROUNDS {
        for (name, probe) in &mut probes {
            begin(name)?;
            if let Ok(Err(error)) = probe.as_mut().map(Probe::take_turn) {
                *probe = Err(error);
            }
        }
    }
    let samples = probes.into_iter().map(|(_, probe)| probe.map(Probe::sample));
    let mut samples = samples.collect::<Result<Vec<_>>>()?;
    let alone = samples.pop().expect("the last probe has one core").busy;
    let shared = samples.last().expect("the one before does the same on all").busy;
    let together = speeds(&samples, rank.speed);
    let gain = (shared / alone).clamp(1.0, cores as f64);
    Ok(Rank {
        speed: Speed { memory_bandwidth: together.memory_bandwidth * gain, ..together },
        memory_bandwidth: together.memory_bandwidth * cores as f64,
        ..rank
    })
}

/// A symmetric matrix whose diagonal dominates.
fn square(order: usize) -> Vec<f64> {
    let entry = |at: usize| if at == order { 8.5 } else { 0.5 / (1 + at.abs_diff(order)) as f64 };
    let band: Vec<f64> = (0..2 * order).map(entry).collect();
    (0..order).map(|row| &band[order - row..][..order]).collect::<Vec<_>>().concat()
}

struct Probe<'a> {
    plan: Plan,
    input: ArrayView2<'a, f64>,
    /// For each turn, the mean seconds that the cores together spent on a call.
    turns: Vec<f64>,
}

impl<'a> Probe<'a> {
    fn new(program: Program, input: ArrayView2<'a, f64>, cluster: &Cluster) -> Result<Probe<'a>> {
        let cluster = Some(cluster.clone());
        let options = Options::default().with_cluster(cluster).with_scheduler(Scheduler::Heft);
        let plan = compile(|[x]| Ok([program(&x)?]), [input.spec()], &options)?;
        // The first call pays for its pages.
        plan.call(&[&input])?;
        Ok(Probe { plan, input, turns: Vec::new() })
    }

    fn take_turn(&mut self) -> Result<()> {
        let (began, mut calls, mut busy) = (Instant::now(), 0.0, 0.0);
        while calls == 0.0 || began.elapsed() < TURN {
            self.plan.call(&[&self.input])?;
            let run = self.plan.last_run().expect("a call has succeeded");
            let on_cores = run.timings[0].iter().filter(|timing| timing.core.is_some());
            busy += on_cores.map(|timing| timing.end - timing.start).sum::<f64>();
            calls += 1.0;
        }
        self.turns.push(busy / calls);
        Ok(())
    }

    fn sample(mut self) -> Sample {
        let compiled = self.plan.compiled();
        let (tasks, mut work) = (&compiled.plan().graph.tasks, Work::default());
        tasks.iter().for_each(|task| work.add(&task.work, 1.0));
        self.turns.sort_by(f64::total_cmp);
        // Whatever else the machine does only ever adds time, and will differ during a run.
        let undisturbed = &self.turns[..ROUNDS / 4];
        let busy = (undisturbed.iter().sum::<f64>() / undisturbed.len() as f64).max(1e-9);
        Sample { work, tasks: tasks.len() as f64, busy }
    }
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
