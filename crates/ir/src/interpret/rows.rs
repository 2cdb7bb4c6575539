//! Reductions, and operations along the last axis.

use std::cmp::Ordering;
use std::f64::consts::TAU;

use num_complex::Complex64;
use partita_base::{ArrayType, DType, ReduceOp, Scalar, Shape};

use super::tensor::indices;
use super::{Tensor, binary, integer, widened};

fn accumulator(op: ReduceOp, dtype: DType) -> DType {
    if op == ReduceOp::Sum { widened(dtype) } else { dtype }
}

pub(super) fn reduce(x: &Tensor, op: ReduceOp, axes: &[usize], ty: ArrayType) -> Tensor {
    let wide = accumulator(op, x.dtype());
    let mut totals = Tensor::from_fn(ArrayType::new(wide, &ty.shape), |_| op.identity(wide));
    for (index, value) in indices(x.shape()).zip(x.scalars()) {
        let kept: Shape =
            (0..index.len()).filter(|axis| !axes.contains(axis)).map(|axis| index[axis]).collect();
        totals.set_at(&kept, binary(op.combine(), totals.at(&kept), value.cast(wide)));
    }
    totals.cast(ty.dtype)
}

/// Joins what `each` makes of every row of `x`.
fn by_rows(x: &Tensor, ty: ArrayType, each: impl Fn(&[Scalar]) -> Vec<Scalar>) -> Tensor {
    let len = x.shape()[x.shape().len() - 1];
    let elements: Vec<Scalar> = x.scalars().collect();
    Tensor::from_scalars(ty, elements.chunks(len.max(1)).flat_map(each))
}

/// NumPy's sort order: complex values go by real part first, and each part's NaN comes last.
fn order(a: Scalar, b: Scalar) -> Ordering {
    if !a.dtype().is_inexact() {
        return a.to_int().cmp(&b.to_int());
    }
    let number = |x: f64| if x.is_nan() { 0.0 } else { x };
    let key = |z: Complex64| (z.re.is_nan(), z.im.is_nan(), number(z.re), number(z.im));
    key(a.to_complex()).partial_cmp(&key(b.to_complex())).unwrap_or(Ordering::Equal)
}

pub(super) fn arg_reduce(x: &Tensor, max: bool, ty: ArrayType) -> Tensor {
    let better = if max { Ordering::Greater } else { Ordering::Less };
    by_rows(x, ty, |row| {
        let first_nan = row.iter().position(|value| value.to_complex().is_nan());
        let keep_best = |best: usize, i: usize| match order(row[i], row[best]) == better {
            true => i,
            false => best,
        };
        vec![integer(first_nan.unwrap_or_else(|| (1..row.len()).fold(0, keep_best)))]
    })
}

/// Each total is rounded to the element type before the next is added, as in NumPy.
pub(super) fn scan(x: &Tensor, op: ReduceOp) -> Tensor {
    by_rows(x, x.ty.clone(), |row| {
        let mut totals = row.to_vec();
        for i in 1..row.len() {
            totals[i] = binary(op.combine(), totals[i - 1], row[i]);
        }
        totals
    })
}

pub(super) fn sort(x: &Tensor, indices: bool, ty: ArrayType) -> Tensor {
    by_rows(x, ty, |row| {
        let mut sorted: Vec<usize> = (0..row.len()).collect();
        sorted.sort_by(|&i, &j| order(row[i], row[j]));
        sorted.into_iter().map(|i| if indices { integer(i) } else { row[i] }).collect()
    })
}

/// The first `count` frequencies of `row`.
fn frequencies(row: &[Complex64], count: usize, inverse: bool, dtype: DType) -> Vec<Scalar> {
    let (n, turn) = (row.len(), if inverse { TAU } else { -TAU });
    let frequency = |k: usize| {
        let phase = |j: usize| Complex64::cis(turn * (j * k % n) as f64 / n as f64);
        Scalar::from_complex(dtype, (0..n).map(|j| row[j] * phase(j)).sum())
    };
    (0..count).map(frequency).collect()
}

fn as_complex(row: &[Scalar]) -> Vec<Complex64> {
    row.iter().map(|it| it.to_complex()).collect()
}

pub(super) fn fft(x: &Tensor, inverse: bool) -> Tensor {
    by_rows(x, x.ty.clone(), |row| frequencies(&as_complex(row), row.len(), inverse, x.dtype()))
}

pub(super) fn real_fft(x: &Tensor, len: usize, inverse: bool, ty: ArrayType) -> Tensor {
    let (dtype, count) = (ty.dtype, if inverse { len } else { len / 2 + 1 });
    by_rows(x, ty, |row| {
        let mut row = as_complex(row);
        for k in row.len()..len {
            row.push(row[len - k].conj());
        }
        frequencies(&row, count, inverse, dtype)
    })
}
