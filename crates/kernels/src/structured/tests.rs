//! Each kernel, on operands in random layouts, against the reference interpreter.

use fastrand::Rng;
use num_complex::Complex64;
use partita_base::{
    ArrayType, Band, IndexMap, Outline, ReduceOp, Scalar, Span, SparseFormat, Strides, Triangle,
};
use partita_ir::{Graph, InterpretError, Linalg, Op, SourceId, Tensor, interpret};

use super::*;

const INEXACT: [DType; 4] = [DType::F32, DType::F64, DType::C64, DType::C128];
const STORE: Kernel = Kernel::MatMul { negate: false, accumulate: false, lower_only: false };

/// A tensor's elements with shuffled, reversed and spaced axes.
struct Scattered {
    layout: Layout,
    memory: Vec<u128>,
    origin: isize,
}

impl Scattered {
    fn new(tensor: &Tensor, rng: &mut Rng) -> Scattered {
        let shape = tensor.ty.shape.clone();
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut origin, mut extent) = (Strides::from_elem(0, shape.len()), 0, 1);
        for axis in order {
            let (step, len) =
                ([1isize, 1, 1, 2, -1][rng.usize(0..5)] * extent, shape[axis].max(1) as isize);
            (strides[axis], extent) = (step, step.abs() * len);
            origin += (-step).max(0) * (len - 1);
        }
        let layout = Layout { dtype: tensor.dtype(), shape, strides };
        let mut scattered = Scattered { layout, memory: vec![0; extent as usize], origin };
        Tensor::from_fn(tensor.ty.clone(), |index| {
            let value = tensor.at(index);
            scattered.element(index).copy_from_slice(value.as_bytes());
            value
        });
        scattered
    }

    fn address(&mut self, index: &[usize]) -> *mut u8 {
        let steps = index.iter().zip(&self.layout.strides).map(|(&i, stride)| i as isize * stride);
        let offset = (self.origin + steps.sum::<isize>()) * self.layout.dtype.size() as isize;
        self.memory.as_mut_ptr().cast::<u8>().wrapping_offset(offset)
    }

    fn element(&mut self, index: &[usize]) -> &mut [u8] {
        // SAFETY: the memory has room for every index, even of the widest type.
        unsafe { std::slice::from_raw_parts_mut(self.address(index), self.layout.dtype.size()) }
    }

    fn tensor(mut self) -> Tensor {
        let ty = ArrayType::new(self.layout.dtype, &self.layout.shape);
        Tensor::from_fn(ty.clone(), |index| Scalar::from_bytes(ty.dtype, self.element(index)))
    }
}

/// The operands that the kernel writes, after it has run.
fn run(kernel: &Kernel, operands: &[&Tensor], rng: &mut Rng) -> Result<Vec<Tensor>, Failure> {
    let mut placed: Vec<_> = operands.iter().map(|tensor| Scattered::new(tensor, rng)).collect();
    let layouts: Vec<_> = placed.iter().map(|operand| operand.layout.clone()).collect();
    let pointers: Vec<_> = placed.iter_mut().map(|operand| operand.address(&[])).collect();
    // SAFETY: each operand has memory of its own that covers its layout.
    unsafe { prepare(kernel, &layouts).unwrap().run(&pointers, &mut Workspace::default()) }?;
    Ok(placed.into_iter().skip(kernel.inputs(operands.len())).map(Scattered::tensor).collect())
}

fn reference(op: Op, args: &[&Tensor]) -> Result<Vec<Tensor>, Failure> {
    let (mut graph, line) = (Graph::default(), SourceId(0));
    let ids: Vec<_> = args.iter().map(|arg| graph.input(arg.ty.clone(), line).unwrap()).collect();
    let node = graph.push(op, &ids, line).unwrap();
    graph.outputs = graph.node(node).results().collect();
    interpret(&graph, &args.iter().copied().cloned().collect::<Vec<_>>()).map_err(|error| {
        match error {
            InterpretError::Failed { failure, .. } => failure,
            other => panic!("{other}"),
        }
    })
}

fn value(op: Op, args: &[&Tensor]) -> Tensor {
    reference(op, args).unwrap().remove(0)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    let tolerance = if expected.dtype().real() == DType::F32 { 1e-3 } else { 1e-10 };
    assert!(found.is_close_to(expected, tolerance), "{found:?} is not {expected:?}");
}

/// Checks a kernel that writes its last operand from the others.
#[track_caller]
fn agrees(kernel: Kernel, op: Op, args: &[&Tensor], rng: &mut Rng) -> [Tensor; 2] {
    let expected = value(op, args);
    let out = random(expected.dtype(), expected.shape(), rng);
    let found = run(&kernel, &[args, &[&out]].concat(), rng).unwrap().remove(0);
    assert_close(&found, &expected);
    [found, expected]
}

