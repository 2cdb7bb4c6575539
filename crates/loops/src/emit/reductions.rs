//! Reductions and products.

use std::rc::Rc;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use partita_array::{Ufunc, promote_types};
use partita_base::{BinaryFn, DType, Func, Kernel, Kind, ReduceOp, UnaryFn};

use super::Emitter;
use super::calls::Args;
use super::fusion::Folding;
use super::value::{Array, Number, Part, Value, Word};
use crate::routines::dot::dot;
use crate::routines::{Action, Watch};
use crate::{NumberType, Type};

const ALL_OF_A_VECTOR: Folding = Folding { mask: 1, keeps_axes: false };

/// Counts a negative axis from the end.
pub(super) fn axis_of(axis: i64, axes: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + axes as i64 } else { axis }).ok().filter(|&it| it < axes)
}

/// The type in which NumPy adds up elements.
fn sum_type(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool | Kind::Signed => DType::I64,
        Kind::Unsigned => DType::U64,
        Kind::Float | Kind::Complex => dtype,
    }
}

impl Emitter<'_> {
    /// A bit for each axis that an argument names, or for all if there is none.
    pub(super) fn axes_mask(&mut self, named: Option<&Value>, axes: usize) -> Option<u32> {
        let items = match named {
            None => return Some((1 << axes) - 1),
            Some(Value::Tuple(items)) if !items.is_empty() => items,
            Some(one) => std::slice::from_ref(one),
        };
        items.iter().try_fold(0, |mask, item| {
            let bit = 1 << axis_of(self.literal_index(item)?, axes)?;
            (mask & bit == 0).then_some(mask | bit)
        })
    }

    pub(super) fn reduction(&mut self, name: &str, args: Args) -> Option<Value> {
        let (array, axis, keeps_axes) = match name {
            "linalg.norm" => {
                args.bind(["x", "-", "axis", "keepdims"]).map(|[a, _, b, c]| (a, b, c))?
            }
            _ => args.bind(["a", "axis", "-", "-", "keepdims"]).map(|[a, b, _, _, c]| (a, b, c))?,
        };
        let array = array.filter(|it| it.is_array())?;
        let (dtype, axes) = array.elements()?;
        let keeps_axes = match keeps_axes {
            Some(flag) => self.integer_literal(flag.number()?.re)? != 0,
            None => false,
        };
        let how = Folding { mask: self.axes_mask(axis, axes)?, keeps_axes };
        let inexact = if dtype.is_inexact() { dtype } else { DType::F64 };
        match name {
            "sum" => self.sum(array, sum_type(dtype), how, true).map(|(sum, _)| sum),
            "prod" if !dtype.is_inexact() => {
                let factors = self.cast(array, sum_type(dtype))?;
                Some(self.folded(&factors, ReduceOp::Prod, how, true).0)
            }
            "mean" => self
                .sum(array, inexact, how, false)
                .and_then(|(sum, count)| self.divided(&sum, count)),
            "min" | "amin" | "max" | "amax" if !dtype.is_complex() => {
                let op = if name.ends_with("min") { ReduceOp::Min } else { ReduceOp::Max };
                Some(self.folded(array, op, how, false).0)
            }
            "any" | "all" => {
                let flags = self.cast(array, DType::Bool)?;
                Some(
                    self.folded(
                        &flags,
                        if name == "any" { ReduceOp::Or } else { ReduceOp::And },
                        how,
                        true,
                    )
                    .0,
                )
            }
            "linalg.norm"
                if !dtype.is_complex() && (axis.is_none() || how.mask.count_ones() == 1) =>
            {
                let array = self.cast(array, inexact)?;
                let squares = self.map(Func::Binary(BinaryFn::Mul), &[array.clone(), array])?;
                let (sum, _) = self.sum(&squares, inexact, how, true)?;
                self.map(Func::Unary(UnaryFn::Sqrt), &[sum])
            }
            _ => None,
        }
    }

    /// A sum of a whole array in single precision is taken in double, as it is in a plan.
    fn sum(
        &mut self,
        array: &Value,
        dtype: DType,
        how: Folding,
        may_be_empty: bool,
    ) -> Option<(Value, Word)> {
        let is_whole = !how.keeps_axes && how.mask.count_ones() as usize == array.elements()?.1;
        let wide =
            if is_whole && dtype.is_inexact() { promote_types(dtype, DType::F64) } else { dtype };
        let terms = self.cast(array, wide)?;
        let (sum, count) = self.folded(&terms, ReduceOp::Sum, how, may_be_empty);
        Some((self.cast(&sum, dtype)?, count))
    }

    /// Python's own functions on a vector, which take its elements one by one.
    pub(super) fn python_fold(&mut self, name: &str, vector: &Value) -> Option<Value> {
        let (dtype, 1) = vector.elements()? else { return None };
        let args = Args { values: std::slice::from_ref(vector), keywords: &[] };
        match name {
            "any" | "all" => Some(self.reduction(name, args)?.number()?.as_python().into()),
            "sum" if dtype == DType::F64 || dtype == DType::Bool => {
                Some(self.sum(vector, sum_type(dtype), ALL_OF_A_VECTOR, false)?.0)
            }
            "min" | "max" => {
                let extreme = self.reduction(name, args)?.number()?;
                if dtype.is_float() {
                    // Which NaN or which zero Python gives depends on the order.
                    let is_plain = self.compare_float(FloatCC::OrderedNotEqual, extreme.re, 0.0);
                    self.guard(is_plain);
                }
                Some(extreme.into())
            }
            _ => None,
        }
    }

    /// `argmin`, `argmax` and `cumsum` of a vector.
    pub(super) fn along_vector(&mut self, name: &str, vector: &Value) -> Option<Value> {
        let (dtype, 1) = vector.elements()? else { return None };
        if name == "cumsum" {
            let terms = self.cast(vector, sum_type(dtype))?;
            let terms = self.array(&terms)?;
            let sums = Value::Array(self.new_array(terms.dtype, &terms.shape, false));
            let (action, watch) =
                (Action::Kernel(Kernel::Scan(ReduceOp::Sum)), self.watch(dtype.is_inexact()));
            self.call_routine(action, &[Value::Array(terms), sums.clone()], None, watch);
            return Some(sums);
        }
        // The kernel would tell true bytes apart.
        let vector = self.cast(vector, if dtype == DType::Bool { DType::U8 } else { dtype })?;
        let (vector, zero, one) = (self.array(&vector)?, self.int(0), self.int(1));
        self.guard_that(vector.shape[0], IntCC::SignedGreaterThan, zero);
        let place = self.new_array(DType::I64, &[one], false);
        let operands = [self.with_axis(&vector, 0).into(), Value::Array(place.clone())];
        let action = Action::Kernel(Kernel::ArgReduce { max: name == "argmax" });
        self.call_routine(action, &operands, None, Watch::Nothing);
        Some(self.load(
            &Type::Number(NumberType { dtype: DType::I64, is_python: false }),
            place.data,
            0,
        ))
    }

    /// A view with a new axis of one element.
    pub(super) fn with_axis(&mut self, array: &Array, axis: usize) -> Array {
        let mut view = self.view_of(array);
        view.shape.insert(axis, self.int(1));
        view.strides.insert(axis, self.int(0));
        view
    }

    /// `a @ b`, for vectors and matrices.
    pub(super) fn product(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let ((a_type, a_axes @ 1..=2), (b_type, b_axes @ 1..=2)) = (a.elements()?, b.elements()?)
        else {
            return None;
        };
        let dtype = Some(promote_types(a_type, b_type)).filter(|&it| it != DType::Bool)?;
        let (a, b) = (self.cast(a, dtype)?, self.cast(b, dtype)?);
        let (a, b) = (self.array(&a)?, self.array(&b)?);
        self.guard_that(a.shape[a_axes - 1], IntCC::Equal, b.shape[0]);
        if (a_axes, b_axes) == (1, 1) && dtype.is_float() {
            return Some(self.dot(&a, &b).into());
        } else if (a_axes, b_axes) == (1, 1) {
            let terms =
                self.map(Func::Binary(BinaryFn::Mul), &[Value::Array(a), Value::Array(b)])?;
            return Some(self.folded(&terms, ReduceOp::Sum, ALL_OF_A_VECTOR, true).0);
        }
        let shape: Vec<_> = a.shape[..a_axes - 1].iter().chain(&b.shape[1..]).copied().collect();
        let result = self.new_array(dtype, &shape, false);
        let operands = match (a_axes, b_axes) {
            (1, _) => {
                [self.with_axis(&a, 0).into(), Value::Array(b), self.with_axis(&result, 0).into()]
            }
            (_, 1) => {
                [Value::Array(a), self.with_axis(&b, 1).into(), self.with_axis(&result, 1).into()]
            }
            _ => [a, b, result.clone()].map(Value::Array),
        };
        let kernel = Kernel::MatMul { negate: false, accumulate: false, lower_only: false };
        self.call_routine(Action::Kernel(kernel), &operands, None, self.watch(dtype.is_inexact()));
        Some(Value::Array(result))
    }

    /// Of real vectors with one dtype and length.
    fn dot(&mut self, a: &Array, b: &Array) -> Number {
        let function =
            if a.dtype == DType::F32 { dot::<f32> as *const () } else { dot::<f64> as *const () };
        let args = [a.data, a.strides[0], b.data, b.strides[0], a.shape[0]];
        [a, b].into_iter().for_each(|it| self.note_access(it, false));
        self.charge_elements(a.shape[0]);
        let product = self.call_native(function, &args, &[Part::Real(a.dtype).machine_type()])[0];
        self.note_float(product, &[]);
        Number::numpy(a.dtype, product)
    }

    pub(super) fn outer(&mut self, ufunc: Ufunc, a: &Value, b: &Value) -> Option<Value> {
        let (a, b) = (self.array(a)?, self.array(b)?);
        (a.axes() == 1 && b.axes() == 1).then_some(())?;
        let column = self.with_axis(&a, 1).into();
        self.ufunc(ufunc, &[column, Value::Array(b)])
    }

    pub(super) fn cross(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let (a, b) = (self.array(a)?, self.array(b)?);
        (a.axes() == 1 && b.axes() == 1 && a.dtype.is_float() && b.dtype == a.dtype)
            .then_some(())?;
        let three = Value::int(self.int(3));
        let mut items =
            |vector: Rc<Array>| self.syntax("unpack", &[Value::Array(vector), three.clone()]);
        let (a, b) = (items(a)?, items(b)?);
        let (a, b) = (a.items()?, b.items()?);
        let parts = [(1, 2), (2, 0), (0, 1)].into_iter().map(|(i, j)| {
            let first = self.operator("mul", &[a[i].clone(), b[j].clone()])?;
            let second = self.operator("mul", &[a[j].clone(), b[i].clone()])?;
            self.operator("sub", &[first, second])
        });
        let parts = parts.collect::<Option<_>>()?;
        self.array_of_items(&Value::Tuple(parts), None)
    }
}
