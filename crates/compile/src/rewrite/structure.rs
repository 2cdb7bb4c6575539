//! Rules about views, reshapes, updates and empty arrays. None touches a value.

use partita_base::{AxisMap, IndexMap, Outline, Shape};
use partita_ir::{Node, Op, ValueId, along_rows};

use super::{Args, Rewriter};

/// Leaves no view of a view, no view that changes nothing, and one spelling for each map.
pub(super) fn compose_views(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let (Op::View(map) | Op::Update(map)) = op else { return None };
    let canonical = map.clone().canonical();
    if let Op::Update(_) = op {
        return (canonical != *map).then(|| r.emit(Op::Update(canonical), args));
    }
    if map.shape.contains(&0) && !map.axes.is_empty() {
        return Some(r.zeros(r.graph.dtype(args[0]), &map.shape));
    }
    if let Node { op: Op::View(inner), args: source, .. } = r.producer(args[0]) {
        return Some(r.view(source[0], inner.compose(map)));
    }
    if canonical.is_identity(r.graph.shape(args[0])) {
        return Some(args[0]);
    }
    (canonical != *map).then(|| r.view(args[0], canonical))
}

/// Removes reductions, products, updates and parts that have no elements.
pub(super) fn drop_empty_work(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let is_empty = |arg: &ValueId| r.graph.shape(*arg).contains(&0);
    if !args.iter().any(is_empty) {
        return None;
    }
    let (shape, dtype) = (r.graph.shape(args[0]), r.graph.dtype(args[0]));
    match op {
        Op::Reduce { op, axes } => {
            let kept: Shape =
                (0..shape.len()).filter(|a| !axes.contains(a)).map(|a| shape[a]).collect();
            Some(r.fill(op.identity(dtype), &kept))
        }
        Op::MatMul => {
            let mut shape = Shape::from(shape);
            *shape.last_mut()? = *r.graph.shape(args[1]).last()?;
            Some(r.zeros(dtype, &shape))
        }
        Op::Update(_) => Some(args[0]),
        Op::Concat { .. } if !args.iter().all(is_empty) => {
            let parts: Args = args.iter().copied().filter(|arg| !is_empty(arg)).collect();
            Some(r.emit(op.clone(), &parts))
        }
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::Map(_)
        | Op::View(_)
        | Op::Reshape(_)
        | Op::Concat { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Scatter { .. }
        | Op::Linalg(_)
        | Op::Check(_)
        | Op::Host(_)
        | Op::Start(_)
        | Op::Wait(_)
        | Op::Control(_) => None,
    }
}

/// A reshape that only adds or drops axes of length 1 is a view, and two in a row are one.
pub(super) fn simplify_reshape(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Reshape(shape) = op else { return None };
    if let Some(constant) = r.constant(args[0]) {
        return Some(r.fill(constant, shape));
    }
    if let Node { op: Op::Reshape(_), args: source, .. } = r.producer(args[0]) {
        return Some(r.emit(op.clone(), &[source[0]]));
    }
    let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
    let axis = |&len: &usize| match len {
        1 => Some(AxisMap::fixed(0)),
        _ => long_axes
            .next()
            .filter(|&axis| shape[axis] == len)
            .map(|axis| AxisMap::along(axis, 0, 1)),
    };
    let axes = r.graph.shape(args[0]).iter().map(axis).collect::<Option<_>>()?;
    Some(r.view(args[0], IndexMap { shape: shape.clone(), axes }))
}

/// `a[...] = b` is `b`, and so is joining `b` with nothing.
pub(super) fn drop_whole_update(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    if let Op::Update(map) = op {
        return map.is_identity(r.graph.shape(args[0])).then(|| args[1]);
    }
    (matches!(op, Op::Concat { .. }) && args.len() == 1).then(|| args[0])
}

/// Reading back exactly what was just written gives the written value.
pub(super) fn forward_written_value(
    r: &mut Rewriter,
    op: &Op,
    args: &[ValueId],
) -> Option<ValueId> {
    let Op::View(read) = op else { return None };
    let Node { op: Op::Update(written), args: operands, .. } = r.producer(args[0]) else {
        return None;
    };
    // A large value would have to be stored twice, and could no longer be fused into its write.
    (written == read && read.elements() <= 64).then(|| operands[1])
}

/// A sparse matrix's windows only save messages, and its kernel is quicker without them.
pub(super) fn close_windows(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Sparse(outline) = op else { return None };
    (r.ranks == 1 && !outline.windows.is_empty()).then_some(())?;
    let closed = Outline { windows: Vec::new(), ..Outline::clone(outline) };
    Some(r.emit(Op::Sparse(closed.into()), &args[..=outline.arrays()]))
}
