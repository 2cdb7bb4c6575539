//! Turns a graph into a checked plan.
