//! Plans Rust closures, and calls them with `ndarray` values.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod export;
mod files;
mod plan;

pub use files::{Files, compile_with_files};
pub use plan::{Plan, compile, put, spmd};
