//! Fuses operations into groups, whose inner values never reach main memory.
//!
//! The walk goes from the outputs back. A node joins the earliest-running group that uses it if
//! the group can still be cut into cache-sized blocks; otherwise it starts a group of its own.
//! A group's depth exceeds that of every group that must run after it, so there is no cycle.

use partita_base::Span;
use partita_ir::{Graph, Node, NodeId, Op, ValueId};
use partita_plan::Boundary;
use smallvec::{SmallVec, smallvec};

use super::Analysed;
use super::follow::{self, AxisId, Follow, Track};
use super::fusion::{self, Limits};
use super::ownership::{is_computed, is_whole, overwritten_arg, viewed, writes_elsewhere};
use super::pieces::gathers_by_pieces;
use crate::waits::{GraphWaits, WaitSet};

/// Bounds the depth of recursion in an expression, and the time to lower a block.
const MAX_MEMBERS: usize = 384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Streams its members through blocks, into new arrays.
    Stream,
    /// Streams into part of an existing array: its first root is an update in place.
    InPlace,
    /// One operation that fuses with nothing.
    Whole,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub id: AxisId,
    pub span: Span,
}

pub(super) type Axes = SmallVec<[Axis; 3]>;

/// A member whose result goes to memory.
#[derive(Debug)]
pub(super) struct Root {
    pub node: NodeId,
    /// The tracks of its space. Each of the group's axes appears once, with step 1.
    pub follow: Follow,
}

#[derive(Debug)]
pub(super) struct Group {
    pub kind: Kind,
    /// The axes along which every member moves, outermost in memory first.
    pub axes: Axes,
    pub members: SmallVec<[NodeId; 4]>,
    pub roots: Vec<Root>,
    /// The elements of its largest member.
    pub size: usize,
    /// Whether it is a large matrix product, which gains nothing from blocks.
    pub is_compute_bound: bool,
    /// What [`GraphWaits::phases`] gives for each of its members.
    pub waits: WaitSet,
    depth: u32,
}

/// One reading of a value by a group.
#[derive(Clone)]
struct Use {
    group: usize,
    /// `None` if the group needs the value in memory.
    follow: Option<Follow>,
    /// Whether each element goes, through maps alone, to the same element of an update in place.
    pointwise: bool,
}

struct Grouper<'a> {
    program: &'a Analysed,
    graph: &'a Graph,
    limits: Limits,
    boundary: &'a Boundary,
    tight_budget: Option<usize>,
    groups: Vec<Group>,
    /// Union-find parents, of groups and of axes.
    merged_group: Vec<usize>,
    merged_axis: Vec<AxisId>,
    uses: Vec<Vec<Use>>,
    /// The group that overwrites each value.
    overwriter: Vec<Option<u32>>,
    is_output: Vec<bool>,
    is_cheap: Vec<bool>,
    phases: Vec<WaitSet>,
}

/// The groups, each after all that it depends on, with members in the graph's order. Given the
/// `tight_budget` that a graph has failed, large values are made again wherever they are read.
pub(super) fn group(
    program: &Analysed,
    limits: Limits,
    boundary: &Boundary,
    tight_budget: Option<usize>,
) -> Vec<Group> {
    let graph = &program.graph;
    let mut grouper = Grouper {
        program,
        graph,
        limits,
        boundary,
        tight_budget,
        groups: Vec::new(),
        merged_group: Vec::new(),
        merged_axis: Vec::new(),
        uses: vec![Vec::new(); graph.value_count()],
        overwriter: vec![None; graph.value_count()],
        is_output: vec![false; graph.value_count()],
        is_cheap: fusion::cheap_to_repeat(graph),
        phases: GraphWaits::phases(graph),
    };
    let remade =
        tight_budget.into_iter().flat_map(|budget| crate::rewrite::lean::remakeable(graph, budget));
    grouper.is_cheap.iter_mut().zip(remade).for_each(|(is_cheap, remade)| *is_cheap |= remade);
    graph.outputs.iter().for_each(|output| grouper.is_output[output.index()] = true);
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        if program.demand.is_live(node) {
            grouper.place(NodeId::new(index), node);
        }
    }
    let mut groups = std::mem::take(&mut grouper.groups);
    groups.retain(|group| !group.members.is_empty());
    for group in &mut groups {
        group.members.sort_unstable();
        group.members.dedup();
        group.roots.iter_mut().for_each(|root| grouper.rename_axes(&mut root.follow));
    }
    groups.sort_by_key(|group| (std::cmp::Reverse(group.depth), group.members[0]));
    groups
}

