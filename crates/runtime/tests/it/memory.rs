//! Results own their memory, which later results may reuse.

use partita_base::{ArrayType, DType, IndexMap, Kernel, MapProgram, Region, Scalar};
use partita_plan::{Access, Loop, Mode, Operand, TaskGraph};
use partita_runtime::{Call, RunError};

use crate::support::*;

/// Fills an output of this many elements with sevens.
fn sevens(elements: usize) -> TaskGraph {
    let mut graph = graph(0);
    graph.arrays[OUTPUT.index()].ty = ArrayType::new(DType::I64, &[elements]);
    let fill = Kernel::Map(MapProgram::fill(Scalar::from_int(DType::I64, 7)));
    let view = IndexMap::identity(&[elements]);
    let steps = vec![step(
        &mut graph,
        fill,
        vec![Operand::Array { access: 0, view, advance: Default::default() }],
    )];
    let access = Access { array: OUTPUT, region: Region::whole(&[elements]), mode: Mode::Write };
    push_task(&mut graph, vec![access], Loop { count: 1, steps });
    graph
}

#[test]
fn only_the_memory_of_a_dead_result_is_reused() {
    let mut job = Job::new(&sevens(300_000), 1, 1, 0);
    let mut run = || job.run(Call::default()).remove(0);
    let (first, second) = (run(), run());
    let address = output(&first).as_ptr();
    assert_ne!(output(&second).as_ptr(), address);
    drop(first);
    let third = run();
    assert_eq!(output(&third).as_ptr(), address);
    assert!(output(&second).iter().chain(output(&third)).all(|&value| value == 7));
}

#[test]
fn a_result_too_large_to_allocate_is_an_error() {
    let error = Job::new(&sevens(1 << 55), 1, 1, 0).run(Call::default()).remove(0).unwrap_err();
    assert!(matches!(error, RunError::OutOfMemory(_)), "{error}");
}
