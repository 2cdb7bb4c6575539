//! Groups operations and cuts them into tasks.

use partita_ir::Graph;
use partita_plan::TaskGraph;

use crate::Rewrites;

/// What the tiles are sized for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub machines: usize,
    pub ranks: usize,
    pub tile: Option<usize>,
    pub rewrites: Rewrites,
}

/// The tasks that compute `graph`.
pub fn tile(_graph: &Graph, _tiling: &Tiling) -> TaskGraph {
    unimplemented!("tiling")
}
