//! The running totals of one long row: each part by itself, then the parts' totals, and then each
//! part again, with what came before it.
//!
//! A part's last element is computed just as the next one's start is, so a sum of positive floats
//! never falls.

use partita_base::{
    ArrayType, AxisMap, Func, IndexMap, Kernel, MapOutput, MapProgram, ReduceOp, Reg, Region,
    ScalarOp, Span,
};
use partita_plan::{Owner, Role};

use super::builder::{Body, Builder, array_view};
use super::grid;
use super::long_rows::LongRow;
use super::rounds::{row, single};

/// With fewer parts, the first one's core would idle for much of the last pass.
const FEW_PARTS: usize = 4;

pub(super) fn emit(builder: &mut Builder, long: &LongRow, op: ReduceOp) {
    let (out, label, dtype) = (long.result, &long.label, builder.ty(long.result).dtype);
    let counts = long.pieces.iter().map(|&(piece, length)| piece.len().div_ceil(length));
    let firsts: Vec<_> =
        counts.scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
    let slot = |piece: usize, at: usize| {
        firsts[piece] + (at - long.pieces[piece].0.start) / long.pieces[piece].1
    };
    let all = Span::new(0, slot(firsts.len() - 1, long.len - 1) + 1);
    let [totals, carries] = [(); 2].map(|()| {
        builder.new_array(ArrayType::new(dtype, &[all.end]), Role::Temporary, label.source)
    });
    let owner = |part| Owner { part, parts: long.pieces.len() };
    for (piece, &rounds) in long.pieces.iter().enumerate() {
        let slots = |span: Span| Span::new(slot(piece, span.start), slot(piece, span.end - 1) + 1);
        let defines = |span| {
            vec![(out, Region::from_iter([span])), (totals, Region::from_iter([slots(span)]))]
        };
        builder.push_rounds((label, owner(piece)), rounds, &defines, &|span| {
            let last = vec![row(out, &[], single(span.end - 1)), row(totals, &[], slots(span))];
            vec![
                (Kernel::Scan(op), vec![long.operand(span), row(out, &[], span)]),
                (Kernel::Map(MapProgram::copy(dtype, None)), last),
            ]
        });
    }
    let operands = vec![row(totals, &[], all), row(carries, &[], all)];
    let step = builder.step(Kernel::Scan(op), operands, label.source);
    builder.push(
        Body::once(vec![step]).defining(carries, Region::from_iter([all])),
        label,
        owner(0),
    );

    let apply = ScalarOp::Apply(Func::Binary(op.combine()), smallvec::smallvec![Reg(0), Reg(1)]);
    let combine = Kernel::Map(MapProgram {
        inputs: vec![dtype; 2],
        ops: vec![ScalarOp::Load(0), ScalarOp::Load(1), apply],
        outputs: vec![MapOutput { value: Reg(2), fold: None }],
        ..MapProgram::default()
    });
    for (piece, &(span, length)) in long.pieces.iter().enumerate() {
        let calls = |span: Span| {
            let axes = smallvec::smallvec![AxisMap::fixed(slot(piece, span.start) - 1)];
            let before =
                array_view(carries, IndexMap { shape: smallvec::smallvec![span.len()], axes });
            vec![(combine.clone(), vec![before, row(out, &[], span), row(out, &[], span)])]
        };
        let rest = Span::new(span.start.max(long.pieces[0].1).min(span.end), span.end);
        let rounds = match all.end <= FEW_PARTS && builder.cores == 1 {
            true => grid::parts(rest, length)
                .into_iter()
                .map(|it| (it, length.div_ceil(all.end)))
                .collect(),
            false => vec![(rest, length)],
        };
        for rounds in rounds {
            builder.push_rounds((label, owner(piece)), rounds, &|_| Vec::new(), &calls);
        }
    }
}
