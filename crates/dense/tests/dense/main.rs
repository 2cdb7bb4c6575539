//! Every routine, for every element type and instruction set, against naive loops.

mod factors;
mod products;
mod support;
