//! The graph's scalar functions on single numbers of one dtype, with no check but where noted.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, types};
use partita_base::{BinaryFn, DType, Func, Kind, Scalar, UnaryFn};

use super::Emitter;
use super::integers::Arithmetic;
use super::value::{Number, Part, Value, Word, range_of};
use crate::routines::scalars;
use crate::{NumberType, Type};

pub(super) fn arithmetic_of(func: BinaryFn) -> Option<Arithmetic> {
    match func {
        BinaryFn::Add => Some(Arithmetic::Add),
        BinaryFn::Sub => Some(Arithmetic::Sub),
        BinaryFn::Mul => Some(Arithmetic::Mul),
        _ => None,
    }
}

impl Emitter<'_> {
    fn type_of(&self, word: Word) -> ir::Type {
        self.builder.func.dfg.value_type(word)
    }

    pub(super) fn float(&mut self, ty: ir::Type, value: f64) -> Word {
        let word = match ty {
            types::F32 => self.builder.ins().f32const(value as f32),
            _ => self.builder.ins().f64const(value),
        };
        self.float_literals.insert(word, value);
        word
    }

    pub(super) fn literal(&mut self, value: Scalar) -> Number {
        let (dtype, complex) = (value.dtype(), value.to_complex());
        let ty = Part::Real(dtype.real()).machine_type();
        let re = match dtype.kind() {
            Kind::Bool => self.truth(value.is_true()),
            Kind::Signed | Kind::Unsigned => self.int(value.to_int() as i64),
            Kind::Float | Kind::Complex => self.float(ty, complex.re),
        };
        Number {
            im: dtype.is_complex().then(|| self.float(ty, complex.im)),
            ..Number::numpy(dtype, re)
        }
    }

    /// The value of a real number that is known while compiling.
    pub(super) fn real_literal(&self, number: Number) -> Option<f64> {
        match number.dtype.kind() {
            Kind::Signed => self.integer_literal(number.re).map(|value| value as f64),
            Kind::Float => self.float_literals.get(&number.re).copied(),
            Kind::Bool | Kind::Unsigned | Kind::Complex => None,
        }
    }

    pub(super) fn compare_float(&mut self, how: FloatCC, word: Word, with: f64) -> Word {
        let with = self.float(self.type_of(word), with);
        self.builder.ins().fcmp(how, word, with)
    }

    pub(super) fn is_finite(&mut self, word: Word) -> Word {
        let size = self.builder.ins().fabs(word);
        self.compare_float(FloatCC::LessThan, size, f64::INFINITY)
    }

    pub(super) fn is_true(&mut self, number: Number) -> Word {
        match (number.dtype.kind(), number.im) {
            (Kind::Bool, _) => number.re,
            (Kind::Signed | Kind::Unsigned, _) => self.compare_with(IntCC::NotEqual, number.re, 0),
            (_, None) => match self.real_literal(number) {
                Some(value) => self.truth(value != 0.0),
                None => self.compare_float(FloatCC::NotEqual, number.re, 0.0),
            },
            (_, Some(im)) => {
                let [re, im] =
                    [number.re, im].map(|it| self.compare_float(FloatCC::NotEqual, it, 0.0));
                self.builder.ins().bor(re, im)
            }
        }
    }

    /// Wraps a word to an integer type.
    pub(super) fn wrapped(&mut self, word: Word, dtype: DType) -> Word {
        let (known, range) = (self.bounds(word), range_of(dtype));
        if range.0 <= known.0 && known.1 <= range.1 {
            return word;
        }
        let ty = ir::Type::int_with_byte_size(dtype.size() as u16).expect("it has 1 to 4 bytes");
        let narrow = self.builder.ins().ireduce(ty, word);
        let wide = match dtype.kind() {
            Kind::Signed => self.builder.ins().sextend(types::I64, narrow),
            _ => self.builder.ins().uextend(types::I64, narrow),
        };
        self.note_part(wide, Part::Real(dtype))
    }

    fn resized(&mut self, word: Word, ty: ir::Type) -> Word {
        match (self.type_of(word), ty) {
            (types::F32, types::F64) => self.builder.ins().fpromote(ty, word),
            (types::F64, types::F32) => self.builder.ins().fdemote(ty, word),
            _ => word,
        }
    }

    /// As `astype`. A float must fit an integer type, and no imaginary part is dropped.
    pub(super) fn cast_number(&mut self, number: Number, dtype: DType) -> Option<Number> {
        let ty = Part::Real(dtype.real()).machine_type();
        let re = match (number.dtype.kind(), dtype.kind()) {
            _ if number.dtype == dtype => return Some(number.as_numpy()),
            (_, Kind::Bool) => self.is_true(number),
            (Kind::Complex, Kind::Signed | Kind::Unsigned | Kind::Float) => return None,
            (Kind::Bool, _) => {
                let whole = match self.integer_literal(number.re) {
                    Some(value) => self.int(value),
                    None => self.builder.ins().uextend(types::I64, number.re),
                };
                self.note_part(whole, Part::Within(0, 1));
                return self.cast_number(Number::numpy(DType::I64, whole), dtype);
            }
            (Kind::Signed | Kind::Unsigned, Kind::Signed | Kind::Unsigned) => {
                self.wrapped(number.re, dtype)
            }
            (Kind::Signed | Kind::Unsigned, _) => match self.real_literal(number) {
                Some(value) if value.abs() < 1e15 => self.float(ty, value),
                _ if number.dtype == DType::U64 => self.builder.ins().fcvt_from_uint(ty, number.re),
                _ => self.builder.ins().fcvt_from_sint(ty, number.re),
            },
            (Kind::Float, Kind::Signed | Kind::Unsigned) => {
                let size = self.builder.ins().fabs(number.re);
                let fits = self.compare_float(FloatCC::LessThan, size, 9e18);
                self.guard(fits);
                let whole = self.builder.ins().fcvt_to_sint_sat(types::I64, number.re);
                self.fitted(Number::numpy(DType::I64, whole), dtype)
            }
            (Kind::Float | Kind::Complex, _) => self.resized(number.re, ty),
        };
        let im = dtype.is_complex().then(|| match number.im {
            Some(im) => self.resized(im, ty),
            None => self.float(ty, 0.0),
        });
        let result = Number { im, ..Number::numpy(dtype, re) };
        let is_small = self.real_literal(number).is_some_and(|it| it.abs() < 1e38);
        if number.dtype.real() == DType::F64 && dtype.real() == DType::F32 && !is_small {
            number.parts().zip(result.parts()).for_each(|(old, new)| self.note_float(new, &[old]));
        }
        Some(result)
    }

    /// The word of an integer, once its value is known to fit another integer type.
    pub(super) fn fitted(&mut self, number: Number, dtype: DType) -> Word {
        let (low, high) = range_of(dtype);
        let has_other_sign = (number.dtype == DType::U64) != (dtype == DType::U64);
        self.guard_within(number.re, (if has_other_sign { low.max(0) } else { low }, high))
    }

    /// As a number is stored in an array: an integer must fit, and does not wrap.
    pub(super) fn convert(&mut self, number: Number, dtype: DType) -> Option<Number> {
        match number.dtype.is_integer() {
            true if dtype.is_integer() => Some(Number::numpy(dtype, self.fitted(number, dtype))),
            true if number.is_python && dtype.real() == DType::F32 => {
                let double = self.cast_number(number, DType::F64)?;
                self.cast_number(double, dtype)
            }
            _ => self.cast_number(number, dtype),
        }
    }

    /// One of two words, with no branch, since comparisons of data are hard to predict.
    pub(super) fn pick(&mut self, condition: Word, yes: Word, no: Word) -> Word {
        let ty = self.type_of(yes);
        if ty.is_int() {
            return self.select(condition, yes, no);
        }
        let [yes, no] =
            [yes, no].map(|it| self.builder.ins().bitcast(ty.as_int(), MemFlagsData::new(), it));
        let bits = self.builder.ins().select(condition, yes, no);
        self.builder.ins().bitcast(ty, MemFlagsData::new(), bits)
    }

    pub(super) fn pick_number(&mut self, condition: Word, yes: Number, no: Number) -> Number {
        let im = yes.im.zip(no.im).map(|(yes, no)| self.pick(condition, yes, no));
        Number { re: self.pick(condition, yes.re, no.re), im, ..yes }
    }

    /// The function, which is defined on these types. An integer divisor is checked.
    pub(super) fn apply(&mut self, func: Func, args: &[Number]) -> Option<Number> {
        let dtype = func.result(&args.iter().map(|it| it.dtype).collect::<Vec<_>>())?;
        let simple = match (func, args) {
            (Func::Cast(dtype), &[x]) => return self.cast_number(x, dtype),
            (Func::Select, &[test, yes, no]) => {
                return Some(self.pick_number(test.re, yes, no).as_numpy());
            }
            (_, [x, ..]) if x.dtype.is_complex() => match self.on_complex(func, args) {
                Some((re, im)) => return Some(Number { im, ..Number::numpy(dtype, re) }),
                None => None,
            },
            (_, [x, ..]) if x.dtype.is_float() => self.on_floats(func, args),
            (Func::Unary(func), &[x]) => self.on_integer(func, x),
            (Func::Binary(func), &[a, b]) => self.on_integers(func, a, b),
            _ => None,
        };
        match simple {
            Some(word) => Some(Number::numpy(dtype, word)),
            None => self.evaluate(func, args, dtype),
        }
    }

    fn evaluate(&mut self, func: Func, args: &[Number], dtype: DType) -> Option<Number> {
        let code = self.int(scalars::code_of(func, args[0].dtype)?);
        let buffer = self.buffer(4);
        args.iter()
            .enumerate()
            .for_each(|(at, &arg)| self.store(&Value::Number(arg), buffer, 16 * at));
        self.call_native(scalars::evaluate as *const (), &[code, buffer], &[]);
        self.load(&Type::Number(NumberType { dtype, is_python: false }), buffer, 0).number()
    }

    fn on_integer(&mut self, func: UnaryFn, x: Number) -> Option<Word> {
        let word = match func {
            UnaryFn::Not if x.dtype == DType::Bool => return Some(self.not(x.re)),
            UnaryFn::Not => self.builder.ins().bnot(x.re),
            UnaryFn::Neg => self.builder.ins().ineg(x.re),
            UnaryFn::Abs if x.dtype.kind() == Kind::Unsigned => x.re,
            UnaryFn::Abs => self.builder.ins().iabs(x.re),
            _ => return None,
        };
        Some(self.wrapped(word, x.dtype))
    }

    fn on_integers(&mut self, func: BinaryFn, a: Number, b: Number) -> Option<Word> {
        use BinaryFn::*;
        let (dtype, (a, b)) = (a.dtype, (a.re, b.re));
        let order = |how: IntCC| if dtype == DType::U64 { how.unsigned() } else { how };
        let word = match func {
            Eq => return Some(self.compare(IntCC::Equal, a, b)),
            Ne => return Some(self.compare(IntCC::NotEqual, a, b)),
            Lt => return Some(self.compare(order(IntCC::SignedLessThan), a, b)),
            Le => return Some(self.compare(order(IntCC::SignedLessThanOrEqual), a, b)),
            Min | Fmin | Max | Fmax => {
                let is_less = self.compare(order(IntCC::SignedLessThan), a, b);
                let (yes, no) = if matches!(func, Min | Fmin) { (a, b) } else { (b, a) };
                return Some(self.select(is_less, yes, no));
            }
            Add if dtype == DType::Bool => return Some(self.builder.ins().bor(a, b)),
            Mul if dtype == DType::Bool => return Some(self.builder.ins().band(a, b)),
            And | Or | Xor => return Some(self.bitwise(func, a, b, dtype)),
            Add | Sub | Mul => self.wrapping(arithmetic_of(func)?, a, b),
            FloorDiv | Mod | Fmod => {
                let [a, b] = self.divisible(a, b, dtype);
                match func {
                    Fmod => return None,
                    _ => self.floor_division(a, b)[usize::from(func == Mod)],
                }
            }
            Shl | Shr => {
                let is_short = self.compare_with(IntCC::UnsignedLessThan, b, 64);
                let (shifted, beyond) = match (func, dtype.kind()) {
                    (Shl, _) => (self.builder.ins().ishl(a, b), self.int(0)),
                    (_, Kind::Unsigned) => (self.builder.ins().ushr(a, b), self.int(0)),
                    _ => (self.builder.ins().sshr(a, b), self.builder.ins().sshr_imm_u(a, 63)),
                };
                self.select(is_short, shifted, beyond)
            }
            _ => return None,
        };
        Some(self.wrapped(word, dtype))
    }

    fn bitwise(&mut self, func: BinaryFn, a: Word, b: Word, dtype: DType) -> Word {
        let word = match func {
            BinaryFn::And => self.builder.ins().band(a, b),
            BinaryFn::Or => self.builder.ins().bor(a, b),
            _ => self.builder.ins().bxor(a, b),
        };
        for (low, high) in [self.bounds(a), self.bounds(b)] {
            if func == BinaryFn::And && low >= 0 && high > 0 {
                self.note_part(word, Part::Within(0, high));
            }
        }
        self.note_part(word, Part::Real(dtype))
    }

    /// The operands, once the divisor is known not to be zero, and the quotient to fit.
    fn divisible(&mut self, a: Word, b: Word, dtype: DType) -> [Word; 2] {
        let is_nonzero = self.compare_with(IntCC::NotEqual, b, 0);
        self.guard(is_nonzero);
        if dtype == DType::U64 {
            return [a, b].map(|it| self.guard_within(it, (0, i64::MAX)));
        }
        let (low, high) = self.bounds(b);
        if low <= -1 && high >= -1 && dtype.kind() == Kind::Signed {
            let is_above_least = self.compare_with(IntCC::NotEqual, a, range_of(dtype).0);
            self.guard(is_above_least);
        }
        [a, b]
    }

    fn on_floats(&mut self, func: Func, args: &[Number]) -> Option<Word> {
        use {BinaryFn as B, UnaryFn as U};
        let (a, b) = (args[0].re, args[args.len() - 1].re);
        let ins = self.builder.ins();
        Some(match func {
            Func::Unary(U::Neg) => ins.fneg(a),
            Func::Unary(U::Abs) => ins.fabs(a),
            Func::Unary(U::Sqrt) => ins.sqrt(a),
            Func::Unary(U::Floor) => ins.floor(a),
            Func::Unary(U::Ceil) => ins.ceil(a),
            Func::Unary(U::Trunc) => ins.trunc(a),
            Func::Unary(U::Rint) => ins.nearest(a),
            Func::Unary(U::IsNan) => ins.fcmp(FloatCC::Unordered, a, a),
            Func::Unary(U::IsFinite) => self.is_finite(a),
            Func::Binary(B::Add) => ins.fadd(a, b),
            Func::Binary(B::Sub) => ins.fsub(a, b),
            Func::Binary(B::Mul) => ins.fmul(a, b),
            Func::Binary(B::Div) => ins.fdiv(a, b),
            Func::Binary(B::CopySign) => ins.fcopysign(a, b),
            Func::Binary(B::Eq) => ins.fcmp(FloatCC::Equal, a, b),
            Func::Binary(B::Ne) => ins.fcmp(FloatCC::NotEqual, a, b),
            Func::Binary(B::Lt) => ins.fcmp(FloatCC::LessThan, a, b),
            Func::Binary(B::Le) => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            Func::Binary(extreme @ (B::Min | B::Max)) => {
                let wins = if extreme == B::Min { FloatCC::LessThan } else { FloatCC::GreaterThan };
                let wins = ins.fcmp(wins, a, b);
                let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, a, a);
                let is_first = self.builder.ins().bor(wins, is_nan);
                self.pick(is_first, a, b)
            }
            _ => {
                let function = scalars::of_doubles(func)?;
                let doubles: Vec<_> =
                    args.iter().map(|it| self.resized(it.re, types::F64)).collect();
                let result = self.call_native(function, &doubles, &[types::F64])[0];
                self.resized(result, self.type_of(a))
            }
        })
    }

    fn on_complex(&mut self, func: Func, args: &[Number]) -> Option<(Word, Option<Word>)> {
        use {BinaryFn as B, UnaryFn as U};
        let (first, last) = (args[0], args[args.len() - 1]);
        let (a, b, c, d) = (first.re, first.im?, last.re, last.im?);
        let f = &mut self.builder;
        Some(match func {
            Func::Unary(U::Real) => (a, None),
            Func::Unary(U::Imag) => (b, None),
            Func::Unary(U::Conj) => (a, Some(f.ins().fneg(b))),
            Func::Unary(U::Neg) => (f.ins().fneg(a), Some(f.ins().fneg(b))),
            Func::Unary(U::Abs) => {
                let parts = [a, b].map(|it| Number::numpy(first.dtype.real(), it));
                (self.on_floats(Func::Binary(B::Hypot), &parts)?, None)
            }
            Func::Binary(B::Add) => (f.ins().fadd(a, c), Some(f.ins().fadd(b, d))),
            Func::Binary(B::Sub) => (f.ins().fsub(a, c), Some(f.ins().fsub(b, d))),
            Func::Binary(B::Mul) => {
                let [ac, bd, ad, bc] =
                    [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| f.ins().fmul(x, y));
                (f.ins().fsub(ac, bd), Some(f.ins().fadd(ad, bc)))
            }
            _ => return None,
        })
    }
}
