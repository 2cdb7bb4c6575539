//! Element types, shapes, regions and kernel descriptions: the words that every other crate shares.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod dtype;
mod evaluate;
mod failure;
mod flags;
mod func;
mod id;
mod index_map;
mod kernel;
mod layout;
mod loop_nest;
mod map_program;
pub mod pcg64;
mod region;
mod scalar;
mod sparse;

pub use dtype::{DType, Kind};
pub use failure::Failure;
pub use flags::FloatFlags;
pub use func::{BinaryFn, Func, ReduceOp, UnaryFn};
pub use index_map::{AxisMap, IndexMap};
pub use kernel::{Kernel, Piece, Triangle};
pub use layout::Layout;
pub use loop_nest::{LoopAxis, LoopNest, PerOperand};
pub use map_program::{MapOutput, MapProgram, Reg, ScalarOp};
pub use region::{ArrayType, Region, Shape, Span, Strides, dense_strides};
pub use scalar::Scalar;
pub use sparse::{Band, Outline, SparseFormat};
