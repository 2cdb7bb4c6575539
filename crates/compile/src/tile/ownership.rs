//! Decides which operations work in place, and inserts the copies that make that safe.

use partita_base::Func;
use partita_ir::{Graph, Linalg, Node, Op, ValueId, along_rows};
use smallvec::SmallVec;

use super::long_rows::is_long_row;
use super::tally::is_tally;
use crate::waits::{GraphWaits, WaitSet};

/// The operand whose memory becomes the node's first result, if the node works in place.
pub(super) fn overwritten_arg(graph: &Graph, node: &Node) -> Option<usize> {
    match &node.op {
        Op::Update(_) if is_whole_view(graph, node.args[0]) => None,
        // A write to most of an array streams into a new one instead, so that it can be fused.
        Op::Update(map) => (2 * map.elements() <= graph.ty(node.args[0]).elements()).then_some(0),
        Op::Scatter { .. } if is_tally(graph, node) => None,
        Op::Scatter { .. } | Op::Linalg(Linalg::Lu | Linalg::Cholesky) => Some(0),
        Op::Linalg(Linalg::LuSolve | Linalg::TriangularSolve { .. }) => Some(node.args.len() - 1),
        Op::Linalg(Linalg::BandedSolve { .. }) => Some(1),
        Op::Linalg(
            Linalg::Solve | Linalg::Qr { .. } | Linalg::Eigh { .. } | Linalg::Svd { .. },
        )
        | Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::Map(_)
        | Op::View(_)
        | Op::Reshape(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::MatMul
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Check(_)
        | Op::Host(_)
        | Op::Start(_)
        | Op::Control(_)
        | Op::Wait(_) => None,
    }
}

/// Whether the value is a view that changes nothing, as [`crate::rewrite::lean`] puts before a write
/// that should stream.
fn is_whole_view(graph: &Graph, value: ValueId) -> bool {
    let Node { op: Op::View(map), args, .. } = graph.producer(value) else { return false };
    map.is_identity(graph.shape(args[0]))
}

/// Whether the operation takes its operands whole from memory, and so fuses with nothing.
pub(super) fn is_whole(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Linalg(_) | Op::Check(_) | Op::Host(_) | Op::Start(_) | Op::Wait(_) => true,
        Op::Scatter { .. } => !is_tally(graph, node),
        along_rows!() => is_long_row(graph, node),
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::View(_)
        | Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::MatMul
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Control(_) => false,
    }
}

fn is_send(op: &Op) -> bool {
    matches!(op, Op::Start(envelope) if envelope.sends())
}

/// Whether a task computes the operation's result, so that it has memory of its own to give.
pub(super) fn is_computed(op: &Op) -> bool {
    match op {
        Op::Input { .. } | Op::Constant { .. } | Op::Scalar(_) | Op::Iota(_) | Op::View(_) => false,
        Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::MatMul
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Scatter { .. }
        | Op::Linalg(_)
        | Op::Check(_)
        | Op::Host(_)
        | Op::Start(_)
        | Op::Wait(_)
        | Op::Control(_) => true,
    }
}

/// The value behind any views.
pub(super) fn viewed(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Node { op: Op::View(_), args, .. } = graph.producer(value) {
        value = args[0];
    }
    value
}

/// An equal graph in which each overwritten operand is computed, or one of the `spent` inputs, and
/// is never read afterwards,
/// and the outputs are distinct computed values. `graph` has no view of a view.
pub(super) fn insert_copies(graph: &Graph, spent: &[usize]) -> Graph {
    let (snapshots, copies_operand) = find_conflicts(graph, spent);
    let mut result = Graph::with_sources(graph.sources().to_vec());
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for (position, node) in graph.nodes().iter().enumerate() {
        let mut args: SmallVec<[ValueId; 4]> =
            node.args.iter().map(|a| renamed[a.index()]).collect();
        let overwritten = overwritten_arg(graph, node).filter(|_| copies_operand[position]);
        for (index, arg) in args.iter_mut().enumerate() {
            let generated =
                || matches!(result.producer(viewed(&result, *arg)).op, Op::Scalar(_) | Op::Iota(_));
            let sends_view = is_send(&node.op) && viewed(&result, *arg) != *arg;
            if matches!(node.op, Op::Scatter { .. })
                && is_whole(graph, node)
                && index == 1
                && let Node { op: Op::View(map), args, .. } = result.producer(*arg)
                && matches!(result.producer(args[0]).op, Op::Scalar(_))
            {
                // Counting scatters one value many times, which needs storing only once.
                let (view, scalar) = (Op::View(map.clone()), args[0]);
                let stored = copy(&mut result, scalar);
                *arg = result.value(view, &[stored], node.source).expect("copies keep types");
            } else if overwritten == Some(index)
                || sends_view
                || (is_whole(graph, node) && generated())
            {
                *arg = copy(&mut result, *arg);
            }
        }
        let id = result.push(node.op.clone(), &args, node.source).expect("copies keep types");
        for (old, new) in node.results().zip(result.node(id).results()) {
            renamed.push(if snapshots[old.index()] { copy(&mut result, new) } else { new });
        }
    }
    let mut returned = rustc_hash::FxHashSet::default();
    for output in &graph.outputs {
        let value = renamed[output.index()];
        let is_own = is_computed(&result.producer(value).op) && returned.insert(value);
        let value = if is_own { value } else { copy(&mut result, value) };
        result.outputs.push(value);
    }
    result
}

