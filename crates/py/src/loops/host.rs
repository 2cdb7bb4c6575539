//! Entering compiled code, serving it while it runs, and taking its values back.

use std::time::Instant;

use partita_base::DType;
use partita_loops::{
    Call, Cause, Frame, Host, Instruction, NumberType, Progress, Register, Type, Unit, Verdict,
};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::Object;
use super::program::Manner;
use super::run::{Args, Run};
use super::tiers::Request;
use super::values::{Boxer, release, small_int, unbox};

struct Serving<'r, 'a, 'py> {
    run: &'r mut Run<'a, 'py>,
    unit: &'r Unit,
    error: Option<PyErr>,
    /// Whether the step at which the unit has stopped was made.
    has_stepped: bool,
    /// The work after which the loops inside this one are tried on several cores.
    work_before_trial: u64,
}

impl<'py> Run<'_, 'py> {
    /// Runs the loop as machine code, if it has any, and moves `at` to where that stopped. Says
    /// whether the interpreter must go some way before it enters any again.
    pub(super) fn enter(&mut self, request: Request, at: &mut usize) -> PyResult<Option<bool>> {
        let (py, nest) = (self.py, self.nest);
        let Some(inputs) = nest.tiers.borrow_mut().inputs(request) else {
            return Ok(None);
        };
        let types: Vec<_> =
            inputs.iter().map(|&it| self.typing.of(self.registers[it].as_ref())).collect();
        let started = Instant::now();
        let Some((unit, is_new)) = nest.tiers.borrow_mut().unit(&nest.program, request, &types)
        else {
            return Ok(None);
        };
        if is_new {
            self.compilations = (self.compilations.0 + 1, self.compilations.1 + started.elapsed());
        }
        let mut frame = unit.frame(std::mem::take(&mut self.heap));
        let ended = self.run_in(&unit, &mut frame, (&inputs, &types), at);
        frame.heap.clear();
        release(py, &mut frame.heap);
        self.heap = frame.heap;
        let outcome = ended?;
        nest.tiers.borrow_mut().note_outcome(
            &unit,
            &outcome,
            (request.is_strict, self.start.cores),
        );
        Ok(Some(match outcome.exit.cause {
            Cause::Ended | Cause::Paused => false,
            Cause::Step(culprit) | Cause::Doubt(culprit) | Cause::Warning(culprit) => {
                self.culprit = culprit;
                true
            }
        }))
    }

    fn run_in(
        &mut self,
        unit: &Unit,
        frame: &mut Frame,
        (inputs, types): (&[Register], &[Type]),
        at: &mut usize,
    ) -> PyResult<partita_loops::Outcome> {
        for (&register, ty) in inputs.iter().zip(types) {
            let words = frame.registers.put(register, ty).expect("the unit accepts it");
            self.registers[register]
                .as_ref()
                .map(|it| unbox(it, ty, words, &mut frame.heap))
                .transpose()?;
        }
        let work_before_trial =
            self.nest.tiers.borrow().work_before_trial(unit.head, self.start.cores);
        let mut serving =
            Serving { run: self, unit, error: None, has_stepped: false, work_before_trial };
        // SAFETY: the inputs are those that the unit accepts, and the heap holds their arrays.
        let outcome = unsafe { unit.run_on(serving.run.start.cores, frame, &mut serving) };
        let Serving { error, has_stepped, .. } = serving;
        *at = outcome.exit.at + usize::from(has_stepped);
        self.is_spread |= outcome.is_spread;
        self.done.work += outcome.work;
        self.done.large_work += if outcome.is_spread { 0 } else { outcome.large_work };
        let new = outcome.warnings.iter().filter(|it| !self.warnings.contains(it));
        self.warnings.extend(new.copied().collect::<Vec<_>>());
        let mut boxer = Boxer::default();
        for &register in frame.registers.used() {
            if unit.writes(register)
                && self.nest.program.is_needed(*at, register)
                && let Some((ty, words)) = frame.registers.get(register)
            {
                self.registers[register] = boxer.object(self.py, ty, words, &mut frame.heap)?;
            }
        }
        error.map_or(Ok(outcome), Err)
    }
}

