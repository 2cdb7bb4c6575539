//! How the needed part of a value moves as a group's block moves.
//!
//! This guides fusion and divides a group's results among its tiles. What a block really needs
//! always comes from the region rules.

use partita_base::{IndexMap, Region, Span};
use partita_ir::{Graph, Node, Op, along_rows, needed_region, shared_axes};
use smallvec::SmallVec;

/// An axis along which a group may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AxisId(pub u32);

/// At position `p` along a group's axis, indices `step * p + low ..= step * p + high` are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Track {
    pub axis: AxisId,
    /// Zero where the relation is monotone but not linear, as behind a reshape.
    pub step: isize,
    pub low: isize,
    pub high: isize,
}

impl Track {
    pub(super) fn exact(axis: AxisId) -> Track {
        Track { axis, step: 1, low: 0, high: 0 }
    }

    /// The track of `start + step * index`.
    fn scaled(self, start: isize, step: isize) -> Track {
        let (a, b) = (start + step * self.low, start + step * self.high);
        Track { axis: self.axis, step: self.step * step, low: a.min(b), high: a.max(b) }
    }

    /// One track that covers both, if they move together.
    pub(super) fn union(self, other: Track) -> Option<Track> {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        let together = self.axis == other.axis && self.step == other.step;
        (together && (self.step != 0 || self == other)).then_some(Track { low, high, ..self })
    }

    /// How many indices are needed beyond one for each position.
    pub(super) fn halo(self) -> usize {
        (self.high - self.low) as usize
    }
}

/// A track for each axis of a value or a space. `None` means that the axis does not move.
pub(super) type Follow = SmallVec<[Option<Track>; 3]>;

/// The box that a node iterates over to make `region` of its result: a reduction's operand,
/// a product's or a tally's result with the inner axis appended, or just the region.
pub(super) fn space_of(graph: &Graph, node: &Node, region: &Region) -> Region {
    match &node.op {
        Op::Reduce { .. } => {
            needed_region(graph, node, region, 0).expect("empty reductions are fills")
        }
        Op::MatMul => {
            let inner = graph.shape(node.args[0])[region.len() - 1];
            region.iter().copied().chain([Span::new(0, inner)]).collect()
        }
        Op::Scatter { .. } => {
            region.iter().copied().chain([Span::new(0, graph.shape(node.args[2])[0])]).collect()
        }
        Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | never_a_stage!() => region.clone(),
    }
}

/// Whether the node combines along this axis of its space, which has `axes` in all.
pub(super) fn is_reduced(node: &Node, axis: usize, axes: usize) -> bool {
    match &node.op {
        Op::Reduce { axes: reduced, .. } => reduced.contains(&axis),
        Op::MatMul | Op::Scatter { .. } => axis + 1 == axes,
        Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | never_a_stage!() => false,
    }
}

/// The box of the result that a box of the node's space contributes to.
pub(super) fn result_of(node: &Node, space: &Region) -> Region {
    (0..space.len()).filter(|&a| !is_reduced(node, a, space.len())).map(|a| space[a]).collect()
}

/// Whether parts of the result along `axis` can be computed apart without repeating work.
pub(super) fn is_separable(graph: &Graph, node: &Node, axis: usize) -> bool {
    match &node.op {
        along_rows!() => axis + 1 < graph.shape(node.args[0]).len(),
        Op::Scatter { .. } => axis == graph.shape(node.args[0]).len(),
        Op::Reshape(shape) => axis <= shared_axes(graph.shape(node.args[0]), shape),
        Op::Map(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::MatMul
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | never_a_stage!() => true,
    }
}

/// The tracks of a node's space, given those of its result.
pub(super) fn space_follow(graph: &Graph, node: &Node, result: &Follow, axes: usize) -> Follow {
    let mut kept = result.iter();
    let track = |axis| match is_reduced(node, axis, axes) {
        true => None,
        false => kept.next().copied().flatten().filter(|_| is_separable(graph, node, axis)),
    };
    (0..axes).map(track).collect()
}

/// The tracks of a view's source.
pub(super) fn through_view(map: &IndexMap, follow: &Follow) -> Follow {
    let track = |axis: &partita_base::AxisMap| {
        Some(follow[axis.view_axis()?]?.scaled(axis.start as isize, axis.step))
    };
    map.axes.iter().map(track).collect()
}

/// The tracks of operand `arg`, given those of the node's space.
pub(super) fn operand_follow(graph: &Graph, node: &Node, space: &Follow, arg: usize) -> Follow {
    let axes = graph.shape(node.args[arg]).len();
    let mut follow: Follow = smallvec::smallvec![None; axes];
    let mut carry = |count: usize| follow[..count].copy_from_slice(&space[..count]);
    match &node.op {
        Op::Map(_) | Op::Reduce { .. } | along_rows!() => carry(axes),
        Op::View(map) => return through_view(map, space),
        Op::ArgReduce { .. } => carry(axes - 1),
        Op::Update(_) if arg == 0 => carry(axes),
        Op::Update(map) => {
            for (axis, track) in map.axes.iter().zip(space) {
                if let (Some(from), Some(track), 1) = (axis.view_axis(), track, axis.step.abs()) {
                    follow[from] = Some(track.scaled(-axis.step * axis.start as isize, axis.step));
                }
            }
        }
        Op::Concat { axis } => {
            carry(axes);
            let start: usize = node.args[..arg].iter().map(|&part| graph.shape(part)[*axis]).sum();
            follow[*axis] = follow[*axis].map(|track| track.scaled(-(start as isize), 1));
        }
        Op::Reshape(shape) => {
            let shared = shared_axes(graph.shape(node.args[0]), shape);
            carry(shared);
            if let (Some(slot), Some(Some(track))) = (follow.get_mut(shared), space.get(shared)) {
                *slot = Some(Track { step: 0, ..*track });
            }
        }
        Op::MatMul => {
            carry(axes - 2);
            let [m, n, k] = [space[axes - 2], space[axes - 1], space[axes]];
            follow[axes - 2..].copy_from_slice(&if arg == 0 { [m, k] } else { [k, n] });
        }
        Op::Gather if arg > 0 => carry(axes),
        Op::Gather => {
            let rest = axes + 1 - node.args.len();
            follow[axes - rest..].copy_from_slice(&space[space.len() - rest..]);
        }
        Op::Scatter { .. } if arg > 0 => follow[0] = space[space.len() - 1],
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Scatter { .. }
        | Op::Linalg(_)
        | Op::Check(_)
        | Op::Host(_)
        | Op::Start(_)
        | Op::Control(_)
        | Op::Wait(_) => {}
    }
    follow
}