pub(super) fn copy(graph: &mut Graph, value: ValueId) -> ValueId {
    let (cast, source) = (Func::Cast(graph.dtype(value)), graph.producer(value).source);
    graph.value(Op::Map(cast), &[value], source).expect("any value can be cast")
}

/// The views to copy where they are made, and the nodes that must copy what they overwrite.
fn find_conflicts(graph: &Graph, spent: &[usize]) -> (Vec<bool>, Vec<bool>) {
    let mut last_use = vec![0; graph.value_count()];
    let mut views: Vec<SmallVec<[ValueId; 4]>> = vec![SmallVec::new(); graph.value_count()];
    let mut waits = GraphWaits::of(graph);
    // What must be awaited before each value has been read for the last time.
    let mut read_after = vec![WaitSet::default(); graph.value_count()];
    for (position, node) in graph.nodes().iter().enumerate() {
        node.args.iter().for_each(|arg| last_use[arg.index()] = position);
        for (index, &arg) in node.args.iter().enumerate() {
            let (base, mut reader) = (viewed(graph, arg), waits.of_node[position]);
            if index == 0 && base == arg && is_send(&node.op) {
                reader = waits.sets.with_new_wait(reader);
            }
            read_after[base.index()] = waits.sets.union([read_after[base.index()], reader]);
        }
        if let Op::View(_) = node.op {
            views[node.args[0].index()].push(node.result());
        }
    }
    graph.outputs.iter().for_each(|output| last_use[output.index()] = usize::MAX);

    let mut snapshots = vec![false; graph.value_count()];
    let mut copies_operand = vec![false; graph.nodes().len()];
    for (position, node) in graph.nodes().iter().enumerate() {
        let Some(index) = overwritten_arg(graph, node) else { continue };
        let base = node.args[index];
        let op = &graph.producer(base).op;
        let is_spent = matches!(op, Op::Input { index, .. } if spent.contains(&(*index as usize)));
        let is_free = (is_spent || is_computed(op))
            && last_use[base.index()] == position
            && waits.sets.covers(waits.of_node[position], read_after[base.index()])
            && node.args.iter().filter(|&&arg| arg == base).count() == 1;
        if !is_free {
            copies_operand[position] = true;
            continue;
        }
        let outlives = |view: &&ValueId| match last_use[view.index()] {
            last if last == position => !writes_elsewhere(graph, node, **view),
            last => last > position,
        };
        let late: SmallVec<[&ValueId; 4]> = views[base.index()].iter().filter(outlives).collect();
        let late_elements = late.iter().map(|&&view| graph.ty(view).elements());
        if late_elements.fold(0, usize::saturating_add) < graph.ty(base).elements() {
            late.iter().for_each(|view| snapshots[view.index()] = true);
        } else {
            copies_operand[position] = true;
        }
    }
    (snapshots, copies_operand)
}

/// Whether `writer` is an update that leaves every element of `view`, a view of its base, alone.
pub(super) fn writes_elsewhere(graph: &Graph, writer: &Node, view: ValueId) -> bool {
    match (&writer.op, &graph.producer(view).op) {
        (Op::Update(written), Op::View(read)) => {
            written.footprint().is_none_or(|footprint| read.preimage(&footprint).is_none())
        }
        _ => false,
    }
}
