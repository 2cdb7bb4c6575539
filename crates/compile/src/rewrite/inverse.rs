//! A product with an inverse that has no other use is a solve: less work, and less error.

use partita_base::{BinaryFn, Func, IndexMap};
use partita_ir::{Graph, Linalg, Node, Op, ValueId};

use super::range::Guard;
use super::{Fate, rebuild};

/// Whether `value` is ones where the row is the column, as the tracer writes an identity matrix.
fn is_identity(graph: &Graph, value: ValueId) -> bool {
    let Node { op: Op::Map(Func::Cast(_)), args, .. } = graph.producer(value) else { return false };
    let Node { op: Op::Map(Func::Binary(BinaryFn::Eq)), args, .. } = graph.producer(args[0]) else {
        return false;
    };
    let is_index = |axis: usize| graph.is_index_along(args[axis], axis);
    matches!(graph.shape(value), [rows, columns] if rows == columns) && is_index(0) && is_index(1)
}

fn is_inverse(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Linalg(Linalg::Solve) && is_identity(graph, node.args[1])
}

pub(super) fn has_inverses(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| is_inverse(graph, node))
}

/// The graph with such products as solves.
pub(super) fn solve_instead(graph: &Graph) -> Graph {
    let uses = graph.use_counts();
    let inverted_side = |node: &Node| {
        let is_sole =
            |&arg: &ValueId| uses[arg.index()] == 1 && is_inverse(graph, graph.producer(arg));
        node.args.iter().position(is_sole).filter(|_| node.op == Op::MatMul)
    };
    let mut is_replaced = vec![false; graph.nodes().len()];
    for node in graph.nodes() {
        if let Some(side) = inverted_side(node) {
            is_replaced[graph.producer_id(node.args[side]).index()] = true;
        }
    }
    rebuild(graph, |id, copy, renamed| {
        let node = graph.node(id);
        let Some(side) = inverted_side(node) else { return (!is_replaced[id.index()]).into() };
        let inverse = graph.producer(node.args[side]);
        // `b @ inv(a)` is the transpose of `solve(a.T, b.T)`.
        let oriented = |copy: &mut Graph, value: ValueId| {
            let transpose = Op::View(IndexMap::matrix_transpose(copy.shape(value)));
            if side == 0 {
                value
            } else {
                copy.value(transpose, &[value], node.source).expect("a matrix")
            }
        };
        let system =
            [inverse.args[0], node.args[1 - side]].map(|arg| oriented(copy, renamed[arg.index()]));
        let solution =
            copy.value(inverse.op.clone(), &system, inverse.source).expect("the sides agree");
        let mut guard = Guard { graph: copy, source: node.source };
        let least = [guard.least_quotient(system[0]), guard.least_size(system[1])];
        guard.against_underflow(solution, least);
        guard.against_overflow(solution);
        Fate::Replace(oriented(copy, solution))
    })
}