impl Grouper<'_> {
    fn place(&mut self, id: NodeId, node: &Node) {
        let mut uses: Vec<Use> = Vec::new();
        node.results().for_each(|result| uses.append(&mut self.uses[result.index()]));
        self.refresh(&mut uses);
        if matches!(node.op, Op::Scalar(_) | Op::Iota(_)) {
            return;
        }
        let stands_alone = self.fuses_with_nothing(node)
            || matches!(node.op, Op::Scatter { .. })
            || overwritten_arg(self.graph, node).is_some();
        if self.limits.fuse && !uses.is_empty() && node.results().len() == 1 {
            self.merge_readers(node.result(), &mut uses);
            if is_computed(&node.op) && !stands_alone && self.try_fuse(id, node, &uses) {
                return;
            }
        }
        if is_computed(&node.op) {
            let readers = uses.iter().map(|reader| reader.group);
            let after = readers.chain(self.overwriters(node).map(|(_, group)| group));
            let depth = after.map(|group| self.groups[group].depth + 1).max().unwrap_or(0);
            self.start_group(id, node, depth);
        }
    }

    fn fuses_with_nothing(&self, node: &Node) -> bool {
        is_whole(self.graph, node)
            || gathers_by_pieces(self.graph, node, self.boundary, self.tight_budget)
    }

    fn find_group(&self, mut group: usize) -> usize {
        while self.merged_group[group] != group {
            group = self.merged_group[group];
        }
        group
    }

    fn rename_axes(&self, follow: &mut Follow) {
        for track in follow.iter_mut().flatten() {
            while self.merged_axis[track.axis.0 as usize] != track.axis {
                track.axis = self.merged_axis[track.axis.0 as usize];
            }
        }
    }

    /// Brings uses up to date with the merges since they were noted, earliest-running first.
    fn refresh(&self, uses: &mut [Use]) {
        for reader in uses.iter_mut() {
            reader.group = self.find_group(reader.group);
            reader.follow.iter_mut().for_each(|follow| self.rename_axes(follow));
        }
        uses.sort_by_key(|u| (std::cmp::Reverse(self.groups[u.group].depth), u.group));
    }

    /// The node's operands that a later node overwrites, each with the group that does it.
    fn overwriters<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = (ValueId, usize)> + 's {
        let overwriter = |arg| self.overwriter[viewed(self.graph, arg).index()];
        node.args.iter().filter_map(move |&arg| Some((arg, overwriter(arg)? as usize)))
    }

    fn start_group(&mut self, id: NodeId, node: &Node, depth: u32) {
        let (graph, index) = (self.graph, self.groups.len());
        let overwritten = overwritten_arg(graph, node);
        let kind = match overwritten {
            _ if self.fuses_with_nothing(node) => Kind::Whole,
            Some(_) => Kind::InPlace,
            None => Kind::Stream,
        };
        let space = if kind == Kind::Whole { None } else { self.program.space(node) };
        let mut axes = Axes::new();
        let mut follow: Follow = smallvec![None; space.as_ref().map_or(0, |space| space.len())];
        for axis in fusion::memory_order(graph, node, follow.len()) {
            let span = space.as_ref().expect("only a space has axes")[axis];
            if span.len() > 1 && follow::is_separable(graph, node, axis) {
                let id = AxisId(self.merged_axis.len() as u32);
                self.merged_axis.push(id);
                axes.push(Axis { id, span });
                follow[axis] = Some(Track::exact(id));
            }
        }
        self.merged_group.push(index);
        for (position, &arg) in node.args.iter().enumerate() {
            let follow = match kind {
                Kind::Stream if space.is_some() => {
                    Some(follow::operand_follow(graph, node, &follow, position))
                }
                Kind::InPlace if position == 1 && space.is_none() => continue,
                Kind::InPlace if position == 1 => Some(follow.clone()),
                Kind::Stream | Kind::InPlace | Kind::Whole => None,
            };
            self.note_use(arg, Use { group: index, follow, pointwise: kind == Kind::InPlace });
        }
        if let Some(position) = overwritten {
            self.overwriter[node.args[position].index()] = Some(index as u32);
        }
        self.groups.push(Group {
            kind,
            axes,
            members: smallvec![id],
            size: space.map_or(0, |space| fusion::size(graph, node, &space)),
            roots: vec![Root { node: id, follow }],
            is_compute_bound: fusion::is_large_product(graph, node),
            waits: self.phases[id.index()],
            depth,
        });
    }

    fn note_use(&mut self, mut value: ValueId, mut reader: Use) {
        while let Node { op: Op::View(map), args, .. } = self.graph.producer(value) {
            reader.follow = reader.follow.map(|follow| follow::through_view(map, &follow));
            reader.pointwise = false;
            value = args[0];
        }
        if !matches!(self.graph.producer(value).op, Op::Scalar(_) | Op::Iota(_)) {
            self.uses[value.index()].push(reader);
        }
    }

    /// Merges independent groups that walk over `value` in step, so that it is read once.
    fn merge_readers(&mut self, value: ValueId, uses: &mut [Use]) {
        let size = self.graph.ty(value).elements();
        let mut keeper: Option<(usize, Follow)> = None;
        let mut changed = false;
        for readers in uses.chunk_by(|a, b| a.group == b.group) {
            let group = readers[0].group;
            let Some(follow) = combined_follow(readers) else { continue };
            match &keeper {
                Some((kept, kept_follow))
                    if self.groups[*kept].depth == self.groups[group].depth =>
                {
                    changed |= self.try_merge([*kept, group], [kept_follow, &follow], size);
                }
                _ => keeper = Some((group, follow)),
            }
        }
        if changed {
            self.refresh(uses);
        }
    }

    fn try_merge(&mut self, [kept, gone]: [usize; 2], follows: [&Follow; 2], size: usize) -> bool {
        let pair = [&self.groups[kept], &self.groups[gone]];
        let is_plain = |group: &Group| group.kind == Kind::Stream && !group.is_compute_bound;
        let shares_much = |group: &Group| size.saturating_mul(8) >= group.size;
        if !pair.iter().all(|group| is_plain(group) && shares_much(group))
            || pair[0].waits != pair[1].waits
            || pair[0].members.len() + pair[1].members.len() > MAX_MEMBERS
        {
            return false;
        }
        let axis_of =
            |side: usize, track: Track| pair[side].axes.iter().find(|a| a.id == track.axis);
        let mut matched: SmallVec<[[AxisId; 2]; 3]> = SmallVec::new();
        for (&a, &b) in follows[0].iter().zip(follows[1]) {
            if let (Some(a), Some(b)) = (a, b)
                && let (Some(first), Some(second)) = (axis_of(0, a), axis_of(1, b))
                && first.span == second.span
                && a.step == b.step
                && a.step != 0
                && !matched.iter().any(|ids| ids[0] == a.axis || ids[1] == b.axis)
            {
                matched.push([a.axis, b.axis]);
            }
        }
        let common = [0, 1].map(|side| -> Axes {
            let is_matched = |axis: &&Axis| matched.iter().any(|ids| ids[side] == axis.id);
            pair[side].axes.iter().filter(is_matched).copied().collect()
        });
        if !(0..2).all(|side| self.limits.may_narrow(pair[side], &common[side], 0)) {
            return false;
        }
        matched.iter().for_each(|ids| self.merged_axis[ids[1].0 as usize] = ids[0]);
        self.merged_group[gone] = kept;
        let [keeper, other] = self.groups.get_disjoint_mut([kept, gone]).expect("two groups");
        keeper.axes = common[0].clone();
        keeper.size = keeper.size.max(other.size);
        keeper.members.append(&mut other.members);
        keeper.roots.append(&mut other.roots);
        true
    }

    /// Makes the node a member of the groups that use it, if that pays.
    fn try_fuse(&mut self, id: NodeId, node: &Node, uses: &[Use]) -> bool {
        let by_group: SmallVec<[&[Use]; 4]> = uses.chunk_by(|a, b| a.group == b.group).collect();
        // What can raise must be computed whole, which its readers may see to.
        let escapes = self.is_output[node.result().index()]
            || node.op.has_effect() && !self.program.demand.is_read_whole(node.result());
        if by_group.len() > 1 && !escapes && self.is_cheap[node.result().index()] {
            let joins = by_group.iter().map(|readers| self.plan_join(node, readers, false));
            if let Some(joins) = joins.collect::<Option<Vec<_>>>() {
                joins.into_iter().for_each(|join| self.join(id, node, join, false));
                return true;
            }
        }
        let depth = |readers: &[Use]| self.groups[readers[0].group].depth;
        if by_group.get(1).is_some_and(|next| depth(next) == depth(by_group[0])) {
            return false;
        }
        let is_root = escapes || by_group.len() > 1;
        let join = self.plan_join(node, by_group[0], is_root);
        join.map(|join| self.join(id, node, join, is_root)).is_some()
    }

    fn plan_join(&self, node: &Node, readers: &[Use], is_root: bool) -> Option<Join> {
        let (graph, index) = (self.graph, readers[0].group);
        let group = &self.groups[index];
        if group.waits != self.phases[graph.producer_id(node.result()).index()] {
            return None;
        }
        let space = self.program.space(node).filter(|_| group.members.len() < MAX_MEMBERS)?;
        let follow = follow::space_follow(graph, node, &combined_follow(readers)?, space.len());
        let pointwise = matches!(node.op, Op::Map(_)) && readers.iter().all(|u| u.pointwise);
        let moves_along = |axis: &&Axis| {
            let mut tracks = follow.iter().flatten().filter(|track| track.axis == axis.id);
            tracks.next().is_some_and(|t| t.step == 1 || !is_root) && tracks.next().is_none()
        };
        let mut axes: Axes = group.axes.iter().filter(moves_along).copied().collect();
        for (arg, overwriter) in self.overwriters(node) {
            if overwriter != index {
                (self.groups[overwriter].depth < group.depth).then_some(())?;
                continue;
            }
            let update = graph.node(group.roots[0].node);
            let same_elements = matches!(
                (&update.op, &graph.producer(arg).op),
                (Op::Update(written), Op::View(read)) if written == read
            );
            if !(pointwise && same_elements || writes_elsewhere(graph, update, arg)) {
                // Only a single block can read everything before it writes anything.
                axes.clear();
            }
        }
        let size = fusion::size(graph, node, &space);
        let pays = self.limits.is_tiny(size.max(group.size))
            || (self.limits.may_narrow(group, &axes, size)
                && self.limits.streams_well(graph, node, &space, &follow, &axes));
        pays.then_some(Join { group: index, axes, follow, size, pointwise })
    }

    fn join(&mut self, id: NodeId, node: &Node, join: Join, is_root: bool) {
        for (position, &arg) in node.args.iter().enumerate() {
            let follow = Some(follow::operand_follow(self.graph, node, &join.follow, position));
            self.note_use(arg, Use { group: join.group, follow, pointwise: join.pointwise });
        }
        let group = &mut self.groups[join.group];
        group.axes = join.axes;
        group.size = group.size.max(join.size);
        group.members.push(id);
        if is_root {
            group.roots.push(Root { node: id, follow: join.follow });
        }
    }
}

/// What a group becomes when a node joins it.
struct Join {
    group: usize,
    axes: Axes,
    follow: Follow,
    size: usize,
    pointwise: bool,
}

/// The tracks that cover all of one group's uses of a value, unless one needs it in memory.
fn combined_follow(readers: &[Use]) -> Option<Follow> {
    let mut combined = readers[0].follow.clone()?;
    for reader in &readers[1..] {
        for (known, track) in combined.iter_mut().zip(reader.follow.as_ref()?) {
            *known = known.zip(*track).and_then(|(a, b)| a.union(b));
        }
    }
    Some(combined)
}
