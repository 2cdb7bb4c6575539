//! The Fourier transform of one long row, as transforms of the columns and then of the rows of a
//! matrix, which cores and ranks can share.

use std::f64::consts::TAU;

use partita_base::{AxisMap, BinaryFn, DType, Func, IndexMap, UnaryFn};
use partita_ir::{Op, ValueId};

use super::Rewriter;

const SHORTEST: usize = 1 << 18;
/// On fewer cores, the sines and the transposes cost more than sharing saves.
const FEWEST_CORES: usize = 8;
const FEWEST_ROWS: usize = 64;

/// How many rows to make of one of this length, if that pays.
pub(super) fn rows_for(r: &Rewriter, len: usize) -> Option<usize> {
    (len >= SHORTEST && r.cores >= FEWEST_CORES).then_some(())?;
    (FEWEST_ROWS..=len.isqrt()).rfind(|&rows| len.is_multiple_of(rows))
}

pub(super) fn transform_as_matrix(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let &Op::Fft { inverse } = op else { return None };
    let (&[len], dtype) = (r.graph.shape(args[0]), r.graph.dtype(args[0])) else { return None };
    let rows = rows_for(r, len)?;
    let shape = [len / rows, rows];
    let transposed = |r: &mut Rewriter, matrix: ValueId| {
        r.view(matrix, IndexMap::matrix_transpose(r.graph.shape(matrix)))
    };
    let matrix = r.emit(Op::Reshape([rows, len / rows][..].into()), args);
    let columns = transposed(r, matrix);
    let columns = r.emit(op.clone(), &[columns]);

    let [column, frequency] = [0, 1].map(|axis| {
        let indices = r.emit(Op::Iota(shape[axis]), &[]);
        let indices = r.emit(Op::Map(Func::Cast(DType::F64)), &[indices]);
        let axes = smallvec::smallvec![AxisMap::along(axis, 0, 1)];
        r.view(indices, IndexMap { shape: shape[..].into(), axes })
    });
    let turns = r.binary(BinaryFn::Mul, column, frequency);
    let step = r.filled_like(turns, if inverse { TAU } else { -TAU } / len as f64);
    let angle = r.binary(BinaryFn::Mul, turns, step);
    let [re, im] =
        [UnaryFn::Cos, UnaryFn::Sin].map(|it| r.emit(Op::Map(Func::Unary(it)), &[angle]));
    let twiddles = r.binary(BinaryFn::Complex, re, im);
    let twiddles = r.emit(Op::Map(Func::Cast(dtype)), &[twiddles]);

    let turned = r.binary(BinaryFn::Mul, columns, twiddles);
    let turned = transposed(r, turned);
    let spectrum = r.emit(op.clone(), &[turned]);
    let spectrum = transposed(r, spectrum);
    Some(r.emit(Op::Reshape([len][..].into()), &[spectrum]))
}
