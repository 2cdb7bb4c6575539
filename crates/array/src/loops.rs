//! Loops whose body is recorded once.

use partita_base::{ArrayType, DType};
use partita_ir::{LoopMark, Op};

use crate::error::{ensure, error, tuple};
use crate::{Array, Form, Operand, Result, Tracer};

/// A loop whose body is being recorded.
pub(crate) struct OpenLoop {
    state: Vec<ArrayType>,
    /// How many storages and deferred checks there were, and the time, when it began.
    storages: usize,
    deferred: usize,
    clock: u64,
}

impl Tracer {
    /// The state after `rounds` calls of `body`, which is recorded once.
    ///
    /// Each round gets its own copy of the state, and must return the same shapes and dtypes. It may
    /// read any other array, and write to none.
    #[track_caller]
    pub fn repeat<const N: usize>(
        &self,
        rounds: impl Into<Operand>,
        body: impl FnOnce([Array; N]) -> Result<[Array; N]>,
        state: [Array; N],
    ) -> Result<[Array; N]> {
        self.note_caller();
        let rounds = rounds.into();
        let rounds = rounds.to_array(self, rounds.dtype())?;
        ensure!(rounds.dtype() != DType::Bool, Type, "the number of rounds must not be a bool");
        let next = body(fixed(self.enter_loop(&rounds, &state)?))?;
        self.leave_loop(&rounds, &next).map(fixed)
    }

    /// As [`Tracer::repeat`], for as long as `condition` gives true. That is asked before each
    /// round.
    #[track_caller]
    pub fn while_loop<const N: usize>(
        &self,
        condition: impl Fn(&[Array; N]) -> Result<Array>,
        body: impl FnOnce([Array; N]) -> Result<[Array; N]>,
        state: [Array; N],
    ) -> Result<[Array; N]> {
        self.note_caller();
        let goes_on = |state: &[Array; N]| condition(state)?.astype(DType::Bool);
        let next = body(fixed(self.enter_loop(&goes_on(&state)?, &state)?))?;
        self.leave_loop(&goes_on(&next)?, &next).map(fixed)
    }

    /// Begins a loop's body, and gives the state as a round finds it. `control` is a number of
    /// rounds, or a bool that says whether there is a first one.
    #[doc(hidden)]
    pub fn enter_loop(&self, control: &Array, state: &[Array]) -> Result<Vec<Array>> {
        let inside = self.mark(LoopMark::Enter, control, state)?;
        let mut trace = self.state();
        let open = OpenLoop {
            state: state.iter().map(|x| ArrayType::new(x.dtype(), x.shape())).collect(),
            storages: trace.storages.len() - inside.len(),
            deferred: trace.deferred.len(),
            clock: trace.clock,
        };
        trace.loops.push(open);
        Ok(inside)
    }

    /// Ends the innermost loop's body with the state for the next round, and gives the last state.
    /// A bool `control` says whether there is another round.
    #[doc(hidden)]
    pub fn leave_loop(&self, control: &Array, next: &[Array]) -> Result<Vec<Array>> {
        let open = self.state().loops.pop().ok_or_else(|| error!(Value, "no loop is open"))?;
        let (given, wanted) = (next.len(), open.state.len());
        ensure!(given == wanted, Value, "the loop's body takes {wanted} values but gives {given}");
        for (index, (array, ty)) in next.iter().zip(&open.state).enumerate() {
            ensure!(
                array.dtype() == ty.dtype && array.shape() == &ty.shape[..],
                Type,
                "value {index} of the loop's state is {} with shape {}, but the body gives {} with \
                 shape {}; start with the dtype and shape that it keeps",
                ty.dtype,
                tuple(&ty.shape),
                array.dtype(),
                tuple(array.shape())
            );
        }
        let used = next.iter().chain([control]).map(Array::read).collect::<Result<Vec<_>>>()?;
        let mut trace = self.state();
        ensure!(
            !trace.has_written_outside(open.storages, open.clock),
            Unsupported,
            "a loop's body writes to an array from outside it; make that array part of the state"
        );
        let (inner, source) = (trace.deferred.split_off(open.deferred), trace.source);
        let outer = std::mem::replace(&mut trace.deferred, inner);
        trace.record_deferred_checks(&used)?;
        (trace.deferred, trace.source) = (outer, source);
        drop(trace);
        self.mark(LoopMark::Leave, control, next)
    }

    fn mark(&self, mark: LoopMark, control: &Array, state: &[Array]) -> Result<Vec<Array>> {
        let (size, dtype) = (control.size(), control.dtype());
        ensure!(size == 1, Value, "a loop's condition or count must be one value, not {size}");
        ensure!(
            dtype == DType::Bool || dtype.is_integer(),
            Type,
            "the number of rounds must be an integer, not {dtype}"
        );
        let dtype = if dtype == DType::Bool { dtype } else { DType::I64 };
        let control = control.reshape(&[])?.astype(dtype)?;
        let args: Vec<&Array> = [&control].into_iter().chain(state).collect();
        let mut results = self.emit_all(Op::Loop(mark), &args)?;
        for (result, _) in results.iter_mut().zip(state).filter(|(_, x)| x.form() != Form::Array) {
            result.form = Form::Scalar;
        }
        Ok(results)
    }
}

fn fixed<const N: usize>(arrays: Vec<Array>) -> [Array; N] {
    std::array::from_fn(|index| arrays[index].clone())
}
