//! Dense linear algebra and FFTs on strided matrices, on the calling thread.
//!
//! Products, solves, LU and Cholesky are written once over a vector type and reached through
//! [`Routines`], so that callers compile none of them.

#![warn(unreachable_pub)]

mod cholesky;
mod copy;
mod element;
mod extreme;
mod fft;
mod jacobi;
mod lu;
mod matrix;
mod product;
mod qr;
mod real_fft;
mod routines;
mod simd;
mod solve;
mod spectral;
mod vector;
mod workspace;

pub use cholesky::NotPositiveDefinite;
pub use element::Element;
pub use fft::Fft;
pub use matrix::Matrix;
pub use product::Product;
pub use real_fft::RealFft;
pub use routines::{Dense, Routines};
pub use simd::{Simd, UnknownSimd};
pub use solve::Triangular;
pub use spectral::NoConvergence;
pub use vector::prefetch;
pub use workspace::Workspace;