fn random(dtype: DType, shape: &[usize], rng: &mut Rng) -> Tensor {
    Tensor::from_fn(ArrayType::new(dtype, shape), |_| match dtype {
        DType::Bool => Scalar::from_bool(rng.bool()),
        _ if dtype.is_integer() => Scalar::from_int(dtype, (rng.i64(..) >> rng.u32(0..64)).into()),
        _ => Scalar::from_complex(dtype, Complex64::new(rng.f64() - 0.5, rng.f64() - 0.5)),
    })
}

/// Random elements with many ties, both zeros and NaN.
fn special(dtype: DType, shape: &[usize], rng: &mut Rng) -> Tensor {
    let parts = [0.0, -0.0, 1.0, -1.0, 2.0, -f64::NAN, f64::NAN];
    let mut tensor = random(dtype, shape, rng);
    let choices = if rng.bool() { 5 } else { 7 };
    for position in 0..tensor.ty.elements() {
        let [re, im] = [(); 2].map(|()| parts[rng.usize(0..choices)]);
        if rng.bool() {
            tensor.set(position, Scalar::from_complex(dtype, Complex64::new(re, im)));
        }
    }
    tensor
}

fn axes(most: usize, rng: &mut Rng) -> Vec<usize> {
    (0..rng.usize(0..=most)).map(|_| [0, 1, 2, 2, 3, 3][rng.usize(0..6)]).collect()
}

fn each_case(dtypes: &[DType], mut case: impl FnMut(DType, &[usize], &mut Rng)) {
    let mut rng = Rng::with_seed(3);
    for &dtype in dtypes {
        for _ in 0..30 {
            case(dtype, &axes(2, &mut rng), &mut rng);
        }
    }
}

fn stack(dtype: DType, batch: &[usize], sides: &[usize], rng: &mut Rng) -> Tensor {
    random(dtype, &[batch, sides].concat(), rng)
}

#[test]
fn products() {
    each_case(&DType::ALL, |dtype, batch, rng| {
        let [m, k, n] = [(); 3].map(|()| rng.usize(0..7));
        let (a, b) = (stack(dtype, batch, &[m, k], rng), stack(dtype, batch, &[k, n], rng));
        let [_, product] = agrees(STORE, Op::MatMul, &[&a, &b], rng);
        let (c, negate) = (stack(dtype, batch, &[m, n], rng), dtype != DType::Bool);
        let kernel = Kernel::MatMul { negate, accumulate: true, lower_only: false };
        let func = if negate { partita_base::BinaryFn::Sub } else { partita_base::BinaryFn::Add };
        let expected = value(Op::Map(partita_base::Func::Binary(func)), &[&c, &product]);
        assert_close(&run(&kernel, &[&a, &b, &c], rng).unwrap()[0], &expected);
    });
}

#[test]
fn products_with_one_long_side() {
    let rng = &mut Rng::with_seed(4);
    for dtype in
        [DType::Bool, DType::I8, DType::U16, DType::I32, DType::I64, DType::F32, DType::F64]
    {
        for round in 0..12 {
            let mut sides = [(); 3].map(|()| rng.usize(1..5));
            sides[round % 3] = if dtype == DType::Bool { rng.usize(60..1100) } else { 600 };
            let [m, k, n] = sides;
            let (mut a, b) = (random(dtype, &[m, k], rng), random(dtype, &[k, n], rng));
            if dtype == DType::Bool {
                a = Tensor::from_fn(a.ty, |_| Scalar::from_bool(rng.usize(0..k) == 0));
            }
            agrees(STORE, Op::MatMul, &[&a, &b], rng);
        }
    }
}

#[test]
fn rows() {
    each_case(&DType::ALL, |dtype, batch, rng| {
        let x = special(dtype, &[batch, &[rng.usize(0..30)]].concat(), rng);
        for flag in [false, true] {
            let [found, expected] =
                agrees(Kernel::Sort { indices: flag }, Op::Sort { indices: flag }, &[&x], rng);
            assert_eq!(found, expected);
            if x.shape().last() != Some(&0) {
                agrees(Kernel::ArgReduce { max: flag }, Op::ArgReduce { max: flag }, &[&x], rng);
            }
            if dtype.is_complex() {
                let x = random(dtype, x.shape(), rng);
                agrees(Kernel::Fft { inverse: flag }, Op::Fft { inverse: flag }, &[&x], rng);
                let count = x.shape()[x.shape().len() - 1];
                if let Some(len @ 1..) = (2 * count + usize::from(flag)).checked_sub(2) {
                    let back = Op::RealFft { len, inverse: true };
                    let [signal, _] = agrees(Kernel::RealFft { inverse: true }, back, &[&x], rng);
                    let forth = Op::RealFft { len, inverse: false };
                    agrees(Kernel::RealFft { inverse: false }, forth, &[&signal], rng);
                }
            }
        }
        for &op in ReduceOp::ALL.iter().filter(|op| op.combine().result(dtype).is_some()) {
            agrees(Kernel::Scan(op), Op::Scan(op), &[&x], rng);
        }
    });
}

