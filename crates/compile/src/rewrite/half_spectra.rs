//! A transform over several axes that begins with real values, or of which only the real part is used,
//! needs only half of its spectrum. The other half is the mirror image, conjugated.

use partita_base::{AxisMap, BinaryFn, Func, IndexMap, Shape, UnaryFn};
use partita_ir::{Graph, Node, Op, ValueId};

use super::{Args, Rewriter, without_dead_code};
use crate::options::Rewrites;

/// Mirroring takes several more steps, which a smaller transform does not repay.
const FEWEST_ELEMENTS: usize = 1 << 14;
const SHORTEST_AXIS: usize = 8;

/// Transforms in one direction along different axes, between which nothing else is used.
#[derive(Clone)]
struct Chain {
    source: ValueId,
    /// The result as a view of one that lies as the source does.
    order: IndexMap,
    /// Of the result, while the chain is followed, and then of the source, ascending.
    axes: Shape,
    scale: f64,
}

pub(super) fn halve(graph: Graph) -> Graph {
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::Fft { .. })) {
        return graph;
    }
    let mut uses = vec![0; graph.value_count()];
    let args = graph.nodes().iter().flat_map(|node| &node.args);
    args.chain(&graph.outputs).for_each(|value| uses[value.index()] += 1);
    let chain_of = |node: &Node| match node.op {
        Op::Map(Func::Unary(UnaryFn::Real)) if uses[node.args[0].index()] == 1 => {
            follow(&graph, &uses, node.args[0], true)
        }
        Op::Fft { inverse: false } => follow(&graph, &uses, node.result(), false)
            .and_then(|chain| Some(Chain { source: real_origin(&graph, chain.source)?, ..chain })),
        _ => None,
    };
    let chains: Vec<_> = graph.nodes().iter().map(chain_of).collect();
    if chains.iter().all(Option::is_none) {
        return graph;
    }
    let mut r = Rewriter::new(&graph, Rewrites::Exact);
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for (node, chain) in graph.nodes().iter().zip(chains) {
        r.source = node.source;
        let Some(Chain { source, order, axes, scale }) = chain else {
            let args: Args = node.args.iter().map(|arg| renamed[arg.index()]).collect();
            renamed.extend(r.emit_like(node, &args));
            continue;
        };
        let transform = if matches!(node.op, Op::Fft { .. }) { of_real } else { real_part };
        let result = transform(&mut r, renamed[source.index()], &axes, scale);
        renamed.push(r.view(result, order));
    }
    r.graph.outputs = graph.outputs.iter().map(|output| renamed[output.index()]).collect();
    without_dead_code(&r.graph)
}

fn real_origin(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let Node { op: Op::Map(Func::Cast(dtype)), args, .. } = graph.producer(value) else {
        return None;
    };
    (graph.dtype(args[0]) == dtype.real()).then_some(args[0])
}

/// The longest chain that ends in `end`, if it is worth halving.
fn follow(graph: &Graph, uses: &[usize], end: ValueId, inverse: bool) -> Option<Chain> {
    let shape = graph.shape(end);
    let mut chain =
        Chain { source: end, order: IndexMap::identity(shape), axes: Shape::new(), scale: 1.0 };
    loop {
        let Node { op, args, .. } = graph.producer(chain.source);
        let is_ours = chain.source == end || uses[chain.source.index()] == 1;
        match op {
            Op::View(map) if is_transposition(map, graph.shape(args[0])) => {
                // What lies behind a shared view is shared too, so the chain ends there.
                (chain.source, chain.order) = (args[0], map.compose(&chain.order));
                if is_ours {
                    continue;
                }
                break;
            }
            Op::Fft { inverse: direction } if is_ours && *direction == inverse => {
                let axis = chain.order.axes.last()?.view_axis()?;
                if chain.axes.contains(&axis) || shape[axis] < SHORTEST_AXIS {
                    break;
                }
                chain.axes.push(axis);
            }
            Op::Map(Func::Binary(BinaryFn::Mul)) if is_ours => {
                let Some(factor) = normalisation(graph, args[1]) else { break };
                chain.scale *= factor;
            }
            _ => break,
        }
        chain.source = args[0];
    }
    let is_transformed = |axis: &usize| {
        chain.order.axes[*axis].view_axis().is_some_and(|it| chain.axes.contains(&it))
    };
    let axes: Shape = (0..shape.len()).filter(is_transformed).collect();
    let is_normal = chain.scale >= 1.0 / graph.ty(end).elements() as f64 / 2.0;
    (axes.len() > 1 && is_normal && graph.ty(end).elements() >= FEWEST_ELEMENTS)
        .then_some(Chain { axes, ..chain })
}

