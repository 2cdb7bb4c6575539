//! Python's own numbers: their operators, the builtins on them, and `math`.

use std::f64::consts::PI;
use std::rc::Rc;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, types};
use partita_array::{Ufunc, promote_types};
use partita_base::{BinaryFn, DType, Func, Kind, UnaryFn};

use super::Emitter;
use super::integers::Arithmetic;
use super::scalars::arithmetic_of;
use super::value::{Number, Part, Union, Value, Word};
use crate::Cause;

/// The integers that a double holds exactly.
const EXACT: (i64, i64) = (-(1 << 53), 1 << 53);
/// A higher power is not written out as products.
const MOST_FACTORS: i64 = 8;

impl Emitter<'_> {
    fn guard_finite(&mut self, number: Number) -> Number {
        for part in number.parts() {
            let is_finite = self.is_finite(part);
            self.guard(is_finite);
        }
        number.as_python()
    }

    /// Python compares and divides integers exactly, which doubles do only while they hold them.
    fn exact_double(&mut self, number: Number) -> Option<Number> {
        if number.dtype.is_integer() {
            let signed = self.fitted(number, DType::I64);
            self.guard_within(signed, EXACT);
        }
        self.cast_number(number, promote_types(number.dtype, DType::F64))
    }

    pub(super) fn python_unary(&mut self, ufunc: Ufunc, x: Number) -> Option<Number> {
        if ufunc == Ufunc::Unary(UnaryFn::Not) && x.dtype != DType::I64 {
            return None;
        }
        let x = self.cast_number(x, promote_types(x.dtype, DType::I64))?;
        let Ufunc::Unary(func) = ufunc else { return Some(x.as_python()) };
        if x.dtype == DType::I64 && func != UnaryFn::Not {
            let zero = self.int(0);
            let negated = self.exact(Arithmetic::Sub, [zero, x.re], true, Cause::Doubt(self.at));
            let word = if func == UnaryFn::Neg { negated } else { self.max(x.re, negated) };
            return Some(Number::python(DType::I64, word));
        }
        let result = self.apply(Func::Unary(func), &[x])?;
        let may_overflow = x.dtype.is_complex() && func == UnaryFn::Abs;
        Some(if may_overflow { self.guard_finite(result) } else { result.as_python() })
    }

    pub(super) fn python_binary(&mut self, func: BinaryFn, a: Number, b: Number) -> Option<Number> {
        use BinaryFn::*;
        let mut dtype = promote_types(a.dtype, b.dtype);
        if !matches!(func, And | Or | Xor) {
            dtype = promote_types(dtype, DType::I64);
        }
        let is_negative = self.real_literal(b).is_some_and(|it| it < 0.0);
        if func == Div || func == Pow && is_negative {
            dtype = promote_types(dtype, DType::F64);
        }
        let is_exact = match func {
            Eq | Ne | Lt | Le => dtype.is_inexact(),
            _ => func == Div && !a.dtype.is_inexact() && !b.dtype.is_inexact(),
        };
        let (a, b) = if is_exact { (self.exact_double(a)?, self.exact_double(b)?) } else { (a, b) };
        let exponent = self.real_literal(b);
        let (a, b) = (self.cast_number(a, dtype)?, self.cast_number(b, dtype)?);
        match (dtype.kind(), func) {
            (Kind::Signed, Add | Sub | Mul | Pow | Shl | Shr) => {
                return self.whole(func, a.re, b.re).map(|word| Number::python(dtype, word));
            }
            (Kind::Complex, Lt | Le) => return None,
            (Kind::Float | Kind::Complex, Div | FloorDiv | Mod) => {
                let is_nonzero = self.is_true(b);
                self.guard(is_nonzero);
            }
            _ => {}
        }
        let result = match (func, exponent) {
            (Pow, Some(2.0)) => self.apply(Func::Binary(Mul), &[a, a])?,
            _ => self.apply(Func::Binary(func), &[a, b])?,
        };
        let may_raise = func == Pow || func == Div && dtype.is_complex();
        Some(if may_raise { self.guard_finite(result) } else { result.as_python() })
    }

    /// The operations that can outgrow 64 bits, or raise an error.
    fn whole(&mut self, func: BinaryFn, a: Word, b: Word) -> Option<Word> {
        let cause = Cause::Doubt(self.at);
        Some(match (func, self.integer_literal(b)) {
            (BinaryFn::Pow, Some(count @ 0..=MOST_FACTORS)) => {
                let one = self.int(1);
                (0..count).fold(one, |all, _| self.exact(Arithmetic::Mul, [all, a], true, cause))
            }
            (BinaryFn::Pow, _) => {
                self.guard_within(b, (0, EXACT.1));
                let numbers = [a, b].map(|it| Number::numpy(DType::I64, it));
                let doubles = [
                    self.cast_number(numbers[0], DType::F64)?,
                    self.cast_number(numbers[1], DType::F64)?,
                ];
                let estimate = self.apply(Func::Binary(func), &doubles)?;
                let size = self.builder.ins().fabs(estimate.re);
                let fits = self.compare_float(FloatCC::LessThan, size, 9e18);
                self.guard(fits);
                self.apply(Func::Binary(func), &numbers)?.re
            }
            (BinaryFn::Shl, _) => {
                let count = self.guard_within(b, (0, 63));
                let shifted = self.builder.ins().ishl(a, count);
                let back = self.builder.ins().sshr(shifted, count);
                self.guard_that(back, IntCC::Equal, a);
                shifted
            }
            (BinaryFn::Shr, _) => {
                let (count, most) = (self.guard_within(b, (0, i64::MAX)), self.int(63));
                let count = self.min(count, most);
                let (shifted, (low, high)) = (self.builder.ins().sshr(a, count), self.bounds(a));
                self.note_part(shifted, Part::Within(low.min(0), high.max(1)))
            }
            _ => self.exact(arithmetic_of(func)?, [a, b], true, cause),
        })
    }

    /// As `int`, after rounding a float in this way.
    fn whole_part(&mut self, x: Number, rounding: Option<UnaryFn>) -> Option<Value> {
        let x = match rounding.filter(|_| x.dtype.is_float()) {
            Some(rounding) => self.apply(Func::Unary(rounding), &[x])?,
            None => x,
        };
        Some(self.convert(x, DType::I64)?.as_python().into())
    }

    pub(super) fn builtin(&mut self, name: &str, args: &[Value]) -> Option<Value> {
        let number = args.first().and_then(Value::number);
        match (name, args) {
            ("abs" | "pow", _) => self.operator(name, args),
            ("bool", _) => self.operator("truth", args),
            ("len", [sequence]) => self.length(sequence).map(Value::int),
            ("range", _) => self.range(args),
            ("int", [_]) => self.whole_part(number?, None),
            ("round", [_]) => {
                self.whole_part(number.filter(|it| it.dtype != DType::Bool)?, Some(UnaryFn::Rint))
            }
            ("float", [_]) => Some(self.cast_number(number?, DType::F64)?.as_python().into()),
            ("complex", [_]) => Some(self.cast_number(number?, DType::C128)?.as_python().into()),
            ("complex", [_, im]) => {
                let (re, im) = (
                    self.cast_number(number?, DType::F64)?,
                    self.cast_number(im.number()?, DType::F64)?,
                );
                Some(Number { im: Some(im.re), ..Number::python(DType::C128, re.re) }.into())
            }
            ("divmod", [Value::Number(_), Value::Number(_)]) => Some(Value::Tuple(
                [self.operator("floordiv", args)?, self.operator("mod", args)?].into(),
            )),
            ("min" | "max" | "sum" | "any" | "all", [vector]) if vector.is_array() => {
                self.python_fold(name, vector)
            }
            ("min" | "max", [items]) => self.extreme(name == "max", items.items()?),
            ("min" | "max", _) => self.extreme(name == "max", args),
            ("sum", [items]) => {
                // Since Python 3.12 a sum of its own floats is compensated.
                let is_plain = |it: &Value| {
                    it.number().is_some_and(|it| !(it.is_python && it.dtype.is_inexact()))
                };
                let (items, zero) =
                    (items.items().filter(|it| it.iter().all(is_plain))?, self.int(0));
                items
                    .iter()
                    .try_fold(Value::int(zero), |all, it| self.operator("add", &[all, it.clone()]))
            }
            _ => None,
        }
    }

    /// The first of the least or of the greatest, with the type that it has.
    fn extreme(&mut self, is_greatest: bool, items: &[Value]) -> Option<Value> {
        let (first, rest) = items.split_first()?;
        let mut best = vec![first.number()?];
        let mut tag = self.tag(first);
        for item in rest {
            let (new, mut wins) = (item.number()?, None);
            for &old in &best {
                let test = self
                    .operator(if is_greatest { "gt" } else { "lt" }, &[new.into(), old.into()])?;
                let (test, own) = (test.number()?.re, self.tag(&old.into()));
                let is_own = self.compare(IntCC::Equal, tag, own);
                wins = Some(wins.map_or(test, |others| self.select(is_own, test, others)));
            }
            let (wins, own) = (wins?, self.tag(item));
            tag = self.select(wins, own, tag);
            match best.iter().position(|&old| Value::from(old).ty() == item.ty()) {
                Some(at) => best[at] = self.pick_number(wins, new, best[at]),
                None => best.push(new),
            }
        }
        Some(match best[..] {
            [only] => only.into(),
            _ => Value::Union(Rc::new(Union {
                tag,
                choices: best.into_iter().map(Value::from).collect(),
            })),
        })
    }

    pub(super) fn math(&mut self, name: &str, args: &[Value]) -> Option<Value> {
        use {BinaryFn as B, UnaryFn as U};
        let numbers = args.iter().map(|it| it.number().filter(|it| !it.dtype.is_complex()));
        let numbers = numbers.collect::<Option<Vec<_>>>()?;
        if let ("floor" | "ceil", &[x]) = (name, &numbers[..]) {
            let x = self.exact_double(x)?;
            return self.whole_part(x, Some(if name == "floor" { U::Floor } else { U::Ceil }));
        }
        let doubles = numbers.iter().map(|&it| self.cast_number(it, DType::F64));
        let mut doubles = doubles.collect::<Option<Vec<_>>>()?;
        let func = match name {
            "radians" | "degrees" => {
                let factor =
                    self.float(types::F64, if name == "radians" { PI / 180.0 } else { 180.0 / PI });
                doubles.push(Number::numpy(DType::F64, factor));
                Func::Binary(B::Mul)
            }
            "fabs" => Func::Unary(U::Abs),
            "pow" => Func::Binary(B::Pow),
            "atan2" => Func::Binary(B::Atan2),
            "asin" | "acos" | "atan" | "asinh" | "acosh" | "atanh" => {
                named(&format!("arc{}", &name[1..]))?
            }
            "sqrt" | "cbrt" | "exp" | "exp2" | "expm1" | "log" | "log2" | "log10" | "log1p"
            | "sin" | "cos" | "tan" | "sinh" | "cosh" | "tanh" | "erf" | "erfc" | "isnan"
            | "isinf" | "isfinite" | "hypot" | "copysign" | "fmod" => named(name)?,
            _ => return None,
        };
        let result = self.apply(func, &doubles)?;
        let may_raise = result.dtype.is_float() && !matches!(name, "fabs" | "copysign");
        Some(if may_raise { self.guard_finite(result) } else { result.as_python() }.into())
    }
}

fn named(name: &str) -> Option<Func> {
    match name.parse().ok()? {
        Ufunc::Unary(func) => Some(Func::Unary(func)),
        Ufunc::Binary(func) => Some(Func::Binary(func)),
        _ => None,
    }
}
