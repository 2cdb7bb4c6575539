//! Kernels whose results have a length that their data decides, and so are no tasks of a plan.
//!
//! Each first counts what every part of its input gives. The caller then allocates the result, and
//! the parts fill their stretches of it side by side. If another thread changes the input in
//! between, the result is wrong, but nothing outside it is written.

#![warn(unreachable_pub)]

#[cfg(target_arch = "x86_64")]
mod avx512;
mod masks;
mod parts;
mod positions;
mod repeats;
mod rows;
mod tallies;
mod words;

pub use masks::Counted;
pub use parts::side_by_side;
pub use repeats::Repeats;
pub use rows::Rows;
pub use tallies::Keys;
