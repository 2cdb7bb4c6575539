//! Eigenvalues and singular values, through faer in double precision.
//!
//! faer sees only finite elements, scaled so that their squares neither overflow nor vanish.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::{ComplexField, Conjugate};
use faer::{Accum, Auto, Mat, MatRef, Par};
use fastrand::Rng;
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

fn elements<W: Element>(a: &Mat<W>) -> impl Iterator<Item = Complex64> {
    (0..a.ncols()).flat_map(|j| a.col_as_slice(j)).map(|z| z.widen())
}

fn normalise<W: Element + ComplexField>(a: &mut Mat<W>) -> Contents {
    let mut largest = f64::MIN_POSITIVE;
    for z in elements(a) {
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

/// faer's own `*` would start a pool of threads that never ends.
fn times<W: Element + ComplexField>(
    a: MatRef<'_, impl Conjugate<Canonical = W>>,
    b: &Mat<W>,
) -> Mat<W> {
    let mut product = Mat::zeros(a.nrows(), b.ncols());
    matmul(&mut product, Accum::Replace, a, b, W::ONE, Par::Seq);
    product
}

/// The threads end with the work, so none is lost in a fork, or idles beside the plan's own. The work
/// is cut for `threads` even where there are fewer cores, so that its bits do not depend on those.
fn on_threads<R: Send>(threads: usize, work: impl FnOnce(Par) -> R + Send) -> R {
    let pool = (threads > 1).then(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        rayon_core::ThreadPoolBuilder::new().num_threads(threads.min(cores)).build()
    });
    match pool {
        Some(Ok(pool)) => pool.install(|| work(Par::rayon(threads))),
        _ => work(Par::Seq),
    }
}

/// The size above which faer divides and conquers, when it is allowed to.
const DIVIDE_ABOVE: usize = 64;
const NEVER_DIVIDE: usize = usize::MAX / 2;

/// `a = left @ diag(values) @ adjoint(right)`, with `[left, right]` if they were asked for.
struct Spectrum<W> {
    values: Vec<f64>,
    vectors: Option<[Mat<W>; 2]>,
}

impl<W: Element + ComplexField> Spectrum<W> {
    fn is_finite(&self) -> bool {
        self.values.iter().all(|value| value.is_finite())
            && self.vectors.iter().flatten().all(Mat::is_all_finite)
    }

    /// Whether the vectors are orthonormal and give back `a`, as far as a few random probes show.
    fn reproduces(&self, a: &Mat<W>, rng: &mut Rng) -> bool {
        let Some([left, right]) = &self.vectors else { return false };
        let tolerance = 8.0 * f64::EPSILON * (a.nrows() + a.ncols()) as f64;
        let mut probe = |len| Mat::from_fn(len, 4, |_, _| W::narrow((rng.f64() - 0.5).into()));
        let size = |x: &Mat<W>| elements(x).map(|z| z.norm_sqr()).sum::<f64>().sqrt();
        let orthonormal = [left, right].into_iter().all(|q| {
            let x = probe(q.ncols());
            size(&(times(q.adjoint(), &times(q.as_ref(), &x)) - &x)) <= tolerance * size(&x)
        });
        let (x, k) = (probe(a.ncols()), self.values.len());
        let turned = times(right.subcols(0, k).adjoint(), &x);
        let stretched =
            Mat::from_fn(k, 4, |i, j| W::narrow(turned[(i, j)].widen() * self.values[i]));
        let largest = self.values.iter().fold(0.0, |most, value| value.abs().max(most));
        let error = times(left.subcols(0, k), &stretched) - times(a.as_ref(), &x);
        orthonormal && size(&error) <= tolerance * largest * size(&x)
    }
}

/// Decomposes a scaled matrix by the fastest method that proves right.
///
/// Dividing and conquering is tried only for vectors, and its result is checked: faer's can be
/// wrong from the sixth digit where many values are equal. Plain iteration comes next. That
/// fails where a matrix of exactly low rank leaves a residue of subnormal numbers, which noise
/// as small as a rounding error prevents.
fn converge<W: Element + ComplexField>(
    mut a: Mat<W>,
    vectors: bool,
    attempt: impl Fn(&Mat<W>, usize) -> Option<Spectrum<W>>,
) -> Result<Spectrum<W>, NoConvergence> {
    let mut rng = Rng::with_seed(0);
    if vectors
        && a.nrows().min(a.ncols()) >= DIVIDE_ABOVE
        && let Some(found) = attempt(&a, DIVIDE_ABOVE)
        && found.reproduces(&a, &mut rng)
    {
        return Ok(found);
    }
    if let Some(found) = attempt(&a, NEVER_DIVIDE).filter(Spectrum::is_finite) {
        return Ok(found);
    }
    for j in 0..a.ncols() {
        for z in a.col_as_slice_mut(j) {
            *z = W::narrow(z.widen() + (2.0 * rng.f64() - 1.0) * f64::EPSILON);
        }
    }
    attempt(&a, NEVER_DIVIDE).filter(Spectrum::is_finite).ok_or(NoConvergence)
}

fn faer_eigh<W: Element + ComplexField>(
    a: &Mat<W>,
    vectors: bool,
    recursion_threshold: usize,
    par: Par,
) -> Option<Spectrum<W>> {
    let n = a.nrows();
    let tuning = evd::SelfAdjointEvdParams { recursion_threshold, ..Auto::<W>::auto() };
    let wanted = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory =
        MemBuffer::new(evd::self_adjoint_evd_scratch::<W>(n, wanted, par, tuning.into()));
    let (mut s, mut u) = (Diag::<W>::zeros(n), vectors.then(|| Mat::zeros(n, n)));
    let (out, stack) = (u.as_mut().map(Mat::as_mut), MemStack::new(&mut memory));
    evd::self_adjoint_evd(a.as_ref(), s.as_mut(), out, par, stack, tuning.into()).ok()?;
    let values = (0..n).map(|i| s[i].widen().re).collect();
    Some(Spectrum { values, vectors: u.map(|u| [u.clone(), u]) })
}

/// `counts` says how many left and right vectors are wanted.
fn faer_svd<W: Element + ComplexField>(
    a: &Mat<W>,
    counts: Option<[usize; 2]>,
    recursion_threshold: usize,
    par: Par,
) -> Option<Spectrum<W>> {
    let (m, n) = a.shape();
    let tuning = svd::SvdParams { recursion_threshold, ..Auto::<W>::auto() };
    let [left, right] = counts.map_or([ComputeSvdVectors::No; 2], |counts| {
        counts
            .map(|k| if k == m.min(n) { ComputeSvdVectors::Thin } else { ComputeSvdVectors::Full })
    });
    let mut memory = MemBuffer::new(svd::svd_scratch::<W>(m, n, left, right, par, tuning.into()));
    let mut s = Diag::<W>::zeros(m.min(n));
    let mut vectors = counts.map(|[left, right]| [Mat::zeros(m, left), Mat::zeros(n, right)]);
    let (u, v) = vectors.as_mut().map(|[u, v]| (u.as_mut(), v.as_mut())).unzip();
    svd::svd(a.as_ref(), s.as_mut(), u, v, par, MemStack::new(&mut memory), tuning.into()).ok()?;
    Some(Spectrum { values: (0..m.min(n)).map(|i| s[i].widen().re).collect(), vectors })
}

/// A number whose direction makes the first of a vector's largest components real and positive.
fn turn<W: Element>(vector: &[W]) -> Complex64 {
    // Components that are equal but for rounding must count alike on every CPU.
    const NEARLY: f64 = 1.0 - 1e-6;
    let components = || vector.iter().map(|z| z.widen());
    let largest = components().map(|z| z.norm_sqr()).fold(0.0, f64::max).sqrt();
    let leader = components().find(|z| z.norm_sqr().sqrt() > NEARLY * largest);
    leader.map_or(Complex64::ONE, |z| z.conj())
}

/// `z` times the direction of `turn`. Scaling last leaves the leading component exactly real.
fn turned<W: Element>(z: W, (turn, size): (Complex64, f64)) -> Complex64 {
    if turn.im == 0.0 { z.widen() * turn.re.signum() } else { z.widen() * turn / size }
}

/// The [`turn`] of each column, with its size.
fn turns<W: Element>(vectors: &Mat<W>) -> Vec<(Complex64, f64)> {
    (0..vectors.ncols()).map(|j| turn(vectors.col_as_slice(j))).map(|z| (z, z.norm())).collect()
}

fn fill_nan<T: Element>(values: &mut [f64], vectors: &[Matrix<'_, T>]) {
    values.fill(f64::NAN);
    for matrix in vectors {
        matrix.fill_with(|_, _| T::narrow(Complex64::new(f64::NAN, f64::NAN)));
    }
}

/// Reads the lower triangle. LAPACK solves up to two rows without iterating, so NaN and infinity
/// give NaN there, and an error in larger matrices.
pub(crate) fn eigh<T: Element, W: Element + ComplexField>(
    a: Matrix<'_, T>,
    values: &mut [f64],
    vectors: Option<Matrix<'_, T>>,
    threads: usize,
) -> Result<(), NoConvergence> {
    let n = a.rows();
    assert!(a.columns() == n && values.len() == n && vectors.is_none_or(|v| v.shape() == [n, n]));
    if vectors.is_none() && crate::jacobi::eigenvalues(a, values) {
        return Ok(());
    }
    let mut full = Mat::from_fn(n, n, |i, j| match i.cmp(&j) {
        std::cmp::Ordering::Greater => W::narrow(a.get(i, j).widen()),
        std::cmp::Ordering::Equal => <W as Element>::from_real(a.get(i, j).real()),
        std::cmp::Ordering::Less => W::narrow(a.get(j, i).widen().conj()),
    });
    let scale = match normalise(&mut full) {
        Contents::Scaled(scale) => scale,
        Contents::Nan | Contents::Infinity if n > 2 => return Err(NoConvergence),
        Contents::Nan | Contents::Infinity => {
            fill_nan(values, vectors.as_slice());
            return Ok(());
        }
    };
    let wanted = vectors.is_some();
    let found = on_threads(threads, |par| {
        converge(full, wanted, |a, threshold| faer_eigh(a, wanted, threshold, par))
    })?;
    values.iter_mut().zip(found.values).for_each(|(out, value)| *out = value * scale);
    if let Some((vectors, [u, _])) = vectors.zip(found.vectors) {
        let turns = turns(&u);
        vectors.fill_with(|i, j| T::narrow(turned(u[(i, j)], turns[j])));
    }
    Ok(())
}

/// As in LAPACK, a NaN is an error and an infinity gives NaN.
pub(crate) fn svd<T: Element, W: Element + ComplexField>(
    a: Matrix<'_, T>,
    values: &mut [f64],
    vectors: Option<[Matrix<'_, T>; 2]>,
    threads: usize,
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
    if a.is_empty() {
        for identity in vectors.into_iter().flatten() {
            identity.fill_with(|i, j| if i == j { T::ONE } else { T::ZERO });
        }
        return Ok(());
    }
    let counts = vectors.map(|[u, vh]| [u.columns(), vh.rows()]);
    let found = on_threads(threads, |par| {
        converge(scaled, counts.is_some(), |a, threshold| faer_svd(a, counts, threshold, par))
    })?;
    values.iter_mut().zip(found.values).for_each(|(out, value)| *out = value * scale);
    if let Some(([left, right], [u, v])) = vectors.zip(found.vectors) {
        // A right vector turns with its left one, if it has one.
        let (of_left, mut of_right) = (turns(&u), turns(&v));
        of_right[..values.len()].copy_from_slice(&of_left[..values.len()]);
        left.fill_with(|i, j| T::narrow(turned(u[(i, j)], of_left[j])));
        right.fill_with(|i, j| T::narrow(turned(v[(j, i)], of_right[i]).conj()));
    }
    Ok(())
}
