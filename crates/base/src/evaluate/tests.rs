//! Each expected value is what NumPy 2 gives.

use std::f64::consts::{FRAC_PI_2, PI};

use num_complex::c64;

use crate::{BinaryFn, DType, Func, Scalar, UnaryFn};

#[test]
fn every_allowed_pair_has_a_value_of_the_promised_type() {
    let unary = UnaryFn::ALL.iter().map(|&func| (Func::Unary(func), 1));
    let binary = BinaryFn::ALL.iter().map(|&func| (Func::Binary(func), 2));
    for (func, arity) in unary.chain(binary) {
        for dtype in DType::ALL {
            let Some(result) = func.result(&[dtype; 2][..arity]) else { continue };
            let values = [0, 1, -1, i64::MIN.into()].map(|x| Scalar::from_int(dtype, x));
            for pair in values.iter().flat_map(|&a| values.map(|b| [a, b])) {
                assert_eq!(func.apply(&pair[..arity]).dtype(), result);
            }
        }
    }
}

#[test]
fn integers_wrap_and_round_towards_minus_infinity() {
    use BinaryFn::*;
    for (func, dtype, a, b, expected) in [
        (Add, DType::Bool, 1, 1, 1),
        (Add, DType::I8, 127, 1, -128),
        (FloorDiv, DType::I8, -128, -1, -128),
        (FloorDiv, DType::I32, -7, 2, -4),
        (FloorDiv, DType::I32, 7, 0, 0),
        (Mod, DType::I32, 7, -2, -1),
        (Fmod, DType::I32, -7, 2, -1),
        (Pow, DType::U8, 3, 200, 161),
        (Shl, DType::I64, 1, 64, 0),
        (Shr, DType::I16, -5, -1, -1),
        (Lcm, DType::I32, -4, 6, 12),
    ] {
        let args = [a, b].map(|x| Scalar::from_int(dtype, x));
        assert_eq!(Func::Binary(func).apply(&args).to_int(), expected, "{func:?} {args:?}");
    }
}

#[test]
fn floats_keep_signs_and_nans() {
    use BinaryFn::*;
    for (func, a, b, expected) in [
        (FloorDiv, 1.0, 0.1, 9.0),
        (FloorDiv, -1.0, f64::INFINITY, -1.0),
        (Mod, 4.0, -2.0, -0.0),
        (Min, 1.0, f64::NAN, f64::NAN),
        (Fmin, 1.0, f64::NAN, 1.0),
        (LogAddExp, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY),
    ] {
        let [a, b, expected] = [a, b, expected].map(|x| Scalar::from_f64(DType::F64, x));
        assert_eq!(Func::Binary(func).apply(&[a, b]), expected, "{func:?}");
    }
}

#[test]
fn the_sign_of_zero_picks_the_side_of_a_branch_cut() {
    use UnaryFn::*;
    for (func, z, expected) in [
        (Sqrt, c64(-4.0, -0.0), c64(0.0, -2.0)),
        (Log, c64(-1.0, -0.0), c64(0.0, -PI)),
        (Asin, c64(2.0, -0.0), c64(FRAC_PI_2, -1.316_957_896_924_816_6)),
        (Atanh, c64(3.0, 0.0), c64(0.346_573_590_279_972_64, FRAC_PI_2)),
        (Tanh, c64(1000.0, 1.0), c64(1.0, 0.0)),
    ] {
        let value = Func::Unary(func).apply(&[Scalar::from_complex(DType::C128, z)]);
        assert!((value.to_complex() - expected).norm() < 1e-15, "{func:?} gave {value:?}");
    }
}
