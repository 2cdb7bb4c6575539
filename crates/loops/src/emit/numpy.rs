//! NumPy's functions, methods and attributes, by name.

use cranelift_codegen::ir::condcodes::IntCC;
use partita_array::Ufunc;
use partita_base::{BinaryFn, DType, Func, Scalar, UnaryFn};

use super::Emitter;
use super::calls::Args;
use super::creation::named_dtype;
use super::integers::Arithmetic;
use super::reductions::axis_of;
use super::ufuncs::common_type;
use super::value::{Array, Number, Value, Word, Words};
use crate::{Cause, Spelling, Type};

impl Emitter<'_> {
    pub(super) fn numpy(&mut self, name: &str, args: Args) -> Option<Value> {
        if let Some(ufunc) = name.strip_prefix("ufunc.") {
            return self.named_ufunc(ufunc, args);
        } else if let Some(dtype) = DType::from_name(name) {
            let [Value::Number(number)] = args.plain()? else { return None };
            let converted = if number.is_python {
                self.convert(*number, dtype)
            } else {
                self.cast_number(*number, dtype)
            };
            return converted.map(Value::from);
        }
        // Such functions take a list as the array of its items.
        if let (
            Some(items),
            "sum" | "prod" | "mean" | "min" | "max" | "amin" | "amax" | "argmin" | "argmax"
            | "linalg.norm",
        ) = (args.values.first().filter(|it| it.items().is_some()), name)
        {
            let values = [&[self.array_of_items(items, None)?], &args.values[1..]].concat();
            return self.numpy(name, Args { values: &values, ..args });
        }
        match (name, args.plain().unwrap_or(&[])) {
            ("zeros" | "ones" | "empty" | "ndarray" | "full", _)
            | ("zeros_like" | "ones_like" | "empty_like" | "full_like", _) => {
                self.create(name, args)
            }
            (
                "sum" | "prod" | "mean" | "min" | "max" | "amin" | "amax" | "any" | "all"
                | "linalg.norm",
                _,
            ) => self.reduction(name, args),
            ("argmin" | "argmax" | "cumsum", [vector]) => self.along_vector(name, vector),
            ("arange", bounds) => self.arange(bounds),
            ("dot", [a, b]) if !(a.is_array() && b.is_array()) => {
                let [a, b] = [a, b]
                    .map(|it| it.number().map_or_else(|| it.clone(), |it| it.as_numpy().into()));
                (a.elements()?.1.max(b.elements()?.1) <= 1).then_some(())?;
                self.ufunc(Ufunc::Binary(BinaryFn::Mul), &[a, b])
            }
            ("eye" | "identity", [side]) => {
                let side = self.index(side)?;
                Some(self.identity(side))
            }
            ("dot" | "matmul", [a, b]) => self.product(a, b),
            ("outer", [a, b]) => self.outer(Ufunc::Binary(BinaryFn::Mul), a, b),
            ("cross", [a, b]) => self.cross(a, b),
            ("real" | "imag" | "shape" | "size" | "ndim", [value]) => self.attribute(name, value),
            ("transpose", [array]) => self.attribute("T", array),
            ("copy", [array]) if array.is_array() => Some(self.copied(array, false)),
            ("reshape", [array, shape]) => self.reshape(array, shape),
            ("ravel", [array]) => {
                let rest = Value::int(self.int(-1));
                self.reshape(array, &rest)
            }
            ("round" | "around", [value]) if value.elements()?.0.is_float() => {
                self.map(Func::Unary(UnaryFn::Rint), std::slice::from_ref(value))
            }
            ("where", [test, yes, no]) if args.values.iter().any(Value::is_array) => {
                let dtype = common_type(&args.values[1..])?;
                let args = [
                    self.cast(test, DType::Bool)?,
                    self.promoted(yes, dtype)?,
                    self.promoted(no, dtype)?,
                ];
                self.map(Func::Select, &args)
            }
            ("clip", [value, low, high]) => {
                // NumPy takes a Python number as an array there, and it has its own order of zeros.
                let value = value.number().map_or_else(|| value.clone(), |it| it.as_numpy().into());
                let dtype = common_type(&[value.clone(), low.clone(), high.clone()])
                    .filter(|it| !it.is_complex())?;
                let [value, low, high] = [
                    self.promoted(&value, dtype)?,
                    self.promoted(low, dtype)?,
                    self.promoted(high, dtype)?,
                ];
                let above = self.map(Func::Binary(BinaryFn::Max), &[value, low])?;
                self.map(Func::Binary(BinaryFn::Min), &[above, high])
            }
            ("hstack", [pieces]) => {
                let axis = pieces.items()?.first()?.elements()?.1 > 1;
                self.concatenate(pieces, axis.into())
            }
            ("concatenate", _) if !args.values.contains(&Value::None) => {
                let [pieces, axis] = args.bind(["", "axis"])?;
                let axis = axis.map_or(Some(0), |it| self.literal_index(it))?;
                self.concatenate(pieces?, axis)
            }
            ("array" | "asarray", _) => {
                let [source, dtype] = args.bind(["", "dtype"])?;
                let (source, dtype) = (source?, named_dtype(dtype)?);
                match source.elements() {
                    None if source.items().is_some() => self.array_of_items(source, dtype),
                    Some((own, 1..)) if name == "asarray" => {
                        self.cast(source, dtype.unwrap_or(own))
                    }
                    Some((own, 1..)) => self.converted_copy(source, dtype.unwrap_or(own)),
                    _ => None,
                }
            }
            ("flip", _) => {
                let [array, axis] = args.bind(["m", "axis"])?;
                let array = self.array(array?)?;
                let mask = self.axes_mask(axis, array.axes())?;
                Some(self.flipped(&array, mask).into())
            }
            ("roll", _) => {
                let [array, shift, axis] = args.bind(["a", "shift", "axis"])?;
                let (array, shift) = (self.array(array?)?, self.index(shift?)?);
                let axis =
                    axis.map_or((array.axes() == 1).then_some(0), |it| self.literal_index(it))?;
                Some(self.roll(&array, shift, axis_of(axis, array.axes())?))
            }
            _ => None,
        }
    }

    fn named_ufunc(&mut self, name: &str, args: Args) -> Option<Value> {
        if let Some(name) = name.strip_suffix(".outer") {
            let [a, b] = args.plain()? else { return None };
            return self.outer(name.parse().ok().filter(|it: &Ufunc| it.arity() == 2)?, a, b);
        }
        let ufunc: Ufunc = name.parse().ok()?;
        let (operands, out) = match (args.values.split_at_checked(ufunc.arity())?, args.keywords) {
            ((operands, []), []) => return self.ufunc(ufunc, operands),
            ((operands, [out]), []) => (operands, out),
            ((operands, [out]), [keyword]) if keyword == "out" => (operands, out),
            _ => return None,
        };
        let result = self.ufunc(ufunc, operands)?;
        self.give_to(out, &result)
    }

    fn converted_copy(&mut self, array: &Value, dtype: DType) -> Option<Value> {
        let converted = self.cast(array, dtype)?;
        if converted == *array {
            self.map(Func::Cast(dtype), &[converted])
        } else {
            Some(converted)
        }
    }

    pub(super) fn method(&mut self, name: &str, args: Args) -> Option<Value> {
        let (receiver, rest) = args.values.split_first()?;
        if let Value::Generator { is_legacy, bits, .. } = *receiver {
            return self.draw((bits, is_legacy), name, Args { values: rest, ..args });
        }
        if let (Value::HeldList { address, .. }, "append", Some([_, item])) =
            (receiver, name, args.plain())
        {
            return self.put_in_list(*address, None, item);
        }
        let dtype = receiver.elements()?.0;
        match (name, args.plain().map(|_| rest)) {
            ("conjugate", Some([])) if dtype.is_complex() && !receiver.is_array() => {
                let number = receiver.number()?;
                Some(
                    Number {
                        is_python: number.is_python,
                        ..self.apply(Func::Unary(UnaryFn::Conj), &[number])?
                    }
                    .into(),
                )
            }
            _ if !receiver.is_array() => None,
            ("conj" | "conjugate", Some([])) if dtype.is_complex() => {
                self.map(Func::Unary(UnaryFn::Conj), args.values)
            }
            ("sum" | "prod" | "mean" | "min" | "max" | "any" | "all" | "argmin" | "argmax", _)
            | ("cumsum" | "dot" | "clip" | "round" | "ravel" | "transpose", _) => {
                self.numpy(name, args)
            }
            ("copy", Some([])) => Some(self.copied(receiver, true)),
            ("flatten", Some([])) => {
                let copy = self.copied(receiver, true);
                self.numpy("ravel", Args { values: &[copy], ..args })
            }
            ("astype", Some([dtype])) => self.converted_copy(receiver, named_dtype(Some(dtype))??),
            ("reshape", Some([shape])) => self.reshape(receiver, shape),
            ("reshape", Some(lengths)) => self.reshape(receiver, &Value::Tuple(lengths.into())),
            ("fill", Some([value @ Value::Number(_)])) => {
                self.set_item(receiver, &Value::Ellipsis, value)
            }
            _ => None,
        }
    }

    pub(super) fn attribute(&mut self, name: &str, value: &Value) -> Option<Value> {
        if let Value::Number(number) = *value {
            let real = Number { dtype: number.dtype.real(), im: None, ..number };
            return match (name, number.im) {
                _ if number.dtype == DType::Bool => None,
                ("real", _) => Some(real.into()),
                ("imag", Some(re)) => Some(Number { re, ..real }.into()),
                ("imag", None) => Some(
                    Number { re: self.literal(Scalar::from_int(real.dtype, 0)).re, ..real }.into(),
                ),
                _ => None,
            };
        }
        let array = self.array(value)?;
        Some(match name {
            "shape" => Value::Tuple(array.shape.iter().map(|&len| Value::int(len)).collect()),
            "size" => Value::int(self.size(&array)),
            "ndim" => Value::int(self.int(array.axes() as i64)),
            "dtype" => Value::DType(array.dtype, Spelling::Descriptor),
            "T" => {
                let mut view = self.view_of(&array);
                view.shape.reverse();
                view.strides.reverse();
                view.into()
            }
            "real" if !array.dtype.is_complex() => Value::Array(array),
            "real" | "imag" if array.dtype.is_complex() => {
                let dtype = array.dtype.real();
                let offset = self.int(if name == "imag" { dtype.size() as i64 } else { 0 });
                Array { dtype, data: self.add(array.data, offset), ..self.view_of(&array) }.into()
            }
            _ => return None,
        })
    }

    fn size(&mut self, array: &Array) -> Word {
        let one = self.int(1);
        let size = array.shape.iter().fold(one, |all, &len| self.mul(all, len));
        self.narrowed(size, (0, Type::RANGE_LIMIT))
    }

    /// Of an array with no gaps, in C order, which gives a view.
    fn reshape(&mut self, array: &Value, shape: &Value) -> Option<Value> {
        let (array, mut shape) = (self.array(array)?, self.lengths(shape)?);
        let mut expected = self.int(array.dtype.size() as i64);
        for (&len, &stride) in array.shape.iter().zip(&array.strides).rev() {
            let is_long = self.compare_with(IntCC::SignedGreaterThan, len, 1);
            let stride = self.select(is_long, stride, expected);
            self.guard_that(stride, IntCC::Equal, expected);
            expected = self.mul(expected, len);
        }
        let open = shape.iter().position(|&len| self.integer_literal(len) == Some(-1));
        let (size, mut given) = (self.size(&array), self.int(1));
        self.guard_within(size, (1, Type::RANGE_LIMIT));
        for (_, len) in shape.iter_mut().enumerate().filter(|(at, _)| Some(*at) != open) {
            *len = self.guard_within(*len, (1, Type::RANGE_LIMIT));
            given = self.exact(Arithmetic::Mul, [given, *len], true, Cause::Doubt(self.at));
        }
        if let Some(open) = open {
            let given_positive = self.narrowed(given, (1, i64::MAX));
            shape[open] = self.floor_division(size, given_positive)[0];
            given = self.mul(given, shape[open]);
        }
        self.guard_that(given, IntCC::Equal, size);
        let (mut strides, mut next) =
            (Words::from_slice(&shape), self.int(array.dtype.size() as i64));
        for (stride, &len) in strides.iter_mut().zip(&shape).rev() {
            (*stride, next) = (next, self.mul(next, len));
        }
        Some(Array { shape, strides, ..self.view_of(&array) }.into())
    }
}
