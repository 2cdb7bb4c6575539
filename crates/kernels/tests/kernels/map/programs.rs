//! Random programs on random layouts.

use fastrand::Rng;
use partita_base::{
    BinaryFn, DType, Func, Layout, MapOutput, MapProgram, ReduceOp, Reg, Scalar, ScalarOp, UnaryFn,
};

use super::harness::{Array, CALLS, random_value, run, run_plainly, ulps};

/// Functions that round as their definitions do, and hide the sign of a NaN.
fn random_function(rng: &mut Rng, types: &[DType]) -> Func {
    use {BinaryFn as B, UnaryFn as U};
    let unary = [U::Neg, U::Abs, U::Not, U::Sign, U::Sqrt, U::Floor, U::IsNan, U::Conj];
    let common = [B::Add, B::Sub, B::Mul, B::Div, B::Lt, B::Le, B::Eq, B::Ne, B::And, B::Or];
    match rng.u8(..16) {
        0..2 => Func::Unary(rng.choice(unary).unwrap()),
        2..4 => Func::Cast(*rng.choice(types).unwrap()),
        4..6 => Func::Select,
        6 => Func::Binary(rng.choice([B::Min, B::Max, B::Fmin, B::Xor, B::Mod, B::Shl]).unwrap()),
        _ => Func::Binary(rng.choice(common).unwrap()),
    }
}

fn push(program: &mut MapProgram, op: ScalarOp) -> Reg {
    program.ops.push(op);
    Reg(program.ops.len() as u32 - 1)
}

fn apply(program: &mut MapProgram, func: Func, arg: Reg) -> Reg {
    push(program, ScalarOp::Apply(func, [arg].into_iter().collect()))
}

fn random_program(rng: &mut Rng, operations: usize, inputs: usize, outputs: usize) -> MapProgram {
    use DType::*;
    let families: [&[DType]; 6] =
        [&[F64], &[F32], &[F64, F32, Bool], &[F64, I64, I32, F32, Bool], &[F32, I32], &DType::ALL];
    let family = rng.choice(families).unwrap();
    let inputs: Vec<_> = (0..inputs).map(|_| *rng.choice(family).unwrap()).collect();
    let mut types = inputs.clone();
    let ops = (0..inputs.len() as u32).map(ScalarOp::Load).collect();
    let mut program = MapProgram { inputs, ops, ..MapProgram::default() };
    while types.len() < (program.inputs.len() + operations).max(1) {
        if types.is_empty() || rng.u8(..24) == 0 {
            let dtype = *rng.choice(family).unwrap();
            push(&mut program, ScalarOp::Constant(random_value(rng, dtype)));
            types.push(dtype);
            continue;
        }
        let (func, arity) = (random_function(rng, family), rng.usize(1..4));
        let args: Vec<_> = (0..arity).map(|_| Reg(rng.u32(..types.len() as u32))).collect();
        if func == Func::Unary(UnaryFn::Abs) && types[args[0].index()].is_complex() {
            continue;
        }
        if let Some(dtype) = func.result(&args.iter().map(|a| types[a.index()]).collect::<Vec<_>>())
        {
            push(&mut program, ScalarOp::Apply(func, args.into()));
            types.push(dtype);
        }
    }
    for _ in 0..outputs {
        let mut value = Reg(rng.u32(types.len() as u32 / 2..types.len() as u32));
        let dtype = types[value.index()];
        let fold =
            [ReduceOp::Sum, *rng.choice(ReduceOp::ALL).unwrap()].get(rng.usize(..4)).copied();
        let fold = fold.filter(|op| op.combine().result(dtype).is_some());
        // Small whole numbers give the same sum or product in any order.
        if dtype.is_inexact() && matches!(fold, Some(ReduceOp::Sum | ReduceOp::Prod)) {
            value = apply(&mut program, Func::Unary(UnaryFn::IsFinite), value);
            value = apply(&mut program, Func::Cast(dtype), value);
        }
        program.outputs.push(MapOutput { value, fold });
    }
    program
}

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let mut shape: Vec<_> = (0..rng.usize(..4)).map(|_| rng.usize(1..6)).collect();
    match rng.u8(..32) {
        0 => shape.push(0),
        1 => shape = vec![rng.usize(1..3), rng.usize(8000..9000)],
        2..5 => shape = vec![rng.usize(30..80), rng.usize(100..300)],
        5..10 => shape.push(rng.usize(200..700)),
        10..26 => shape.push(rng.usize(1..70)),
        _ => {}
    }
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut shape);
    }
    shape
}

