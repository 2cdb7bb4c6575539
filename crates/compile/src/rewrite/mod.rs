//! Rules that make a graph cheaper.

use partita_ir::Graph;

use crate::Rewrites;

/// A graph with the same inputs and outputs that costs no more.
pub fn rewrite(graph: &Graph, _rewrites: Rewrites) -> Graph {
    graph.clone()
}
