//! The accuracy of long sums.

use partita_base::{DType, Layout, MapProgram, ReduceOp, Scalar};

use super::harness::{Array, CALLS, run};

/// Sums an array of one repeated value into one element.
fn total(value: f64, shape: &[usize], strides: &[isize], calls: usize) -> f64 {
    let array = |strides: &[isize], value| {
        let layout = Layout { dtype: DType::F64, shape: shape.into(), strides: strides.into() };
        Array::new(layout, || Scalar::from_f64(DType::F64, value))
    };
    let mut arrays = [array(strides, value), array(&vec![0; shape.len()], 0.0)];
    run(&MapProgram::copy(DType::F64, Some(ReduceOp::Sum)), &mut arrays, &[0, 1], calls);
    arrays[1].at(&[]).to_f64()
}

#[test]
fn error_does_not_grow_with_length() {
    // Adding these one by one is wrong by 1e-11 of the total.
    let layouts: [(&[usize], &[isize]); 4] = [
        (&[1_000_000], &[1]),
        (&[1_000_000], &[-2]),
        (&[20_000, 50], &[51, 1]),
        (&[100, 100, 100], &[10_300, 101, 1]),
    ];
    for (shape, strides) in layouts {
        for calls in CALLS {
            let error = (total(0.1, shape, strides, calls) / 1e5 - 1.0).abs();
            assert!(error < 4e-15, "{shape:?}, {calls} calls: {error:e}");
        }
    }
}

#[test]
fn infinities_survive_compensation() {
    for calls in CALLS {
        assert_eq!(total(f64::INFINITY, &[50_000], &[1], calls), f64::INFINITY);
        assert_eq!(total(-1e304, &[50_000], &[1], calls), f64::NEG_INFINITY);
    }
}
