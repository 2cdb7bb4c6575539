//! Gathers and scatters as sorts and scans, whose messages do not depend on the indices.
//!
//! The table's positions and the indices are sorted together. That gives a *run* for each element of the
//! table: the element as its *head*, and then all that refer to it, in their order. Values travel in the low
//! bits of the words that are sorted, in as many *slices* as they need.

use partita_base::{
    ArrayType, AxisMap, BinaryFn, DType, Func, IndexMap, ReduceOp, Scalar, Shape, UnaryFn,
};
use partita_ir::{Op, ValueId};

use super::Rewriter;

const WORD: DType = DType::U64;

/// `args` are those of an [`Op::Gather`], with a table and a result that are not empty.
pub(super) fn gather(r: &mut Rewriter, args: &[ValueId]) -> ValueId {
    let (table, indices) = (args[0], &args[1..]);
    let shape = [r.graph.shape(indices[0]), &r.graph.shape(table)[indices.len()..]].concat();
    let (dtype, runs) = (r.graph.dtype(table), Runs::new(r, table, indices));
    let width = free_bits(runs.heads.max(runs.followers));
    let is_follower = r.unary(UnaryFn::Not, runs.is_head);
    let home = r.with(BinaryFn::Sub, runs.origins, runs.heads as u64);
    let table = r.flat(table);
    let slices = slices(r, table, width).into_iter().map(|slice| {
        let after_head = r.fill(Scalar::from_int(WORD, -1), &[runs.followers]);
        let loads = r.emit(Op::Concat { axis: 0 }, &[slice, after_head]);
        let words = packed(r, runs.keys, loads, width);
        let sorted = r.emit(Op::Sort { indices: false }, &[words]);
        let heads = r.or_else(runs.is_head, sorted, Scalar::from_int(WORD, 0));
        let found = r.emit(Op::Scan(ReduceOp::Max), &[heads]);
        deliver(r, found, (home, Some(is_follower)), runs.followers, width)
    });
    let slices = slices.collect::<Vec<_>>();
    let picked = joined(r, &slices, dtype, width);
    r.emit(Op::Reshape(shape[..].into()), &[picked])
}

/// `args` are those of an [`Op::Scatter`], with a table and values that are not empty.
pub(super) fn scatter(r: &mut Rewriter, fold: Option<ReduceOp>, args: &[ValueId]) -> ValueId {
    let shape = Shape::from(r.graph.shape(args[0]));
    let runs = Runs::new(r, args[0], &args[2..]);
    let len = runs.heads + runs.followers;
    let mut values = match (r.constant(args[0]), r.constant(args[1])) {
        (Some(head), Some(follower)) => {
            let heads = r.fill(head, &[len]);
            r.or_else(runs.is_head, heads, follower)
        }
        _ => {
            let both = [r.flat(args[0]), r.flat(args[1])];
            let both = r.emit(Op::Concat { axis: 0 }, &both);
            let places = r.emit(Op::Sort { indices: true }, &[runs.origins]);
            let places = r.cast(places, WORD);
            deliver_whole(r, both, (places, None), len)
        }
    };
    let heads = r.cast(runs.is_head, WORD);
    let mut numbers = r.emit(Op::Scan(ReduceOp::Sum), &[heads]);
    let is_total;
    if let Some(fold) = fold {
        let heads = r.or_else(runs.is_head, numbers, Scalar::from_int(WORD, 0));
        [values, numbers, is_total] = fold_runs(r, fold, values, heads);
    } else {
        let ends = [r.every(runs.is_head, 1, 1, len - 1), r.fill(Scalar::from_bool(true), &[1])];
        is_total = r.emit(Op::Concat { axis: 0 }, &ends);
    }
    let home = r.with(BinaryFn::Sub, numbers, 1);
    let table = deliver_whole(r, values, (home, Some(is_total)), runs.heads);
    r.emit(Op::Reshape(shape), &[table])
}

struct Runs {
    heads: usize,
    followers: usize,
    /// Before sorting: the table's positions, and then those that the indices name.
    keys: ValueId,
    /// After sorting: where each key was.
    origins: ValueId,
    is_head: ValueId,
}

impl Runs {
    fn new(r: &mut Rewriter, table: ValueId, indices: &[ValueId]) -> Runs {
        let shape = Shape::from(r.graph.shape(table));
        let (heads, named) = (shape.iter().product(), positions(r, &shape, indices));
        let own = r.emit(Op::Iota(heads), &[]);
        let keys = [r.cast(own, WORD), r.cast(named, WORD)];
        let keys = r.emit(Op::Concat { axis: 0 }, &keys);
        let origins = r.emit(Op::Sort { indices: true }, &[keys]);
        let origins = r.cast(origins, WORD);
        let is_head = r.with(BinaryFn::Lt, origins, heads as u64);
        Runs { heads, followers: r.graph.shape(named)[0], keys, origins, is_head }
    }
}

