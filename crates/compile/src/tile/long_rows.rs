//! Scans and sorts of one long row, which cannot be shared out by rows.

use partita_base::{DType, IndexMap, Region, Span};
use partita_ir::{Graph, Node, Op};
use partita_plan::{ArrayId, Cut, Operand};

use super::builder::{Builder, Label, array_view};
use super::stages::resolve;
use super::{Tiling, scan, sort};

/// A shorter part does not repay the extra pass.
const SHORTEST_PART: usize = 1 << 12;
const SHORTEST_ROW: usize = 1 << 16;
/// Merging by indices misses the cache, and takes over three times the work of sorting.
const FEWEST_CORES_FOR_INDICES: usize = 5;

pub(super) struct LongRow {
    pub label: Label,
    pub len: usize,
    pub source: ArrayId,
    view: IndexMap,
    pub result: ArrayId,
    /// For each rank that takes part, its span, and the length of each core's part of that.
    pub pieces: Vec<(Span, usize)>,
    /// Of each rank.
    pub cores: usize,
}

impl LongRow {
    pub(super) fn operand(&self, span: Span) -> Operand {
        array_view(self.source, self.view.compose(&IndexMap::window(&Region::from_iter([span]))))
    }
}

pub(super) fn is_long_row(graph: &Graph, node: &Node) -> bool {
    let is_long = || matches!(graph.shape(node.args[0]), [len] if *len >= SHORTEST_ROW);
    match node.op {
        Op::Sort { .. } => is_long() && !graph.dtype(node.args[0]).is_complex(),
        // NumPy's sums in single precision drift too far for any other order to match them.
        Op::Scan(op) => {
            let dtype = graph.dtype(node.args[0]);
            is_long() && !op.is_ordered(dtype) && !matches!(dtype, DType::F32 | DType::C64)
        }
        _ => false,
    }
}

/// Appends the tasks of `node` and gives true, if it is a long row that several cores can share.
pub(super) fn emit<'a>(
    graph: &'a Graph,
    builder: &mut Builder<'a>,
    node: &'a Node,
    (tiling, rows): (&Tiling, Option<&Cut>),
) -> bool {
    let is_indirect = node.op == Op::Sort { indices: true } && tiling.ranks == 1;
    let fewest = if is_indirect { FEWEST_CORES_FOR_INDICES } else { 2 };
    if !is_long_row(graph, node) || tiling.machines < fewest {
        return false;
    }
    let (len, dtype) = (graph.shape(node.args[0])[0], graph.dtype(node.args[0]));
    let even = Cut::even(0, tiling.ranks.min(len / SHORTEST_PART));
    let ranks = rows.filter(|rows| rows.blocks() <= len).unwrap_or(&even);
    let cores = tiling.cores().min(len / ranks.blocks() / SHORTEST_PART).max(1);
    let pieces = (0..ranks.blocks()).map(|rank| ranks.block(Span::new(0, len), rank));
    let (value, view) = resolve(graph, node.args[0], IndexMap::identity(&[len]));
    let long = LongRow {
        label: builder.label(vec![node.op.name()], node.source),
        len,
        source: builder.array(value),
        view,
        result: builder.array(node.result()),
        pieces: pieces.map(|piece| (piece, piece.len().div_ceil(cores))).collect(),
        cores,
    };
    match node.op {
        Op::Scan(op) if builder.may_round || !dtype.is_inexact() => scan::emit(builder, &long, op),
        Op::Sort { indices } => sort::emit(builder, &long, indices, tiling),
        _ => return false,
    }
    true
}
