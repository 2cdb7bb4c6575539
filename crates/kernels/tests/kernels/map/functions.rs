//! Each function alone, on every type.

use fastrand::Rng;
use partita_base::{BinaryFn, DType, Func, Scalar, UnaryFn};

use super::harness::{Array, CALLS, dense, random_value, run, single, special_values, ulps};

/// The functions that have vector approximations.
const APPROXIMATED: &[Func] = {
    use UnaryFn::*;
    &[Func::Unary(Exp), Func::Unary(Log), Func::Unary(Tanh)]
};

/// Checks `func` on each row of the columns in `args`, and gives the largest error.
fn check(func: Func, args: &[Vec<Scalar>], allowed: u64) -> u64 {
    let types: Vec<_> = args.iter().map(|column| column[0].dtype()).collect();
    let (result, len) = (func.result(&types).unwrap(), args[0].len());
    let mut arrays: Vec<_> = args.iter().map(|column| Array::vector(column)).collect();
    arrays.push(Array::new(dense(result, &[len]), || Scalar::from_int(result, 1)));
    let outputs = CALLS.map(|calls| {
        let mut arrays = arrays.clone();
        run(&single(func, &types, None), &mut arrays, &[0, 1, 2, 3][..=args.len()], calls);
        arrays.pop().unwrap()
    });
    let errors = (0..len).map(|at| {
        let args: Vec<_> = args.iter().map(|column| column[at]).collect();
        let (expected, [got, again]) = (func.apply(&args), outputs.each_ref().map(|o| o.at(&[at])));
        let error = ulps(got, expected);
        assert!(error <= allowed, "{func:?} of {types:?} {args:?}: {got:?}, not {expected:?}");
        assert_eq!(ulps(got, again), 0, "{func:?} of {types:?} {args:?}: {got:?}, then {again:?}");
        error
    });
    errors.max().unwrap()
}

#[test]
fn every_function_matches_its_definition_on_every_type() {
    let mut rng = Rng::with_seed(1);
    let unary = UnaryFn::ALL.iter().map(|&func| Func::Unary(func));
    let binary = BinaryFn::ALL.iter().map(|&func| Func::Binary(func));
    for func in unary.chain(binary).chain(DType::ALL.map(Func::Cast)).chain([Func::Select]) {
        for dtype in DType::ALL {
            let mut values = special_values(dtype);
            values.extend((0..23).map(|_| random_value(&mut rng, dtype)));
            let (left, right): (Vec<_>, Vec<_>) =
                values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
            let args = match func {
                Func::Unary(_) | Func::Cast(_) => vec![values],
                Func::Binary(_) => vec![left, right],
                Func::Select => {
                    vec![left.iter().map(|_| Scalar::from_bool(rng.bool())).collect(), left, right]
                }
            };
            if func.result(&args.iter().map(|arg| arg[0].dtype()).collect::<Vec<_>>()).is_some() {
                check(func, &args, if APPROXIMATED.contains(&func) { 4 } else { 0 });
            }
        }
    }
}

/// A float from one of the ranges where approximations differ in kind.
fn testing_value(rng: &mut Rng, dtype: DType) -> Scalar {
    let unit = rng.f64() * 2.0 - 1.0;
    let value = match rng.u8(..8) {
        0 if dtype == DType::F32 => f32::from_bits(rng.u32(..)).into(),
        0 => f64::from_bits(rng.u64(..)),
        1 => unit * 2f64.powi(rng.i32(-60..60)),
        2 => unit * 760.0,
        3 => unit * 30.0,
        4 => 1.0 + unit * 2f64.powi(-rng.i32(..).rem_euclid(30)),
        5 => (unit * 2f64.powi(rng.i32(0..44))).round() * std::f64::consts::FRAC_PI_2,
        6 => unit * 4.0,
        _ => unit,
    };
    Scalar::from_f64(dtype, value)
}

#[test]
fn approximations_stay_within_four_ulp() {
    let mut rng = Rng::with_seed(2);
    for &func in APPROXIMATED {
        for dtype in [DType::F32, DType::F64] {
            let arity = if matches!(func, Func::Binary(_)) { 2 } else { 1 };
            let column = |_| (0..60_000).map(|_| testing_value(&mut rng, dtype)).collect();
            let worst = check(func, &(0..arity).map(column).collect::<Vec<_>>(), 4);
            println!("{} of {dtype}: {worst} ULP", func.name());
        }
    }
}
