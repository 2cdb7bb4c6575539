//! Kernels that work along the last axis.

use num_complex::{Complex32, Complex64};
use partita_base::{DType, ReduceOp};
use partita_dense::{Dense, Element, Fft, Matrix};

use super::combine::{Combine, Combining, beats, bind_fold};
use super::number::{Keyed, Number, with_inexact, with_integer, with_type};
use super::stack::{as_column, as_rows, for_each_matrix};
use super::{Body, require};
use crate::Layout;

/// Both as stacks of rows, if they have one shape and the output has this type.
fn row_pair([x, out]: &[Layout; 2], dtype: DType) -> Option<[Layout; 2]> {
    require(x.shape == out.shape && out.dtype == dtype)?;
    Some([as_rows(x)?, as_rows(out)?])
}

pub fn arg_reduce([x, found]: &[Layout; 2], max: bool) -> Option<Body> {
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
    let inexact = || with_inexact!(x.dtype, T => first_extremes::<T>(layouts, max), None);
    with_integer!(x.dtype, T => first_extremes::<T>(layouts, max), inexact())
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

pub fn scan(operands: &[Layout; 2], op: ReduceOp) -> Option<Body> {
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

/// Scratch for sorts. Every type is sorted as one of these, which keeps the compiled code small.
#[derive(Default)]
pub struct SortKeys {
    plain: Vec<u64>,
    /// A key above a position.
    placed: Vec<u128>,
    /// Which parts are NaN, the keys of both parts, and a position.
    complex: Vec<[u64; 4]>,
}

pub fn sort(operands: &[Layout; 2], indices: bool) -> Option<Body> {
    let dtype = operands[0].dtype;
    let layouts = row_pair(operands, if indices { DType::I64 } else { dtype })?;
    let layouts = layouts.each_ref();
    match dtype {
        DType::F32 => sort_real::<f32>(layouts, indices),
        DType::F64 => sort_real::<f64>(layouts, indices),
        DType::C64 => sort_complex::<Complex32>(layouts, indices),
        DType::C128 => sort_complex::<Complex64>(layouts, indices),
        _ => with_integer!(dtype, T => sort_real::<T>(layouts, indices), None),
    }
}

fn each_row<T: Copy>(x: Matrix<'_, T>) -> impl Iterator<Item = Matrix<'_, T>> {
    (0..x.rows()).map(move |row| x.row_range(row..row + 1))
}

fn elements<T: Copy>(row: Matrix<'_, T>) -> impl Iterator<Item = T> {
    (0..row.columns()).map(move |i| row.get(0, i))
}

fn sort_real<T: Keyed>(layouts: [&Layout; 2], indices: bool) -> Option<Body> {
    for_each_matrix(layouts, move |[x, out], workspace| {
        let SortKeys { plain, placed, .. } = &mut workspace.sort;
        if indices {
            for (x, out) in each_row(x.view::<T>()).zip(each_row(out.view::<i64>())) {
                placed.clear();
                placed.extend(elements(x).zip(0..).map(|(x, i)| u128::from(x.key()) << 64 | i));
                placed.sort_unstable();
                out.fill_with(|_, i| placed[i] as i64);
            }
        } else {
            for (x, out) in each_row(x.view::<T>()).zip(each_row(out.view::<T>())) {
                sort_values(x, out, plain);
            }
        }
        Ok(())
    })
}

fn sort_values<T: Keyed>(x: Matrix<'_, T>, out: Matrix<'_, T>, keys: &mut Vec<u64>) {
    keys.clear();
    keys.extend(elements(x).map(T::key));
    keys.sort_unstable();
    out.fill_with(|_, i| T::from_key(keys[i]));
    // Zeros and NaNs differ in bits that their keys lack, so they are copied in their first order.
    let mut next_zero = keys.partition_point(|&key| key < T::default().key());
    let mut next_nan = keys.partition_point(|&key| key < u64::MAX);
    for value in elements(x).filter(|&value| value.has_nan() || value == T::default()) {
        let next = if value.has_nan() { &mut next_nan } else { &mut next_zero };
        out.set(0, *next, value);
        *next += 1;
    }
}

fn sort_complex<T: Number + Element>(layouts: [&Layout; 2], indices: bool) -> Option<Body> {
    for_each_matrix(layouts, move |[x, out], workspace| {
        let keys = &mut workspace.sort.complex;
        for (row, x) in each_row(x.view::<T>()).enumerate() {
            keys.clear();
            keys.extend(elements(x).map(T::widen).zip(0..).map(|(Complex64 { re, im }, i)| {
                [2 * u64::from(re.is_nan()) + u64::from(im.is_nan()), re.key(), im.key(), i]
            }));
            keys.sort_unstable();
            for (i, &[.., position]) in keys.iter().enumerate() {
                match indices {
                    true => out.view().set(row, i, position as i64),
                    false => out.view().set(row, i, x.get(0, position as usize)),
                }
            }
        }
        Ok(())
    })
}

pub fn fft(operands: &[Layout; 2], inverse: bool) -> Option<Body> {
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
