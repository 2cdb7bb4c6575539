//! Loops and branches, whose bodies are recorded once.

use partita_base::{ArrayType, DType, Func};
use partita_ir::{Control, Op};

use crate::error::{ensure, error, tuple};
use crate::{Array, Form, Operand, Result, Tracer};

/// A loop's body, or one side of a branch, that is being recorded.
pub(crate) struct OpenLoop {
    results: Vec<ArrayType>,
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

    /// What `then` gives if `condition` is true when the plan runs, and else what `otherwise` gives.
    ///
    /// Both are recorded, and only one runs. They must return the same shapes and dtypes. They may
    /// read any other array, and write to none.
    #[track_caller]
    pub fn cond<const N: usize>(
        &self,
        condition: &Array,
        then: impl FnOnce() -> Result<[Array; N]>,
        otherwise: impl FnOnce() -> Result<[Array; N]>,
    ) -> Result<[Array; N]> {
        self.note_caller();
        self.enter_branch(condition)?;
        self.switch_branch(&then()?)?;
        self.leave_branch(&otherwise()?).map(fixed)
    }

    /// Begins a loop's body, and gives the state as a round finds it. `control` is a number of
    /// rounds, or a bool that says whether there is a first one.
    #[doc(hidden)]
    pub fn enter_loop(&self, control: &Array, state: &[Array]) -> Result<Vec<Array>> {
        let inside = self.mark(Control::While, Some(control), state)?;
        self.open_body(state, inside.len());
        Ok(inside)
    }

    /// Ends the innermost loop's body with the state for the next round, and gives the last state.
    /// A bool `control` says whether there is another round.
    #[doc(hidden)]
    pub fn leave_loop(&self, control: &Array, next: &[Array]) -> Result<Vec<Array>> {
        let types =
            self.close_body(next.iter().chain([control]), "a loop's body", "part of the state")?;
        let (given, wanted) = (next.len(), types.len());
        ensure!(given == wanted, Value, "the loop's body takes {wanted} values but gives {given}");
        if let Some((index, wanted, given)) = first_unlike(&types, next) {
            return Err(error!(
                Type,
                "value {index} of the loop's state is {wanted}, but the body gives {given}; start \
                 with the dtype and shape that it keeps"
            ));
        }
        self.mark(Control::EndWhile, Some(control), next)
    }

    /// Begins what runs only if `condition` is true.
    #[doc(hidden)]
    pub fn enter_branch(&self, condition: &Array) -> Result<()> {
        self.mark(Control::If, Some(&condition.astype(DType::Bool)?), &[])?;
        self.open_body(&[], 0);
        Ok(())
    }

    /// Ends that with its `results`, and begins what runs otherwise.
    #[doc(hidden)]
    pub fn switch_branch(&self, results: &[Array]) -> Result<()> {
        self.close_body(results, "a branch", "a copy, and return it")?;
        self.mark(Control::Else, None, results)?;
        self.open_body(results, 0);
        Ok(())
    }

    /// Ends the second side of a branch with its `results`, and gives those of the side that ran.
    #[doc(hidden)]
    pub fn leave_branch(&self, results: &[Array]) -> Result<Vec<Array>> {
        let types = self.close_body(results, "a branch", "a copy, and return it")?;
        let (second, first) = (results.len(), types.len());
        ensure!(first == second, Value, "one branch gives {first} values, and the other {second}");
        if let Some((index, first, second)) = first_unlike(&types, results) {
            return Err(error!(
                Type,
                "value {index} is {first} in one branch, and {second} in the other"
            ));
        }
        self.mark(Control::EndIf, None, results)
    }

    /// A copy of `array` that exists only if the present loop's body or branch runs. A file that
    /// is saved from it is written only then.
    #[doc(hidden)]
    pub fn copy_here(&self, array: &Array) -> Result<Array> {
        let is_inside = !self.state().loops.is_empty();
        if is_inside {
            self.emit(Op::Map(Func::Cast(array.dtype())), &[array])
        } else {
            array.copy()
        }
    }

    /// The body must end with arrays `like` these. It may write to the latest `own` storages.
    fn open_body(&self, like: &[Array], own: usize) {
        let mut trace = self.state();
        let open = OpenLoop {
            results: like.iter().map(|x| ArrayType::new(x.dtype(), x.shape())).collect(),
            storages: trace.storages.len() - own,
            deferred: trace.deferred.len(),
            clock: trace.clock,
        };
        trace.loops.push(open);
    }

    /// Gives the types that the innermost body must end with.
    fn close_body<'a>(
        &self,
        used: impl IntoIterator<Item = &'a Array>,
        what: &str,
        remedy: &str,
    ) -> Result<Vec<ArrayType>> {
        let used = used.into_iter().map(Array::read).collect::<Result<Vec<_>>>()?;
        let mut trace = self.state();
        let open = trace.loops.pop().ok_or_else(|| error!(Value, "no loop or branch is open"))?;
        ensure!(
            !trace.has_written_outside(open.storages, open.clock),
            Unsupported,
            "{what} writes to an array from outside it; make that array {remedy}"
        );
        let (inner, source) = (trace.deferred.split_off(open.deferred), trace.source);
        let outer = std::mem::replace(&mut trace.deferred, inner);
        trace.record_deferred_checks(&used)?;
        (trace.deferred, trace.source) = (outer, source);
        Ok(open.results)
    }

    fn mark(&self, mark: Control, control: Option<&Array>, state: &[Array]) -> Result<Vec<Array>> {
        let control = control.map(as_control).transpose()?;
        let args: Vec<&Array> = control.iter().chain(state).collect();
        let mut results = self.emit_all(Op::Control(mark), &args)?;
        for (result, _) in results.iter_mut().zip(state).filter(|(_, x)| x.form() != Form::Array) {
            result.form = Form::Scalar;
        }
        Ok(results)
    }
}

fn as_control(control: &Array) -> Result<Array> {
    let (size, dtype) = (control.size(), control.dtype());
    ensure!(size == 1, Value, "a condition or a count must be one value, not {size}");
    ensure!(
        dtype == DType::Bool || dtype.is_integer(),
        Type,
        "the number of rounds must be an integer, not {dtype}"
    );
    control.reshape(&[])?.astype(if dtype == DType::Bool { dtype } else { DType::I64 })
}

/// The position of the first of `arrays` that lacks its type, with both types in words.
fn first_unlike(types: &[ArrayType], arrays: &[Array]) -> Option<(usize, String, String)> {
    let words = |dtype: DType, shape: &[usize]| format!("{dtype} with shape {}", tuple(shape));
    let differs =
        |(ty, x): (&ArrayType, &Array)| x.dtype() != ty.dtype || x.shape() != &ty.shape[..];
    let index = types.iter().zip(arrays).position(differs)?;
    let (ty, array) = (&types[index], &arrays[index]);
    Some((index, words(ty.dtype, &ty.shape), words(array.dtype(), array.shape())))
}

fn fixed<const N: usize>(arrays: Vec<Array>) -> [Array; N] {
    std::array::from_fn(|index| arrays[index].clone())
}
