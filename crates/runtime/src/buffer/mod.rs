//! Raw memory: the only part of the runtime that holds `unsafe` code.

mod block;
mod device;
mod frame;
mod values;

pub(crate) use block::Block;
pub use block::release_spare_memory;
pub use device::Stopwatch;
pub(crate) use frame::{Frame, Loan};
pub use values::{Element, Values, as_bytes};
