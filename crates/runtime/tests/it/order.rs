//! Any order that the edges allow gives what the listed order of the tasks means.

use partita_base::{
    AxisMap, BinaryFn, DType, Func, IndexMap, Kernel, MapOutput, MapProgram, Reg, Region, ScalarOp,
    Span,
};
use partita_plan::{Access, ArrayId, Loop, Mode, Operand, TaskGraph};
use partita_runtime::Call;
use smallvec::smallvec;

use crate::support::*;

/// `a * b + c`.
fn multiply_add() -> Kernel {
    let apply = |func, a, b| ScalarOp::Apply(Func::Binary(func), smallvec![Reg(a), Reg(b)]);
    let mut ops: Vec<_> = (0..3).map(ScalarOp::Load).collect();
    ops.extend([apply(BinaryFn::Mul, 0, 1), apply(BinaryFn::Add, 3, 2)]);
    let outputs = vec![MapOutput { value: Reg(4), fold: None }];
    Kernel::Map(MapProgram { inputs: vec![DType::I64; 3], ops, outputs, reserved: false })
}

/// Tasks that each mix a box of one array into a box of another, a row each round, and the output
/// that they must give.
pub fn random_graph(seed: u64) -> (TaskGraph, Vec<i64>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut graph = graph(2);
    let mut model = vec![input(); 4];
    (1..4).for_each(|to| push_copy(&mut graph, INPUT, ArrayId(to)));
    for _ in 0..30 {
        let to = random.usize(1..4);
        let from = (to + random.usize(1..4)) % 4;
        let size = SHAPE.map(|side| random.usize(1..=side));
        let mut place = || -> Region {
            let starts = [0, 1].map(|axis| random.usize(..=SHAPE[axis] - size[axis]));
            (0..2).map(|axis| Span::new(starts[axis], starts[axis] + size[axis])).collect()
        };
        let (source, target) = (place(), place());
        let at = |region: &Region, i, j| (region[0].start + i) * SHAPE[1] + region[1].start + j;
        for (i, j) in (0..size[0]).flat_map(|i| (0..size[1]).map(move |j| (i, j))) {
            let scaled = model[to][at(&target, i, j)].wrapping_mul((3 + 2 * i + j) as i64);
            model[to][at(&target, i, j)] = scaled.wrapping_add(model[from][at(&source, i, j)]);
        }
        let row = |access, region: &Region| {
            let axes =
                smallvec![AxisMap::fixed(region[0].start), AxisMap::along(0, region[1].start, 1)];
            let view = IndexMap { shape: smallvec![size[1]], axes };
            Operand::Array { access, view, advance: smallvec![1, 0] }
        };
        let (shape, strides) = (smallvec![size[1]], smallvec![1]);
        let scratch = Operand::Scratch { dtype: DType::I64, offset: 0, shape, strides };
        let counter = Operand::Counter { start: 3, advance: 2 };
        let mixed = vec![row(1, &target), scratch.clone(), row(0, &source), row(1, &target)];
        let steps = vec![
            step(&mut graph, Kernel::Iota, vec![counter, scratch]),
            step(&mut graph, multiply_add(), mixed),
        ];
        let accesses = vec![
            Access { array: ArrayId::new(from), region: source, mode: Mode::Read },
            Access { array: ArrayId::new(to), region: target, mode: Mode::Update },
        ];
        push_task(&mut graph, accesses, Loop { count: size[0], steps });
    }
    (graph, model.swap_remove(OUTPUT.index()))
}

#[test]
fn random_graphs_give_their_meaning_in_any_order() {
    for seed in 0..48 {
        let (graph, expected) = random_graph(seed);
        let (ranks, cores) = ([1, 2, 3, 5][seed as usize / 2 % 4], 1 + seed as usize % 3);
        let mut job = Job::new(&graph, ranks, cores, seed);
        for shuffle in [None, Some(seed), Some(!seed)] {
            let ranks = job.run(Call { shuffle, ..Call::default() });
            for rank in &ranks {
                assert_eq!(output(rank), expected, "seed {seed}");
            }
            let sent: usize = ranks.iter().flatten().map(|rank| rank.bytes_sent).sum();
            assert_eq!(sent, job.planned_bytes);
        }
    }
}

#[test]
fn a_core_runs_one_instruction_at_a_time() {
    let (graph, _) = random_graph(1);
    let finished = Job::new(&graph, 1, 3, 1).run(Call::default()).remove(0).unwrap();
    assert_eq!(finished.timings.len(), graph.tasks.len());
    for core in 0..3 {
        let mut own: Vec<_> = finished.timings.iter().filter(|t| t.core == Some(core)).collect();
        own.sort_by(|a, b| a.start.total_cmp(&b.start));
        assert!(own.windows(2).all(|pair| pair[0].end <= pair[1].start));
    }
}
