//! Draws of a few numbers from NumPy's generators.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, types};
use partita_base::DType;

use super::Emitter;
use super::calls::Args;
use super::value::{Number, Value, Word};
use crate::Type;
use crate::routines::random;

/// More are drawn by NumPy.
const MOST_DRAWS: i64 = 8;

/// The address of a bit generator, and whether it belongs to a `RandomState`.
type Source = (Word, bool);

/// What one draw gives.
#[derive(Clone, Copy)]
enum Law {
    /// A fraction, then scaled by the second and shifted by the first.
    Uniform(Option<[Word; 2]>),
    /// With this scale, as `RandomState` draws it.
    Exponential(Word),
    /// From the first, and up to so much above it.
    Integer([Word; 2]),
}

impl Emitter<'_> {
    pub(super) fn draw(&mut self, source: Source, name: &str, args: Args) -> Option<Value> {
        let (law, size) = match (name, source.1) {
            ("random", _) | ("random_sample", true) => {
                (Law::Uniform(None), args.bind(["size"])?[0])
            }
            ("rand", true) if !args.plain()?.contains(&Value::None) => {
                (Law::Uniform(None), args.bind([""])?[0])
            }
            ("uniform", _) if !args.values.contains(&Value::None) => {
                let [low, high, size] = args.bind(["low", "high", "size"])?;
                let mut double = |value: Option<&Value>, default: f64| match value {
                    Some(value) => Some(self.cast_number(value.number()?, DType::F64)?.re),
                    None => Some(self.float(types::F64, default)),
                };
                let (low, high) = (double(low, 0.0)?, double(high, 1.0)?);
                let width = self.builder.ins().fsub(high, low);
                let checks =
                    [self.is_finite(width), self.compare_float(FloatCC::GreaterThan, width, 0.0)];
                checks.into_iter().for_each(|check| self.guard(check));
                (Law::Uniform(Some([low, width])), size)
            }
            ("randint", true) | ("integers", false) => {
                let [low, high, size] = args.bind(["low", "high", "size"])?;
                let first = self.index(low?)?;
                let [low, high] = match high {
                    Some(high) => [first, self.index(high)?],
                    None => [self.int(0), first],
                };
                (self.integers(low, high), size)
            }
            ("exponential", true) if !args.values.contains(&Value::None) => {
                let [scale, size] = args.bind(["scale", "size"])?;
                let scale = self.cast_number(scale?.number()?, DType::F64)?.re;
                let is_positive = self.compare_float(FloatCC::GreaterThan, scale, 0.0);
                self.guard(is_positive);
                (Law::Exponential(scale), size)
            }
            ("choice", _) => return self.choice(source, args.bind(["a"])?[0]?),
            _ => return None,
        };
        let Some(size) = size else {
            self.before_effect();
            let number = self.next(source, law);
            return Some(
                Number { is_python: source.1 || number.dtype.is_float(), ..number }.into(),
            );
        };
        let count = self.literal_index(size).filter(|count| (1..=MOST_DRAWS).contains(count))?;
        let (dtype, len) =
            (if let Law::Integer(_) = law { DType::I64 } else { DType::F64 }, self.int(count));
        let array = self.new_array(dtype, &[len], false);
        self.before_effect();
        for at in 0..count as usize {
            let number = self.next(source, law);
            self.store(&number.into(), array.data, 8 * at);
        }
        Some(Value::Array(array))
    }

    fn integers(&mut self, low: Word, high: Word) -> Law {
        let [low, high] =
            [low, high].map(|it| self.guard_within(it, (-Type::RANGE_LIMIT, Type::RANGE_LIMIT)));
        self.guard_that(low, IntCC::SignedLessThan, high);
        let (count, one) = (self.sub(high, low), self.int(1));
        Law::Integer([low, self.sub(count, one)])
    }

    fn choice(&mut self, source: Source, population: &Value) -> Option<Value> {
        let population = match population.items() {
            Some(_) => self.array_of_items(population, None)?,
            None => population.clone(),
        };
        let (population, zero) =
            (self.array(&population).filter(|it| it.axes() == 1)?, self.int(0));
        let law = self.integers(zero, population.shape[0]);
        self.before_effect();
        let position = self.next(source, law).re;
        Some(self.row(&population, position))
    }

    fn next(&mut self, (bits, is_legacy): Source, law: Law) -> Number {
        self.note_dependence();
        match law {
            Law::Uniform(scaling) => {
                let mut value =
                    self.call_native(random::fraction as *const (), &[bits], &[types::F64])[0];
                if let Some([low, width]) = scaling {
                    value = self.builder.ins().fmul(width, value);
                    value = self.builder.ins().fadd(low, value);
                }
                Number::numpy(DType::F64, value)
            }
            Law::Exponential(scale) => {
                let value =
                    self.call_native(random::exponential as *const (), &[bits], &[types::F64])[0];
                Number::numpy(DType::F64, self.builder.ins().fmul(scale, value))
            }
            Law::Integer([low, span]) => {
                let function = if is_legacy {
                    random::masked as *const ()
                } else {
                    random::scaled as *const ()
                };
                let above = self.call_native(function, &[bits, span], &[types::I64])[0];
                let above = self.narrowed(above, (0, self.bounds(span).1));
                Number::numpy(DType::I64, self.add(low, above))
            }
        }
    }
}
