//! Tuples, slices and ranges, and the steps of a `for`.

use cranelift_codegen::ir::condcodes::IntCC;
use partita_base::DType;

use super::Emitter;
use super::value::{Range, Value, Word, assemble};
use crate::Type;

const WITHIN_RANGE: (i64, i64) = (-Type::RANGE_LIMIT, Type::RANGE_LIMIT);

impl Emitter<'_> {
    pub(super) fn syntax(&mut self, name: &str, args: &[Value]) -> Option<Value> {
        match (name, args) {
            ("tuple" | "items", _) if args.len() <= Type::MOST_ITEMS => {
                let items = args.iter().map(|it| self.forced(it.clone())).collect();
                let value = if name == "tuple" { Value::Tuple(items) } else { Value::List(items) };
                (value.ty().depth() <= Type::MOST_DEPTH).then_some(value)
            }
            ("slice", [_, _, _]) => {
                let is_bound = |it: &Value| {
                    *it == Value::None || it.number().is_some_and(|it| it.dtype.is_integer())
                };
                args.iter().all(is_bound).then(|| Value::Slice(args.into()))
            }
            ("unpack", [sequence, count]) => {
                let count =
                    self.literal_index(count).filter(|&it| it <= Type::MOST_ITEMS as i64)?;
                // The types that this instruction has given are those of whole tuples.
                let sequence = Some(self.forced(sequence.clone()))
                    .filter(|it| !matches!(it, Value::HeldList { .. }))?;
                let (len, expected) = (self.length(&sequence)?, self.int(count));
                self.guard_that(len, IntCC::Equal, expected);
                let items = (0..count).map(|at| {
                    let at = self.int(at);
                    self.item(&sequence, at)
                });
                items.collect::<Option<_>>().map(Value::Tuple)
            }
            (
                "sequence",
                [
                    Value::HeldList { .. }
                    | Value::Text { .. }
                    | Value::Range(_)
                    | Value::Tuple(_)
                    | Value::Array(_)
                    | Value::Lazy(_),
                ],
            ) => Some(self.forced(args[0].clone())),
            ("backwards", [Value::Tuple(items)]) => {
                Some(Value::Tuple(items.iter().rev().cloned().collect()))
            }
            ("backwards", [Value::Range(range)]) => {
                let span = self.mul(range.len, range.step);
                let end = self.add(range.start, span);
                let zero = self.int(0);
                let bounds = [(end, range.step), (range.start, range.step), (zero, range.step)];
                let bounds = bounds.map(|(a, b)| Value::int(self.sub(a, b)));
                self.range(&bounds)
            }
            ("backwards", [array]) => {
                let array = self.array(array)?;
                Some(self.flipped(&array, 1).into())
            }
            ("item", [sequence, position]) => {
                let position = position.number()?.re;
                let item = self.item(sequence, position)?;
                let index = item.number().filter(|_| matches!(sequence, Value::Range(_)));
                self.note_item(sequence, position, index.map(|it| it.re));
                Some(item)
            }
            ("has", [sequence, position]) => {
                let len = self.length(sequence)?;
                Some(Value::bool(self.compare(IntCC::SignedLessThan, position.number()?.re, len)))
            }
            ("next", [position]) => {
                let one = self.int(1);
                Some(Value::int(self.add(position.number()?.re, one)))
            }
            _ => None,
        }
    }

    /// An integer, as Python takes one for an index or a length.
    pub(super) fn index(&mut self, value: &Value) -> Option<Word> {
        let number = value.number().filter(|it| it.dtype.is_integer())?;
        Some(self.fitted(number, DType::I64))
    }

    pub(super) fn literal_index(&mut self, value: &Value) -> Option<i64> {
        self.index(value).and_then(|word| self.integer_literal(word))
    }

    pub(super) fn length(&mut self, sequence: &Value) -> Option<Word> {
        match sequence {
            Value::Tuple(items) | Value::List(items) => Some(self.int(items.len() as i64)),
            Value::Range(Range { len, .. }) | Value::Text { len, .. } => Some(*len),
            Value::HeldList { address, .. } => Some(self.list_length(*address)),
            _ => Some(self.array(sequence)?.shape[0]),
        }
    }

    /// How many steps lead from `start` to `stop`. None is beyond twice the limit of a range.
    pub(super) fn count_steps(&mut self, start: Word, stop: Word, step: Word) -> Word {
        let (zero, one) = (self.int(0), self.int(1));
        let is_forward = self.compare(IntCC::SignedGreaterThan, step, zero);
        let [ahead, behind, back] =
            [(stop, start), (start, stop), (zero, step)].map(|(a, b)| self.sub(a, b));
        let (distance, size) =
            (self.select(is_forward, ahead, behind), self.select(is_forward, step, back));
        let (distance, size) = (self.max(distance, zero), self.max(size, one));
        if self.integer_literal(size) == Some(1) {
            return distance;
        }
        let spare = self.sub(size, one);
        let distance = self.add(distance, spare);
        self.floor_division(distance, size)[0]
    }

    pub(super) fn range(&mut self, args: &[Value]) -> Option<Value> {
        let words = args.iter().map(|it| self.index(it)).collect::<Option<Vec<_>>>()?;
        let words: Vec<_> =
            words.into_iter().map(|it| self.guard_within(it, WITHIN_RANGE)).collect();
        let (zero, one) = (self.int(0), self.int(1));
        let [start, stop, step] = match words[..] {
            [stop] => [zero, stop, one],
            [start, stop] => [start, stop, one],
            [start, stop, step] => [start, stop, step],
            _ => return None,
        };
        self.guard_that(step, IntCC::NotEqual, zero);
        Some(Value::Range(Range { start, stop, step, len: self.count_steps(start, stop, step) }))
    }

    /// The item at a position that is known to be inside.
    pub(super) fn item(&mut self, sequence: &Value, position: Word) -> Option<Value> {
        match sequence {
            Value::Range(range) => {
                let (start, stop, step) =
                    (self.bounds(range.start), self.bounds(range.stop), self.bounds(range.step));
                let low = if step.0 > 0 { start.0 } else { start.0.min(stop.0 + 1) };
                let high = if step.1 < 0 { start.1 } else { start.1.max(stop.1 - 1) };
                let offset = self.mul(position, range.step);
                let item = self.add(range.start, offset);
                Some(Value::int(self.narrowed(item, (low, high))))
            }
            Value::Tuple(items) | Value::List(items) => {
                if let Some(at) = self.integer_literal(position) {
                    return items.get(at as usize).cloned();
                }
                let (first, rest) = items.split_first()?;
                rest.iter().all(|it| it.ty() == first.ty()).then_some(())?;
                let mut words = first.words();
                for (at, item) in (1..).zip(rest) {
                    let is_here = self.compare_with(IntCC::Equal, position, at);
                    let pairs = words.iter_mut().zip(item.words());
                    pairs.for_each(|(word, own)| *word = self.pick(is_here, own, *word));
                }
                Some(assemble(&first.ty(), &mut words.into_iter()))
            }
            Value::Array(array) => Some(self.row(array, position)),
            Value::HeldList { address, .. } => self.list_item(*address, position),
            Value::Text { address, .. } => Some(self.character(*address, position)),
            _ => None,
        }
    }
}
