//! Real products with two sides too short to fill a vector, such as points times a rotation.
//! They are unrolled, with the small matrix in registers.

use std::array::from_fn;

use partita_base::{DType, Layout};
use partita_dense::{Matrix, Product};

use super::Body;
use super::number::Number;
use super::stack::{for_each_matrix, sides};

const SHORT_SIDE: usize = 4;

/// The most terms in one running sum, which bounds its rounding error.
const RUN: usize = 512;

type Unrolled<T> = fn([Matrix<'_, T>; 3], T, bool);

macro_rules! unrolled {
    ($function:ident, $first:expr, $second:expr) => {
        [
            unrolled!(@row $function, 1),
            unrolled!(@row $function, 2),
            unrolled!(@row $function, 3),
            unrolled!(@row $function, 4),
        ][$first - 1][$second - 1]
    };
    (@row $function:ident, $first:literal) => {
        [
            $function::<T, $first, 1> as Unrolled<T>,
            $function::<T, $first, 2>,
            $function::<T, $first, 3>,
            $function::<T, $first, 4>,
        ]
    };
}

/// The product's code, if its operands are of this kind.
pub(super) fn bind(layouts: [&Layout; 3], how: Product) -> Option<Body> {
    match layouts[0].dtype {
        DType::F32 => bind_as(layouts, how, if how.negate { -1f32 } else { 1.0 }),
        DType::F64 => bind_as(layouts, how, if how.negate { -1f64 } else { 1.0 }),
        _ => None,
    }
}

fn bind_as<T: Number>(layouts: [&Layout; 3], how: Product, sign: T) -> Option<Body> {
    let ([m, k], [_, n]) = (sides(layouts[0])?, sides(layouts[1])?);
    let [a, b] = [0, 1].map(|at| layouts[at].strides.last_chunk::<2>().copied());
    let (a, b) = (a?, b?);
    let is_short = |len: usize| (1..=SHORT_SIDE).contains(&len);
    // Where the long axis is gapless, vectors run along it, which is faster still.
    let (turn, kernel) = match [m, k, n].map(is_short) {
        [true, true, true] => (false, unrolled!(long_rows, k, n)),
        [false, true, true] if a[0] != 1 => (false, unrolled!(long_rows, k, n)),
        [true, true, false] if b[1] != 1 => (true, unrolled!(long_rows, k, m)),
        [true, false, true] if k > 0 && (a[1] != 1 || b[0] != 1) => {
            (false, unrolled!(long_sums, m, n))
        }
        [_, false, true] if n == 1 && m <= 2 * SHORT_SIDE => {
            let by_length: [Unrolled<T>; 4] = [
                long_rows::<T, 5, 1>,
                long_rows::<T, 6, 1>,
                long_rows::<T, 7, 1>,
                long_rows::<T, 8, 1>,
            ];
            (false, *by_length.get(k.checked_sub(SHORT_SIDE + 1)?)?)
        }
        _ => return None,
    };
    for_each_matrix(layouts, move |[a, b, c], _| {
        let [a, b, c] = [a.view::<T>(), b.view(), c.view()];
        let operands = if turn { [b, a, c].map(Matrix::transposed) } else { [a, b, c] };
        kernel(operands, sign, how.accumulate);
        Ok(())
    })
}

fn long_rows<T: Number, const K: usize, const N: usize>(
    [a, b, c]: [Matrix<'_, T>; 3],
    sign: T,
    accumulate: bool,
) {
    assert!(a.columns() == K && b.shape() == [K, N] && c.shape() == [a.rows(), N]);
    let small: [[T; N]; K] = from_fn(|k| from_fn(|j| b.get(k, j).times(sign)));
    for i in 0..a.rows() {
        let mut sums = [T::default(); N];
        if accumulate {
            sums = from_fn(|j| c.get(i, j));
        }
        for (k, terms) in small.iter().enumerate() {
            let factor = a.get(i, k);
            sums = from_fn(|j| sums[j].plus(factor.times(terms[j])));
        }
        (0..N).for_each(|j| c.set(i, j, sums[j]));
    }
}

fn long_sums<T: Number, const M: usize, const N: usize>(
    [a, b, c]: [Matrix<'_, T>; 3],
    sign: T,
    accumulate: bool,
) {
    assert!(a.rows() == M && b.shape() == [a.columns(), N] && c.shape() == [M, N]);
    for start in (0..a.columns()).step_by(RUN) {
        let mut sums = [[T::default(); N]; M];
        for k in start..a.columns().min(start + RUN) {
            let terms: [T; N] = from_fn(|j| b.get(k, j));
            for (i, sums) in sums.iter_mut().enumerate() {
                let factor = a.get(i, k);
                *sums = from_fn(|j| sums[j].plus(factor.times(terms[j])));
            }
        }
        let continues = accumulate || start > 0;
        c.fill_with(|i, j| {
            sums[i][j].times(sign).plus(if continues { c.get(i, j) } else { T::default() })
        });
    }
}
