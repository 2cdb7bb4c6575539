//! Finds the state that a loop writes to at computed indices, as in `history[step] = u`.
//!
//! Such a write is one task on the whole array. So the array stays on one rank, which is sent what
//! is written, instead of being gathered in each round.

use partita_ir::{Control, Graph, NodeId, Op, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::nesting::Nesting;
use crate::tile::overwritten_value;

/// Every value that such an array has, from before its loop until after it.
pub(super) fn written_by_index(graph: &Graph, nesting: &Nesting) -> FxHashSet<ValueId> {
    let mut links: FxHashMap<ValueId, Vec<ValueId>> = FxHashMap::default();
    let mut link = |a: ValueId, b: ValueId| {
        links.entry(a).or_default().push(b);
        links.entry(b).or_default().push(a);
    };
    // For the result of a write, the value that its chain of writes began with.
    let mut origins: FxHashMap<ValueId, ValueId> = FxHashMap::default();
    let mut pending = Vec::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        if let Op::Control(mark) = node.op {
            let partner = nesting.partners.get(&NodeId::new(index));
            let holder =
                partner.filter(|_| mark == Control::Else).map_or(node, |&it| graph.node(it));
            let state = &node.args[node.args.len() - holder.results().len()..];
            state.iter().zip(holder.results()).for_each(|(&given, held)| link(given, held));
        } else if let Some(value) = node.results().next()
            && let Some(base) = overwritten_value(graph, value)
        {
            let origin = origins.get(&base).copied().unwrap_or(base);
            origins.insert(value, origin);
            link(base, value);
            let is_state = matches!(graph.producer(origin).op, Op::Control(_));
            let is_repeated = nesting.stretches[nesting.stretch_of[index]].is_in_loop;
            pending.extend(
                (is_state && is_repeated && matches!(node.op, Op::Scatter { .. })).then_some(value),
            );
        }
    }
    let mut found = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(&links[&value]);
        }
    }
    found
}
