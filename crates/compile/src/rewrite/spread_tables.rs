//! Finds the gathers and scatters for which each rank would hold a whole table that could stay spread.

use partita_base::Func;
use partita_ir::{Graph, Node, Op, ValueId};
use partita_plan::{Boundary, Location, Topology};

use super::{Args, Rewriter, by_sorting, without_dead_code};
use crate::options::{Options, Rewrites};
use crate::place;
use crate::tile::{is_tally, most_dealers};

/// Sorting sends, and holds, about so many bytes for each index and each element of the table.
const SORTED_BYTES: usize = 128;
/// A tally's table is cleared, exchanged, combined and gathered on every rank.
const TALLY_COPIES: usize = 4;
/// A smaller table is no burden, and as a tally it fuses with what computes its indices.
const LARGEST_TALLY: usize = 16 << 20;
/// With more values for each element, passing them all around takes longer than combining tables.
const MOST_PASSED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    AsItIs,
    Sorting,
    /// As any other scatter: into a table that is stored, of which each rank has a piece.
    Pieces,
}

pub(crate) fn keep_tables_spread(
    graph: Graph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Graph {
    if !boundary.is_spread() || options.rewrites == Rewrites::None {
        return graph;
    }
    let way = |node| way(&graph, node, (topology, boundary), options);
    let ways: Vec<Way> = graph.nodes().iter().map(way).collect();
    if ways.iter().all(|&way| way == Way::AsItIs) {
        return graph;
    }
    let mut r = Rewriter::new(&graph, Rewrites::None);
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for (node, way) in graph.nodes().iter().zip(ways) {
        r.source = node.source;
        let mut args: Args = node.args.iter().map(|arg| renamed[arg.index()]).collect();
        if way == Way::Pieces {
            args[0] = r.emit(Op::Map(Func::Cast(r.graph.dtype(args[0]))), &args[..1]);
        }
        match (way, &node.op) {
            (Way::Sorting, &Op::Scatter { fold }) => {
                renamed.push(by_sorting::scatter(&mut r, fold, &args));
            }
            (Way::Sorting, _) => renamed.push(by_sorting::gather(&mut r, &args)),
            (Way::AsItIs | Way::Pieces, _) => renamed.extend(r.emit_like(node, &args)),
        }
    }
    r.graph.outputs = graph.outputs.iter().map(|output| renamed[output.index()]).collect();
    without_dead_code(&r.graph)
}

fn way(
    graph: &Graph,
    node: &Node,
    (topology, boundary): (&Topology, &Boundary),
    options: &Options,
) -> Way {
    let (picked, indices) = match node.op {
        Op::Gather => (graph.ty(node.result()), &node.args[1..]),
        Op::Scatter { .. } => (graph.ty(node.args[1]), &node.args[2..]),
        _ => return Way::AsItIs,
    };
    let stored = |value| match graph.producer(value) {
        Node { op: Op::View(_), args, .. } => args[0],
        _ => value,
    };
    let (table, source) = (graph.ty(node.args[0]), stored(node.args[0]));
    let travelling = indices.iter().map(|&it| graph.ty(it).bytes());
    let travelling = travelling.fold(picked.bytes(), usize::saturating_add);
    // The least that each rank is sent in any other way, or 0 if it must not be sorted.
    let sent = match node.op {
        _ if table.elements() == 0 || picked.elements() == 0 => 0,
        Op::Scatter { fold: Some(fold) }
            if fold.is_ordered(table.dtype)
                || table.dtype.is_inexact() && options.rewrites != Rewrites::Fast =>
        {
            0
        }
        _ if is_tally(graph, node) => travelling.min(table.bytes().saturating_mul(TALLY_COPIES)),
        Op::Scatter { .. } => travelling,
        _ => match graph.producer(source).op {
            Op::Input { index, .. } if boundary.inputs[index as usize] == Location::All => 0,
            Op::Constant { .. } | Op::Scalar(_) | Op::Iota(_) => 0,
            _ => travelling.min(table.bytes()).min(graph.ty(source).bytes()),
        },
    };
    let len = table.elements().saturating_add(picked.elements());
    let is_wide = place::is_wide(topology, boundary, options, len.saturating_mul(size_of::<u64>()));
    let ranks = most_dealers(topology.ranks.len(), len).max(1);
    if is_wide && (len / ranks).max(1).saturating_mul(SORTED_BYTES) < sent {
        return Way::Sorting;
    }
    let is_vast =
        table.bytes() > LARGEST_TALLY && table.elements() >= picked.elements() / MOST_PASSED;
    if is_vast && is_tally(graph, node) { Way::Pieces } else { Way::AsItIs }
}
