//! Arrays that the runtime owns, and typed access to bytes.

use std::sync::OnceLock;

use num_complex::{Complex32, Complex64};
use partita_base::{ArrayType, DType};

use super::Block;
use crate::{Identity, RunError};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is laid out as one of the element types.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    /// Which of them.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32,
    u64 => U64, f32 => F32, f64 => F64, Complex32 => C64, Complex64 => C128
);

/// The memory of `elements`.
pub fn as_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// An array's elements, gapless and in C order, at a multiple of 64 bytes.
pub struct Values {
    ty: ArrayType,
    block: Block,
    identity: OnceLock<Identity>,
}

impl Values {
    /// An array whose elements are arbitrary.
    #[doc(hidden)]
    pub fn new(ty: &ArrayType) -> Result<Values, RunError> {
        // A size that wrapped round would leave the elements outside their block.
        let bytes = ty.shape.iter().fold(ty.dtype.size(), |bytes, &len| bytes.saturating_mul(len));
        Ok(Values { block: Block::new(bytes)?, ty: ty.clone(), identity: OnceLock::new() })
    }

    /// The dtype and shape.
    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    /// The memory of the elements.
    pub fn bytes(&self) -> &[u8] {
        &self.block
    }

    /// The bytes stay at their address when the `Values` moves.
    #[doc(hidden)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.identity.take();
        &mut self.block
    }

    /// It stays the same until the elements are lent out to be changed.
    #[doc(hidden)]
    pub fn identity(&self) -> &Identity {
        self.identity.get_or_init(Identity::default)
    }

    pub(crate) fn with_identity(self, identity: Identity) -> Values {
        Values { identity: identity.into(), ..self }
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        let valid = T::DTYPE == self.ty.dtype
            && (T::DTYPE != DType::Bool || self.block.iter().all(|&byte| byte <= 1));
        let start = self.block.as_ptr().cast();
        // SAFETY: the block is aligned and holds this many elements. Bools were checked, and any
        // bits make a value of the other types.
        valid.then(|| unsafe { std::slice::from_raw_parts(start, self.ty.elements()) })
    }
}

impl std::fmt::Debug for Values {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Values({})", self.ty)
    }
}