impl<'py> Serving<'_, '_, 'py> {
    #[inline]
    fn in_frame<'f>(
        &self,
        register: Register,
        frame: &'f partita_loops::Registers,
    ) -> Option<(&'f Type, &'f [u64])> {
        frame.get(register).filter(|_| self.unit.writes(register))
    }

    #[inline]
    fn value(
        &self,
        register: Register,
        frame: &mut Frame,
        boxer: &mut Boxer<'py>,
    ) -> PyResult<Option<Object<'py>>> {
        match self.in_frame(register, &frame.registers) {
            Some((ty, words)) => boxer.object(self.run.py, ty, words, &mut frame.heap),
            None => Ok(self.run.registers[register].clone()),
        }
    }

    fn publish(&mut self, frame: &mut Frame) -> PyResult<()> {
        let mut boxer = Boxer::default();
        for at in 0..self.run.shared.len() {
            let value = self.value(self.run.shared[at].register, frame, &mut boxer)?;
            self.run.shared[at].publish(value)?;
        }
        Ok(())
    }

    fn has_changes(&mut self, frame: &mut Frame) -> bool {
        self.run.adopt_changes(|register| frame.registers.forget(register))
    }

    /// Where `list[index]` is, for a Python integer that is inside.
    #[inline]
    fn list_item(&self, call: &Call, frame: &mut Frame) -> Option<(Bound<'py, PyList>, usize)> {
        const WHOLE: NumberType = NumberType { dtype: DType::I64, is_python: true };
        let index = match self.in_frame(call.args[1], &frame.registers) {
            Some((ty, words)) => (*ty == Type::Number(WHOLE)).then(|| words[0] as i64)?,
            None => small_int(self.run.registers[call.args[1]].as_ref()?)?,
        };
        let list = self
            .value(call.args[0], frame, &mut Boxer::default())
            .ok()??
            .cast_into_exact::<PyList>()
            .ok()?;
        let len = list.len();
        usize::try_from(if index < 0 { index + len as i64 } else { index })
            .ok()
            .filter(|&it| it < len)
            .map(|it| (list, it))
    }

    /// The call's result, unless the interpreter must make it.
    #[inline]
    fn result(
        &mut self,
        at: usize,
        call: &Call,
        frame: &mut Frame,
    ) -> PyResult<Option<Object<'py>>> {
        let (manner, mut boxer) = (self.run.manner(at), Boxer::default());
        if matches!(manner, Manner::GetItem | Manner::SetItem)
            && let Some((list, index)) = self.list_item(call, frame)
        {
            let Some(&stored) = call.args.get(2) else { return list.get_item(index).map(Some) };
            let Some(value) = self.value(stored, frame, &mut boxer)? else { return Ok(None) };
            return list
                .set_item(index, value)
                .map(|()| Some(self.run.py.None().into_bound(self.run.py)));
        }
        let mut args = Args::new();
        for &register in &call.args {
            args.extend(self.value(register, frame, &mut boxer)?);
        }
        if args.len() < call.args.len() || !self.run.is_safe(at, &args) {
            return Ok(None);
        } else if manner == Manner::Append
            && let Ok(list) = args[0].cast_exact::<PyList>()
        {
            return list
                .append(&args[1])
                .map(|()| Some(self.run.py.None().into_bound(self.run.py)));
        } else if self.run.is_watched(at) {
            self.publish(frame)?;
        }
        self.run.call(at, call, args).map(Some)
    }

    #[inline]
    fn try_step(&mut self, at: usize, frame: &mut Frame) -> PyResult<bool> {
        let program = &self.run.nest.program;
        let Instruction::Call(call) = &program.instructions[at] else { return Ok(false) };
        release(self.run.py, &mut frame.heap);
        self.run.steps[at] += 1;
        let Some(result) = self.result(at, call, frame)? else { return Ok(false) };
        if !program.is_live(at + 1, call.to) {
            return Ok(true);
        }
        let ty = self.run.typing.of(Some(&result));
        self.run.nest.tiers.borrow_mut().note_result(at, &ty);
        if let Some(words) = frame.registers.put(call.to, &ty) {
            return unbox(&result, &ty, words, &mut frame.heap).map(|()| true);
        }
        frame.registers.forget(call.to);
        (self.run.registers[call.to], self.has_stepped) = (Some(result), true);
        Ok(false)
    }

    fn try_poll(&mut self, frame: &mut Frame, progress: Progress) -> PyResult<bool> {
        release(self.run.py, &mut frame.heap);
        if self.run.note_sizes(progress) {
            return Ok(false);
        } else if !self.run.is_turn_due() {
            return Ok(true);
        } else if self.has_changes(frame) {
            return Ok(false);
        }
        self.publish(frame)?;
        let turn = self.run.give_turn();
        let has_changes = self.has_changes(frame);
        turn.map(|()| !has_changes)
    }

    fn go_on_if(&mut self, verdict: PyResult<bool>) -> bool {
        verdict.map_err(|error| self.error = Some(error)).unwrap_or(false)
    }
}

impl Host for Serving<'_, '_, '_> {
    fn step(&mut self, at: usize, frame: &mut Frame) -> bool {
        let verdict = self.try_step(at, frame);
        self.go_on_if(verdict)
    }

    fn poll(&mut self, frame: &mut Frame, progress: Progress) -> Verdict {
        let verdict = self.try_poll(frame, progress);
        match self.go_on_if(verdict) {
            false => Verdict::Stop,
            true if progress.work >= self.work_before_trial => Verdict::EndRound,
            true => Verdict::GoOn,
        }
    }
}
