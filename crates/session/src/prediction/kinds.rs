//! Sorts steps into kinds that run alike, and times one step of each kind that matters.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use partita_base::{DType, Kernel, Layout, Region, dense_strides};
use partita_compile::step_work;
use partita_plan::{Operand, Plan, Speed, Step, Task, TaskGraph, Work};
use partita_runtime::Rehearsal;

use super::logbook::Logbook;
use crate::planned::digest;

/// A step is cut down until it takes no more seconds than this on a typical core, and no more bytes.
const LONGEST_STEP: f64 = 0.008;
const LARGEST_STEP: usize = 16 << 20;

/// The seconds of a typical core that may go to one script, and what each kind takes at least.
const BUDGET: f64 = 0.45;
const LEAST_COST: f64 = 0.005;

/// So much of that is shared out by what kinds weigh, since a brief look may catch a bad moment.
const BY_WEIGHT: f64 = 0.25;

/// Cores of their own slow each other by no more than this, through their clock. More is a neighbour's doing.
const MOST_CROWDING: f64 = 1.15;

/// The last kinds, which take this share of the time together, are not timed.
const NEGLIGIBLE: f64 = 0.005;

struct Kind {
    first: Rehearsal,
    /// Of all its steps, on a typical core.
    seconds: f64,
    is_dense: bool,
}

/// How many times as long as on a typical core each kind of step takes here.
pub(super) struct Kinds {
    factors: HashMap<u128, f64>,
    /// For those that were not timed: without dense algebra, and with it.
    others: [f64; 2],
}

/// Finds the kinds of one plan's steps.
pub(super) struct InPlan<'a> {
    kinds: &'a Kinds,
    steps: Steps<'a>,
}

impl Kinds {
    pub(super) fn timed<'a>(
        plans: impl Iterator<Item = &'a Plan>,
        threads: usize,
        logbook: &mut Logbook,
    ) -> Kinds {
        let mut kinds = census(plans);
        kinds.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds).then(a.0.cmp(&b.0)));
        let all: f64 = kinds.iter().map(|(_, kind)| kind.seconds).sum();
        let (mut rest, mut budget) = (all, BUDGET);
        let (mut factors, mut sums) = (HashMap::new(), [(0.0, 0.0); 2]);
        for (key, Kind { mut first, seconds, is_dense }) in kinds {
            if rest <= NEGLIGIBLE * all || budget <= 0.0 {
                break;
            }
            let typical = shorten(&mut first);
            let long = (BY_WEIGHT * seconds / all).max(LEAST_COST);
            (rest, budget) = (rest - seconds, budget - long.max(5.0 * typical));
            let measure =
                || Some(crowded_seconds(&first, threads, Duration::from_secs_f64(long))? / typical);
            // Whether a map gets machine code depends on how often it is called.
            let entry = digest((key, threads, first.calls.max(1).ilog(4)));
            if let Some(factor) = logbook.figure(entry, measure) {
                factors.insert(key, factor);
                let (real, modelled) = &mut sums[usize::from(is_dense)];
                (*real, *modelled) = (*real + factor * seconds, *modelled + seconds);
            }
        }
        let mean = |(real, modelled): (f64, f64)| if real > 0.0 { real / modelled } else { 1.0 };
        Kinds { factors, others: sums.map(mean) }
    }

    pub(super) fn in_plan<'a>(&'a self, plan: &'a Plan) -> InPlan<'a> {
        InPlan { kinds: self, steps: Steps::of(&plan.graph) }
    }
}

impl InPlan<'_> {
    /// Of one call, with its operands in cache.
    pub(super) fn seconds(&self, task: &Task, step: &Step) -> f64 {
        let (key, work) = self.steps.kind(task, step);
        let Kinds { factors, others } = self.kinds;
        typical(&work) * factors.get(&key).unwrap_or(&others[usize::from(is_dense(&work))])
    }
}

fn crowded_seconds(call: &Rehearsal, threads: usize, long: Duration) -> Option<f64> {
    let siblings = std::fs::read_to_string("/sys/devices/system/cpu/smt/active");
    if threads == 1 || siblings.is_ok_and(|it| it.starts_with('1')) {
        return call.seconds(threads, long);
    }
    Some(call.seconds(threads, long / 2)?.min(MOST_CROWDING * call.seconds(1, long / 2)?))
}

