//! What a dictionary holds: arrays as a layout and bytes.

use std::ops::Deref;

use bytemuck::CheckedBitPattern;
use ndarray::{ArrayViewD, CowArray, IxDyn, ShapeBuilder};
use partita_base::{DType, Kind};
use partita_comm::SharedBytes;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::Element;
use serde::{Deserialize, Serialize};

/// The value of one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value<A> {
    /// No array.
    None,
    /// One array.
    Array(A),
    /// Any number of arrays.
    Tuple(Vec<A>),
}

impl<A> Value<A> {
    /// Its arrays, in order.
    pub fn arrays(&self) -> &[A] {
        match self {
            Value::None => &[],
            Value::Array(array) => std::slice::from_ref(array),
            Value::Tuple(arrays) => arrays,
        }
    }

    #[doc(hidden)]
    pub fn map<'a, B>(&'a self, mut convert: impl FnMut(&'a A) -> B) -> Value<B> {
        let Ok(value) = self.try_map(|array| Ok::<_, std::convert::Infallible>(convert(array)));
        value
    }

    #[doc(hidden)]
    pub fn try_map<'a, B, E>(
        &'a self,
        mut convert: impl FnMut(&'a A) -> Result<B, E>,
    ) -> Result<Value<B>, E> {
        Ok(match self {
            Value::None => Value::None,
            Value::Array(array) => Value::Array(convert(array)?),
            Value::Tuple(arrays) => {
                Value::Tuple(arrays.iter().map(convert).collect::<Result<_, E>>()?)
            }
        })
    }
}

/// Any numeric type of NumPy's, which has more than [`DType`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ElementType {
    /// NumPy's letter: one of `b`, `i`, `u`, `f` and `c`.
    pub kind: u8,
    /// In bytes.
    pub size: u8,
    /// The byte order is not this machine's.
    pub swapped: bool,
}

impl From<DType> for ElementType {
    fn from(dtype: DType) -> ElementType {
        let kind = match dtype.kind() {
            Kind::Bool => b'b',
            Kind::Signed => b'i',
            Kind::Unsigned => b'u',
            Kind::Float => b'f',
            Kind::Complex => b'c',
        };
        ElementType { kind, size: dtype.size() as u8, swapped: false }
    }
}

/// How an array's elements lie in its gapless bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The type of each element.
    pub element: ElementType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The first index varies fastest.
    pub fortran: bool,
}

impl Layout {
    /// The size of all its elements.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * usize::from(self.element.size)
    }
}

/// An array to be written.
#[doc(hidden)]
pub struct Source<'a> {
    pub layout: Layout,
    pub bytes: &'a [u8],
}

/// The bytes of an array that has been read.
pub enum Bytes {
    /// The dictionary's own, which stay valid whatever happens to it.
    Shared(SharedBytes),
    /// A copy.
    Fetched(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Bytes::Shared(bytes) => bytes,
            Bytes::Fetched(bytes) => bytes,
        }
    }
}

/// An array that has been read. On its owner's host nothing was copied.
pub struct Held {
    /// How the elements lie in `bytes`.
    pub layout: Layout,
    /// Its elements.
    pub bytes: Bytes,
}

impl Held {
    /// The elements, which must be of type `T`.
    pub fn array<T: Element + CheckedBitPattern>(&self) -> Result<CowArray<'_, T, IxDyn>> {
        let wrong =
            || Error::new(ErrorKind::Argument, format!("the array does not hold {}", T::DTYPE));
        if self.layout.element != T::DTYPE.into() {
            return Err(wrong());
        }
        let shape = IxDyn(&self.layout.shape).set_f(self.layout.fortran);
        let array = match bytemuck::checked::try_cast_slice(&self.bytes) {
            Ok(elements) => ArrayViewD::from_shape(shape, elements).map(CowArray::from),
            Err(_) => {
                let elements = self.bytes.chunks(size_of::<T>());
                let elements = elements.map(bytemuck::checked::try_pod_read_unaligned);
                let elements = elements.collect::<Result<_, _>>().map_err(|_| wrong())?;
                ndarray::Array::from_shape_vec(shape, elements).map(CowArray::from)
            }
        };
        array.map_err(|_| wrong())
    }
}
