//! When fusing pays. Nothing here bears on correctness.

use partita_base::{Region, Shape, Span};
use partita_ir::{Graph, Node, Op, ValueId, along_rows};

use super::cost;
use super::follow::{Follow, is_reduced};
use super::group::{Axis, Group};
use super::ownership::{overwritten_arg, viewed};

/// The elements of one value in a block that stays in the second-level cache.
const BLOCK_ELEMENTS: usize = 32 * 1024;

/// How much a block may grow by the halos that its neighbours compute too.
const MAX_HALO_GROWTH: f64 = 1.3;

/// A product whose sides all exceed this is bound by arithmetic, not by memory.
const THIN_SIDE: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub fuse: bool,
    /// The most elements of one value that a group's thinnest possible block may hold.
    pub slice_elements: usize,
}

impl Limits {
    pub(super) fn new(fuse: bool, tile: Option<usize>) -> Limits {
        let by_tile = tile.map_or(usize::MAX, |side| side.saturating_mul(side).saturating_mul(2));
        Limits { fuse, slice_elements: by_tile.min(BLOCK_ELEMENTS / 2) }
    }

    pub(super) fn is_tiny(&self, elements: usize) -> bool {
        elements <= self.slice_elements
    }

    /// Whether `group` still cuts well along `kept` alone, with a new member of `size` elements.
    pub(super) fn may_narrow(&self, group: &Group, kept: &[Axis], size: usize) -> bool {
        let size = size.max(group.size);
        if !self.is_tiny(size / kept.iter().map(|axis| axis.span.len()).product::<usize>()) {
            return false;
        }
        let is_kept = |axis: &Axis| kept.iter().any(|kept| kept.id == axis.id);
        let outweighed = |(position, lost): (usize, &Axis)| {
            group.axes.iter().enumerate().filter(|(_, axis)| is_kept(axis)).any(|(at, axis)| {
                let is_outer = at < position && !group.is_compute_bound && axis.span.len() >= 32;
                is_outer || axis.span.len() >= 4 * lost.span.len()
            })
        };
        self.is_tiny(size)
            || group.axes.iter().enumerate().filter(|(_, a)| !is_kept(a)).all(outweighed)
    }

    /// Whether the node runs about as fast in blocks along `axes` as it would alone.
    pub(super) fn streams_well(
        &self,
        graph: &Graph,
        node: &Node,
        space: &Region,
        follow: &Follow,
        axes: &[Axis],
    ) -> bool {
        let tracks = follow.iter().flatten().filter(|t| axes.iter().any(|axis| axis.id == t.axis));
        let halos: Shape = tracks.map(|track| track.halo()).filter(|&halo| halo > 0).collect();
        let side = (BLOCK_ELEMENTS as f64).powf(1.0 / halos.len().max(1) as f64);
        let growth: f64 = halos.iter().map(|&halo| 1.0 + halo as f64 / side).product();

        let order = memory_order(graph, node, space.len());
        let long: Shape = order.into_iter().filter(|&axis| space[axis].len() > 1).collect();
        let reduces = |axis: &usize| is_reduced(node, *axis, space.len());
        let reduced: usize = long.iter().filter(|a| reduces(a)).map(|&a| space[a].len()).product();
        let longest = axes.iter().map(|axis| axis.span.len()).max().unwrap_or(1);
        let reduces_rows = long.iter().skip_while(|axis| !reduces(axis)).all(reduces);
        let reduces_locally = self.is_tiny(reduced) && (reduces_rows || longest >= 4 * reduced);

        growth <= MAX_HALO_GROWTH && reduces_locally && !is_large_product(graph, node)
    }
}