fn census<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<(u128, Kind)> {
    let mut kinds = HashMap::new();
    for Plan { graph, .. } in plans {
        let steps = Steps::of(graph);
        for task in &graph.tasks {
            for (body, step) in
                task.body.iter().flat_map(|it| it.steps.iter().map(move |s| (it, s)))
            {
                let (key, work) = steps.kind(task, step);
                let kind = kinds.entry(key).or_insert_with(|| Kind {
                    first: steps.rehearsal(task, step),
                    seconds: 0.0,
                    is_dense: is_dense(&work),
                });
                kind.first.calls = kind.first.calls.saturating_add(body.count);
                kind.seconds += body.count as f64 * typical(&work);
            }
        }
    }
    kinds.into_iter().collect()
}

struct Steps<'a> {
    graph: &'a TaskGraph,
    kernels: Vec<(Kernel, u128)>,
}

impl Steps<'_> {
    fn of(graph: &TaskGraph) -> Steps<'_> {
        let anywhere = |kernel: &Kernel| match kernel {
            Kernel::Lu { .. } => Kernel::Lu { first_row: 0 },
            Kernel::SwapRows { .. } => Kernel::SwapRows { first_row: 0 },
            other => other.clone(),
        };
        let kernels = graph.kernels.iter().map(anywhere).map(|it| (it.clone(), digest(it)));
        Steps { graph, kernels: kernels.collect() }
    }

    fn layouts(&self, task: &Task, step: &Step) -> Vec<Layout> {
        let layout = |operand: &Operand| match operand {
            Operand::Array { access, view, .. } => {
                let ty = &self.graph.arrays[task.accesses[*access as usize].array.index()].ty;
                let whole = Region::whole(&ty.shape);
                let (_, strides) = view.locate(&whole, &dense_strides(&ty.shape));
                Layout { dtype: ty.dtype, shape: view.shape.clone(), strides }
            }
            Operand::Scratch { dtype, shape, strides, .. } => {
                Layout { dtype: *dtype, shape: shape.clone(), strides: strides.clone() }
            }
            Operand::Counter { .. } => Layout::dense(DType::I64, &[]),
        };
        step.operands.iter().map(layout).collect()
    }

    fn kind(&self, task: &Task, step: &Step) -> (u128, Work) {
        let ((kernel, hash), layouts) =
            (&self.kernels[step.kernel.index()], self.layouts(task, step));
        // The time of a transform depends on the factors of its length.
        let is_exact = matches!(kernel, Kernel::Fft { .. } | Kernel::RealFft { .. });
        let outlines: Vec<_> = layouts.iter().map(|it| outline(it, is_exact)).collect();
        (digest((hash, outlines)), work_of(kernel, &layouts, usize::MAX))
    }

    fn rehearsal(&self, task: &Task, step: &Step) -> Rehearsal {
        let array = |operand: &Operand| match operand {
            Operand::Array { access, .. } => Some(*access),
            Operand::Scratch { .. } | Operand::Counter { .. } => None,
        };
        Rehearsal {
            kernel: self.kernels[step.kernel.index()].0.clone(),
            operands: self.layouts(task, step),
            arrays: step.operands.iter().map(array).collect(),
            longest: usize::MAX,
            calls: 0,
        }
    }
}

/// Short axes count exactly and others to a factor of two, each with whether it is gapless.
fn outline(layout: &Layout, is_exact: bool) -> impl Hash + use<> {
    let rough = |len: usize| if is_exact || len <= 8 { len } else { len.next_power_of_two() };
    let axes = layout.shape.iter().zip(&layout.strides);
    let axes = axes.map(|(&len, stride)| (rough(len), *stride.clamp(&-2, &2)));
    (layout.dtype, axes.collect::<Vec<_>>())
}

fn work_of(kernel: &Kernel, layouts: &[Layout], longest: usize) -> Work {
    let operand = |Layout { dtype, shape, strides }: &Layout| Operand::Scratch {
        dtype: *dtype,
        offset: 0,
        shape: shape.iter().map(|&len| len.min(longest)).collect(),
        strides: strides.clone(),
    };
    let dtype = layouts.first().map_or(DType::I64, |it| it.dtype);
    step_work(kernel, &layouts.iter().map(operand).collect::<Vec<_>>(), dtype)
}

fn typical(work: &Work) -> f64 {
    Speed { task_seconds: 0.0, ..Speed::default() }.seconds(work)
}

fn is_dense(work: &Work) -> bool {
    work.dense_flops > work.map_ops
}

/// Cuts the longest axes until the call is quick and small, and gives its typical seconds.
fn shorten(call: &mut Rehearsal) -> f64 {
    call.longest = call.operands.iter().flat_map(|it| it.shape.clone()).max().unwrap_or(1);
    loop {
        let seconds = typical(&work_of(&call.kernel, &call.operands, call.longest));
        if call.longest <= 1 || (seconds <= LONGEST_STEP && call.bytes() <= LARGEST_STEP) {
            return seconds;
        }
        call.longest = call.longest.next_power_of_two() / 2;
    }
}
