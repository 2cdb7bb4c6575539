//! Raw memory: the only part of the runtime that holds `unsafe` code.

mod block;
mod frame;
mod values;

pub(crate) use block::Block;
pub use block::release_spare_memory;
pub(crate) use frame::{Frame, Loan};
pub use values::{Element, Values, as_bytes};
