//! Arrays that own their elements.

use std::fmt;

use partita_base::{ArrayType, DType, Scalar, Shape};

/// An array's elements, gapless and in C order. Equality compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    pub ty: ArrayType,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub(crate) fn zeros(ty: ArrayType) -> Tensor {
        Tensor { bytes: vec![0; ty.bytes()], ty }
    }

    /// A tensor with no axes.
    pub fn scalar(value: Scalar) -> Tensor {
        Tensor::from_scalars(ArrayType::new(value.dtype(), &[]), [value])
    }

    /// Casts `values` to the element type.
    ///
    /// # Panics
    /// If there is not exactly one value for each element.
    pub fn from_scalars(ty: ArrayType, values: impl IntoIterator<Item = Scalar>) -> Tensor {
        let mut bytes = Vec::with_capacity(ty.bytes());
        for value in values {
            bytes.extend_from_slice(convert(value, ty.dtype).as_bytes());
        }
        assert_eq!(bytes.len(), ty.bytes(), "wrong number of elements for {ty}");
        Tensor { ty, bytes }
    }

    /// Calls `element` with each index, in C order, and casts what it gives.
    pub fn from_fn(ty: ArrayType, mut element: impl FnMut(&[usize]) -> Scalar) -> Tensor {
        let values = indices(&ty.shape).map(|index| element(&index));
        Tensor::from_scalars(ty, values)
    }

    /// As [`Tensor::from_scalars`], from floats.
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        let values = values.iter().map(|&value| Scalar::from_f64(dtype, value));
        Tensor::from_scalars(ArrayType::new(dtype, shape), values)
    }

    /// As [`Tensor::from_scalars`], from integers.
    pub fn from_i64(dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
        let values = values.iter().map(|&value| Scalar::from_int(dtype, value.into()));
        Tensor::from_scalars(ArrayType::new(dtype, shape), values)
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The element at this position in C order.
    pub fn get(&self, position: usize) -> Scalar {
        Scalar::from_bytes(self.dtype(), &self.bytes[position * self.dtype().size()..])
    }

    /// Casts `value` and stores it at this position in C order.
    pub fn set(&mut self, position: usize, value: Scalar) {
        let (value, size) = (convert(value, self.dtype()), self.dtype().size());
        self.bytes[position * size..][..size].copy_from_slice(value.as_bytes());
    }

    /// The position of `index` in C order.
    pub(crate) fn position(&self, index: &[usize]) -> usize {
        assert_eq!(index.len(), self.shape().len(), "wrong number of indices for {}", self.ty);
        index.iter().zip(self.shape()).fold(0, |position, (&i, &len)| {
            assert!(i < len, "index {index:?} is outside {}", self.ty);
            position * len + i
        })
    }

    pub fn at(&self, index: &[usize]) -> Scalar {
        self.get(self.position(index))
    }

    pub(crate) fn set_at(&mut self, index: &[usize], value: Scalar) {
        self.set(self.position(index), value);
    }

    /// The elements in C order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.ty.elements()).map(|position| self.get(position))
    }

    /// The real part of each element, in C order.
    pub fn to_f64(&self) -> Vec<f64> {
        self.scalars().map(Scalar::to_f64).collect()
    }

    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        Tensor::from_scalars(ArrayType::new(dtype, self.shape()), self.scalars())
    }

    /// Whether the types match, bools and integers are equal, NaN and infinity lie in the same
    /// places, and other floats differ by at most `tolerance` times the largest in `expected`.
    pub fn is_close_to(&self, expected: &Tensor, tolerance: f64) -> bool {
        if self.ty != expected.ty || !self.dtype().is_inexact() {
            return self == expected;
        }
        let parts = |tensor: &Tensor| -> Vec<f64> {
            tensor.scalars().map(Scalar::to_complex).flat_map(|z| [z.re, z.im]).collect()
        };
        let (found, wanted) = (parts(self), parts(expected));
        let largest = wanted.iter().filter(|x| x.is_finite()).fold(0.0, |m, x| x.abs().max(m));
        found.iter().zip(&wanted).all(|(a, b)| {
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * largest
        })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.ty)?;
        f.debug_list().entries(self.scalars()).finish()
    }
}

/// A cast that keeps every bit of a value which already has the type.
fn convert(value: Scalar, dtype: DType) -> Scalar {
    if value.dtype() == dtype { value } else { value.cast(dtype) }
}

/// Every index of `shape`, in C order.
pub(super) fn indices(shape: &[usize]) -> impl Iterator<Item = Shape> + use<> {
    let shape = Shape::from_slice(shape);
    (0..shape.iter().product()).map(move |mut position: usize| {
        let mut index = shape.clone();
        for (i, len) in index.iter_mut().zip(&shape).rev() {
            (position, *i) = (position / len, position % len);
        }
        index
    })
}
