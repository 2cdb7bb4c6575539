//! Any kernel on any operands that the checker would let it have, each between guard pages.
//!
//! The checker leaves it to a kernel to refuse operands that do not suit it. Changing a bundle's
//! bytes seldom gives new shapes that agree, so this target describes operands in a way that does.

#![no_main]

use fastrand::Rng;
use partita_base::{DType, Kernel, Layout, Shape, Strides};
use partita_fuzz::guard::{self, Guarded};
use partita_fuzz::{samples, seed};
use partita_kernels::{Workspace, prepare};
use partita_plan::{Operand, Step, Task, TaskGraph};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: guard::Allocator = guard::Allocator;

#[derive(Serialize, Deserialize)]
struct Case {
    lengths: [u8; 4],
    /// Many calls make a map worth compiling to machine code.
    calls: u8,
    operands: Vec<(DType, Vec<Axis>)>,
    kernel: Kernel,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Axis {
    /// A position in [`Case::lengths`].
    length: u8,
    /// The order in memory, and bits for gaps, reversal and broadcasting.
    style: u8,
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for plan in samples::plans() {
        let compiled = plan.compiled();
        let graph = &compiled.plan().graph;
        for task in &graph.tasks {
            let steps = task.body.iter().flat_map(|run| &run.steps);
            let cases = steps.filter_map(|step| case(graph, task, step));
            seeds.extend(cases.map(|case| postcard::to_stdvec(&case).unwrap()));
        }
    }
    seeds.sort();
    seeds.dedup();
    seeds
}

fn case(graph: &TaskGraph, task: &Task, step: &Step) -> Option<Case> {
    let mut lengths = Vec::new();
    let mut describe = |operand: &Operand| {
        let (dtype, shape) = match operand {
            Operand::Array { access, view, .. } => {
                let array = task.accesses[*access as usize].array;
                (graph.arrays[array.index()].ty.dtype, &view.shape[..])
            }
            Operand::Scratch { dtype, shape, .. } => (*dtype, &shape[..]),
            Operand::Counter { .. } => (DType::I64, &[][..]),
        };
        let mut axis = |len: u8| {
            if !lengths.contains(&len) {
                lengths.push(len);
            }
            let length = lengths.iter().position(|&known| known == len).unwrap() as u8;
            Axis { length, style: 0 }
        };
        (dtype, shape.iter().map(|&len| axis(len.min(40) as u8)).collect())
    };
    let operands = step.operands.iter().map(&mut describe).collect();
    lengths.resize(lengths.len().max(4), 1);
    let kernel = graph.kernels[step.kernel.index()].clone();
    Some(Case { lengths: lengths.try_into().ok()?, calls: 255, operands, kernel })
}

impl Case {
    /// `None` if it is too large. Only inputs and folds may reach an element twice.
    fn layout(&self, position: usize) -> Option<Layout> {
        let (dtype, axes) = &self.operands[position];
        let output = position.checked_sub(self.kernel.inputs(self.operands.len()));
        let may_repeat = output.is_none_or(|output| {
            matches!(&self.kernel, Kernel::Map(map) if map.outputs.get(output).is_some_and(|it| it.fold.is_some()))
        });
        let length = |axis: &Axis| usize::from(self.lengths[usize::from(axis.length % 4)]);
        let shape: Shape = axes.iter().map(length).collect();
        let mut order: Vec<_> = (0..axes.len()).rev().collect();
        order.sort_by_key(|&at| axes[at].style & 3);
        let (mut strides, mut extent) = (Strides::from_elem(0, axes.len()), 1);
        for at in order {
            let has = |bit: u8| axes[at].style >> bit & 1 == 1;
            let stride = extent * (1 + isize::from(has(2))) + isize::from(has(3));
            extent = Some(stride * shape[at].max(1) as isize).filter(|&end| end < 30_000)?;
            strides[at] = match (has(4), has(5) && may_repeat) {
                (_, true) => isize::from(has(6)),
                (true, false) => -stride,
                (false, false) => stride,
            };
        }
        Some(Layout { dtype: *dtype, shape, strides })
    }
}

/// An operand's memory, which spans its elements and no more.
struct Memory {
    guarded: Guarded,
    /// Of the first element, in bytes.
    origin: usize,
    /// Where each element begins.
    elements: Vec<usize>,
}

impl Memory {
    fn new(Layout { dtype, shape, strides }: &Layout, rng: &mut Rng) -> Memory {
        let size = dtype.size();
        let mut offsets = vec![0];
        for (&len, &stride) in shape.iter().zip(strides) {
            let along =
                |&at: &isize| (0..len as isize).map(move |i| at + i * stride * size as isize);
            offsets = offsets.iter().flat_map(along).collect();
        }
        let origin = offsets.iter().min().map_or(0, |least| least.unsigned_abs());
        let elements: Vec<_> = offsets.iter().map(|&at| origin.wrapping_add_signed(at)).collect();
        let len = elements.iter().max().map_or(0, |last| last + size);
        let mut guarded = Guarded::new(len, dtype.real().size());
        let (bytes, is_noise) = (guarded.bytes(), rng.u8(..4) == 0);
        rng.fill(bytes);
        let diagonal = shape.last().map_or(1, |len| len + 1);
        for (index, &at) in elements.iter().enumerate().filter(|_| !is_noise) {
            let value = samples::element(*dtype, index % diagonal == 0, rng);
            bytes[at..at + size].copy_from_slice(value.as_bytes());
        }
        Memory { guarded, origin, elements }
    }
}

libfuzzer_sys::fuzz_target!(init: seed("kernel", seeds()), |bytes: &[u8]| {
    let Ok(case) = postcard::from_bytes::<Case>(bytes) else { return };
    let layouts: Option<Vec<_>> = (0..case.operands.len()).map(|at| case.layout(at)).collect();
    let Some(layouts) = layouts else { return };
    let mut rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64(bytes));
    guard::watch_end(rng.bool());
    let Ok(kernel) = prepare(&case.kernel, &layouts, usize::from(case.calls).pow(2)) else { return };
    let mut memories: Vec<_> = layouts.iter().map(|layout| Memory::new(layout, &mut rng)).collect();
    let before: Vec<_> = memories.iter_mut().map(|it| it.guarded.bytes().to_vec()).collect();
    let pointers: Vec<_> = memories.iter().map(|it| it.guarded.start.wrapping_add(it.origin)).collect();
    // SAFETY: each operand has aligned memory of its own for all its elements.
    _ = unsafe { kernel.run(&pointers, &mut Workspace::default()) };

    // Only the elements of outputs may have changed: what lies between them belongs to others.
    let inputs = case.kernel.inputs(layouts.len());
    for (position, (memory, mut expected)) in memories.iter_mut().zip(before).enumerate() {
        let (found, size) = (memory.guarded.bytes(), layouts[position].dtype.size());
        for &at in memory.elements.iter().filter(|_| position >= inputs) {
            expected[at..at + size].copy_from_slice(&found[at..at + size]);
        }
        assert!(*found == expected, "{:?} strays in operand {position} of {layouts:?}", case.kernel);
    }
});
