//! The host's lists and strings, which loops index too often for a step each time.

use partita_base::DType;

use crate::unit::Context;
use crate::{NumberType, Type};

/// An item of a list that fits in a word. For a list, that is a new reference to it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Item {
    /// Anything else, or nothing.
    Other = 0,
    Float,
    Int,
    Bool,
    NumPyFloat,
    List,
}

impl Item {
    pub(crate) fn of(ty: &Type) -> Option<Item> {
        match *ty {
            Type::Number(NumberType { dtype: DType::F64, is_python: true }) => Some(Item::Float),
            Type::Number(NumberType { dtype: DType::F64, is_python: false }) => {
                Some(Item::NumPyFloat)
            }
            Type::Number(NumberType { dtype: DType::I64, is_python: true }) => Some(Item::Int),
            Type::Number(NumberType { dtype: DType::Bool, is_python: true }) => Some(Item::Bool),
            Type::HeldList => Some(Item::List),
            _ => None,
        }
    }
}

/// The host's functions on the addresses of its objects. They are called on the host's own thread.
pub struct Objects {
    pub length: unsafe extern "C" fn(list: usize) -> i64,
    /// A negative index counts from the end. It gives a list only if that is among the `wanted` bits.
    pub item: unsafe extern "C" fn(list: usize, index: i64, wanted: u64, word: &mut u64) -> Item,
    /// Each gives zero if it has done nothing. The item is a number.
    pub set_item: unsafe extern "C" fn(list: usize, index: i64, kind: Item, word: u64) -> u64,
    pub append: unsafe extern "C" fn(list: usize, kind: Item, word: u64) -> u64,
    /// The position is inside.
    pub character: unsafe extern "C" fn(text: usize, position: i64) -> i64,
}

/// Puts a new reference to a list in the heap, and gives its owner.
pub(crate) extern "C" fn keep(context: &mut Context, list: usize, may_collect: u64) -> u64 {
    if may_collect != 0 {
        context.frame.tidy();
    }
    context.frame.heap.hold(list, 0).0
}
