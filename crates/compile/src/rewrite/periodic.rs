//! Turns stencils that wrap around into plain ones on arrays with a periodic border.
//!
//! A roll of such an array is a shifted view, and a map of such arrays has a periodic border
//! itself. So the border is copied once for many steps, and those steps can be fused.

use partita_base::{IndexMap, Region, Shape, Span};
use partita_ir::{Graph, Node, Op, ValueId};
use smallvec::{SmallVec, smallvec};

use super::{Args, Rewriter};
use crate::options::Rewrites;

/// A longer shift is no stencil.
const MAX_SHIFT: usize = 4;

/// The border on each side is at most this share of an axis.
const BORDER_SHARE: usize = 32;

/// The elements before and after each axis. Empty where there are none.
type Border = SmallVec<[[usize; 2]; 3]>;

/// `result[i] = source[i - shift]` along an axis, wrapping around.
struct Roll {
    source: ValueId,
    axis: usize,
    shift: isize,
}

fn as_roll(graph: &Graph, node: &Node) -> Option<Roll> {
    let (&Op::Concat { axis }, &[first, second]) = (&node.op, &node.args[..]) else { return None };
    let source = *graph.producer(first).args.first()?;
    let whole = Region::whole(graph.shape(node.result()));
    let (len, moved) = (whole[axis].end, graph.shape(first)[axis]);
    let is_part = |part, span| {
        let Node { op, args, .. } = graph.producer(part);
        *op == Op::View(IndexMap::window(&whole.with(axis, span)).canonical()) && args[0] == source
    };
    let shift = if 2 * moved <= len { moved as isize } else { moved as isize - len as isize };
    let is_roll = graph.ty(source) == graph.ty(node.result())
        && shift.unsigned_abs() <= MAX_SHIFT.min(len / 4)
        && is_part(first, Span::new(len - moved, len))
        && is_part(second, Span::new(0, len - moved));
    is_roll.then_some(Roll { source, axis, shift })
}

/// The graph without its short rolls, unless it has none.
pub(super) fn unroll(graph: &Graph) -> Option<Graph> {
    let rolls: Vec<_> = graph.nodes().iter().map(|node| as_roll(graph, node)).collect();
    rolls.iter().any(Option::is_some).then(|| {
        let (wanted, computed) = borders(graph, &rolls);
        let mut r = Rewriter::new(graph, Rewrites::Exact);
        // Each value with its wanted border.
        let mut wide: Vec<ValueId> = Vec::with_capacity(graph.value_count());
        let part = |r: &mut Rewriter,
                    wide: &[ValueId],
                    value: ValueId,
                    border: &Border,
                    roll: Option<&Roll>| {
            let side = |border: &Border, axis: usize| border.get(axis).copied().unwrap_or_default();
            let span = |(axis, &len): (usize, &usize)| {
                let shift = roll.filter(|roll| roll.axis == axis).map_or(0, |roll| roll.shift);
                let [before, after] = side(border, axis);
                let start =
                    side(&wanted[value.index()], axis)[0] as isize - before as isize - shift;
                Span::new(start as usize, start as usize + before + len + after)
            };
            let window: Region = graph.shape(value).iter().enumerate().map(span).collect();
            r.view(wide[value.index()], IndexMap::window(&window))
        };
        for ((node, roll), border) in graph.nodes().iter().zip(&rolls).zip(&computed) {
            r.source = node.source;
            let results: Args = match roll {
                Some(roll) => smallvec![part(&mut r, &wide, roll.source, border, Some(roll))],
                None => {
                    let args: Args = node
                        .args
                        .iter()
                        .map(|&arg| part(&mut r, &wide, arg, border, None))
                        .collect();
                    r.emit_like(node, &args)
                }
            };
            for (old, new) in node.results().zip(results) {
                wide.push(if border.is_empty() {
                    wrap(&mut r, new, &wanted[old.index()])
                } else {
                    new
                });
            }
        }
        let outputs =
            graph.outputs.iter().map(|&output| part(&mut r, &wide, output, &Border::new(), None));
        r.graph.outputs = outputs.collect();
        r.graph
    })
}

/// The border that each value's readers want, and the one with which each node is computed:
/// all of that, or none.
fn borders(graph: &Graph, rolls: &[Option<Roll>]) -> (Vec<Border>, Vec<Border>) {
    // Widening a map pays if it passes the border on to an earlier roll, or needs no new copies.
    let mut is_rolled = vec![false; graph.value_count()];
    rolls.iter().flatten().for_each(|roll| is_rolled[roll.source.index()] = true);
    let mut widens = vec![false; graph.nodes().len()];
    for (index, node) in graph.nodes().iter().enumerate() {
        let passes_on = |&arg: &ValueId| widens[graph.producer_id(arg).index()];
        let has_border = |&arg: &ValueId| {
            is_rolled[arg.index()]
                || matches!(&graph.producer(arg).op, Op::View(map) if map.axes.is_empty())
        };
        let pays = node.args.iter().any(passes_on) || node.args.iter().all(has_border);
        widens[index] = rolls[index].is_some() || matches!(node.op, Op::Map(_)) && pays;
    }
    let mut wanted = vec![Border::new(); graph.value_count()];
    let mut computed = vec![Border::new(); graph.nodes().len()];
    for (index, node) in graph.nodes().iter().enumerate().rev().filter(|(i, _)| widens[*i]) {
        let shape = graph.shape(node.result());
        let border = &wanted[node.result().index()];
        // Where the border grows too wide, it is better copied at a map than at each of its rolls.
        let share = if rolls[index].is_some() { 4 } else { BORDER_SHARE };
        if border
            .iter()
            .zip(shape)
            .all(|(sides, len)| sides[0].max(sides[1]) <= (len / share).max(1))
        {
            computed[index] = border.clone();
        }
        let mut needed = computed[index].clone();
        let mut readers = &node.args[..];
        if let Some(roll) = &rolls[index] {
            needed.resize(shape.len(), [0, 0]);
            let [before, after] = needed[roll.axis];
            needed[roll.axis] = [
                before.saturating_add_signed(roll.shift),
                after.saturating_add_signed(-roll.shift),
            ];
            readers = std::slice::from_ref(&roll.source);
        }
        for arg in readers {
            let border = &mut wanted[arg.index()];
            border.resize(border.len().max(needed.len()), [0, 0]);
            for (known, sides) in border.iter_mut().zip(&needed) {
                *known = [known[0].max(sides[0]), known[1].max(sides[1])];
            }
        }
    }
    (wanted, computed)
}

/// `value` with a periodic border, copied from its other side.
fn wrap(r: &mut Rewriter, mut value: ValueId, border: &Border) -> ValueId {
    for (axis, &[before, after]) in border.iter().enumerate().filter(|(_, sides)| **sides != [0, 0])
    {
        let shape = Shape::from(r.graph.shape(value));
        let (source, mut view) = r.as_view(value);
        if view.axes.iter().all(|map| map.view_axis() != Some(axis)) {
            view.shape[axis] += before + after;
            value = r.view(source, view);
            continue;
        }
        let [tail, head] = [Span::new(shape[axis] - before, shape[axis]), Span::new(0, after)]
            .map(|span| r.view(value, IndexMap::window(&Region::whole(&shape).with(axis, span))));
        value = r.emit(Op::Concat { axis }, &[tail, value, head]);
    }
    value
}
