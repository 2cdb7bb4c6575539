//! What a call accepts.

use ndarray::{ArrayBase, CowArray, Data, Dimension, IxDyn};
use partita_base::ArrayType;
use partita_runtime::{Element, as_bytes};

use crate::Resident;

/// What a call accepts: an `ndarray` array in any layout, a [`Resident`], or only an [`ArrayType`].
pub trait Argument {
    /// The dtype and shape.
    fn spec(&self) -> ArrayType;

    /// The elements in C order, aligned.
    #[doc(hidden)]
    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>>;

    #[doc(hidden)]
    fn resident(&self) -> Option<&Resident> {
        None
    }
}

impl Argument for Resident {
    fn spec(&self) -> ArrayType {
        self.ty().clone()
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        None
    }

    fn resident(&self) -> Option<&Resident> {
        Some(self)
    }
}

impl Argument for ArrayType {
    fn spec(&self) -> ArrayType {
        self.clone()
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        None
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> Argument for ArrayBase<S, D> {
    fn spec(&self) -> ArrayType {
        ArrayType::new(T::DTYPE, self.shape())
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        Some(Box::new(InOrder(self.as_standard_layout().into_dyn())))
    }
}

struct InOrder<'a, T>(CowArray<'a, T, IxDyn>);

impl<T: Element> AsRef<[u8]> for InOrder<'_, T> {
    fn as_ref(&self) -> &[u8] {
        as_bytes(self.0.as_slice().expect("the layout is standard"))
    }
}
