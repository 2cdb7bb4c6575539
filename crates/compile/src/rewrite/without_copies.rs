//! Rules that keep large arrays from being copied, or transposed, only to suit one operation.

use partita_base::{BinaryFn, DType, IndexMap, ReduceOp, Scalar, Shape};
use partita_ir::{Node, Op, ValueId};

use super::lean::LARGE_SHARE;
use super::{Args, Rewriter};

const FEWEST_ELEMENTS: usize = 1 << 15;
const FEWEST_ROWS: usize = 4;

/// `argmax` of a flattened array finds the best row first, which cores share, and then searches it.
pub(super) fn search_rows_first(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let &Op::ArgReduce { max } = op else { return None };
    let Node { op: Op::Reshape(flat), args: source, .. } = r.producer(args[0]) else { return None };
    let (&[len], x) = (&flat[..], source[0]) else { return None };
    let shape = Shape::from(r.graph.shape(x));
    let pays = len >= FEWEST_ELEMENTS && shape[0] >= FEWEST_ROWS && len / shape[0] >= FEWEST_ROWS;
    // No device picks a row, and picking one needs all of them in memory.
    let fits = r.graph.ty(x).bytes() <= r.budget / LARGE_SHARE;
    (pays && fits && !r.has_devices && !r.graph.dtype(x).is_complex()).then_some(())?;
    let extreme = if max { ReduceOp::Max } else { ReduceOp::Min };
    let extremes = r.emit(Op::Reduce { op: extreme, axes: (1..shape.len()).collect() }, &[x]);
    let row = r.emit(op.clone(), &[extremes]);
    let elements = r.emit(Op::Gather, &[x, row]);
    let elements = r.emit(Op::Reshape([len / shape[0]][..].into()), &[elements]);
    let within = r.emit(op.clone(), &[elements]);
    let row_len = r.fill(Scalar::from_int(DType::I64, (len / shape[0]) as i128), &[]);
    let start = r.binary(BinaryFn::Mul, row, row_len);
    Some(r.binary(BinaryFn::Add, start, within))
}

/// Matrices that lie by columns are joined by columns.
pub(super) fn join_as_stored(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let (&Op::Concat { axis }, &[_, _]) = (op, r.graph.shape(*args.first()?)) else { return None };
    let (mut by_columns, mut all) = (0, 0);
    for &part in args {
        let (view, elements) = (r.as_view(part).1, r.graph.ty(part).elements());
        let followed = view.axes.iter().filter_map(|it| it.view_axis());
        by_columns += if followed.eq([1, 0]) { elements } else { 0 };
        all += elements;
    }
    (all >= FEWEST_ELEMENTS && 3 * by_columns > 2 * all).then_some(())?;
    let transposed = |r: &mut Rewriter, matrix: ValueId| {
        r.view(matrix, IndexMap::matrix_transpose(r.graph.shape(matrix)))
    };
    let parts: Args = args.iter().map(|&part| transposed(r, part)).collect();
    let joined = r.emit(Op::Concat { axis: 1 - axis }, &parts);
    Some(transposed(r, joined))
}
