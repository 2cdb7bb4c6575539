//! Unrolls reductions over arrays with a short axis, such as x, y and z, so that vectors run along
//! a long axis and the components stay in registers.

use partita_base::{AxisMap, IndexMap, Shape};
use partita_ir::{Op, ValueId};

use super::{Args, Rewriter};

const SHORT_AXIS: usize = 4;

/// On fewer elements, the extra operations cost more than they save.
const MIN_ELEMENTS: usize = 1024;

/// How many maps deep a component is taken before its operands are.
const MAX_DEPTH: usize = 8;

/// Combines the components of a short reduced axis with maps.
pub fn unroll_reduced_axis(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Reduce { op: reduce, axes } = op else { return None };
    let shape = Shape::from(r.graph.shape(args[0]));
    let &axis = axes.last().filter(|&&axis| shape[axis] <= SHORT_AXIS)?;
    // Trailing axes that are all reduced are one long run already.
    if r.graph.ty(args[0]).elements() < MIN_ELEMENTS || axes.len() > 1 {
        return None;
    }
    let mut total = component(r, args[0], axis, 0, MAX_DEPTH);
    for index in 1..shape[axis] {
        let next = component(r, args[0], axis, index, MAX_DEPTH);
        total = r.binary(reduce.combine(), total, next);
    }
    Some(total)
}

/// Reduces each component of a short last axis by itself.
pub fn unroll_kept_axis(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Reduce { axes, .. } = op else { return None };
    let (&len, others) = r.graph.shape(args[0]).split_last()?;
    let last = others.len();
    let pays = (2..=SHORT_AXIS).contains(&len)
        && others.last().is_some_and(|&inner| inner > 4 * SHORT_AXIS)
        && r.graph.ty(args[0]).elements() >= MIN_ELEMENTS
        && matches!(r.producer(args[0]).op, Op::Map(_));
    if !pays || axes.contains(&last) {
        return None;
    }
    let column = |index| {
        let part = component(r, args[0], last, index, MAX_DEPTH);
        let reduced = r.emit(op.clone(), &[part]);
        let mut with_axis = IndexMap::identity(r.graph.shape(reduced));
        with_axis.shape.push(1);
        r.view(reduced, with_axis)
    };
    let columns: Args = (0..len).map(column).collect();
    Some(r.emit(Op::Concat { axis: last - axes.len() }, &columns))
}

/// `value` at one index of `axis`, computed from the same component of its operands.
fn component(r: &mut Rewriter, value: ValueId, axis: usize, index: usize, depth: usize) -> ValueId {
    let node = r.producer(value);
    if let (Op::Map(_), 1..) = (&node.op, depth) {
        let (op, args) = (node.op.clone(), node.args.clone());
        let parts: Args =
            args.iter().map(|&arg| component(r, arg, axis, index, depth - 1)).collect();
        return r.emit(op, &parts);
    }
    let mut shape = Shape::from(r.graph.shape(value));
    shape.remove(axis);
    let mut map = IndexMap::identity(&shape);
    map.axes.insert(axis, AxisMap::fixed(index));
    r.view(value, map)
}
