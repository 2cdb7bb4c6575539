//! The choice of an instruction set, made once at run time.

use std::sync::LazyLock;

use faer::traits::ComplexField;
use num_complex::{Complex32, Complex64};

#[cfg(target_arch = "x86_64")]
use crate::vector::x86;
use crate::vector::{Portable, Vector};
use crate::{Element, Matrix, NoConvergence, NotPositiveDefinite, Product, Triangular, Workspace};

type Eigh<T> =
    fn(Matrix<'_, T>, &mut [f64], Option<Matrix<'_, T>>, usize) -> Result<(), NoConvergence>;
type Svd<T> =
    fn(Matrix<'_, T>, &mut [f64], Option<[Matrix<'_, T>; 2]>, usize) -> Result<(), NoConvergence>;

/// The routines for one element type, compiled for one instruction set.
///
/// They run on the calling thread, unless given a number of threads, and panic if the shapes do not agree.
/// A matrix that is written must overlap no other operand.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Routines<T> {
    pub instruction_set: &'static str,
    /// `[a, b, c]`: the product of `a` and `b` into `c`.
    pub matmul: fn([Matrix<'_, T>; 3], Product, &mut Workspace),
    /// `a, b`: `b = inverse(a) @ b`.
    pub solve: fn(Matrix<'_, T>, Matrix<'_, T>, Triangular, &mut Workspace),
    /// Factors a matrix that is no wider than it is tall, and gives one pivot row per column.
    /// A zero pivot is passed over, as in LAPACK.
    pub lu: fn(Matrix<'_, T>, &mut [usize], &mut Workspace),
    /// Swaps row `i` with row `pivots[i]`, for each `i` in turn.
    pub swap_rows: fn(Matrix<'_, T>, &[usize]),
    /// Replaces the lower triangle with its factor, and the rest with zeros.
    pub cholesky: fn(Matrix<'_, T>, &mut Workspace) -> Result<(), NotPositiveDefinite>,
    /// `x, found, max`: stores the position of the first NaN, or else the first extreme real
    /// part, of each gapless row of `x` in the column `found`.
    pub arg_extreme: fn(Matrix<'_, T>, Matrix<'_, i64>, bool),
    /// `[a, q, r]`: the reduced or the complete factors, as the shapes say, with LAPACK's signs.
    pub qr: fn([Matrix<'_, T>; 3], &mut Workspace),
    /// Ascending eigenvalues and their vectors, from the lower triangle, on so many threads.
    pub eigh: Eigh<T>,
    /// Descending singular values, and `[u, vh]`, reduced or full as the shapes say. Likewise.
    pub svd: Svd<T>,
}

/// An element type that has [`Routines`].
pub trait Dense: Element {
    /// The fastest routines on this CPU.
    fn routines() -> &'static Routines<Self>;
}

/// `W` is the double-precision form of the element type.
fn routines<V: Vector, W: Dense + ComplexField>(
    instruction_set: &'static str,
) -> Routines<V::Element> {
    Routines {
        instruction_set,
        matmul: crate::product::matmul::<V>,
        solve: crate::solve::solve::<V>,
        lu: crate::lu::lu::<V>,
        swap_rows: crate::copy::swap_rows::<V>,
        cholesky: crate::cholesky::cholesky::<V>,
        arg_extreme: crate::extreme::arg_extreme::<V>,
        qr: crate::qr::qr::<V::Element, W>,
        eigh: crate::spectral::eigh::<V::Element, W>,
        svd: crate::spectral::svd::<V::Element, W>,
    }
}

macro_rules! dispatch {
    ($element:ty, $wide:ty, $lanes:literal $(, $avx512:ident, $avx2:ident)?) => {
        impl Routines<$element> {
            /// The routines for each instruction set that this CPU has, the fastest first.
            #[inline(never)]
            pub fn available() -> Vec<Self> {
                let candidates = [
                    $(
                        #[cfg(target_arch = "x86_64")]
                        crate::Simd::Avx512.is_available()
                            .then(|| routines::<x86::$avx512, $wide>("AVX-512")),
                        #[cfg(target_arch = "x86_64")]
                        crate::Simd::Avx2.is_available()
                            .then(|| routines::<x86::$avx2, $wide>("AVX2")),
                    )?
                    Some(routines::<Portable<$element, $lanes>, $wide>("portable")),
                ];
                candidates.into_iter().flatten().collect()
            }
        }

        impl Dense for $element {
            fn routines() -> &'static Routines<Self> {
                static BEST: LazyLock<Routines<$element>> =
                    LazyLock::new(|| Routines::<$element>::available()[0]);
                &BEST
            }
        }
    };
}

dispatch!(f32, f64, 4, Avx512F32, Avx2F32);
dispatch!(f64, f64, 2, Avx512F64, Avx2F64);
dispatch!(Complex32, Complex64, 1);
dispatch!(Complex64, Complex64, 1);
