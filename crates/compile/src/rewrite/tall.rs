//! QR and singular values of a tall matrix, through the QR of blocks of its rows.
//!
//! The blocks fit in cache, and cores and ranks share them. The first rows stay as they are, above the
//! blocks' triangles. Reflections then find the same pivots as in the whole matrix, so the factors have
//! LAPACK's signs.

use partita_base::{IndexMap, Region, Span};
use partita_ir::{Linalg, Op, ValueId};

use super::{Args, Rewriter};

/// A block has about so many elements, and at least so many rows for each column.
const BLOCK_ELEMENTS: usize = 1 << 15;
const LEAST_HEIGHT: usize = 8;
const FEWEST_BLOCKS: usize = 4;

pub(super) fn factorise_blocks(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<Args> {
    let (Op::Linalg(Linalg::Qr { complete: false })
    | Op::Linalg(Linalg::Svd { vectors: false, .. } | Linalg::Svd { full: false, .. })) = op
    else {
        return None;
    };
    let &[rows, columns @ (1..)] = r.graph.shape(args[0]) else { return None };
    let fit = rows.checked_sub(columns)? / (BLOCK_ELEMENTS / columns).max(LEAST_HEIGHT * columns);
    // A count with many factors of two is shared evenly.
    let blocks = fit >> fit.checked_ilog2()?.saturating_sub(2) << fit.ilog2().saturating_sub(2);
    (blocks >= FEWEST_BLOCKS).then_some(())?;
    let height = (rows - columns) / blocks;
    let head = rows - blocks * height;
    let parted = |r: &mut Rewriter, matrix: ValueId, height: usize| {
        let mut part = |start, end| {
            r.view(
                matrix,
                IndexMap::window(&Region::from_iter([
                    Span::new(start, end),
                    Span::new(0, columns),
                ])),
            )
        };
        let (first, rest) = (part(0, head), part(head, head + blocks * height));
        (first, r.emit(Op::Reshape([blocks, height, columns][..].into()), &[rest]))
    };
    let joined = |r: &mut Rewriter, first: ValueId, stack: ValueId, height: usize| {
        let rest = r.emit(Op::Reshape([blocks * height, columns][..].into()), &[stack]);
        r.emit(Op::Concat { axis: 0 }, &[first, rest])
    };
    let (first, stack) = parted(r, args[0], height);
    let own = r.emit_all(Op::Linalg(Linalg::Qr { complete: false }), &[stack]);
    let shorter = joined(r, first, own[1], columns);
    let mut results = r.emit_all(op.clone(), &[shorter]);
    let tall = usize::from(matches!(op, Op::Linalg(Linalg::Svd { .. })));
    if let Some(factor) = results.get_mut(tall) {
        let (first, stack) = parted(r, *factor, columns);
        let rest = r.emit(Op::MatMul, &[own[0], stack]);
        *factor = joined(r, first, rest, height);
    }
    Some(results)
}