/// Where each element that `indices` pick lies in a flat table. One that is outside raises.
fn positions(r: &mut Rewriter, shape: &[usize], indices: &[ValueId]) -> ValueId {
    let rest: usize = shape[indices.len()..].iter().product();
    let mut starts = None;
    for (axis, &index) in indices.iter().enumerate() {
        let (index, len) = (r.flat(index), shape[axis]);
        check_bounds(r, index, len);
        let (is_negative, wrapped) =
            (r.with(BinaryFn::Lt, index, 0), r.with(BinaryFn::Add, index, len as u64));
        let index = r.emit(Op::Map(Func::Select), &[is_negative, wrapped, index]);
        let stride: usize = shape[axis + 1..].iter().product();
        let offset = r.with(BinaryFn::Mul, index, stride as u64);
        starts = Some(starts.map_or(offset, |sum| r.binary(BinaryFn::Add, sum, offset)));
    }
    let starts = starts.expect("there is an index");
    if rest == 1 {
        return starts;
    }
    let (shape, within) = ([r.graph.shape(starts)[0], rest], r.emit(Op::Iota(rest), &[]));
    let along =
        |axis| IndexMap { shape: shape[..].into(), axes: [AxisMap::along(axis, 0, 1)][..].into() };
    let (starts, within) = (r.view(starts, along(0)), r.view(within, along(1)));
    let positions = r.binary(BinaryFn::Add, starts, within);
    r.flat(positions)
}

/// Looks the extremes up in a table that takes no memory, which gives the usual error.
fn check_bounds(r: &mut Rewriter, index: ValueId, len: usize) {
    let byte = r.emit(Op::Constant { ty: ArrayType::new(DType::U8, &[1]), bytes: [0].into() }, &[]);
    let all = IndexMap { shape: [len][..].into(), axes: [AxisMap::fixed(0)][..].into() };
    let table = r.view(byte, all);
    for op in [ReduceOp::Min, ReduceOp::Max] {
        let extreme = r.emit(Op::Reduce { op, axes: [0][..].into() }, &[index]);
        r.emit(Op::Gather, &[table, extreme]);
    }
}

/// How many bits of a word are left beside a position in so many elements.
fn free_bits(len: usize) -> u64 {
    (len as u64 - 1).max(1).leading_zeros().into()
}

fn packed(r: &mut Rewriter, keys: ValueId, loads: ValueId, width: u64) -> ValueId {
    let high = r.with(BinaryFn::Shl, keys, width);
    let low = r.with(BinaryFn::And, loads, (1 << width) - 1);
    r.binary(BinaryFn::Or, high, low)
}

/// Where each element goes, and which of them go at all.
type Homes = (ValueId, Option<ValueId>);

/// Takes the low bits of `slice` to their homes, which must be `0..len`, each once.
fn deliver(r: &mut Rewriter, slice: ValueId, homes: Homes, len: usize, width: u64) -> ValueId {
    let mut words = packed(r, homes.0, slice, width);
    if let Some(goes) = homes.1 {
        words = r.or_else(goes, words, Scalar::from_int(WORD, -1));
    }
    let sorted = r.emit(Op::Sort { indices: false }, &[words]);
    let arrived = r.every(sorted, 0, 1, len);
    r.with(BinaryFn::And, arrived, (1 << width) - 1)
}

fn deliver_whole(r: &mut Rewriter, values: ValueId, homes: Homes, len: usize) -> ValueId {
    let (width, dtype) = (free_bits(len), r.graph.dtype(values));
    let slices = slices(r, values, width).into_iter();
    let slices: Vec<_> = slices.map(|slice| deliver(r, slice, homes, len, width)).collect();
    joined(r, &slices, dtype, width)
}

/// Words whose lowest `width` bits together are those of `values`.
fn slices(r: &mut Rewriter, values: ValueId, width: u64) -> Vec<ValueId> {
    let dtype = r.graph.dtype(values);
    if dtype.is_complex() {
        let parts = [UnaryFn::Real, UnaryFn::Imag].map(|part| r.unary(part, values));
        return parts.into_iter().flat_map(|part| slices(r, part, width)).collect();
    }
    let bits = if dtype.is_float() { r.unary(UnaryFn::Bits, values) } else { values };
    let (word, shifts) = (r.cast(bits, WORD), (0..8 * dtype.size() as u64).step_by(width as usize));
    shifts.map(|shift| r.with(BinaryFn::Shr, word, shift)).collect()
}

