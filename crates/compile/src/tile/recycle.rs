//! Lets a group write into an array whose old value is no longer needed.
//!
//! Dependencies go by box, so a chain of sweeps can alternate between two arrays and still
//! overlap, which reusing whole buffers would not allow.

use partita_base::Region;
use partita_ir::{Graph, Op, ValueId};
use smallvec::SmallVec;

use super::Analysed;
use super::group::{Group, Kind};
use super::ownership::{is_computed, overwritten_arg, viewed};

/// For each group, pairs of a value and the result that takes over its array.
pub type Handovers = Vec<SmallVec<[(ValueId, ValueId); 1]>>;

pub fn handovers(program: &Analysed, groups: &[Group]) -> Handovers {
    let graph = &program.graph;
    let is_whole = |value| program.demand.region(value) == Some(&Region::whole(graph.shape(value)));
    let mut writer = vec![None; graph.value_count()];
    let mut last_reader = vec![None; graph.value_count()];
    // Whoever took over these would have to wait for a message that it does not need.
    let mut is_pinned = vec![false; graph.value_count()];
    let mut handovers: Handovers = vec![SmallVec::new(); groups.len()];
    for (index, group) in groups.iter().enumerate() {
        let is_message = matches!(graph.node(group.roots[0].node).op, Op::Start(_) | Op::Wait(_));
        for value in stored_reads(graph, group) {
            let earlier = last_reader[value.index()].replace(index);
            is_pinned[value.index()] |=
                is_message || earlier.is_some_and(|at| groups[at].waits != group.waits);
        }
        for node in group.roots.iter().map(|root| graph.node(root.node)) {
            node.results().for_each(|result| writer[result.index()] = Some(index));
            if let Some(arg) = overwritten_arg(graph, node) {
                last_reader[node.args[arg].index()] = None;
                handovers[index].push((node.args[arg], node.result()));
            }
        }
    }
    graph.outputs.iter().for_each(|output| last_reader[output.index()] = None);
    let mut dying: Vec<SmallVec<[ValueId; 2]>> = vec![SmallVec::new(); groups.len()];
    for (value, reader) in (0..).map(ValueId).zip(last_reader) {
        if let Some(reader) = reader.filter(|_| is_whole(value) && !is_pinned[value.index()]) {
            dying[reader].push(value);
        }
    }
    for (index, group) in groups.iter().enumerate().filter(|(_, g)| g.kind == Kind::Stream) {
        for result in group.roots.iter().map(|root| graph.node(root.node).result()) {
            // Only arrays that die here or just upstream, which this group waits for anyway.
            let upstream = stored_reads(graph, group).filter_map(|value| writer[value.index()]);
            let free = std::iter::once(index).chain(upstream).find_map(|at| {
                let suits = |&old: &ValueId| {
                    graph.ty(old) == graph.ty(result)
                        && (at < index || is_pointwise(graph, group, old))
                };
                Some((at, dying[at].iter().position(suits)?))
            });
            if let Some((at, position)) = free.filter(|_| is_whole(result)) {
                handovers[index].push((dying[at].swap_remove(position), result));
            }
        }
    }
    handovers
}

/// The results of other groups that this one reads.
fn stored_reads<'a>(graph: &'a Graph, group: &'a Group) -> impl Iterator<Item = ValueId> + 'a {
    let args = group.members.iter().flat_map(|&member| &graph.node(member).args);
    args.map(|&arg| viewed(graph, arg)).filter(|&value| {
        is_computed(&graph.producer(value).op)
            && group.members.binary_search(&graph.producer_id(value)).is_err()
    })
}

/// Whether the group is one map kernel that reads `old` only at the element that it writes.
fn is_pointwise(graph: &Graph, group: &Group, old: ValueId) -> bool {
    let is_direct = |&arg: &ValueId| {
        let source = viewed(graph, arg);
        source == arg
            || source != old && group.members.binary_search(&graph.producer_id(source)).is_err()
    };
    let mut members = group.members.iter().map(|&member| graph.node(member));
    group.roots.len() == 1
        && members.all(|node| matches!(node.op, Op::Map(_)) && node.args.iter().all(is_direct))
}
