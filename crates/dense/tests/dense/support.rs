//! Matrices in random layouts, and naive arithmetic on their values.

use fastrand::Rng;
use num_complex::Complex64;
use partita_dense::{Element, Matrix};

/// Makes a test that runs a generic check on each element type and instruction set.
macro_rules! for_all_routines {
    ($check:ident) => {
        mod $check {
            use num_complex::{Complex32, Complex64};
            use partita_dense::{Routines, Workspace};

            #[test]
            fn holds() {
                let (rng, scratch) = (&mut fastrand::Rng::with_seed(7), &mut Workspace::default());
                crate::support::for_all_routines!(
                    @each $check, rng, scratch, f32 f64 Complex32 Complex64
                );
            }
        }
    };
    (@each $check:ident, $rng:ident, $scratch:ident, $($element:ident)*) => {$(
        for routines in Routines::<$element>::available() {
            println!("{} {}", stringify!($element), routines.instruction_set);
            super::$check(&routines, $rng, $scratch);
        }
    )*};
}
pub(crate) use for_all_routines;

/// A matrix's values, in row-major order.
#[derive(Clone, Debug)]
pub struct Values {
    pub shape: [usize; 2],
    pub elements: Vec<Complex64>,
}

impl Values {
    pub fn new(shape: [usize; 2], mut element: impl FnMut(usize, usize) -> Complex64) -> Values {
        let elements = (0..shape[0] * shape[1]).map(|i| element(i / shape[1], i % shape[1]));
        Values { shape, elements: elements.collect() }
    }

    /// Values that `T` holds exactly.
    pub fn random<T: Element>(shape: [usize; 2], rng: &mut Rng) -> Values {
        let mut part = || f64::from(rng.f32() - 0.5);
        Values::new(shape, |_, _| T::narrow(Complex64::new(part(), part())).widen())
    }

    pub fn identity(n: usize) -> Values {
        Values::new([n, n], |i, j| f64::from(i == j).into())
    }

    pub fn at(&self, i: usize, j: usize) -> Complex64 {
        self.elements[i * self.shape[1] + j]
    }

    pub fn map(&self, mut each: impl FnMut(usize, usize, Complex64) -> Complex64) -> Values {
        Values::new(self.shape, |i, j| each(i, j, self.at(i, j)))
    }

    pub fn lower(&self) -> Values {
        self.map(|i, j, z| if j <= i { z } else { Complex64::ZERO })
    }

    pub fn adjoint(&self) -> Values {
        Values::new([self.shape[1], self.shape[0]], |i, j| self.at(j, i).conj())
    }

    pub fn times(&self, other: &Values) -> Values {
        let ([m, k], n) = (self.shape, other.shape[1]);
        Values::new([m, n], |i, j| (0..k).map(|l| self.at(i, l) * other.at(l, j)).sum())
    }

    #[track_caller]
    pub fn assert_close<T: Element>(&self, expected: &Values) {
        assert_eq!(self.shape, expected.shape);
        let single = T::from_real(1.0 + 1e-12) == T::ONE;
        let largest = expected.elements.iter().fold(1.0, |most, z| z.l1_norm().max(most));
        let tolerance = largest * if single { 5e-5 } else { 1e-12 };
        for (i, (found, wanted)) in self.elements.iter().zip(&expected.elements).enumerate() {
            let close = (found - wanted).l1_norm() <= tolerance;
            assert!(close, "element {i} of {:?} is {found}, not {wanted}", self.shape);
        }
    }
}

/// A matrix in a random layout, with NaN in every gap.
pub struct Stored<T> {
    memory: Vec<T>,
    offset: usize,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<T: Element> Stored<T> {
    pub fn new(values: &Values, rng: &mut Rng) -> Stored<T> {
        let (shape, inner) = (values.shape, usize::from(rng.u8(0..5) >= 2));
        let step = if rng.u8(0..8) == 0 { 2 } else { 1 };
        let gap = [0, 0, 3, 600][rng.usize(0..4)];
        let mut strides = [(shape[inner] * step + gap) as isize; 2];
        strides[inner] = step as isize;
        let len = shape[1 - inner] * strides[1 - inner] as usize + 64;
        let mut offset = rng.usize(16..32);
        for axis in 0..2 {
            if rng.u8(0..8) == 0 && !shape.contains(&0) {
                offset += (shape[axis] - 1) * strides[axis] as usize;
                strides[axis] *= -1;
            }
        }
        let mut stored =
            Stored { memory: vec![T::from_real(f64::NAN); len], offset, shape, strides };
        stored.view().fill_with(|i, j| T::narrow(values.at(i, j)));
        stored
    }

    /// All NaN, so that a routine which reads its output shows it.
    pub fn blank(shape: [usize; 2], rng: &mut Rng) -> Stored<T> {
        Stored::new(&Values::new(shape, |_, _| f64::NAN.into()), rng)
    }

    pub fn view(&mut self) -> Matrix<'_, T> {
        // SAFETY: `new` chose the offset and strides to stay inside the memory, which is borrowed.
        unsafe {
            Matrix::from_raw(self.memory.as_mut_ptr().add(self.offset), self.shape, self.strides)
        }
    }

    /// The values, once it is seen that no number was written to a gap.
    pub fn finish(mut self) -> Values {
        let view = self.view();
        let values = Values::new(view.shape(), |i, j| view.get(i, j).widen());
        view.fill_with(|_, _| T::from_real(f64::NAN));
        assert!(self.memory.iter().all(|x| x.real().is_nan()), "a gap was written");
        values
    }
}

/// A length of at most `longest`, and often a very short one.
pub fn length(rng: &mut Rng, longest: usize) -> usize {
    let limit = [2, 9, 40, longest][rng.usize(0..4)];
    rng.usize(0..=limit.min(longest))
}
