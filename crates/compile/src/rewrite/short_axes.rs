//! Unrolls reductions over arrays with a short axis, such as x, y and z, so that vectors run along
//! a long axis and the components stay in registers.

use partita_base::{AxisMap, BinaryFn, IndexMap, Shape};
use partita_ir::{Op, ValueId};

use super::{Args, Rewriter};

const SHORT_AXIS: usize = 4;

/// On fewer elements, the extra operations cost more than they save.
const MIN_ELEMENTS: usize = 1024;

/// A matrix product with more multiplications is as fast in its own kernel.
const MAX_PRODUCT_TERMS: usize = 27;

/// How many maps deep a component is taken before its operands are.
const MAX_DEPTH: usize = 8;

/// Combines the components of a short reduced axis with maps.
pub(super) fn unroll_reduced_axis(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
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
pub(super) fn unroll_kept_axis(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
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

/// A long stack of tiny real matrix products is a sum of outer products, taken along the stack.
pub(super) fn unroll_tiny_products(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::MatMul = op else { return None };
    let (batch, &[m, k]) = r.graph.shape(args[0]).split_last_chunk()?;
    let (n, at) = (*r.graph.shape(args[1]).last()?, batch.len());
    let pays = m.max(n).max(k) <= SHORT_AXIS
        && m * n * k <= MAX_PRODUCT_TERMS
        && batch.iter().product::<usize>() >= MIN_ELEMENTS
        && (r.graph.dtype(args[0]).is_float() || r.graph.dtype(args[0]).is_integer());
    if !pays {
        return None;
    }
    let result: Shape = batch.iter().copied().chain([m, n]).collect();
    let mut total = None;
    for index in 0..k {
        let [column, row] = [0, 1].map(|side| {
            let mut map = IndexMap::identity(&result);
            map.axes[at + 1 - side] = AxisMap::fixed(index);
            r.view(args[side], map)
        });
        let term = r.binary(BinaryFn::Mul, column, row);
        total = Some(total.map_or(term, |total| r.binary(BinaryFn::Add, total, term)));
    }
    total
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
