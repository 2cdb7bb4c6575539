//! Operators and ufuncs, with NumPy's rules for types, on numbers and on arrays alike.

use std::f64::consts::PI;
use std::rc::Rc;

use cranelift_codegen::ir::condcodes::IntCC;
use partita_array::{Casting, Operand, Tracer, Ufunc, result_type};
use partita_base::{BinaryFn, DType, Func, Kind, Scalar, UnaryFn};

use super::Emitter;
use super::objects::with_plain_integers;
use super::scalars::arithmetic_of;
use super::value::{Lazy, Number, Value, Word, range_of};
use crate::Cause;

fn ufunc_of(operator: &str) -> Option<Ufunc> {
    use BinaryFn::*;
    Some(Ufunc::Binary(match operator {
        "neg" => return Some(Ufunc::Unary(UnaryFn::Neg)),
        "abs" => return Some(Ufunc::Unary(UnaryFn::Abs)),
        "invert" => return Some(Ufunc::Unary(UnaryFn::Not)),
        "pos" => return Some(Ufunc::Positive),
        "add" => Add,
        "sub" => Sub,
        "mul" => Mul,
        "truediv" => Div,
        "floordiv" => FloorDiv,
        "mod" => Mod,
        "pow" => Pow,
        "and" => And,
        "or" => Or,
        "xor" => Xor,
        "lshift" => Shl,
        "rshift" => Shr,
        "eq" => Eq,
        "ne" => Ne,
        "lt" | "gt" => Lt,
        "le" | "ge" => Le,
        _ => return None,
    }))
}

/// Whether the operator does nothing with a number but convert it to the other operand's type.
pub(super) fn meets_in_one_type(operator: &str) -> bool {
    let plain = operator.strip_prefix('i').unwrap_or(operator);
    matches!(plain, "add" | "sub" | "mul" | "truediv" | "eq" | "ne" | "lt" | "le" | "gt" | "ge")
}

/// Stand-ins with the values' types, for NumPy's rules.
fn operands(values: &[Value]) -> Option<Vec<Operand>> {
    let tracer = Tracer::new();
    let operand = |value: &Value| match value.number().filter(|it| it.is_python).map(|it| it.dtype)
    {
        Some(DType::I64) => Some(1i64.into()),
        Some(DType::F64) => Some(1.0.into()),
        Some(DType::C128) => Some(Scalar::from_int(DType::C128, 1).to_complex().into()),
        _ => tracer.input(value.elements()?.0, &[1]).ok().map(Operand::from),
    };
    values.iter().map(operand).collect()
}

pub(super) fn common_type(values: &[Value]) -> Option<DType> {
    operands(values).map(|it| result_type(&it))
}

