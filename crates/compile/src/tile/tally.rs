//! A tally is a scatter that folds a long run of values into a fresh table, as `bincount` does.
//!
//! It is streamed as a reduction: its space is the table with the run appended, and each tile folds
//! into a table of its own. So it fuses with what computes its indices, and runs on every core.

use partita_ir::{Graph, Node, Op};

use super::ownership::viewed;

/// Each tile folds at least this many values for each element of its table.
const VALUES_PER_ELEMENT: usize = 4;

pub(crate) fn is_tally(graph: &Graph, node: &Node) -> bool {
    let Op::Scatter { fold: Some(fold) } = node.op else { return false };
    let (table, values) = (graph.ty(node.args[0]), graph.ty(node.args[1]));
    graph.producer(viewed(graph, node.args[0])).op == Op::Scalar(fold.identity(table.dtype))
        && !fold.is_ordered(table.dtype)
        && graph.shape(node.args[2]).len() == 1
        && (1..=values.elements()).contains(&table.elements())
}

/// The most tiles for which clearing and combining the tables stays a small part of the work.
/// Even a second table as long as the run costs less than half of the scattered updates.
pub(super) fn most_tiles(graph: &Graph, node: &Node) -> usize {
    let Op::Scatter { .. } = node.op else { return usize::MAX };
    let [table, values] = [0, 1].map(|arg| graph.ty(node.args[arg]).elements());
    (values / table / VALUES_PER_ELEMENT).max(2)
}