/// The elements of the largest value that the node touches over `space`.
pub(super) fn size(graph: &Graph, node: &Node, space: &Region) -> usize {
    match &node.op {
        Op::MatMul => {
            let (batch, sides) = space.split_last_chunk().expect("a product has three axes");
            let [m, n, k] = sides.map(Span::len);
            batch.iter().map(|span| span.len()).product::<usize>() * (m * n).max(m * k).max(k * n)
        }
        Op::ArgReduce { .. } | along_rows!() => {
            let shape = graph.shape(node.args[0]);
            let batch: usize = space[..shape.len() - 1].iter().map(|span| span.len()).product();
            batch * shape[shape.len() - 1]
        }
        // A few rows may have very many entries.
        Op::Sparse(_) => space.elements().max(graph.ty(node.args[0]).elements() / 16),
        Op::Scatter { .. } => graph.ty(node.args[1]).elements(),
        Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::Gather
        | Op::Pcg64(_)
        | never_a_stage!() => space.elements(),
    }
}

fn product_sides(graph: &Graph, node: &Node) -> Option<[usize; 3]> {
    if node.op != Op::MatMul {
        return None;
    }
    let (&[m, k], &n) =
        (graph.shape(node.args[0]).last_chunk()?, graph.shape(node.args[1]).last()?);
    Some([m, n, k])
}

pub(super) fn is_large_product(graph: &Graph, node: &Node) -> bool {
    product_sides(graph, node).is_some_and(|sides| sides.iter().all(|&side| side > THIN_SIDE))
}

/// The axes of the node's space, from the outermost in memory to the innermost.
pub(super) fn memory_order(graph: &Graph, node: &Node, axes: usize) -> Shape {
    let mut order: Shape = (0..axes).collect();
    if let Some([rows, columns, _]) = product_sides(graph, node).filter(|_| axes > 0) {
        let [m, n, k] = [axes - 3, axes - 2, axes - 1];
        // The larger operand decides.
        order[m..].copy_from_slice(&match rows >= columns {
            true if is_transposed(graph, node.args[0]) => [k, n, m],
            true => [m, n, k],
            false if is_transposed(graph, node.args[1]) => [n, m, k],
            false => [k, m, n],
        });
    }
    order
}

fn is_transposed(graph: &Graph, matrix: ValueId) -> bool {
    let Op::View(map) = &graph.producer(matrix).op else { return false };
    map.axes.last().and_then(|axis| axis.view_axis()) == Some(map.shape.len() - 2)
}

/// For each value, whether computing it again is cheaper than storing it and reading it back:
/// a few simple operations, or a reshape, on at most one full-sized input.
pub(super) fn cheap_to_repeat(graph: &Graph) -> Vec<bool> {
    const MAX_COST: f64 = 8.0;
    let mut overwritten = vec![false; graph.value_count()];
    for node in graph.nodes() {
        if let Some(arg) = overwritten_arg(graph, node) {
            overwritten[node.args[arg].index()] = true;
        }
    }
    // The arithmetic and the full-sized reads behind each value.
    let mut costs: Vec<Option<(f64, usize)>> = vec![None; graph.value_count()];
    for node in graph.nodes() {
        let own = match node.op {
            Op::Map(func) => (cost::func_cost(func, graph.dtype(node.args[0])), 0),
            Op::Reshape(_) => (1.0, 0),
            Op::Update(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::MatMul
            | Op::Gather
            | Op::Pcg64(_)
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | never_a_stage!() => continue,
        };
        let elements = graph.ty(node.result()).elements();
        let total = node.args.iter().try_fold(own, |(arithmetic, reads), &arg| {
            let source = viewed(graph, arg);
            if overwritten[source.index()] {
                return None;
            }
            let (more, more_reads) = if graph.ty(source).elements().saturating_mul(8) <= elements {
                (0.0, 0)
            } else if let Op::Input { .. } = graph.producer(source).op {
                (0.0, 1)
            } else {
                costs[source.index()]?
            };
            Some((arithmetic + more, reads + more_reads))
        });
        costs[node.result().index()] =
            total.filter(|&(cost, reads)| cost <= MAX_COST && reads <= 1);
    }
    costs.iter().map(Option::is_some).collect()
}
