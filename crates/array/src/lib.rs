//! NumPy's semantics, recorded as a graph.
