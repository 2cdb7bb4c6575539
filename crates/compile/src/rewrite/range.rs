//! Checks that reordered arithmetic has stayed within the range of floats.
//!
//! A check that fails raises [`Failure::Reordered`], and the call runs again in the written order.

use partita_base::{BinaryFn, DType, Failure, Func, IndexMap, ReduceOp, Scalar, Shape, UnaryFn};
use partita_ir::{Graph, Op, SourceId, ValueId};

/// Adds the checks for one line to a graph.
pub(super) struct Guard<'a> {
    pub graph: &'a mut Graph,
    pub source: SourceId,
}

impl Guard<'_> {
    /// An overflow anywhere on the way to a result leaves an infinity or a NaN in it.
    pub(super) fn against_overflow(&mut self, result: ValueId) {
        let is_finite = self.emit(Op::Map(Func::Unary(UnaryFn::IsFinite)), &[result]);
        let all_are = self.reduce(ReduceOp::And, is_finite);
        let failed = self.emit(Op::Map(Func::Unary(UnaryFn::Not)), &[all_are]);
        self.raise_if(failed);
    }

    /// A tiny element of `sums` may be all that is left of terms that have vanished, unless even
    /// the product of the two `least` factors is normal.
    pub(super) fn against_underflow(&mut self, sums: ValueId, least: [ValueId; 2]) {
        let sizes = self.emit(Op::Map(Func::Unary(UnaryFn::Abs)), &[sums]);
        let least_sum = self.reduce(ReduceOp::Fmin, sizes);
        let least_term = self.binary(BinaryFn::Mul, least[0], least[1]);
        let normal = match self.graph.dtype(sizes) {
            DType::F32 => f32::MIN_POSITIVE.into(),
            _ => f64::MIN_POSITIVE,
        };
        let normal = self.filled_like(least_sum, normal);
        let [sum, term] = [least_sum, least_term].map(|x| self.binary(BinaryFn::Lt, x, normal));
        let failed = self.binary(BinaryFn::And, sum, term);
        self.raise_if(failed);
    }

    /// The least size of an element other than zero, or 1 if that is less.
    pub(super) fn least_size(&mut self, value: ValueId) -> ValueId {
        let sizes = self.emit(Op::Map(Func::Unary(UnaryFn::Abs)), &[value]);
        let [zero, one] = [0.0, 1.0].map(|constant| self.filled_like(sizes, constant));
        let is_zero = self.binary(BinaryFn::Eq, sizes, zero);
        let others = self.emit(Op::Map(Func::Select), &[is_zero, one, sizes]);
        let least = self.reduce(ReduceOp::Min, others);
        let one = self.filled_like(least, 1.0);
        self.binary(BinaryFn::Min, least, one)
    }

    /// At most the least quotient of two elements, as elimination makes them.
    pub(super) fn least_quotient(&mut self, value: ValueId) -> ValueId {
        let sizes = self.emit(Op::Map(Func::Unary(UnaryFn::Abs)), &[value]);
        let (least, most) = (self.least_size(value), self.reduce(ReduceOp::Max, sizes));
        let one = self.filled_like(most, 1.0);
        let most = self.binary(BinaryFn::Max, most, one);
        self.binary(BinaryFn::Div, least, most)
    }

    pub(super) fn emit(&mut self, op: Op, args: &[ValueId]) -> ValueId {
        self.graph.value(op, args, self.source).expect("rules keep types")
    }

    fn binary(&mut self, func: BinaryFn, left: ValueId, right: ValueId) -> ValueId {
        self.emit(Op::Map(Func::Binary(func)), &[left, right])
    }

    fn reduce(&mut self, op: ReduceOp, value: ValueId) -> ValueId {
        let axes = (0..self.graph.shape(value).len()).collect();
        self.emit(Op::Reduce { op, axes }, &[value])
    }

    fn filled_like(&mut self, like: ValueId, value: f64) -> ValueId {
        let scalar = self.emit(Op::Scalar(Scalar::from_f64(self.graph.dtype(like), value)), &[]);
        let shape = Shape::from(self.graph.shape(like));
        self.emit(Op::View(IndexMap { shape, axes: Default::default() }), &[scalar])
    }

    fn raise_if(&mut self, failed: ValueId) {
        let check = Op::Check(Failure::Reordered);
        self.graph.push(check, &[failed], self.source).expect("it is one bool");
    }
}
