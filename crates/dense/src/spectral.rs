//! Eigenvalues and singular values, through faer in double precision.
//!
//! faer sees only finite elements, scaled so that their squares neither overflow nor vanish.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::ComplexField;
use faer::{Mat, Par};
use num_complex::Complex64;

use crate::{Element, Matrix};

/// The iteration cannot reach an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoConvergence;

/// What a matrix holds.
enum Contents {
    Nan,
    Infinity,
    /// It has been divided by this power of two.
    Scaled(f64),
}

fn normalise<W: Element + ComplexField>(a: &mut Mat<W>) -> Contents {
    let mut largest = f64::MIN_POSITIVE;
    for z in (0..a.ncols()).flat_map(|j| a.col_as_slice(j)).map(|z| z.widen()) {
        if z.is_nan() {
            return Contents::Nan;
        }
        largest = largest.max(z.re.abs()).max(z.im.abs());
    }
    if largest.is_infinite() {
        return Contents::Infinity;
    }
    let scale = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
    for j in 0..a.ncols() {
        a.col_as_slice_mut(j).iter_mut().for_each(|z| *z = W::narrow(z.widen() / scale));
    }
    Contents::Scaled(scale)
}

/// Runs `iterate` on a scaled matrix, and if that fails, again with noise as small as its rounding.
///
/// The reduction of a matrix of exactly low rank can shrink its residue to subnormal numbers, on
/// which the iteration stalls. The noise stops that, and costs no more accuracy than rounding does.
fn converge<W: Element + ComplexField>(
    mut a: Mat<W>,
    mut iterate: impl FnMut(&Mat<W>) -> bool,
) -> Result<(), NoConvergence> {
    if iterate(&a) {
        return Ok(());
    }
    let mut rng = fastrand::Rng::with_seed(0);
    for j in 0..a.ncols() {
        for z in a.col_as_slice_mut(j) {
            *z = W::narrow(z.widen() + (2.0 * rng.f64() - 1.0) * f64::EPSILON);
        }
    }
    if iterate(&a) { Ok(()) } else { Err(NoConvergence) }
}

fn fill_nan<T: Element>(values: &mut [f64], vectors: &[Matrix<'_, T>]) {
    values.fill(f64::NAN);
    for matrix in vectors {
        matrix.fill_with(|_, _| T::narrow(Complex64::new(f64::NAN, f64::NAN)));
    }
}

/// Reads the lower triangle. LAPACK solves up to two rows without iterating, so NaN and infinity
/// give NaN there, and an error in larger matrices.
pub fn eigh<T: Element, W: Element + ComplexField>(
    a: Matrix<'_, T>,
    values: &mut [f64],
    vectors: Option<Matrix<'_, T>>,
) -> Result<(), NoConvergence> {
    let n = a.rows();
    assert!(a.columns() == n && values.len() == n && vectors.is_none_or(|v| v.shape() == [n, n]));
    let mut lower = Mat::from_fn(n, n, |i, j| match i.cmp(&j) {
        std::cmp::Ordering::Greater => W::narrow(a.get(i, j).widen()),
        std::cmp::Ordering::Equal => <W as Element>::from_real(a.get(i, j).real()),
        std::cmp::Ordering::Less => W::ZERO,
    });
    let scale = match normalise(&mut lower) {
        Contents::Scaled(scale) => scale,
        Contents::Nan | Contents::Infinity if n > 2 => return Err(NoConvergence),
        Contents::Nan | Contents::Infinity => {
            fill_nan(values, vectors.as_slice());
            return Ok(());
        }
    };
    let wanted = if vectors.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let scratch = evd::self_adjoint_evd_scratch::<W>(n, wanted, Par::Seq, Default::default());
    let (mut s, mut u) = (faer::diag::Diag::<W>::zeros(n), vectors.map(|_| Mat::zeros(n, n)));
    converge(lower, |lower| {
        evd::self_adjoint_evd(
            lower.as_ref(),
            s.as_mut(),
            u.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(scratch)),
            Default::default(),
        )
        .is_ok()
            && s.as_ref().is_all_finite()
            && u.iter().all(Mat::is_all_finite)
    })?;
    values.iter_mut().enumerate().for_each(|(i, value)| *value = s[i].widen().re * scale);
    if let Some((vectors, u)) = vectors.zip(u) {
        vectors.fill_with(|i, j| T::narrow(u[(i, j)].widen()));
    }
    Ok(())
}

/// As in LAPACK, a NaN is an error and an infinity gives NaN.
pub fn svd<T: Element, W: Element + ComplexField>(
    a: Matrix<'_, T>,
    values: &mut [f64],
    vectors: Option<[Matrix<'_, T>; 2]>,
) -> Result<(), NoConvergence> {
    let [m, n] = a.shape();
    assert!(values.len() == m.min(n));
    assert!(vectors.is_none_or(|[u, vh]| u.rows() == m && vh.columns() == n));
    let mut scaled = Mat::from_fn(m, n, |i, j| W::narrow(a.get(i, j).widen()));
    let scale = match normalise(&mut scaled) {
        Contents::Scaled(scale) => scale,
        Contents::Nan => return Err(NoConvergence),
        Contents::Infinity => {
            fill_nan(values, vectors.as_slice().as_flattened());
            return Ok(());
        }
    };
    // The vectors of an empty matrix are the identity.
    let identity =
        |rows, columns| Mat::from_fn(rows, columns, |i, j| [W::ZERO, W::ONE][usize::from(i == j)]);
    let mut u = vectors.map(|[u, _]| identity(m, u.columns()));
    let mut v = vectors.map(|[_, vh]| identity(n, vh.rows()));
    if !a.is_empty() {
        let wanted = |vectors: &Option<Mat<W>>| match vectors {
            None => ComputeSvdVectors::No,
            Some(vectors) if vectors.ncols() == m.min(n) => ComputeSvdVectors::Thin,
            Some(_) => ComputeSvdVectors::Full,
        };
        // A stall costs the cube of the size at which dividing stops, so that is kept small.
        let tuning = svd::SvdParams { recursion_threshold: 32, ..faer::Auto::<W>::auto() };
        let scratch = svd::svd_scratch::<W>(m, n, wanted(&u), wanted(&v), Par::Seq, tuning.into());
        let mut s = faer::diag::Diag::<W>::zeros(m.min(n));
        converge(scaled, |scaled| {
            svd::svd(
                scaled.as_ref(),
                s.as_mut(),
                u.as_mut().map(Mat::as_mut),
                v.as_mut().map(Mat::as_mut),
                Par::Seq,
                MemStack::new(&mut MemBuffer::new(scratch)),
                tuning.into(),
            )
            .is_ok()
                && s.as_ref().is_all_finite()
                && u.iter().chain(&v).all(Mat::is_all_finite)
        })?;
        values.iter_mut().enumerate().for_each(|(i, value)| *value = s[i].widen().re * scale);
    }
    if let (Some([left, right]), Some(u), Some(v)) = (vectors, u, v) {
        left.fill_with(|i, j| T::narrow(u[(i, j)].widen()));
        right.fill_with(|i, j| T::narrow(v[(j, i)].widen().conj()));
    }
    Ok(())
}
