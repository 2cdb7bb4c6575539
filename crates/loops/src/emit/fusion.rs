//! Turns a lazy expression into one call of a vector kernel.

use std::rc::Rc;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use partita_base::{DType, Func, MapOutput, MapProgram, ReduceOp, Reg, ScalarOp};

use super::Emitter;
use super::memory::{Answer, FLAGS};
use super::ufuncs::can_fail;
use super::value::{Array, Lazy, Part, Value, Word};
use crate::routines::{Action, Destination, Map};

#[derive(Default)]
struct Fused {
    program: MapProgram,
    inputs: Vec<Value>,
    /// The operation of each input, and of each lazy value.
    loads: Vec<Reg>,
    shared: Vec<(Rc<Lazy>, Reg)>,
    may_fail: bool,
}

impl Fused {
    fn push(&mut self, op: ScalarOp) -> Reg {
        self.program.ops.push(op);
        Reg(self.program.ops.len() as u32 - 1)
    }

    fn add(&mut self, value: &Value) -> Reg {
        let Value::Lazy(lazy) = value else {
            if let Some(at) = self.inputs.iter().position(|known| known == value) {
                return self.loads[at];
            }
            let load = self.push(ScalarOp::Load(self.inputs.len() as u32));
            self.program.inputs.push(dtype_of(value));
            self.inputs.push(value.clone());
            self.loads.push(load);
            return load;
        };
        if let Some(&(_, known)) = self.shared.iter().find(|(known, _)| Rc::ptr_eq(known, lazy)) {
            return known;
        }
        let operand_type = dtype_of(&lazy.args[0]);
        let args: Vec<_> = lazy.args.iter().map(|arg| self.add(arg)).collect();
        if lazy.func == Func::Cast(operand_type) {
            return args[0];
        }
        self.may_fail |= can_fail(lazy.func, operand_type);
        let result = self.push(ScalarOp::Apply(lazy.func, args.into()));
        self.shared.push((lazy.clone(), result));
        result
    }
}

fn dtype_of(value: &Value) -> DType {
    value.elements().expect("it is a number or an array").0
}

/// Which axes a reduction folds, and what becomes of them.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    pub mask: u32,
    pub keeps_axes: bool,
}

impl Emitter<'_> {
    /// Computes `value` on the shape that it and `beside` broadcast to.
    fn fuse(
        &mut self,
        (value, beside): (&Value, Option<&Value>),
        fold: Option<ReduceOp>,
        destination: Destination,
        result_axes: Option<usize>,
    ) -> Answer {
        let mut fused = Fused::default();
        let output = MapOutput { value: fused.add(value), fold };
        fused.program.outputs.push(output);
        match beside {
            Some(target) if matches!(destination, Destination::Given | Destination::Lanes) => {
                fused.inputs.push(target.clone())
            }
            Some(model) => drop(fused.add(model)),
            None => {}
        }
        let axes = fused.inputs.iter().filter_map(Value::elements).map(|(_, axes)| axes).max();
        let dtype = dtype_of(value);
        let may_fail =
            fused.may_fail || fold.is_some_and(|it| can_fail(Func::Binary(it.combine()), dtype));
        let map = Map { program: fused.program, destination, axes: axes.unwrap_or(0) };
        let result = result_axes.map(|axes| (dtype, axes));
        self.call_routine(Action::Map(map), &fused.inputs, result, self.watch(may_fail))
    }

    /// The value, computed if it was lazy.
    pub(super) fn forced(&mut self, value: Value) -> Value {
        match &value {
            Value::Lazy(_) => self.copied(&value, false),
            _ => value,
        }
    }

    /// The value as an array in memory, if it is an array.
    pub(super) fn array(&mut self, value: &Value) -> Option<Rc<Array>> {
        if let Value::Array(array) = self.forced(value.clone()) { Some(array) } else { None }
    }

    /// A new array with the elements of one.
    pub(super) fn copied(&mut self, array: &Value, is_c_order: bool) -> Value {
        let axes = array.elements().map(|(_, axes)| axes);
        self.fuse((array, None), None, Destination::New { is_c_order }, axes).value
    }

    /// A new array with the shape and the layout of one, full of a number.
    pub(super) fn filled_like(&mut self, model: &Rc<Array>, number: &Value) -> Value {
        let (axes, model) = (model.axes(), Value::Array(model.clone()));
        self.fuse((number, Some(&model)), None, Destination::New { is_c_order: false }, Some(axes))
            .value
    }

    /// `target[...] = value`, for an array that nothing else can see yet, and a value of its dtype.
    pub(super) fn fill(&mut self, target: &Rc<Array>, value: &Value) {
        self.fuse((value, Some(&Value::Array(target.clone()))), None, Destination::Given, None);
    }

    /// As [`Emitter::fill`], for any array.
    pub(super) fn assign(&mut self, target: &Rc<Array>, value: &Value) {
        self.before_effect();
        self.note_access(target, true);
        self.fill(target, value);
    }

    /// As [`Emitter::assign`] for vectors, if the condition holds and the lanes are independent.
    /// Gives whether it has been done.
    pub(super) fn assign_lanes(
        &mut self,
        target: &Rc<Array>,
        value: &Value,
        condition: Word,
    ) -> Word {
        self.note_access(target, true);
        let (mut target, none) = (Array::clone(target), self.int(0));
        target.shape[0] = self.select(condition, target.shape[0], none);
        let answer = self.fuse((value, Some(&target.into())), None, Destination::Lanes, None);
        let buffer = self.buffer(0);
        let count = self.builder.ins().load(types::I64, FLAGS, buffer, answer.count_at);
        self.compare_with(IntCC::NotEqual, count, 0)
    }

    /// The reduction of an array, and how many elements went into each of its own.
    pub(super) fn folded(
        &mut self,
        array: &Value,
        op: ReduceOp,
        how: Folding,
        may_be_empty: bool,
    ) -> (Value, Word) {
        let (Folding { mask, keeps_axes }, axes) = (how, array.elements().map_or(0, |it| it.1));
        let left = if keeps_axes { axes } else { axes - mask.count_ones() as usize };
        let destination = Destination::Folded { mask, keeps_axes, may_be_empty };
        let answer = self.fuse((array, None), Some(op), destination, Some(left));
        let buffer = self.buffer(0);
        let count = self.builder.ins().load(types::I64, FLAGS, buffer, answer.count_at);
        (answer.value, self.note_part(count, Part::LENGTH))
    }
}
