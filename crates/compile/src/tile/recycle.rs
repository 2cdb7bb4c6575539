//! Lets a group write into an array whose old value is no longer needed.
//!
//! Dependencies go by box, so a chain of sweeps can alternate between two arrays and still
//! overlap, which reusing whole buffers would not allow.

use partita_base::Region;
use partita_ir::{Graph, Op, ValueId};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Analysed;
use super::builder::Builder;
use super::group::{Group, Kind};
use super::ownership::{is_computed, overwritten_arg, viewed};
use super::write_back::Replacement;

/// The arrays that one group's results may take over.
#[derive(Clone, Default)]
pub(super) struct Handovers {
    /// Pairs of a value and the result that takes over its array.
    direct: SmallVec<[(ValueId, ValueId); 1]>,
    /// Values that the group is the last to read, but not only where it writes.
    dying: SmallVec<[ValueId; 2]>,
}

impl Handovers {
    /// Hands over the arrays that results can use at once, and gives the pairs that would have to
    /// write back. `is_fixed` tells the results that may take no other array unless they must.
    pub(super) fn apply(
        &self,
        graph: &Graph,
        builder: &mut Builder,
        group: &Group,
        is_fixed: impl Fn(ValueId) -> bool,
        replaced: &FxHashSet<ValueId>,
    ) -> SmallVec<[Replacement; 2]> {
        let mut done: SmallVec<[ValueId; 4]> = SmallVec::new();
        for &(old, new) in &self.direct {
            let may_recycle = !is_fixed(new) && !replaced.contains(&old);
            if may_recycle || overwritten_arg(graph, graph.producer(new)).is_some() {
                builder.overwrite(old, new);
                done.extend([old, new]);
            }
        }
        let mut replacements = SmallVec::new();
        for root in group.roots.iter().filter(|_| !self.dying.is_empty()) {
            let new = graph.node(root.node).result();
            let suits = |old: &&ValueId| graph.ty(**old) == graph.ty(new) && !done.contains(old);
            if let Some(&old) = self.dying.iter().find(suits)
                && !is_fixed(new)
                && !done.contains(&new)
            {
                done.push(old);
                replacements.push((old, new));
            }
        }
        replacements
    }
}

pub(super) fn handovers(program: &Analysed, groups: &[Group]) -> Vec<Handovers> {
    let graph = &program.graph;
    let is_whole = |value| program.demand.region(value) == Some(&Region::whole(graph.shape(value)));
    let mut writer = vec![None; graph.value_count()];
    let mut last_reader = vec![None; graph.value_count()];
    // Whoever took over these would have to wait for a message that it does not need.
    let mut is_pinned = vec![false; graph.value_count()];
    let mut handovers = vec![Handovers::default(); groups.len()];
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
                handovers[index].direct.push((node.args[arg], node.result()));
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
                handovers[index].direct.push((dying[at].swap_remove(position), result));
            }
        }
        let mut results = group.roots.iter().map(|root| graph.node(root.node).result());
        if !group.is_compute_bound && results.all(is_whole) {
            handovers[index].dying = dying[index].clone();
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
