//! Kernels on GPUs. This crate never sees a graph.
//!
//! [`discover`] finds devices and [`open`] gives one as a [`Device`], which only allocates, copies,
//! compiles and launches. Above that seam, a [`Compiler`] turns a kernel description into launches.

#![warn(unreachable_pub)]

mod compiler;
mod discovery;
mod error;
mod generate;
mod opencl;
mod seam;
mod transfer;

pub use compiler::{Compiler, Operand, Prepared};
pub use discovery::{Capabilities, DeviceInfo, DeviceKind, Selection, discover, open};
pub use error::DeviceError;
pub use seam::{Buffer, Device, Direction, Launch, Matrix, Product, Program, Queue, Slab};
pub use transfer::BoxCopy;
