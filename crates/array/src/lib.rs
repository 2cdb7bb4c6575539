//! NumPy's semantics, recorded as a graph.
//!
//! An [`Array`] holds no data. It is a view of a storage, and each operation on it appends nodes to
//! its [`Tracer`]'s graph. Promotion, broadcasting, indexing and aliasing follow NumPy 2.
//!
//! ```
//! use partita_array::{Tracer, at};
//! use partita_base::DType;
//!
//! let tracer = Tracer::new();
//! let u = tracer.input(DType::F64, &[100])?.copy()?;
//! let smoothed = 0.5 * &(u.get(at![..-2])? + u.get(at![2..])?)?;
//! u.set(at![1..-1], smoothed?)?;
//! let graph = tracer.finish(&[u])?;
//! assert!(graph.to_string().contains("float64[100]"));
//! # Ok::<(), partita_array::Error>(())
//! ```
//!
//! Each group of modules imports only from those before it:
//! 1. Rules that need no array: `error`, `axes`, `promote`, `layout`, `known`.
//! 2. The trace, which is a circle: an `array` holds its `tracer`, whose state has parts in
//!    `storage`, `deferred`, `loops` and `overlap`. These need `operand`, `index` and `reduce`.
//! 3. Writes and subscripts: `assign`, `fancy`, `mask`, `subscript`.
//! 4. The rest of NumPy's functions, a family in each module.
//!
//! Most modules add methods to [`Array`], and calls of those need not follow this order.

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![warn(unreachable_pub)]

mod address;
mod array;
mod assign;
mod axes;
mod concrete;
mod create;
mod deferred;
mod direct_scatter;
mod effort;
mod einsum;
mod error;
mod factor;
mod fancy;
mod fft;
mod index;
mod known;
mod layout;
mod linalg;
mod loops;
mod mask;
mod message;
mod norm;
mod operand;
mod operators;
mod overlap;
mod products;
mod promote;
mod rearrange;
mod reduce;
mod restride;
mod sort;
mod sparse;
mod statistics;
mod storage;
mod subscript;
mod tracer;
mod ufunc;
mod views;
mod windows;

pub use partita_base::{Kind, ReduceOp, Triangle};

pub use array::Array;
pub use error::{Error, ErrorKind, Result};
pub use factor::{LeastSquares, Svd};
pub use fft::Scaling;
pub use index::Index;
pub use layout::Order;
pub use message::Request;
pub use norm::Norm;
pub use operand::{Number, Operand, result_type};
pub use promote::{Casting, promote_types};
pub use rearrange::Padding;
pub use reduce::Over;
pub use sort::Side;
pub use tracer::{MAX_NODES, Tracer};
pub use ufunc::Ufunc;

// For bindings, whose callers' arrays have strides and aliases of their own.
#[doc(hidden)]
pub use {
    address::{Address, Pick},
    array::Form,
    effort::Effort,
    mask::Masked,
    overlap::Placed,
    restride::Strided,
};