impl Emitter<'_> {
    pub(super) fn operator(&mut self, name: &str, args: &[Value]) -> Option<Value> {
        if let Some(args) = with_plain_integers(name, args) {
            return self.operator(name, &args);
        }
        match (name, args) {
            ("eq" | "ne", [Value::Character(a), Value::Character(b)]) => {
                return Some(self.compare_characters(name, *a, *b));
            }
            ("getitem", [object, key]) => return self.get_item(object, key),
            ("setitem", [object, key, value]) => return self.set_item(object, key, value),
            ("put_back", [object, key, value]) => return self.put_back(object, key, value),
            ("matmul", [a, b]) => return self.product(a, b),
            ("truth" | "not", [value]) => {
                let is_true = match value {
                    Value::Number(number) => self.is_true(*number),
                    Value::None => self.truth(false),
                    Value::Tuple(items) => self.truth(!items.is_empty()),
                    _ => return None,
                };
                return Some(Value::bool(if name == "not" { self.not(is_true) } else { is_true }));
            }
            ("is" | "is_not", [other, Value::None]) => {
                return Some(Value::bool(self.truth((*other == Value::None) == (name == "is"))));
            }
            _ => {}
        }
        let in_place = name.strip_prefix('i').and_then(ufunc_of);
        let ufunc = in_place.or_else(|| ufunc_of(name)).filter(|it| it.arity() == args.len())?;
        let mut args = args.to_vec();
        let numbers = args.iter().map(Value::number).collect::<Option<Vec<_>>>();
        // NumPy's double is a `float`, so Python's `complex` takes it as one.
        let is_python = numbers.as_ref().is_some_and(|numbers| match numbers[..] {
            [a, b] if a.is_python && a.dtype.is_complex() && b.dtype == DType::F64 => true,
            _ => numbers.iter().all(|it| it.is_python),
        });
        if matches!(name, "gt" | "ge") {
            args.reverse();
        }
        if is_python {
            let (a, b) = (args[0].number()?, args[args.len() - 1].number()?);
            return Some(match ufunc {
                Ufunc::Binary(func) => self.python_binary(func, a, b)?.into(),
                _ => self.python_unary(ufunc, a)?.into(),
            });
        }
        // `** 2` is `square` there, which has other types.
        if ufunc == Ufunc::Binary(BinaryFn::Pow) && args[0].elements()?.0 == DType::Bool {
            return None;
        }
        if in_place.is_some() && args[0].is_array() {
            args[0] = self.forced(args[0].clone());
            let result = self.ufunc(ufunc, &args)?;
            return self.give_to(&args[0], &result);
        }
        self.ufunc(ufunc, &args)
    }

    /// Stores a result as `out=` does.
    pub(super) fn give_to(&mut self, out: &Value, result: &Value) -> Option<Value> {
        let Value::Array(target) = out else { return None };
        let (dtype, axes) = result.elements()?;
        (target.is_writable
            && axes <= target.axes()
            && Casting::SameKind.allows(dtype, target.dtype))
        .then_some(())?;
        let result = self.cast(result, target.dtype)?;
        self.assign(target, &result);
        Some(out.clone())
    }

    /// As `astype` with no copy.
    pub(super) fn cast(&mut self, value: &Value, dtype: DType) -> Option<Value> {
        match value.elements()? {
            (own, 1..) if own == dtype => Some(value.clone()),
            (own, _) if own.is_complex() && !dtype.is_complex() && dtype != DType::Bool => None,
            _ => self.map(Func::Cast(dtype), std::slice::from_ref(value)),
        }
    }

    /// An operand in the type in which it meets others. A Python integer must fit.
    pub(super) fn promoted(&mut self, value: &Value, dtype: DType) -> Option<Value> {
        match value.number().filter(|it| it.is_python) {
            Some(number) => self.convert(number, dtype).map(Value::from),
            None => self.cast(value, dtype),
        }
    }

    pub(super) fn ufunc(&mut self, ufunc: Ufunc, args: &[Value]) -> Option<Value> {
        use BinaryFn::*;
        let ufunc = match ufunc {
            Ufunc::Greater | Ufunc::GreaterEqual => {
                let func = if ufunc == Ufunc::Greater { Lt } else { Le };
                return self.ufunc(Ufunc::Binary(func), &[args[1].clone(), args[0].clone()]);
            }
            Ufunc::Binary(Ldexp | Complex) => return None,
            other => other,
        };
        let mut dtype = ufunc.operand_type(&operands(args)?).ok()?;
        let elements = || args.iter().filter_map(Value::elements);
        // NumPy compares integers exactly, whatever type would hold both.
        if matches!(ufunc, Ufunc::Binary(Eq | Ne | Lt | Le))
            && elements().all(|(it, _)| it.is_integer())
        {
            if !dtype.is_integer() {
                return None;
            } else if dtype != DType::U64 && elements().all(|(_, axes)| axes == 0) {
                dtype = DType::I64;
            }
        }
        let exponent = args.get(1).and_then(Value::number).and_then(|it| self.real_literal(it));
        let all = args.iter().map(|it| self.promoted(it, dtype)).collect::<Option<Vec<_>>>()?;
        let x = &all[0];
        let with = |this: &mut Self, func, value: f64| {
            let value = this.literal(Scalar::from_f64(dtype, value)).into();
            this.map(Func::Binary(func), &[x.clone(), value])
        };
        match ufunc {
            Ufunc::Binary(Pow) | Ufunc::FloatPower => self.power(x, &all[1], exponent),
            Ufunc::Binary(func) => self.map(Func::Binary(func), &all),
            Ufunc::Unary(func) if func.result(dtype).is_some() => self.map(Func::Unary(func), &all),
            Ufunc::Unary(
                UnaryFn::Abs | UnaryFn::Conj | UnaryFn::Floor | UnaryFn::Ceil | UnaryFn::Trunc,
            )
            | Ufunc::Positive => self.map(Func::Cast(dtype), &all),
            Ufunc::Fabs => self.map(Func::Unary(UnaryFn::Abs), &all),
            Ufunc::Square => self.map(Func::Binary(Mul), &[x.clone(), x.clone()]),
            Ufunc::Radians => with(self, Mul, PI / 180.0),
            Ufunc::Degrees => with(self, Mul, 180.0 / PI),
            Ufunc::LogicalNot => self.map(Func::Unary(UnaryFn::Not), &all),
            Ufunc::LogicalAnd => self.map(Func::Binary(And), &all),
            Ufunc::LogicalOr => self.map(Func::Binary(Or), &all),
            Ufunc::LogicalXor => self.map(Func::Binary(Xor), &all),
            _ => None,
        }
    }

    /// NumPy computes some powers without `pow`, which shows in the last bit and at infinity.
    fn power(&mut self, base: &Value, exponent: &Value, literal: Option<f64>) -> Option<Value> {
        let (dtype, axes) = base.elements()?;
        match literal {
            Some(2.0) => {
                return self.map(Func::Binary(BinaryFn::Mul), &[base.clone(), base.clone()]);
            }
            Some(0.5) if axes > 0 => {
                return self.map(Func::Unary(UnaryFn::Sqrt), std::slice::from_ref(base));
            }
            // A complex reciprocal differs from a quotient at zero, and in the signs of zeros.
            Some(-1.0) if axes > 0 && dtype.is_complex() => return None,
            Some(-1.0) if axes > 0 && dtype.is_inexact() => {
                let one = self.literal(Scalar::from_int(dtype, 1)).into();
                return self.map(Func::Binary(BinaryFn::Div), &[one, base.clone()]);
            }
            _ => {}
        }
        if dtype.kind() == Kind::Signed {
            self.guard_within(exponent.number()?.re, (0, i64::MAX));
        }
        self.map(Func::Binary(BinaryFn::Pow), &[base.clone(), exponent.clone()])
    }

    /// A scalar function on operands of the right types: at once on numbers, and lazily on arrays.
    pub(super) fn map(&mut self, func: Func, args: &[Value]) -> Option<Value> {
        if let Some(numbers) = args.iter().map(Value::number).collect::<Option<Vec<_>>>() {
            return self.numpy_scalar(func, &numbers).map(Value::from);
        }
        let (dtypes, axes): (Vec<_>, Vec<_>) = args.iter().filter_map(Value::elements).unzip();
        let (dtype, axes) = (func.result(&dtypes)?, axes.into_iter().max()?);
        Some(Value::Lazy(Rc::new(Lazy { dtype, axes, func, args: args.to_vec() })))
    }

    /// As [`Emitter::apply`], but stops where NumPy may warn.
    fn numpy_scalar(&mut self, func: Func, args: &[Number]) -> Option<Number> {
        use {BinaryFn as B, UnaryFn as U};
        let (a, b) = (args[0], args[args.len() - 1]);
        if a.dtype.is_integer() && self.may_warn() {
            let cause = Cause::Warning(self.at);
            let zero = self.int(0);
            let exact = match func {
                Func::Binary(func) => arithmetic_of(func).map(|how| (how, [a.re, b.re])),
                Func::Unary(U::Neg) => arithmetic_of(B::Sub).map(|how| (how, [zero, a.re])),
                _ => None,
            };
            if let Some((how, words)) = exact {
                let whole = self.exact(how, words, a.dtype != DType::U64, cause);
                let wrapped = self.wrapped(whole, a.dtype);
                let fits = self.compare(IntCC::Equal, wrapped, whole);
                self.stop_unless(fits, cause);
                return Some(Number::numpy(a.dtype, wrapped));
            } else if func == Func::Unary(U::Abs) && a.dtype.kind() == Kind::Signed {
                let fits = self.compare_with(IntCC::NotEqual, a.re, range_of(a.dtype).0);
                self.stop_unless(fits, cause);
            }
        }
        let result = self.apply(func, args)?;
        let absorbed: Vec<_> = match func {
            Func::Binary(B::Add | B::Sub | B::Mul) => a.parts().chain(b.parts()).collect(),
            Func::Binary(B::Div) | Func::Unary(U::Sqrt) => a.parts().collect(),
            _ => Vec::new(),
        };
        if result.dtype.is_inexact() && can_fail(func, a.dtype) && !matches!(func, Func::Cast(_)) {
            result.parts().for_each(|part| self.note_float(part, &absorbed));
        }
        Some(result)
    }

    /// Divides by a count, as a mean does.
    pub(super) fn divided(&mut self, total: &Value, count: Word) -> Option<Value> {
        self.ufunc(Ufunc::Binary(BinaryFn::Div), &[total.clone(), Value::int(count)])
    }
}

/// Whether the function can raise a floating-point error on operands of this type.
pub(super) fn can_fail(func: Func, dtype: DType) -> bool {
    use {BinaryFn as B, UnaryFn as U};
    match func {
        Func::Select => false,
        Func::Cast(to) => {
            dtype.is_inexact() && to != DType::Bool && !Casting::Safe.allows(dtype, to)
        }
        Func::Binary(B::FloorDiv | B::Mod | B::Fmod) => true,
        Func::Binary(B::Min | B::Max | B::Fmin | B::Fmax | B::CopySign | B::Eq | B::Ne) => false,
        Func::Binary(B::Lt | B::Le) | Func::Unary(U::Abs) => dtype.is_complex(),
        Func::Unary(
            U::Neg | U::Sign | U::Conj | U::Real | U::Imag | U::Floor | U::Ceil | U::Trunc,
        ) => false,
        Func::Unary(U::Rint | U::IsNan | U::IsInf | U::IsFinite | U::SignBit) => false,
        Func::Unary(_) | Func::Binary(_) => dtype.is_inexact(),
    }
}
