//! Sizes that pass the checker, as those of a damaged bundle may, but that no machine could serve.

use partita_base::{DType, Kernel, MapProgram, Scalar, dense_strides};
use partita_compile::compile_tasks;
use partita_plan::{Boundary, Checked, Location, Loop, Operand, Topology, check};
use partita_runtime::{Executable, RunError};

use crate::support::*;

/// A plan in which `kernel` is called twice in each of `count` rounds, on scratch of these types.
fn calling(kernel: Kernel, operands: &[(DType, &[usize])], count: usize) -> Checked {
    let mut graph = graph(0);
    push_copy(&mut graph, INPUT, OUTPUT);
    let boundary = Boundary::new(vec![Location::All], vec![Location::All]);
    let compiled = compile_tasks(&graph, &Topology::uniform(1, 1), &boundary, &Default::default());
    let (mut plan, mut bytes) = (compiled.unwrap().plan().clone(), 0);
    let in_scratch = |&(dtype, shape): &(DType, &[usize])| {
        let offset = bytes;
        bytes += shape.iter().product::<usize>() * dtype.size();
        Operand::Scratch { dtype, offset, shape: shape.into(), strides: dense_strides(shape) }
    };
    let step = step(&mut plan.graph, kernel, operands.iter().map(in_scratch).collect());
    plan.graph.tasks[0].body.push(Loop { count, steps: vec![step; 2] });
    plan.graph.tasks[0].scratch_bytes = bytes;
    check(plan).unwrap()
}

const FFT: Kernel = Kernel::Fft { inverse: false };

#[test]
fn a_kernel_that_needs_too_much_memory_can_be_checked_and_is_refused_before_it_runs() {
    let transform = |shape| calling(FFT, &[(DType::C64, shape); 2], 1);
    let spectrum = [(DType::F64, &[1 << 24, 1 << 24][..]), (DType::F64, &[1 << 24])];
    let plans = [
        transform(&[1 << 50]),
        transform(&[0, (1 << 50) + 1]),
        calling(Kernel::Eigh, &spectrum, 1),
    ];
    for plan in plans {
        Executable::check(&plan, 0).unwrap();
        let error = Executable::new(&plan, 0).err().unwrap();
        assert!(matches!(error, RunError::OutOfMemory(_)), "{error}");
    }
}

#[test]
fn a_long_transform_whose_operands_differ_fails_the_check() {
    for other in [(DType::C64, &[1][..]), (DType::C64, &[1 << 49]), (DType::C128, &[1 << 50])] {
        let plan = calling(FFT, &[(DType::C64, &[1 << 50]), other], 1);
        let error = Executable::check(&plan, 0).unwrap_err().to_string();
        assert!(error.contains("does not suit its kernel"), "{error}");
    }
}

#[test]
fn more_calls_than_can_be_counted_are_bound() {
    let fill = Kernel::Map(MapProgram::fill(Scalar::from_int(DType::I64, 7)));
    Executable::new(&calling(fill, &[(DType::I64, &[4])], usize::MAX), 0).unwrap();
}
