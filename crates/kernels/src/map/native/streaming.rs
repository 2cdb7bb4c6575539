//! Stores that bypass the cache, for outputs too large to stay in it.
//!
//! They save reading each line before it is overwritten, but need aligned addresses.

use partita_base::PerOperand;

use super::loops::{ALIGNED_FROM, aligned_outputs};
use crate::map::body::{Body, Op};
use crate::map::nest::Nest;
use crate::map::tiles::Tile;

/// The bytes that one tile must store, and touch in all, to count as too large for the cache.
const STORED_BYTES: usize = 8 << 20;
const TOUCHED_BYTES: usize = 24 << 20;
/// A line that takes two stores may be flushed half written, if much work comes between them.
const LINE_BYTES: usize = 64;
const MOST_NODES_FOR_PART_LINES: usize = 16;

/// The outputs to stream, and what their tiles must be like.
pub(super) struct Streams {
    operands: PerOperand<usize>,
    inputs: usize,
    vector_bytes: usize,
    shortest_row: usize,
}

impl Streams {
    pub(super) fn new(body: &Body, nest: &Nest, lanes: usize) -> Option<Streams> {
        let operands = aligned_outputs(body);
        let size = usize::from(body.element_steps[*operands.first()?]);
        let elements = nest.tile_rows * nest.tile_len;
        let touched: usize = body.element_steps.iter().map(|&step| usize::from(step)).sum();
        let large = elements.saturating_mul(size * operands.len()) >= STORED_BYTES
            && elements.saturating_mul(touched) >= TOUCHED_BYTES;
        // An output that is folded into has just been read, so its lines are in the cache already.
        let folds = body.live().any(|(_, node)| operands.iter().any(|&at| node.op == Op::Load(at)));
        let fills_lines =
            lanes * size >= LINE_BYTES || body.live().count() <= MOST_NODES_FOR_PART_LINES;
        (large && fills_lines && !folds && nest.scratch_bytes == 0).then(|| Streams {
            operands,
            inputs: body.element_steps.len() - body.outputs.len(),
            vector_bytes: lanes * size,
            shortest_row: ALIGNED_FROM * lanes,
        })
    }

    /// Whether aligning one output aligns them all, in every row, and none is also an input.
    pub(super) fn suit(&self, tile: Tile) -> bool {
        let phase = |at: usize| {
            (
                tile.pointers[at].addr() % self.vector_bytes,
                tile.steps[at] as usize % self.vector_bytes,
            )
        };
        let inputs = &tile.pointers[..self.inputs];
        let suits = |&at: &usize| {
            phase(at) == phase(self.operands[0]) && !inputs.contains(&tile.pointers[at])
        };
        tile.len >= self.shortest_row && self.operands.iter().all(suits)
    }
}
