//! Each function alone, on every type.

use fastrand::Rng;
use partita_base::{BinaryFn, DType, Func, Scalar, UnaryFn};

use super::harness::{Array, CALLS, dense, random_value, run, single, special_values, ulps};

/// The functions that have vector approximations on floats.
fn approximated() -> Vec<Func> {
    use {BinaryFn::*, UnaryFn::*};
    let exponential = [Exp, Exp2, Expm1, Sinh, Cosh, Tanh, Erf, Erfc];
    let logarithmic = [Log, Log2, Log10, Log1p, Asinh, Acosh, Atanh, Cbrt];
    let unary = [&exponential[..], &logarithmic, &[Sin, Cos, Tan, Asin, Acos, Atan]].concat();
    let binary = [Pow, Atan2, Hypot, LogAddExp].map(Func::Binary);
    unary.into_iter().map(Func::Unary).chain(binary).collect()
}

fn allowed_ulps(func: Func, dtype: DType) -> u64 {
    let on_complex = func == Func::Unary(UnaryFn::Exp);
    let on_floats = approximated().contains(&func);
    if (dtype.is_float() && on_floats) || (dtype.is_complex() && on_complex) { 4 } else { 0 }
}

/// The error in ULP. NumPy's formula for `logaddexp` rounds the gap between its arguments, and
/// its last sum can cancel, so there the unit is that of the formula's terms.
fn error(func: Func, args: &[Scalar], got: Scalar, expected: Scalar) -> u64 {
    let plain = ulps(got, expected);
    if func != Func::Binary(BinaryFn::LogAddExp)
        || !expected.to_f64().is_finite()
        || got.to_f64().is_nan()
    {
        return plain;
    }
    let (a, b) = (args[0].to_f64(), args[1].to_f64());
    let gap = (a - b).abs().min(1e3);
    let terms = a.max(b).abs() + (1.0 + gap) * (-gap).exp();
    let epsilon = if got.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    plain.min(((got.to_f64() - expected.to_f64()) / (terms * epsilon)).abs().min(1e9).ceil() as u64)
}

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
        let error = error(func, &args, got, expected);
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
                check(func, &args, allowed_ulps(func, dtype));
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
    for func in
        approximated().into_iter().chain([BinaryFn::Mod, BinaryFn::FloorDiv].map(Func::Binary))
    {
        for dtype in [DType::F32, DType::F64] {
            let arity = if matches!(func, Func::Binary(_)) { 2 } else { 1 };
            let column = |_| (0..20_000).map(|_| testing_value(&mut rng, dtype)).collect();
            let worst =
                check(func, &(0..arity).map(column).collect::<Vec<_>>(), allowed_ulps(func, dtype));
            println!("{} of {dtype}: {worst} ULP", func.name());
        }
    }
}

#[test]
fn powers_near_overflow_keep_their_accuracy() {
    let mut rng = Rng::with_seed(6);
    for (dtype, reach) in [(DType::F32, 87.0), (DType::F64, 708.0)] {
        let pair = |_| {
            let base = Scalar::from_f64(dtype, 0.5 + 1.5 * rng.f64());
            (base, Scalar::from_f64(dtype, (rng.f64() * 2.0 - 1.0) * reach / base.to_f64().ln()))
        };
        let (bases, exponents) = (0..20_000).map(pair).unzip();
        check(Func::Binary(BinaryFn::Pow), &[bases, exponents], 2);
    }
}

#[test]
fn results_that_are_floats_come_out_exact() {
    use {BinaryFn::*, UnaryFn::*};
    for (dtype, bits, decades) in [(DType::F32, 24, 37), (DType::F64, 53, 307)] {
        let exact = |func, columns: &[Vec<f64>]| {
            let typed =
                |column: &Vec<f64>| column.iter().map(|&x| Scalar::from_f64(dtype, x)).collect();
            check(func, &columns.iter().map(typed).collect::<Vec<_>>(), 0);
        };
        let pairs = (2..3000u64).flat_map(|base| (1..bits).map(move |power| (base, power)));
        let fitting =
            pairs.filter(|&(base, power)| base.checked_pow(power).is_some_and(|x| x >> bits == 0));
        let (bases, powers) = fitting.map(|(base, power)| (base as f64, f64::from(power))).unzip();
        exact(Func::Binary(Pow), &[bases, powers]);
        exact(Func::Binary(Pow), &[(1..4000).map(|x| f64::from(x * x)).collect(), vec![0.5; 3999]]);
        exact(Func::Binary(Hypot), &[vec![3.0, 5.0, 8.0], vec![4.0, 12.0, 15.0]]);
        exact(Func::Unary(Cbrt), &[(-255..256).map(|x| f64::from(x * x * x)).collect()]);
        exact(
            Func::Unary(Log10),
            &[(-decades..=decades).map(|k| format!("1e{k}").parse().unwrap()).collect()],
        );
        exact(Func::Unary(Log2), &[(-149..128).map(|k| 2f64.powi(k)).collect()]);
        exact(Func::Unary(Exp2), &[(-1080..1030).map(f64::from).collect()]);
        for func in [Exp, Cos, Cosh, Erfc] {
            exact(Func::Unary(func), &[vec![0.0]]);
        }
        for func in [Asin, Acos, Atan] {
            exact(Func::Unary(func), &[vec![-1.0, 0.0, 1.0]]);
        }
        exact(Func::Binary(Atan2), &[vec![0.0, 1.0, 1.0, -1.0], vec![-1.0, 0.0, -1.0, 1.0]]);
        for func in [Sin, Cos] {
            exact(Func::Unary(func), &[vec![std::f64::consts::FRAC_PI_2, std::f64::consts::PI]]);
        }
    }
}
