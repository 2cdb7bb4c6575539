//! Sorts one long row on several cores, by plans that do not depend on its values.
//!
//! Cores that share memory sort a run each, and then each merges its own stretch of the result.
//! Many ranks do not fetch each other's runs. Each deals its sorted piece out to all in turn, as cards
//! are dealt, and merges what it is given. Put back in the order of the deal, every element is then
//! within as many rows of its place as there are ranks, so one more merge of nearby rows ends it.

use partita_base::{
    ArrayType, AxisMap, DType, IndexMap, Kernel, MapProgram, ReduceOp, Region, Scalar, Span,
};
use partita_plan::{ArrayId, Operand, Owner, Role};

use super::Tiling;
use super::builder::{Body, Builder, array_box, array_view};
use super::long_rows::LongRow;
use super::rounds::{row, single};

/// Fewer ranks do better to fetch all runs.
const FEWEST_DEALERS: usize = 4;

/// With more, the rows that overlap in the last merge would outnumber a rank's own.
pub(crate) fn most_dealers(ranks: usize, len: usize) -> usize {
    (1..=ranks).take_while(|it| 4 * it.pow(3) <= len).count()
}

pub(super) fn emit(builder: &mut Builder, long: &LongRow, indices: bool, tiling: &Tiling) {
    let dealers = most_dealers(long.pieces.len(), long.len);
    if tiling.is_wide && dealers >= FEWEST_DEALERS {
        Deal::new(builder, long, dealers, indices).emit(builder);
    } else {
        by_runs(builder, long, indices, if tiling.is_wide { 1 } else { long.pieces.len() });
    }
}

fn counter(start: usize) -> Operand {
    Operand::Counter { start: start as i64, advance: 0 }
}

fn temporary(builder: &mut Builder, long: &LongRow, dtype: DType, shape: &[usize]) -> ArrayId {
    builder.new_array(ArrayType::new(dtype, shape), Role::Temporary, long.label.source)
}

fn by_runs(builder: &mut Builder, long: &LongRow, indices: bool, ranks: usize) {
    let (len, run) = (long.len, long.len.div_ceil(ranks * long.cores));
    let shape = [len.div_ceil(run), run];
    let runs = temporary(builder, long, builder.ty(long.result).dtype, &shape);
    let pieces = super::grid::parts(Span::new(0, len), run * long.cores);
    let task = |part| (&long.label, Owner { part, parts: pieces.len() });
    for (rank, &piece) in pieces.iter().enumerate() {
        let rows = |span: Span| Span::new(span.start / run, span.end.div_ceil(run));
        let defines = |span| vec![(runs, Region::whole(&shape).with(0, rows(span)))];
        builder.push_rounds(task(rank), (piece, run), &defines, &|span| {
            let sorted = row(runs, &[span.start / run], Span::new(0, span.len()));
            vec![(Kernel::Sort { indices }, vec![long.operand(span), sorted])]
        });
    }
    for (rank, &piece) in pieces.iter().enumerate() {
        let defines = |span| vec![(long.result, Region::from_iter([span]))];
        builder.push_rounds(task(rank), (piece, run), &defines, &|span| {
            let mut operands = vec![array_box(runs, &Region::whole(&shape)), counter(span.start)];
            operands.extend(indices.then(|| long.operand(Span::new(0, len))));
            operands.push(row(long.result, &[], span));
            vec![(Kernel::Merge { len }, operands)]
        });
    }
}

struct Deal<'l> {
    long: &'l LongRow,
    ranks: usize,
    /// How many elements each core deals to each rank.
    cards: usize,
    /// Floats are sorted as integers, since a merge of nearby rows cannot tell equal ones apart.
    /// To find indices, each value goes as a [pair](Kernel::Pair) with its position.
    dtype: DType,
}

