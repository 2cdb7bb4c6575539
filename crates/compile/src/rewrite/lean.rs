//! Slower ways to the same bits that hold less memory, for a graph that does not fit its budget.

use partita_base::{Func, IndexMap};
use partita_ir::{Graph, Op, ValueId, along_rows};

use super::long_search::first_extreme;
use super::{Args, Rewriter};
use crate::options::Rewrites;

/// A value is worth time to be rid of if it takes more than this share of the budget.
pub(super) const LARGE_SHARE: usize = 16;

/// For each value, whether it is large for `budget`, and can be made again block by block from
/// inputs and small values. Reductions and products cannot, since their bits depend on the blocks.
pub(crate) fn remakeable(graph: &Graph, budget: usize) -> Vec<bool> {
    let mut remakes = vec![false; graph.value_count()];
    // Whether reading the value again needs nothing large to be held.
    let mut is_at_hand = remakes.clone();
    for node in graph.nodes() {
        let from_hand = node.args.iter().all(|arg| is_at_hand[arg.index()]);
        let (is_free, streams) = match node.op {
            Op::Input { .. } | Op::Constant { .. } | Op::Scalar(_) | Op::Iota(_) | Op::View(_) => {
                (from_hand, false)
            }
            Op::Map(_) | Op::Reshape(_) | Op::Update(_) | Op::Concat { .. } | along_rows!() => {
                (false, from_hand)
            }
            Op::Pcg64(_) => (false, from_hand),
            Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | Op::MatMul
            | Op::Gather
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | Op::Linalg(_)
            | Op::Check(_)
            | Op::Host(_)
            | Op::Start(_)
            | Op::Wait(_)
            | Op::Control(_) => (false, false),
        };
        for value in node.results() {
            let is_large = graph.ty(value).bytes() > budget / LARGE_SHARE;
            remakes[value.index()] = streams && is_large;
            is_at_hand[value.index()] = is_free || streams || !is_large;
        }
    }
    remakes
}

/// An equal graph whose large writes and long searches need no whole array or row in memory.
pub(crate) fn streamed(graph: &Graph, budget: usize) -> Graph {
    let remakes = remakeable(graph, budget);
    let mut r = Rewriter::new(graph, Rewrites::Exact);
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for node in graph.nodes() {
        r.source = node.source;
        let mut args: Args = node.args.iter().map(|arg| renamed[arg.index()]).collect();
        if let Op::ArgReduce { max } = node.op
            && let ty = graph.ty(node.args[0])
            && ty.shape[ty.shape.len() - 1] * ty.dtype.size() > budget / LARGE_SHARE
        {
            renamed.push(first_extreme(&mut r, args[0], max));
            continue;
        }
        if matches!(node.op, Op::Update(_)) && remakes[node.result().index()] {
            args[0] = whole_view(&mut r, args[0]);
        }
        let id = r.intern(node.op.clone(), &args);
        renamed.extend(r.graph.node(id).results());
    }
    r.graph.outputs = graph.outputs.iter().map(|output| renamed[output.index()]).collect();
    r.graph
}

/// A view that changes nothing. No other rule leaves one, and tiling never writes through it.
fn whole_view(r: &mut Rewriter, mut value: ValueId) -> ValueId {
    if let Op::View(_) = r.producer(value).op {
        let copy = r.intern(Op::Map(Func::Cast(r.graph.dtype(value))), &[value]);
        value = r.graph.node(copy).result();
    }
    let view = r.intern(Op::View(IndexMap::identity(r.graph.shape(value))), &[value]);
    r.graph.node(view).result()
}
