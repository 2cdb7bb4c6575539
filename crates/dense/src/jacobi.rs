//! The eigenvalues of tiny Hermitian matrices by Jacobi's rotations, which allocate nothing.

use num_complex::Complex64;

use crate::{Element, Matrix};

const LARGEST_SIDE: usize = 4;
/// The places above the diagonal, column by column.
const PAIRS: [[usize; 2]; 6] = [[0, 1], [0, 2], [1, 2], [0, 3], [1, 3], [2, 3]];
/// The rotations converge quadratically, in about five sweeps.
const MOST_SWEEPS: usize = 30;

/// Fills `values` in ascending order from the lower triangle, and says so. It declines larger
/// matrices, and elements whose squares are not safely finite.
pub(crate) fn eigenvalues<T: Element>(a: Matrix<'_, T>, values: &mut [f64]) -> bool {
    let n = values.len();
    if n > LARGEST_SIDE {
        return false;
    }
    let (mut others, mut squares) = ([[Complex64::ZERO; LARGEST_SIDE]; LARGEST_SIDE], 0.0);
    for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        let z = a.get(i, j).widen();
        if i == j {
            values[i] = z.re;
            squares += z.re * z.re;
        } else {
            (others[i][j], others[j][i]) = (z, z.conj());
            squares += z.norm_sqr();
        }
    }
    if !(1e-200..1e200).contains(&squares) {
        return false;
    }
    let negligible = squares * (f64::EPSILON / 16.0).powi(2);
    for _ in 0..MOST_SWEEPS {
        let mut is_diagonal = true;
        for &[p, q] in &PAIRS[..n * (n - 1) / 2] {
            if others[p][q].norm_sqr() > negligible {
                rotate(values, &mut others, [p, q]);
                is_diagonal = false;
            }
        }
        if is_diagonal {
            values.sort_unstable_by(f64::total_cmp);
            return true;
        }
    }
    false
}

/// Makes the element at `[p, q]` zero.
#[inline(always)]
fn rotate(diagonal: &mut [f64], a: &mut [[Complex64; LARGEST_SIDE]], [p, q]: [usize; 2]) {
    let (square, gap) = (a[p][q].norm_sqr(), (diagonal[q] - diagonal[p]) / 2.0);
    // The tangent of the angle, over the element's size.
    let slope = 1.0 / (gap + (gap * gap + square).sqrt().copysign(gap));
    let cosine = 1.0 / (1.0 + slope * slope * square).sqrt();
    let sine = a[p][q] * (slope * cosine);
    diagonal[p] -= slope * square;
    diagonal[q] += slope * square;
    (a[p][q], a[q][p]) = (Complex64::ZERO, Complex64::ZERO);
    for k in (0..diagonal.len()).filter(|&k| k != p && k != q) {
        let (x, y) = (a[k][p], a[k][q]);
        (a[k][p], a[k][q]) = (x * cosine - y * sine.conj(), x * sine + y * cosine);
        (a[p][k], a[q][k]) = (a[k][p].conj(), a[k][q].conj());
    }
}
