//! Turns a graph into a checked plan.

pub mod split;