impl<'l> Deal<'l> {
    fn new(builder: &Builder, long: &'l LongRow, ranks: usize, indices: bool) -> Deal<'l> {
        let dtype = match builder.ty(long.result).dtype {
            _ if indices => DType::C128,
            DType::F64 => DType::U64,
            DType::F32 => DType::U32,
            other => other,
        };
        Deal { long, ranks, cards: long.len.div_ceil(ranks * ranks * long.cores), dtype }
    }

    fn owner(&self, part: usize) -> Owner {
        Owner { part, parts: self.ranks }
    }

    /// The part of the row that a rank starts and ends with.
    fn piece(&self, rank: usize) -> Span {
        Span::new(rank * self.long.len / self.ranks, (rank + 1) * self.long.len / self.ranks)
    }

    fn conversion(&self, builder: &Builder) -> Kernel {
        let is_same = self.dtype == builder.ty(self.long.result).dtype;
        if is_same { Kernel::Map(MapProgram::copy(self.dtype, None)) } else { Kernel::Ordinal }
    }

    fn emit(&self, builder: &mut Builder) {
        let (ranks, hand) = (self.ranks, self.cards * self.long.cores);
        let dealt = temporary(builder, self.long, self.dtype, &[ranks, ranks, hand]);
        let merged = temporary(builder, self.long, self.dtype, &[ranks, ranks * hand]);
        (0..ranks).for_each(|rank| self.deal(builder, rank, dealt));
        builder.end_batch();
        (0..ranks).for_each(|rank| self.merge_hands(builder, rank, [dealt, merged]));
        builder.end_batch();
        (0..ranks).for_each(|rank| self.merge_rows(builder, rank, merged));
    }

    /// Makes a piece into `runs` of pairs, with the greatest to fill them up.
    fn sort_pairs(&self, builder: &mut Builder, piece: Span, runs: ArrayId) -> Body {
        let mut body = Body::default();
        let (long, run) = (self.long, self.cards * self.ranks);
        let (label, own) = (&long.label, Span::new(0, piece.len()));
        let order = temporary(builder, long, DType::I64, &[piece.len()]);
        let start_of_run = |span: Span| row(runs, &[span.start / run], Span::new(0, span.len()));
        let fill = Kernel::Map(MapProgram::fill(Scalar::from_int(self.dtype, 0)));
        let unfilled = Span::new(piece.len() / run * run, long.cores * run);
        builder.append_rounds((&mut body, label), (unfilled, run), &|span| {
            vec![(fill.clone(), vec![start_of_run(span)])]
        });
        builder.append_rounds((&mut body, label), (own, run), &|span| {
            let from = Span::new(piece.start + span.start, piece.start + span.end);
            let found = vec![long.operand(from), row(order, &[], span)];
            let paired = [found.clone(), vec![counter(from.start), start_of_run(span)]].concat();
            vec![(Kernel::Sort { indices: true }, found), (Kernel::Pair, paired)]
        });
        body.defining(order, Region::from_iter([own]))
    }

    /// Makes a piece into sorted `runs`, with the greatest value to fill them up.
    fn sort_values(&self, builder: &mut Builder, piece: Span, runs: ArrayId) -> Body {
        let mut body = Body::default();
        let Deal { long, ranks, cards, dtype } = *self;
        let (label, run) = (&long.label, cards * ranks);
        let all = Span::new(0, long.cores * run);
        let (keys, convert) =
            (temporary(builder, long, dtype, &[all.end]), self.conversion(builder));
        builder.append_rounds((&mut body, label), (Span::new(0, piece.len()), run), &|span| {
            let from = Span::new(piece.start + span.start, piece.start + span.end);
            vec![(convert.clone(), vec![long.operand(from), row(keys, &[], span)])]
        });
        let fill = Kernel::Map(MapProgram::fill(ReduceOp::Min.identity(dtype)));
        builder.append_rounds(
            (&mut body, label),
            (Span::new(piece.len(), all.end), run),
            &|span| vec![(fill.clone(), vec![row(keys, &[], span)])],
        );
        builder.append_rounds((&mut body, label), (all, run), &|span| {
            let sorted = row(runs, &[span.start / run], Span::new(0, run));
            vec![(Kernel::Sort { indices: false }, vec![row(keys, &[], span), sorted])]
        });
        body.defining(keys, Region::from_iter([all]))
    }

    /// Sorts a rank's piece, and deals it out.
    fn deal(&self, builder: &mut Builder, rank: usize, dealt: ArrayId) {
        let Deal { long, ranks, cards, dtype } = *self;
        let (label, shape) = (&long.label, [long.cores, cards * ranks]);
        let runs = temporary(builder, long, dtype, &shape);
        let sort = if dtype == DType::C128 { Self::sort_pairs } else { Self::sort_values };
        let body =
            sort(self, builder, self.piece(rank), runs).defining(runs, Region::whole(&shape));
        builder.push(body, label, self.owner(rank));
        let defines =
            |span| vec![(dealt, Region::from_iter([single(rank), Span::new(0, ranks), span]))];
        let rounds = (Span::new(0, cards * long.cores), cards);
        builder.push_rounds((label, self.owner(rank)), rounds, &defines, &|span| {
            let axes =
                [AxisMap::fixed(rank), AxisMap::along(1, 0, 1), AxisMap::along(0, span.start, 1)];
            let hands =
                IndexMap { shape: smallvec::smallvec![span.len(), ranks], axes: axes.into() };
            let all_runs = array_box(runs, &Region::whole(&shape));
            let operands = vec![all_runs, counter(span.start * ranks), array_view(dealt, hands)];
            vec![(Kernel::Merge { len: shape[0] * shape[1] }, operands)]
        });
    }

    fn merge_hands(&self, builder: &mut Builder, rank: usize, [dealt, merged]: [ArrayId; 2]) {
        let (ranks, hand) = (self.ranks, self.cards * self.long.cores);
        let axes = [AxisMap::along(0, 0, 1), AxisMap::fixed(rank), AxisMap::along(1, 0, 1)];
        let hands = array_view(
            dealt,
            IndexMap { shape: smallvec::smallvec![ranks, hand], axes: axes.into() },
        );
        let defines = |span| vec![(merged, Region::from_iter([single(rank), span]))];
        let rounds = (Span::new(0, ranks * hand), ranks * self.cards);
        builder.push_rounds((&self.long.label, self.owner(rank)), rounds, &defines, &|span| {
            let operands = vec![hands.clone(), counter(span.start), row(merged, &[rank], span)];
            vec![(Kernel::Merge { len: ranks * hand }, operands)]
        });
    }

    fn merge_rows(&self, builder: &mut Builder, rank: usize, merged: ArrayId) {
        let (long, ranks, piece) = (self.long, self.ranks, self.piece(rank));
        let rows = Span::new(
            (piece.start / ranks).saturating_sub(ranks),
            piece.end.div_ceil(ranks) + ranks,
        );
        let rows = rows.intersect(Span::new(0, builder.ty(merged).shape[1]));
        let near = array_box(merged, &Region::from_iter([Span::new(0, ranks), rows]));
        let (keys, convert) =
            (temporary(builder, long, self.dtype, &[long.len]), self.conversion(builder));
        let defines = |span| [keys, long.result].map(|it| (it, Region::from_iter([span]))).into();
        let rounds = (piece, piece.len().div_ceil(long.cores));
        builder.push_rounds((&long.label, self.owner(rank)), rounds, &defines, &|span| {
            let operands =
                vec![near.clone(), counter(span.start - rows.start * ranks), row(keys, &[], span)];
            vec![
                (Kernel::Merge { len: ranks * rows.len() }, operands),
                (convert.clone(), vec![row(keys, &[], span), row(long.result, &[], span)]),
            ]
        });
    }
}