fn is_transposition(map: &IndexMap, source: &[usize]) -> bool {
    let is_whole = |(axis, &len): (&AxisMap, &usize)| {
        let is_forward = (axis.start, axis.step) == (0, 1);
        axis.view_axis().map_or(len == 1, |it| is_forward && map.shape[it] == len)
    };
    map.shape.len() == source.len()
        && map.elements() == source.iter().product::<usize>()
        && map.is_injective()
        && map.axes.iter().zip(source).all(is_whole)
}

/// A constant factor such as transforms have. Another might overflow if it were applied later.
fn normalisation(graph: &Graph, value: ValueId) -> Option<f64> {
    let Node { op: Op::View(_), args, .. } = graph.producer(value) else { return None };
    let Op::Scalar(factor) = graph.producer(args[0]).op else { return None };
    let factor = factor.to_complex();
    (factor.im == 0.0 && factor.re > 0.0 && factor.re <= 1.0).then_some(factor.re)
}

fn of_real(r: &mut Rewriter, x: ValueId, axes: &[usize], scale: f64) -> ValueId {
    let (&last, others) = axes.split_last().expect("there are several");
    let len = r.graph.shape(x)[last];
    let mut half = along(r, Op::RealFft { len, inverse: false }, x, last);
    for &axis in others.iter().rev() {
        half = along(r, Op::Fft { inverse: false }, half, axis);
    }
    let half = scaled(r, half, scale);
    let rest = backwards(r, half, last, (len - 1) / 2, (len - 1) / 2);
    let rest = mirrored(r, rest, others);
    r.emit(Op::Concat { axis: last }, &[half, rest])
}

fn real_part(r: &mut Rewriter, z: ValueId, axes: &[usize], scale: f64) -> ValueId {
    let (&last, others) = axes.split_last().expect("there are several");
    let len = r.graph.shape(z)[last];
    let mut half = IndexMap::identity(r.graph.shape(z));
    half.shape[last] = len / 2 + 1;
    let (half, opposite) = (r.view(z, half), negated(r, z, last, len / 2 + 1));
    let opposite = mirrored(r, opposite, others);
    let mut half = r.binary(BinaryFn::Add, half, opposite);
    for &axis in others {
        half = along(r, Op::Fft { inverse: true }, half, axis);
    }
    let twice = along(r, Op::RealFft { len, inverse: true }, half, last);
    scaled(r, twice, scale / 2.0)
}

fn scaled(r: &mut Rewriter, x: ValueId, scale: f64) -> ValueId {
    if scale == 1.0 {
        return x;
    }
    let factor = r.filled_like(x, scale);
    r.binary(BinaryFn::Mul, x, factor)
}

fn along(r: &mut Rewriter, transform: Op, x: ValueId, axis: usize) -> ValueId {
    let swapped = |r: &mut Rewriter, x| {
        let mut order: Shape = (0..r.graph.shape(x).len()).collect();
        let last = order.len() - 1;
        order.swap(axis, last);
        r.view(x, IndexMap::transpose(r.graph.shape(x), &order))
    };
    let rows = swapped(r, x);
    let rows = r.emit(transform, &[rows]);
    swapped(r, rows)
}

fn backwards(r: &mut Rewriter, x: ValueId, axis: usize, start: usize, count: usize) -> ValueId {
    let mut map = IndexMap::identity(r.graph.shape(x));
    (map.shape[axis], map.axes[axis]) = (count, AxisMap::along(axis, start, -1));
    r.view(x, map)
}

/// The elements at frequencies `0, -1, -2` and so on along an axis.
fn negated(r: &mut Rewriter, x: ValueId, axis: usize, count: usize) -> ValueId {
    let len = r.graph.shape(x)[axis];
    let parts = [backwards(r, x, axis, 0, 1), backwards(r, x, axis, len - 1, count - 1)];
    r.emit(Op::Concat { axis }, &parts)
}

fn mirrored(r: &mut Rewriter, mut x: ValueId, axes: &[usize]) -> ValueId {
    for &axis in axes {
        x = negated(r, x, axis, r.graph.shape(x)[axis]);
    }
    r.emit(Op::Map(Func::Unary(UnaryFn::Conj)), &[x])
}
