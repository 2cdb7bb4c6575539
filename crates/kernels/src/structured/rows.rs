//! Kernels that work along the last axis.

use partita_base::{DType, Layout, ReduceOp};
use partita_dense::{Dense, Fft, RealFft};

use super::combine::{Combine, Combining, beats, bind_fold};
use super::integer_extremes;
use super::number::{Number, with_inexact, with_integer, with_type};
use super::stack::{as_column, as_rows, for_each_matrix};
use super::{Body, require};

/// A shorter row of integers is searched faster without vectors.
const SHORTEST_VECTORISED: usize = 32;

/// Both as stacks of rows, if they have one shape and the output has this type.
pub(super) fn row_pair([x, out]: &[Layout; 2], dtype: DType) -> Option<[Layout; 2]> {
    require(x.shape == out.shape && out.dtype == dtype)?;
    Some([as_rows(x)?, as_rows(out)?])
}

pub(super) fn arg_reduce([x, found]: &[Layout; 2], max: bool) -> Option<Body> {
    let (&len, batch) = x.shape.split_last()?;
    require(len > 0 && found.dtype == DType::I64 && found.shape[..] == *batch)?;
    let layouts = [&as_rows(x)?, &as_rows(&as_column(found))?];
    if x.dtype.is_float() && x.strides.last() == Some(&1) {
        return with_type!(x.dtype, T in [F32: f32, F64: f64] => {
            let arg_extreme = T::routines().arg_extreme;
            for_each_matrix(layouts, move |[x, found], _| {
                arg_extreme(x.view(), found.view(), max);
                Ok(())
            })
        }, None);
    }
    if !x.dtype.is_inexact() && x.strides.last() == Some(&1) && len >= SHORTEST_VECTORISED {
        return with_integer!(x.dtype, T => {
            let greatest = if x.dtype == DType::Bool { 1 } else { T::MAX };
            gapless_extremes::<T>(layouts, max, if max { greatest } else { T::MIN })
        }, None);
    }
    let inexact = || with_inexact!(x.dtype, T => first_extremes::<T>(layouts, max), None);
    with_integer!(x.dtype, T => first_extremes::<T>(layouts, max), inexact())
}

fn gapless_extremes<T: Number + Ord>(
    layouts: [&Layout; 2],
    max: bool,
    unbeaten: T,
) -> Option<Body> {
    for_each_matrix(layouts, move |[x, found], _| {
        let x = x.view::<T>();
        assert!(x.has_gapless_rows());
        found.view().fill_with(|row, _| {
            // SAFETY: the row is gapless, and is an operand that nothing writes.
            let row = unsafe { std::slice::from_raw_parts(x.address(row, 0), x.columns()) };
            integer_extremes::search(row, max, unbeaten) as i64
        });
        Ok(())
    })
}

fn first_extremes<T: Number>(layouts: [&Layout; 2], max: bool) -> Option<Body> {
    for_each_matrix(layouts, move |[x, found], _| {
        let x = x.view::<T>();
        found.view().fill_with(|row, _| {
            let (mut best, mut position) = (x.get(row, 0), 0);
            for i in 0..x.columns() {
                let value = x.get(row, i);
                if value.has_nan() {
                    return i as i64;
                }
                if beats(value, best, max) {
                    (best, position) = (value, i);
                }
            }
            position as i64
        });
        Ok(())
    })
}

pub(super) fn scan(operands: &[Layout; 2], op: ReduceOp) -> Option<Body> {
    let dtype = operands[0].dtype;
    bind_fold(Scan(row_pair(operands, dtype)?), op, dtype)
}

struct Scan([Layout; 2]);

impl Combining for Scan {
    fn bind<T: Number>(self, combine: impl Combine<T>) -> Option<Body> {
        for_each_matrix(self.0.each_ref(), move |[x, out], _| {
            let (x, out) = (x.view::<T>(), out.view::<T>());
            // Rows that are interleaved in memory advance together, a few elements at a time.
            let interleaved = x.row_stride().abs() < x.column_stride().abs() && x.rows() > 1;
            let step = if interleaved { 8 } else { x.columns().max(1) };
            for start in (0..x.columns()).step_by(step) {
                for row in 0..x.rows() {
                    let first = x.get(row, start);
                    let mut total =
                        if start == 0 { first } else { combine(out.get(row, start - 1), first) };
                    out.set(row, start, total);
                    for i in start + 1..x.columns().min(start + step) {
                        total = combine(total, x.get(row, i));
                        out.set(row, i, total);
                    }
                }
            }
            Ok(())
        })
    }
}

pub(super) fn fft(operands: &[Layout; 2], inverse: bool) -> Option<Body> {
    let (dtype, &len) = (operands[0].dtype, operands[0].shape.last()?);
    let layouts = row_pair(operands, dtype)?;
    with_type!(dtype, R in [C64: f32, C128: f64] => {
        let plan = Fft::<R>::new(len, inverse);
        for_each_matrix(layouts.each_ref(), move |[x, out], workspace| {
            plan.run([x.view(), out.view()], &mut workspace.dense);
            Ok(())
        })
    }, None)
}

pub(super) fn real_fft([x, out]: &[Layout; 2], inverse: bool) -> Option<Body> {
    let [signal, half] = if inverse { [out, x] } else { [x, out] };
    let ((&len, batch), (&count, own_batch)) =
        (signal.shape.split_last()?, half.shape.split_last()?);
    require(len > 0 && count == len / 2 + 1 && batch == own_batch)?;
    require(half.dtype.is_complex() && half.dtype.real() == signal.dtype)?;
    with_type!(signal.dtype, R in [F32: f32, F64: f64] => {
        let plan = RealFft::<R>::new(len, inverse);
        for_each_matrix([&as_rows(x)?, &as_rows(out)?], move |[x, out], workspace| {
            let [signal, half] = if inverse { [out, x] } else { [x, out] };
            plan.run(signal.view(), half.view(), &mut workspace.dense);
            Ok(())
        })
    }, None)
}
