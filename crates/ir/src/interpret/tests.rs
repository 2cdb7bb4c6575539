//! Each expected value is what NumPy or SciPy gives.

use partita_base::{AxisMap, IndexMap, ReduceOp, Triangle, UnaryFn};
use smallvec::smallvec;

use super::*;
use crate::Source;

const NAN: f64 = f64::NAN;
const LINE: SourceId = SourceId(1);

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_f64(DType::F64, shape, values)
}

fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_i64(DType::I64, shape, values)
}

fn apply(op: Op, args: &[&Tensor]) -> Result<Vec<Tensor>, InterpretError> {
    let mut graph = Graph::default();
    let line = graph.intern_source(Source { file: "test.py".into(), line: 7 });
    let ids: Vec<_> = args.iter().map(|arg| graph.input(arg.ty.clone(), line).unwrap()).collect();
    let node = graph.push(op, &ids, line).unwrap();
    graph.outputs = graph.node(node).results().collect();
    interpret(&graph, &args.iter().copied().cloned().collect::<Vec<_>>())
}

#[track_caller]
fn gives(op: Op, args: &[&Tensor], expected: Tensor) {
    let found = apply(op, args).unwrap().remove(0);
    assert!(found.is_close_to(&expected, 1e-14), "{found:?} is not {expected:?}");
}

#[track_caller]
fn raises(op: Op, args: &[&Tensor], failure: Failure) {
    assert_eq!(apply(op, args), Err(InterpretError::Failed { failure, at: LINE }));
}

#[test]
fn views_updates_and_joins_move_elements() {
    let x = ints(&[2, 3], &[0, 1, 2, 3, 4, 5]);
    let axes = smallvec![AxisMap::fixed(1), AxisMap::along(0, 2, -2)];
    let flipped = IndexMap { shape: smallvec![2], axes };
    gives(Op::View(flipped.clone()), &[&x], ints(&[2], &[5, 3]));
    gives(Op::Update(flipped), &[&x, &ints(&[2], &[8, 9])], ints(&[2, 3], &[0, 1, 2, 9, 4, 8]));
    let joined = ints(&[2, 4], &[0, 1, 2, 6, 3, 4, 5, 7]);
    gives(Op::Concat { axis: 1 }, &[&x, &ints(&[2, 0], &[]), &ints(&[2, 1], &[6, 7])], joined);
}

#[test]
fn indices_wrap_and_are_checked() {
    let (x, at) = (ints(&[2, 2], &[1, 2, 3, 4]), ints(&[2], &[-1, 1]));
    gives(Op::Gather, &[&x, &at], ints(&[2, 2], &[3, 4, 3, 4]));
    gives(Op::Scatter { fold: None }, &[&x, &x, &at], x.clone());
    gives(Op::Scatter { fold: Some(ReduceOp::Sum) }, &[&x, &x, &at], ints(&[2, 2], &[1, 2, 7, 10]));
    raises(Op::Gather, &[&x, &ints(&[], &[-3])], Failure::IndexOutOfRange { index: -3, size: 2 });
}

#[test]
fn single_precision_sums_accumulate_in_double() {
    let x = Tensor::from_f64(DType::F32, &[3, 1], &[1e8, 1.0, -1e8]);
    let sum = Op::Reduce { op: ReduceOp::Sum, axes: smallvec![0] };
    gives(sum, &[&x], Tensor::from_f64(DType::F32, &[1], &[1.0]));
}

#[test]
fn rows_treat_nan_as_numpy_does() {
    let x = floats(&[2, 3], &[2.0, NAN, 1.0, 3.0, 0.0, 3.0]);
    gives(Op::ArgReduce { max: true }, &[&x], ints(&[2], &[1, 0]));
    gives(Op::ArgReduce { max: false }, &[&x], ints(&[2], &[1, 1]));
    gives(Op::Sort { indices: true }, &[&x], ints(&[2, 3], &[2, 0, 1, 1, 0, 2]));
    gives(Op::Scan(ReduceOp::Sum), &[&x], floats(&[2, 3], &[2.0, NAN, NAN, 3.0, 3.0, 6.0]));
}

#[test]
fn the_forward_transform_turns_clockwise() {
    let x = Tensor::from_f64(DType::C128, &[4], &[0.0, 1.0, 0.0, 0.0]);
    let spectrum = apply(Op::Fft { inverse: false }, &[&x]).unwrap().remove(0);
    assert!((spectrum.get(1).to_complex().im + 1.0).abs() < 1e-15);
    let scaled = Tensor::from_f64(DType::C128, &[4], &[0.0, 4.0, 0.0, 0.0]);
    gives(Op::Fft { inverse: true }, &[&spectrum], scaled);
}

#[test]
fn solves_undo_products() {
    let a = floats(&[2, 2], &[1.0, 2.0, 4.0, 3.0]);
    let (x, b) = (floats(&[2, 1], &[5.0, 6.0]), floats(&[2, 1], &[17.0, 38.0]));
    gives(Op::MatMul, &[&a, &x], b.clone());
    gives(Op::Linalg(Linalg::Solve), &[&a, &b], x.clone());
    let lu = apply(Op::Linalg(Linalg::Lu), &[&a]).unwrap();
    assert_eq!(lu, [floats(&[2, 2], &[4.0, 3.0, 0.25, 1.25]), ints(&[2], &[1, 1])]);
    gives(Op::Linalg(Linalg::LuSolve), &[&lu[0], &lu[1], &b], x);
    let upper = Linalg::TriangularSolve { triangle: Triangle::Upper, unit_diagonal: false };
    gives(Op::Linalg(upper), &[&a, &floats(&[2, 1], &[5.0, 6.0])], floats(&[2, 1], &[1.0, 2.0]));
    let lower_half = floats(&[2, 2], &[4.0, NAN, 2.0, 10.0]);
    gives(Op::Linalg(Linalg::Cholesky), &[&lower_half], floats(&[2, 2], &[2.0, 0.0, 1.0, 3.0]));
}

#[test]
fn failures_name_their_line() {
    let ones = floats(&[2, 2], &[1.0; 4]);
    raises(Op::Linalg(Linalg::Solve), &[&ones, &ones], Failure::Singular);
    raises(Op::Linalg(Linalg::Cholesky), &[&ones], Failure::NotPositiveDefinite);
    let flag = |value| Tensor::scalar(Scalar::from_bool(value));
    raises(Op::Check(Failure::Singular), &[&flag(true)], Failure::Singular);
    assert_eq!(apply(Op::Check(Failure::Singular), &[&flag(false)]), Ok(Vec::new()));
    let qr = apply(Op::Linalg(Linalg::Qr { complete: false }), &[&ones]);
    assert_eq!(qr, Err(InterpretError::Unsupported { op: "qr".into(), at: LINE }));
}

#[test]
fn a_long_chain_runs_and_inputs_are_checked() {
    let mut graph = Graph::default();
    let line = SourceId(0);
    let mut value = graph.input(ArrayType::new(DType::I64, &[2]), line).unwrap();
    for _ in 0..50_001 {
        value = graph.value(Op::Map(Func::Unary(UnaryFn::Neg)), &[value], line).unwrap();
    }
    graph.outputs.push(value);
    assert_eq!(interpret(&graph, &[ints(&[2], &[0, 1])]), Ok(vec![ints(&[2], &[0, -1])]));
    assert!(matches!(interpret(&graph, &[]), Err(InterpretError::BadInput(_))));
    assert!(matches!(interpret(&graph, &[ints(&[1], &[0])]), Err(InterpretError::BadInput(_))));
}
