//! Applying a ufunc: its types from [`loops`], and its nodes from [`record`].

use partita_base::{BinaryFn, DType, Func};
use partita_ir::Op;
use smallvec::SmallVec;

use super::{loops, record};
use crate::array::common_axis_order;
use crate::axes::broadcast_shapes;
use crate::error::{ensure, tuple};
use crate::{Array, Casting, Form, Number, Operand, Result, Tracer, Ufunc, result_type};

impl Tracer {
    /// Applies `ufunc`, computing in `dtype` if one is given.
    #[track_caller]
    pub fn ufunc(&self, ufunc: Ufunc, operands: &[Operand], dtype: Option<DType>) -> Result<Array> {
        self.note_caller();
        let arity = ufunc.arity();
        ensure!(operands.len() == arity, Type, "{} takes {arity} operands", ufunc.name());
        let dtype = loops::operand_type(ufunc, operands, dtype)?;
        record::record(self, ufunc, operands, dtype)
    }

    /// Applies `ufunc` as a Python operator does: on Python's own numbers it gives another.
    #[doc(hidden)]
    pub fn operator(&self, ufunc: Ufunc, operands: &[Operand]) -> Result<Array> {
        // NumPy turns `array ** 2` into `square`, whose type differs on bools.
        if let (Ufunc::Binary(BinaryFn::Pow), [Operand::Array(x), Operand::Number(Number::Int(2))]) =
            (ufunc, operands)
            && x.form() == Form::Array
        {
            return x.apply(Ufunc::Square);
        }
        let result = self.ufunc(ufunc, operands, None)?;
        if operands.iter().all(Operand::is_weak) { result.item(Form::Weak) } else { Ok(result) }
    }

    /// NumPy's `where`.
    #[track_caller]
    pub fn select(
        &self,
        condition: impl Into<Operand>,
        if_true: impl Into<Operand>,
        if_false: impl Into<Operand>,
    ) -> Result<Array> {
        self.note_caller();
        let choices = [if_true.into(), if_false.into()];
        let dtype = result_type(&choices);
        let condition = condition.into().to_array(self, DType::Bool)?;
        let (yes, no) = (choices[0].to_array(self, dtype)?, choices[1].to_array(self, dtype)?);
        self.map(Func::Select, &[&condition, &yes, &no])?.as_array()
    }

    /// Applies a scalar function to operands of the right types, broadcasting them.
    pub(crate) fn map(&self, func: Func, operands: &[&Array]) -> Result<Array> {
        let shapes: SmallVec<[&[usize]; 3]> = operands.iter().map(|x| x.shape()).collect();
        if shapes.iter().any(|shape| *shape != shapes[0]) {
            let shape = broadcast_shapes(&shapes)?;
            let spread = operands.iter().map(|x| x.broadcast_to(&shape));
            let spread = spread.collect::<Result<Vec<_>>>()?;
            return self.map(func, &spread.iter().collect::<SmallVec<[&Array; 3]>>());
        }
        let result = self.emit(Op::Map(func), operands)?;
        Ok(if result.ndim() > 1 {
            result.laid_out(&common_axis_order(operands))
        } else {
            result.into_result()
        })
    }
}

impl Array {
    /// Stores a result here, as NumPy's `out=` does, where `mask` is true or everywhere.
    #[doc(hidden)]
    pub fn store(&self, result: &Array, mask: Option<&Array>, casting: Casting) -> Result<()> {
        ensure!(self.is_writable(), Value, "output array is read-only");
        casting.ensure(result.dtype(), self.dtype())?;
        let shapes = [result.shape(), mask.map_or(&[], Array::shape), self.shape()];
        let shape = broadcast_shapes(&shapes)?;
        ensure!(
            shape[..] == *self.shape(),
            Value,
            "non-broadcastable output operand with shape {} doesn't match the broadcast shape {}",
            tuple(self.shape()),
            tuple(&shape)
        );
        let result = result.cast(self.dtype())?;
        match mask {
            None => self.assign(result),
            Some(mask) => {
                Casting::Safe.ensure(mask.dtype(), DType::Bool)?;
                self.assign(self.tracer().select(mask, result, self)?)
            }
        }
    }
}
