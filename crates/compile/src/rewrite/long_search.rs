//! `argmax` and `argmin` of long rows as reductions, which cores and ranks can share and which stream.

use partita_base::{AxisMap, BinaryFn, DType, Func, IndexMap, ReduceOp, Scalar, Shape, UnaryFn};
use partita_ir::{Op, ValueId};

use super::Rewriter;

const SHORTEST: usize = 1 << 18;
/// With fewer cores for each row, the second pass costs more than sharing saves.
const FEWEST_CORES: usize = 8;

pub(super) fn search_by_reductions(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let &Op::ArgReduce { max } = op else { return None };
    let (&len, rows) = r.graph.shape(args[0]).split_last()?;
    let pays = len >= SHORTEST && r.cores / FEWEST_CORES >= rows.iter().product();
    pays.then(|| first_extreme(r, args[0], max))
}

/// `argmax` or `argmin` as two reductions: the extreme, and the least index that holds it or NaN.
pub(super) fn first_extreme(r: &mut Rewriter, rows: ValueId, max: bool) -> ValueId {
    let shape = Shape::from(r.graph.shape(rows));
    let last = shape.len() - 1;
    let reduce = |op| Op::Reduce { op, axes: [last].into_iter().collect() };
    let spread = |axes: std::ops::Range<usize>| IndexMap {
        shape: shape.clone(),
        axes: axes.map(|axis| AxisMap::along(axis, 0, 1)).collect(),
    };
    let extreme = r.emit(reduce(if max { ReduceOp::Max } else { ReduceOp::Min }), &[rows]);
    let extreme = r.view(extreme, spread(0..last));
    let mut is_found = r.emit(Op::Map(Func::Binary(BinaryFn::Eq)), &[rows, extreme]);
    if r.graph.dtype(rows).is_inexact() {
        let is_nan = r.emit(Op::Map(Func::Unary(UnaryFn::IsNan)), &[rows]);
        is_found = r.emit(Op::Map(Func::Binary(BinaryFn::Or)), &[is_found, is_nan]);
    }
    let indices = r.emit(Op::Iota(shape[last]), &[]);
    let indices = r.view(indices, spread(last..last + 1));
    let beyond = r.fill(Scalar::from_int(DType::I64, shape[last] as i128), &shape);
    let found = r.emit(Op::Map(Func::Select), &[is_found, indices, beyond]);
    r.emit(reduce(ReduceOp::Min), &[found])
}