/// Undoes [`slices`], once their other bits are cleared.
fn joined(r: &mut Rewriter, slices: &[ValueId], dtype: DType, width: u64) -> ValueId {
    if dtype.is_complex() {
        let (real, imaginary) = slices.split_at(slices.len() / 2);
        let [real, imaginary] = [real, imaginary].map(|it| joined(r, it, dtype.real(), width));
        return r.binary(BinaryFn::Complex, real, imaginary);
    }
    let mut word = slices[0];
    for (&slice, place) in slices[1..].iter().zip(1..) {
        let shifted = r.with(BinaryFn::Shl, slice, place * width);
        word = r.binary(BinaryFn::Or, word, shifted);
    }
    match UnaryFn::Bits.result(dtype).filter(|_| dtype.is_float()) {
        Some(unsigned) => {
            let bits = r.cast(word, unsigned);
            r.unary(UnaryFn::Bits, bits)
        }
        None => r.cast(word, dtype),
    }
}

/// Gives totals, the numbers of their runs, and which of these are meant: one for each run.
/// `heads` has a run's number, from 1 on, at its head, and 0 elsewhere.
///
/// Stretches are joined in pairs until one is left. Each has the total before its first head, the total
/// from its last head on, and that head's number. Two with heads end one run between them.
fn fold_runs(r: &mut Rewriter, fold: ReduceOp, values: ValueId, heads: ValueId) -> [ValueId; 3] {
    let (dtype, none) = (r.graph.dtype(values), Scalar::from_int(WORD, 0));
    let mut nothing = fold.identity(dtype);
    if fold == ReduceOp::Sum && dtype.is_inexact() {
        // Adding 0 would change -0.
        nothing = Func::Unary(UnaryFn::Neg).apply(&[nothing]);
    }
    let [has_head, has_none] = [BinaryFn::Ne, BinaryFn::Eq].map(|it| r.with(it, heads, 0));
    let [opening, closing] = [has_none, has_head].map(|it| r.or_else(it, values, nothing));
    let (mut stretches, mut ended) = ([opening, closing, heads], Vec::new());
    while let len @ 2.. = r.graph.shape(stretches[0])[0] {
        let halves = |(all, empty)| {
            let mut second = r.every(all, 1, 2, len / 2);
            if len % 2 == 1 {
                let padding = r.fill(empty, &[1]);
                second = r.emit(Op::Concat { axis: 0 }, &[second, padding]);
            }
            [r.every(all, 0, 2, len.div_ceil(2)), second]
        };
        let [opening, closing, heads] = stretches;
        let [opening, closing, heads] =
            [(opening, nothing), (closing, nothing), (heads, none)].map(halves);
        let has_head = heads.map(|it| r.with(BinaryFn::Ne, it, 0));
        let between = r.binary(fold.combine(), closing[0], opening[1]);
        ended.push([between, heads[0], r.binary(BinaryFn::And, has_head[0], has_head[1])]);
        let is_open = r.unary(UnaryFn::Not, has_head[0]);
        // Terms of different runs never meet, since that might overflow.
        let more = r.or_else(is_open, opening[1], nothing);
        stretches = [
            r.binary(fold.combine(), opening[0], more),
            r.emit(Op::Map(Func::Select), &[has_head[1], closing[1], between]),
            r.binary(BinaryFn::Max, heads[0], heads[1]),
        ];
    }
    ended.push([stretches[1], stretches[2], r.fill(Scalar::from_bool(true), &[1])]);
    std::array::from_fn(|part| {
        r.emit(Op::Concat { axis: 0 }, &ended.iter().map(|it| it[part]).collect::<Vec<_>>())
    })
}

impl Rewriter {
    fn unary(&mut self, func: UnaryFn, a: ValueId) -> ValueId {
        self.emit(Op::Map(Func::Unary(func)), &[a])
    }

    fn with(&mut self, func: BinaryFn, a: ValueId, number: u64) -> ValueId {
        let ArrayType { dtype, shape } = self.graph.ty(a).clone();
        let b = self.fill(Scalar::from_int(dtype, number.into()), &shape);
        self.binary(func, a, b)
    }

    fn cast(&mut self, a: ValueId, dtype: DType) -> ValueId {
        if self.graph.dtype(a) == dtype { a } else { self.emit(Op::Map(Func::Cast(dtype)), &[a]) }
    }

    fn or_else(&mut self, condition: ValueId, a: ValueId, otherwise: Scalar) -> ValueId {
        let otherwise = self.fill(otherwise, &Shape::from(self.graph.shape(a)));
        self.emit(Op::Map(Func::Select), &[condition, a, otherwise])
    }

    fn flat(&mut self, a: ValueId) -> ValueId {
        self.emit(Op::Reshape([self.graph.ty(a).elements()][..].into()), &[a])
    }

    /// `len` elements of a vector, from `start` on.
    fn every(&mut self, a: ValueId, start: usize, step: isize, len: usize) -> ValueId {
        let axes = [AxisMap::along(0, start, step)][..].into();
        self.view(a, IndexMap { shape: [len][..].into(), axes })
    }
}
