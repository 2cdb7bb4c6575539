//! Rules about products and solves.

use partita_base::{AxisMap, BinaryFn, Failure, Func, IndexMap, ReduceOp, Shape, Triangle};
use partita_ir::{Linalg, Node, Op, ValueId};

use super::Rewriter;

/// With a shorter side, mirroring costs as much as the half of the product that it saves.
const MIN_SYMMETRIC_SIDE: usize = 96;

/// The factor of a Cholesky or QR factorisation is triangular, so it needs no LU.
pub(super) fn solve_with_triangular_factor(
    r: &mut Rewriter,
    op: &Op,
    args: &[ValueId],
) -> Option<ValueId> {
    let Op::Linalg(Linalg::Solve) = op else { return None };
    let (mut factor, mut view) = r.as_view(args[0]);
    // A factor in single precision has been narrowed, and is widened again for the solve.
    while let Node { op: Op::Map(Func::Cast(_)), args, .. } = r.producer(factor) {
        let (source, inner) = r.as_view(args[0]);
        (factor, view) = (source, inner.compose(&view).canonical());
    }
    let (node, shape) = (r.producer(factor), r.graph.shape(factor));
    let is_lower = matches!(node.op, Op::Linalg(Linalg::Cholesky));
    let is_upper = matches!(node.op, Op::Linalg(Linalg::Qr { .. })) && factor != node.result();
    if !is_lower && !is_upper {
        return None;
    }
    let is_transposed = view == IndexMap::matrix_transpose(shape).canonical();
    if !is_transposed && !view.is_identity(shape) {
        return None;
    }
    // A Cholesky factor exists only if its diagonal is positive, but a cast may have lost that.
    if !is_lower || r.as_view(args[0]).0 != factor {
        check_diagonal(r, args[0]);
    }
    let triangle = if is_lower != is_transposed { Triangle::Lower } else { Triangle::Upper };
    Some(r.emit(Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal: false }), args))
}

/// A solve is a factorisation, which solves with the same matrix share, a check, and substitution.
pub(super) fn factorise_then_solve(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Linalg(Linalg::Solve) = op else { return None };
    let lu = r.intern(Op::Linalg(Linalg::Lu), &args[..1]);
    let mut results = r.graph.node(lu).results();
    let (factors, pivots) = (results.next()?, results.next()?);
    check_diagonal(r, factors);
    Some(r.emit(Op::Linalg(Linalg::LuSolve), &[factors, pivots, args[1]]))
}

/// Raises if a triangular factor has a zero on its diagonal.
fn check_diagonal(r: &mut Rewriter, factor: ValueId) {
    let axes: Shape = (0..r.graph.shape(factor).len() - 1).collect();
    let mut diagonal = IndexMap::identity(&r.graph.shape(factor)[..axes.len()]);
    diagonal.axes.push(diagonal.axes[axes.len() - 1]);
    let diagonal = r.view(factor, diagonal);
    let zero = r.filled_like(diagonal, 0.0);
    let is_zero = r.binary(BinaryFn::Eq, diagonal, zero);
    let is_singular = r.emit(Op::Reduce { op: ReduceOp::Or, axes }, &[is_zero]);
    r.intern(Op::Check(Failure::Singular), &[is_singular]);
}

/// Inner and outer products are maps and sums, which fuse with their neighbours.
pub(super) fn product_as_map(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::MatMul = op else { return None };
    let (batch, &[m, k]) = r.graph.shape(args[0]).split_last_chunk()?;
    let (n, at) = (*r.graph.shape(args[1]).last()?, batch.len());
    let shaped = |tail: &[usize]| -> Shape { batch.iter().chain(tail).copied().collect() };
    let result = shaped(&[m, n]);
    if k == 1 {
        let [a, b] = [args[0], args[1]].map(|arg| {
            let map = IndexMap::broadcast(r.graph.shape(arg), &result);
            r.view(arg, map.expect("an outer product's operands broadcast"))
        });
        return Some(r.binary(BinaryFn::Mul, a, b));
    }
    if m != 1 || n != 1 {
        return None;
    }
    let terms = IndexMap::identity(&shaped(&[k]));
    let [a, b] = [0, 1].map(|side| {
        let mut map = terms.clone();
        map.axes.insert(at + side, AxisMap::fixed(0));
        r.view(args[side], map)
    });
    let products = r.binary(BinaryFn::Mul, a, b);
    let sum = r.emit(Op::Reduce { op: ReduceOp::Sum, axes: smallvec::smallvec![at] }, &[products]);
    Some(r.emit(Op::Reshape(result), &[sum]))
}

/// `a @ a.T` is its lower triangle, mirrored. Tiling then computes only that half.
pub(super) fn mirror_symmetric_product(
    r: &mut Rewriter,
    op: &Op,
    args: &[ValueId],
) -> Option<ValueId> {
    let (Op::MatMul, &[side, inner]) = (op, r.graph.shape(*args.first()?)) else { return None };
    let ((left, left_view), (right, right_view)) = (r.as_view(args[0]), r.as_view(args[1]));
    let transposed = left_view.compose(&IndexMap::matrix_transpose(&[side, inner]));
    if side.min(inner) < MIN_SYMMETRIC_SIDE || left != right || transposed != right_view {
        return None;
    }
    let product = r.intern(Op::MatMul, args);
    let lower = r.graph.node(product).result();
    let upper = r.view(lower, IndexMap::matrix_transpose(&[side, side]));
    let indices = r.emit(Op::Iota(side), &[]);
    let [row, column] = [0, 1].map(|axis| {
        let axes = smallvec::smallvec![AxisMap::along(axis, 0, 1)];
        r.view(indices, IndexMap { shape: smallvec::smallvec![side, side], axes })
    });
    let is_lower = r.binary(BinaryFn::Le, column, row);
    Some(r.emit(Op::Map(Func::Select), &[is_lower, lower, upper]))
}