/// Now and then transposed, reversed, with gaps, or repeated along an axis.
fn random_layout(rng: &mut Rng, dtype: DType, shape: &[usize], odd: u8, repeats: u8) -> Layout {
    let mut order: Vec<_> = (0..shape.len()).rev().collect();
    if rng.u8(..) < odd {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for axis in order {
        if rng.u8(..) < repeats {
            continue;
        }
        if rng.u8(..) < odd {
            stride += rng.isize(1..3);
        }
        strides[axis] = if rng.u8(..) < odd / 2 { -stride } else { stride };
        stride *= shape[axis].max(1) as isize;
    }
    Layout { dtype, shape: shape.into(), strides: strides.into() }
}

fn check(rng: &mut Rng, program: &MapProgram) {
    let (shape, odd) = (random_shape(rng), rng.choice([0, 30, 100]).unwrap());
    let (mut arrays, mut operands) = (Vec::new(), Vec::new());
    for &dtype in &program.inputs {
        let layout = random_layout(rng, dtype, &shape, odd, 50);
        operands.push(arrays.len());
        arrays.push(Array::new(layout, || random_value(rng, dtype)));
    }
    let types = program.types().unwrap();
    for output in &program.outputs {
        let (dtype, input) = (types[output.value.index()], rng.usize(..=2 * program.inputs.len()));
        let overwrites = program.inputs.get(input) == Some(&dtype)
            && output.fold.is_none()
            && !arrays[input].layout.strides.contains(&0)
            && !operands[program.inputs.len()..].contains(&input);
        operands.push(if overwrites { input } else { arrays.len() });
        if !overwrites {
            let repeats = if output.fold.is_some() { 140 } else { 0 };
            let layout = random_layout(rng, dtype, &shape, odd, repeats);
            arrays.push(Array::new(layout, || Scalar::from_int(dtype, rng.i128(-2..3))));
        }
    }

    let mut expected = arrays.clone();
    run_plainly(program, &mut expected, &operands);
    for calls in CALLS {
        let mut got = arrays.clone();
        run(program, &mut got, &operands, calls);
        for (operand, &at) in operands.iter().enumerate() {
            let output = operand.checked_sub(program.inputs.len()).map(|at| program.outputs[at]);
            // Which of two zeros, or of two complex NaNs, a fold keeps depends on its order.
            let ties = |a: Scalar, b: Scalar| {
                let (a, b) = (a.to_complex(), b.to_complex());
                output.is_some_and(|output| {
                    output.fold.is_some() && types[output.value.index()].is_inexact()
                }) && (a == b || (a.is_nan() && b.is_nan()))
            };
            let mut pairs = got[at].contents().zip(expected[at].contents()).enumerate();
            if let Some(wrong) = pairs.find(|&(_, (a, b))| ulps(a, b) != 0 && !ties(a, b)) {
                let layouts: Vec<_> = arrays.iter().map(|array| &array.layout).collect();
                panic!(
                    "operand {operand}, {calls} calls: {wrong:?}\n{program:?}\n{operands:?} {layouts:?}"
                );
            }
        }
    }
}

#[test]
fn short_programs_match_their_definition() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..1500 {
        let (operations, inputs, outputs) = (rng.usize(..12), rng.usize(..4), rng.usize(1..4));
        let program = random_program(&mut rng, operations, inputs, outputs);
        check(&mut rng, &program);
    }
}

#[test]
fn programs_with_more_values_and_operands_than_registers_match_their_definition() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..80 {
        let (operations, inputs, outputs) =
            (rng.usize(50..300), rng.usize(1..24), rng.usize(1..40));
        let program = random_program(&mut rng, operations, inputs, outputs);
        check(&mut rng, &program);
    }
}

#[test]
fn copies_and_fills_reach_every_element_and_no_other() {
    let mut rng = Rng::with_seed(5);
    for dtype in DType::ALL.repeat(60) {
        let value = random_value(&mut rng, dtype);
        check(&mut rng, &MapProgram::copy(dtype, None));
        check(&mut rng, &MapProgram::fill(value));
    }
}

#[test]
fn a_product_rounds_before_it_is_added() {
    let near_one = 1.0 + 2f64.powi(-30);
    for (func, args, addend) in [
        (BinaryFn::Add, [Reg(2), Reg(1)], -near_one * near_one),
        (BinaryFn::Sub, [Reg(2), Reg(1)], near_one * near_one),
        (BinaryFn::Sub, [Reg(1), Reg(2)], near_one * near_one),
    ] {
        for (reserved, calls) in [false, true].into_iter().flat_map(|c| CALLS.map(|n| (c, n))) {
            let ops = vec![
                ScalarOp::Load(0),
                ScalarOp::Load(1),
                ScalarOp::Apply(Func::Binary(BinaryFn::Mul), [Reg(0); 2].into_iter().collect()),
                ScalarOp::Apply(Func::Binary(func), args.into_iter().collect()),
            ];
            let outputs = vec![MapOutput { value: Reg(3), fold: None }];
            let program = MapProgram { inputs: vec![DType::F64; 2], ops, outputs, reserved };
            let mut arrays = [near_one, addend, 7.0]
                .map(|x| Array::vector(&[Scalar::from_f64(DType::F64, x); 50]));
            run(&program, &mut arrays, &[0, 1, 2], calls);
            assert_eq!(arrays[2].at(&[49]).to_f64(), 0.0);
        }
    }
}
