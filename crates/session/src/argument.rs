//! What a call accepts.

use ndarray::{ArrayBase, CowArray, Data, Dimension, IxDyn};
use partita_base::ArrayType;
use partita_cluster::Interrupt;
use partita_runtime::{Destination, Element, HostFunction, StoredArray, as_bytes};

use crate::resident::Resident;

/// One input of a call, as this rank has it.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// It comes from another rank.
    Absent,
    /// Its elements: gapless, in C order and aligned.
    Bytes(&'a [u8]),
    File(&'a StoredArray),
    Resident(&'a Resident),
}

/// What one call is given.
#[derive(Clone, Copy, Default)]
pub struct Arguments<'a> {
    pub inputs: &'a [Input<'a>],
    /// One for each output that goes to a file.
    pub saves: &'a [Destination],
    pub host_functions: &'a [HostFunction],
    pub interrupted: Interrupt<'a>,
}

/// Lends `arguments` to `user`, in the form that a call takes.
pub fn with_inputs<T>(arguments: &[&dyn Argument], user: impl FnOnce(&[Input]) -> T) -> T {
    let held: Vec<_> = arguments.iter().map(|argument| argument.elements()).collect();
    let inputs =
        arguments.iter().zip(&held).map(|(argument, held)| match (argument.resident(), held) {
            (Some(array), _) => Input::Resident(array),
            (None, Some(elements)) => Input::Bytes((**elements).as_ref()),
            (None, None) => Input::Absent,
        });
    user(&inputs.collect::<Vec<_>>())
}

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