#[test]
fn gathers_and_scatters() {
    each_case(&DType::ALL, |dtype, at, rng| {
        let at = if rng.u8(0..15) == 0 { &[600] } else { at };
        let indexed: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(1..4)).collect();
        let table = special(dtype, &[indexed.clone(), axes(2, rng)].concat(), rng);
        let index = |&len: &usize| {
            let within =
                |_: &[usize]| Scalar::from_int(DType::I64, rng.i128(-(len as i128)..len as i128));
            Tensor::from_fn(ArrayType::new(DType::I64, at), within)
        };
        let indices: Vec<_> = indexed.iter().map(index).collect();
        let indices: Vec<_> = indices.iter().collect();
        let [picked, _] =
            agrees(Kernel::Gather, Op::Gather, &[&[&table], &indices[..]].concat(), rng);
        let values = special(dtype, picked.shape(), rng);
        let folds = ReduceOp::ALL.iter().filter(|op| op.combine().result(dtype).is_some());
        for fold in folds.copied().map(Some).chain([None]) {
            let expected =
                value(Op::Scatter { fold }, &[&[&table, &values], &indices[..]].concat());
            let operands = [&[&values], &indices[..], &[&table]].concat();
            assert_close(&run(&Kernel::Scatter { fold }, &operands, rng).unwrap()[0], &expected);
        }
    });
}

#[test]
fn solves_from_factors() {
    each_case(&INEXACT, |dtype, batch, rng| {
        let (n, k, first_row) = (rng.usize(0..6), rng.usize(0..4), rng.usize(0..9));
        let (a, b) = (stack(dtype, batch, &[n, n], rng), stack(dtype, batch, &[n, k], rng));
        let blank = stack(DType::I64, batch, &[n], rng);
        let found = run(&Kernel::Lu { first_row }, &[&a, &blank], rng).unwrap();
        let expected = reference(Op::Linalg(Linalg::Lu), &[&a]).unwrap();
        assert_close(&found[0], &expected[0]);
        let shifted: Vec<_> =
            expected[1].to_f64().iter().map(|row| row + first_row as f64).collect();
        assert_eq!(found[1].to_f64(), shifted);
        let mut x = run(&Kernel::SwapRows { first_row }, &[&found[1], &b], rng).unwrap();
        for (triangle, unit_diagonal) in [(Triangle::Lower, true), (Triangle::Upper, false)] {
            x = run(&Kernel::TriangularSolve { triangle, unit_diagonal }, &[&found[0], &x[0]], rng)
                .unwrap();
        }
        assert_close(&x[0], &value(Op::Linalg(Linalg::Solve), &[&a, &b]));
    });
}

fn adjoint(a: &Tensor) -> Tensor {
    let turned = value(Op::View(IndexMap::matrix_transpose(a.shape())), &[a]);
    let conjugates =
        turned.scalars().map(|z| Scalar::from_complex(a.dtype(), z.to_complex().conj()));
    Tensor::from_scalars(turned.ty.clone(), conjugates)
}

/// `left @ diag(weights) @ right`.
fn weighted_product(left: &Tensor, weights: &Tensor, right: &Tensor) -> Tensor {
    let scaled = Tensor::from_fn(left.ty.clone(), |index| {
        let (batch, &[_, column]) = index.split_last_chunk().unwrap();
        let weight = weights.at(&[batch, &[column]].concat()).to_f64();
        Scalar::from_complex(left.dtype(), left.at(index).to_complex() * weight)
    });
    value(Op::MatMul, &[&scaled, right])
}

#[test]
fn factorisations() {
    each_case(&INEXACT, |dtype, batch, rng| {
        let (m, n) = (rng.usize(0..6), rng.usize(0..6));
        let k = m.min(n);
        let [a, left, right, square, wide] =
            [[m, n], [m, k], [k, n], [m, m], [m, 20]].map(|sides| stack(dtype, batch, &sides, rng));
        let [s, w] = [k, m].map(|len| stack(dtype.real(), batch, &[len], rng));
        let qr = run(&Kernel::Qr, &[&a, &left, &right], rng).unwrap();
        assert_close(&value(Op::MatMul, &[&qr[0], &qr[1]]), &a);
        let svd = run(&Kernel::Svd, &[&a, &s, &left, &right], rng).unwrap();
        assert_close(&weighted_product(&svd[1], &svd[0], &svd[2]), &a);
        assert_close(&run(&Kernel::Svd, &[&a, &s], rng).unwrap()[0], &svd[0]);

        let gram = value(Op::MatMul, &[&wide, &adjoint(&wide)]);
        let eigh = run(&Kernel::Eigh, &[&gram, &w, &square], rng).unwrap();
        assert_close(&weighted_product(&eigh[1], &eigh[0], &adjoint(&eigh[1])), &gram);
        assert_close(&run(&Kernel::Eigh, &[&gram, &w], rng).unwrap()[0], &eigh[0]);
        let factor = run(&Kernel::Cholesky, &[&gram], rng).unwrap();
        assert_close(&factor[0], &value(Op::Linalg(Linalg::Cholesky), &[&gram]));
    });
}

#[test]
fn iota_counts_from_its_start() {
    let ints = |shape: &[usize], values: &[i64]| Tensor::from_i64(DType::I64, shape, values);
    let found =
        run(&Kernel::Iota, &[&ints(&[], &[-1]), &ints(&[3], &[9; 3])], &mut Rng::with_seed(1));
    assert_eq!(found, Ok(vec![ints(&[3], &[-1, 0, 1])]));
}

#[test]
fn bad_data_fails() {
    let rng = &mut Rng::with_seed(1);
    let ones = Tensor::from_f64(DType::F64, &[2, 2], &[1.0; 4]);
    assert_eq!(run(&Kernel::Cholesky, &[&ones], rng), Err(Failure::NotPositiveDefinite));
    for index in [2, -3, i64::MIN, i64::MAX] {
        let at = Tensor::from_i64(DType::I64, &[2], &[0, index]);
        let failure = Err(Failure::IndexOutOfRange { index, size: 2 });
        assert_eq!(run(&Kernel::Gather, &[&ones, &at, &ones], rng), failure);
        assert_eq!(run(&Kernel::Scatter { fold: None }, &[&ones, &at, &ones], rng), failure);
        assert_eq!(run(&Kernel::SwapRows { first_row: 0 }, &[&at, &ones], rng), failure);
    }
    let [no, yes] = [false, true].map(|flag| Tensor::scalar(Scalar::from_bool(flag)));
    assert_eq!(run(&Kernel::Check(Failure::Singular), &[&no], rng), Ok(Vec::new()));
    assert_eq!(run(&Kernel::Check(Failure::Singular), &[&yes], rng), Err(Failure::Singular));
}

/// Whatever `prepare` accepts must also run without a panic.
#[test]
fn random_operands_are_refused_or_run() {
    let kernels = [
        Kernel::Iota,
        STORE,
        Kernel::MatMul { negate: true, accumulate: true, lower_only: true },
        Kernel::ArgReduce { max: true },
        Kernel::Scan(ReduceOp::Xor),
        Kernel::Sort { indices: true },
        Kernel::Gather,
        Kernel::Scatter { fold: Some(ReduceOp::Sum) },
        Kernel::Fft { inverse: true },
        Kernel::Lu { first_row: 0 },
        Kernel::SwapRows { first_row: 0 },
        Kernel::Cholesky,
        Kernel::TriangularSolve { triangle: Triangle::Upper, unit_diagonal: false },
        Kernel::Qr,
        Kernel::Eigh,
        Kernel::Svd,
        Kernel::Check(Failure::Singular),
    ];
    let rng = &mut Rng::with_seed(5);
    let mut accepted = vec![0; kernels.len()];
    for round in 0..40_000 {
        let common = [DType::F64, DType::C64, DType::I64, DType::Bool][rng.usize(0..4)];
        let operand = |_| {
            let dtype = if rng.u8(0..4) == 0 { DType::I64 } else { common };
            let shape: Vec<_> = (0..[0, 1, 2, 2, 2, 3][rng.usize(0..6)])
                .map(|_| [0, 1, 2, 2, 2][rng.usize(0..5)])
                .collect();
            special(dtype, &shape, rng)
        };
        let tensors: Vec<_> = (0..round % 5).map(operand).collect();
        let layouts: Vec<_> = tensors.iter().map(|x| Scattered::new(x, rng).layout).collect();
        for (kernel, count) in kernels.iter().zip(&mut accepted) {
            match prepare(kernel, &layouts) {
                Ok(_) => {
                    *count += 1;
                    let _ = run(kernel, &tensors.iter().collect::<Vec<_>>(), rng);
                }
                Err(error) => assert!(error.0.contains("cannot run on")),
            }
        }
    }
    assert!(!accepted.contains(&0), "{accepted:?}");
}

#[test]
fn boxes_of_a_draw() {
    each_case(&[DType::F32, DType::F64], |dtype, batch, rng| {
        let mut shape = [batch, &[rng.usize(1..400)]].concat();
        rng.shuffle(&mut shape);
        let mut state = random(DType::U64, &[6], rng);
        state.set(4, Scalar::from_int(DType::U64, rng.bool().into()));
        let whole = value(Op::Pcg64(ArrayType::new(dtype, &shape)), &[&state]);
        let starts: Vec<_> = shape.iter().map(|&len| rng.usize(0..=len / 3)).collect();
        let lens: Vec<_> = shape.iter().zip(&starts).map(|(len, start)| len - start).collect();
        let expected = Tensor::from_fn(ArrayType::new(dtype, &lens), |index| {
            whole.at(&index.iter().zip(&starts).map(|(at, start)| at + start).collect::<Vec<_>>())
        });
        let steps: partita_base::Shape =
            partita_base::dense_strides(&shape).iter().map(|&step| step as usize).collect();
        let first: usize = starts.iter().zip(&steps).map(|(start, step)| start * step).sum();
        let first = Tensor::from_i64(DType::I64, &[], &[first as i64]);
        let out = random(dtype, &lens, rng);
        assert_eq!(run(&Kernel::Pcg64 { steps }, &[&state, &first, &out], rng), Ok(vec![expected]));
    });
}

#[test]
fn banded_solves() {
    each_case(&[DType::F64, DType::C128], |dtype, batch, rng| {
        let (below, above, side) = (rng.usize(0..4), rng.usize(0..4), rng.usize(0..7));
        let bands = random(dtype, &[batch, &[below + above + 1, side]].concat(), rng);
        let b = random(dtype, &[batch, &[side, rng.usize(0..4)]].concat(), rng);
        let found = run(&Kernel::BandedSolve { below }, &[&bands, &b], rng).unwrap();
        assert_close(&found[0], &value(Op::Linalg(Linalg::BandedSolve { below }), &[&bands, &b]));
    });
}

#[test]
fn sparse_products() {
    use SparseFormat::{Columns, Coordinates, Diagonals, Rows};
    let rng = &mut Rng::with_seed(31);
    for format in [Rows, Columns, Coordinates, Diagonals].repeat(20) {
        let (n, dtype) = (rng.usize(2..9), INEXACT[rng.usize(..4)]);
        let index = [DType::I32, DType::I64][rng.usize(..2)];
        let (entries, all) = (Span::new(0, 2 * n), Span::new(0, n));
        let mut picks = || (0..2 * n).map(|_| rng.i64(0..n as i64)).collect::<Vec<_>>();
        let starts = (0..=n as i64).map(|at| 2 * at).collect();
        let (minor, major) = (picks(), if format == Coordinates { picks() } else { starts });
        let indices = [minor, major].map(|it| Tensor::from_i64(index, &[it.len()], &it));
        let (bands, offsets, mut args) = match format {
            Diagonals => (vec![], vec![1, 0, -9, -1], vec![random(dtype, &[4, n], rng)]),
            _ => {
                let args = [&[random(dtype, &[2 * n], rng)], &indices[..]].concat();
                (vec![Band { entries, rows: all, columns: all }], vec![], args)
            }
        };
        let outline = Outline { format, rows: n, columns: n, bands, offsets, windows: vec![] };
        let outline = std::sync::Arc::new(outline);
        args.push(random(dtype, &[n, 3][..rng.usize(1..=2)], rng));
        let expected = value(Op::Sparse(outline.clone()), &args.iter().collect::<Vec<_>>());
        args.extend([
            Tensor::from_i64(DType::I64, &[], &[0]),
            random(dtype, expected.shape(), rng),
        ]);
        let kernel = Kernel::Sparse(outline);
        assert_close(&run(&kernel, &args.iter().collect::<Vec<_>>(), rng).unwrap()[0], &expected);
        if format != Diagonals {
            let wrong = Scalar::from_int(index, [-1, 2 * n as i128 + 1][rng.usize(..2)]);
            args[rng.usize(1..=2)].set(rng.usize(..n), wrong);
            assert_eq!(run(&kernel, &args.iter().collect::<Vec<_>>(), rng), Err(Outline::breach()));
        }
    }
}
