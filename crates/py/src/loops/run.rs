//! The interpreter of a nest. It enters compiled code at the heads of loops, and does by Python's
//! own functions whatever that code leaves to it.

use std::time::{Duration, Instant};

use partita_loops::{Call, Family, Heap, Instruction, Progress, Refusal, Register, Warning};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::Object;
use super::plain::{DEEP, is_plain};
use super::program::{LoopProgram, Manner};
use super::shared::Shared;
use super::tiers::{COMPILING, ENTRY, Request};
use super::values::Typing;
use crate::recording::{Array, scalar_type};

/// How often signals and other threads get their turn.
const TURN: Duration = Duration::from_millis(10);
/// The code of a run that gives its loop back to Python.
const HANDED_BACK: u8 = 3;
/// Python gets the loop back once so much work, and most of it, was on large arrays.
const LARGE_WORK: u64 = 1 << 21;
const LARGE: usize = 1 << 17;

pub(super) type Args<'py> = SmallVec<[Object<'py>; 4]>;

/// From `partita._loops.nest.Start`.
#[derive(FromPyObject)]
pub(super) struct Start<'py> {
    values: Vec<(Register, Object<'py>)>,
    shared: Vec<(Register, Object<'py>, Bound<'py, PyString>)>,
    /// Gives the function that calls another from an instruction's line.
    relay: Object<'py>,
    /// Raises the error for a register that has no value.
    raise_unbound: Object<'py>,
    pub cores: usize,
    is_strict: bool,
    is_eager: bool,
    is_alone: bool,
    /// Whether a signal's handler may run inside any Python code, and look at the variables.
    is_watched: bool,
}

/// How a run has ended.
#[pyclass(frozen, get_all, module = "partita._native")]
pub(super) struct LoopEnding {
    code: u8,
    /// The instruction that raised the error, or for whose sake Python gets the loop back.
    at: usize,
    error: Option<Py<PyAny>>,
    /// Why Python gets it back.
    why: &'static str,
    /// The variables that have a value.
    values: Py<PyDict>,
    work: u64,
    is_spread: bool,
    compilations: u64,
    compiling_seconds: f64,
    /// The calls that compiled code has left to Python, with how often each was made.
    steps: Vec<(usize, u64)>,
    warnings: Vec<(usize, u8, &'static str)>,
}

pub(super) struct Run<'a, 'py> {
    pub py: Python<'py>,
    pub nest: &'a LoopProgram,
    pub start: Start<'py>,
    pub typing: Typing,
    pub registers: Vec<Option<Object<'py>>>,
    pub shared: Vec<Shared<'py>>,
    pub heap: Heap,
    relays: Vec<Option<Object<'py>>>,
    last_turn: Instant,
    interpreted: u64,
    /// Of compiled code that has returned.
    pub done: Progress,
    /// Of Python's calls.
    called: Progress,
    pub is_spread: bool,
    pub steps: Vec<u64>,
    pub compilations: (u64, Duration),
    pub warnings: Vec<Warning>,
    /// The instruction that last stopped compiled code.
    pub culprit: usize,
    /// Why Python should get the loop back at the next round, and for which instruction.
    pub leaving: Option<(&'static str, usize)>,
}

impl<'a, 'py> Run<'a, 'py> {
    pub(super) fn new(nest: &'a LoopProgram, mut start: Start<'py>) -> PyResult<Self> {
        let (py, count) = (start.relay.py(), nest.program.instructions.len());
        let mut registers = vec![None; nest.program.registers()];
        let constants =
            nest.constants.iter().map(|(register, value)| (*register, value.bind(py).clone()));
        constants
            .chain(start.values.drain(..))
            .for_each(|(register, value)| registers[register] = Some(value));
        let share = |(at, holder, name): (Register, _, _)| {
            Shared::new(at, holder, name, registers[at].clone())
        };
        Ok(Run {
            py,
            nest,
            typing: Typing { is_alone: start.is_alone },
            shared: start.shared.drain(..).map(share).collect(),
            start,
            registers,
            heap: Heap::default(),
            relays: vec![None; count],
            last_turn: Instant::now(),
            interpreted: 0,
            done: Progress::default(),
            called: Progress::default(),
            is_spread: false,
            steps: vec![0; count],
            compilations: (0, Duration::ZERO),
            warnings: Vec::new(),
            culprit: 0,
            leaving: None,
        })
    }

    pub(super) fn all(mut self) -> PyResult<LoopEnding> {
        let (py, mut at) = (self.py, 0);
        let (code, error) = match self.interpret(&mut at) {
            Ok(code) => (code, None),
            Err(error) => {
                self.nest.tiers.borrow_mut().excuse(at);
                (0, Some(error.into_value(py).into_any()))
            }
        };
        self.publish()?;
        let values = PyDict::new(py);
        for (register, value) in self.registers[..self.nest.program.variables].iter().enumerate() {
            value.as_ref().map(|value| values.set_item(register, value)).transpose()?;
        }
        let (why, at) = self.leaving.filter(|_| error.is_none()).unwrap_or(("", at));
        Ok(LoopEnding {
            code,
            at,
            error,
            why,
            values: values.unbind(),
            work: self.native_work(),
            is_spread: self.is_spread,
            compilations: self.compilations.0,
            compiling_seconds: self.compilations.1.as_secs_f64(),
            steps: self.steps.into_iter().enumerate().filter(|(_, count)| *count > 0).collect(),
            warnings: self.warnings.iter().map(|it| (it.at, it.flags.bits(), it.ufunc)).collect(),
        })
    }

    fn native_work(&self) -> u64 {
        self.done.work.saturating_sub(partita_loops::STEP_WORK * self.steps.iter().sum::<u64>())
    }

    /// Leaves `at` on the instruction that fails.
    fn interpret(&mut self, at: &mut usize) -> PyResult<u8> {
        let program = &self.nest.program;
        let outermost = (0..program.instructions.len()).find(|&it| program.loop_at(it).is_some());
        let mut may_enter = true;
        loop {
            self.count(1)?;
            let mut next = *at + 1;
            match program.instructions[*at] {
                Instruction::Move { to, from } => self.registers[to] = Some(self.read(from)?),
                Instruction::Unbind(register) => self.registers[register] = None,
                Instruction::Call(ref call) => {
                    self.registers[call.to] = Some(self.interpret_call(*at, call)?)
                }
                Instruction::Jump(target) => next = target,
                Instruction::Branch { test, otherwise } if !self.read(test)?.is_truthy()? => {
                    next = otherwise
                }
                Instruction::Loop { .. } if may_enter => {
                    let Start { is_strict, is_eager, .. } = self.start;
                    let is_outermost = Some(*at) == outermost;
                    let request = Request {
                        head: *at,
                        is_strict,
                        is_eager,
                        is_hot: is_eager
                            || is_outermost
                            || self.nest.tiers.borrow().is_delegated(*at),
                    };
                    if !(is_outermost && self.leaving.is_some())
                        && let Some(has_doubt) = self.enter(request, at)?
                    {
                        self.count(ENTRY)?;
                        may_enter = !has_doubt;
                        continue;
                    }
                }
                Instruction::Round if self.should_leave() => return Ok(HANDED_BACK),
                Instruction::Branch { .. } | Instruction::Loop { .. } | Instruction::Round => {}
                Instruction::Leave(code) => return Ok(code),
            }
            (*at, may_enter) = (next, true);
        }
    }

    #[inline]
    fn count(&mut self, instructions: u64) -> PyResult<()> {
        self.interpreted += instructions;
        self.nest.tiers.borrow_mut().interpreted += instructions;
        if self.interpreted % 64 < instructions && self.is_turn_due() {
            self.adopt_changes(|_| {});
            self.publish()?;
            self.give_turn()?;
            self.adopt_changes(|_| {});
        }
        Ok(())
    }

    fn should_leave(&mut self) -> bool {
        let allowance = 3 * COMPILING * self.nest.program.instructions.len() as u64;
        self.note_sizes(Progress::default());
        if self.leaving.is_none()
            && self.interpreted > allowance
            && 2 * self.interpreted > self.native_work()
        {
            self.leaving = Some(match self.nest.tiers.borrow().refusal() {
                Some(Refusal::Unsteady(register)) => {
                    let mut instructions = self.nest.program.instructions.iter();
                    (
                        "unsteady",
                        instructions.position(|it| it.written() == Some(*register)).unwrap_or(0),
                    )
                }
                Some(Refusal::NoMachineCode(_)) => ("no machine code", 0),
                None => ("doubts", self.culprit),
            });
        }
        self.leaving.is_some()
    }

    /// Says whether the loop has just turned out to be better planned over all cores.
    pub(super) fn note_sizes(&mut self, running: Progress) -> bool {
        let all = [self.done, self.called, running];
        let (large, work): (u64, u64) =
            (all.iter().map(|it| it.large_work).sum(), all.iter().map(|it| it.work).sum());
        let is_large = self.leaving.is_none() && large >= LARGE_WORK && 2 * large > work;
        if is_large {
            self.leaving = Some(("large", 0));
        }
        is_large
    }

    pub(super) fn read(&self, register: Register) -> PyResult<Object<'py>> {
        self.registers[register]
            .clone()
            .map_or_else(|| self.start.raise_unbound.call1((register,)), Ok)
    }

    fn interpret_call(&mut self, at: usize, call: &Call) -> PyResult<Object<'py>> {
        let args = call.args.iter().map(|&it| self.read(it)).collect::<PyResult<Args>>()?;
        let is_safe = self.is_safe(at, &args);
        if !is_safe || self.is_watched(at) {
            self.publish()?;
        }
        let result = self.call(at, call, args);
        if !is_safe {
            self.leaving = Some(("object", at));
            self.adopt_changes(|_| {});
        }
        result.inspect(|value| {
            let ty = self.typing.of(Some(value));
            self.nest.tiers.borrow_mut().note_result(at, &ty);
        })
    }

    pub(super) fn manner(&self, at: usize) -> Manner {
        self.nest.callees[at].as_ref().map_or(Manner::Deep, |callee| callee.manner)
    }

    /// Whether a signal's handler may run during the call, and look at the variables.
    pub(super) fn is_watched(&self, at: usize) -> bool {
        self.start.is_watched
            && matches!(self.manner(at), Manner::Blind | Manner::Shallow | Manner::Deep)
    }

    /// Whether the call can run no code of the user's.
    pub(super) fn is_safe(&self, at: usize, args: &[Object<'py>]) -> bool {
        let are_plain = |args: &[Object]| args.iter().all(|it| is_plain(it, Some(DEEP)));
        let only_stores =
            || args[0].is_exact_instance_of::<PyList>() || args[0].is_exact_instance_of::<PyDict>();
        match self.manner(at) {
            Manner::Tuple | Manner::List | Manner::Blind => true,
            Manner::SetItem | Manner::Append if only_stores() => {
                are_plain(&args[1..args.len() - 1])
            }
            Manner::GetItem | Manner::Length | Manner::Shallow => {
                is_plain(&args[0], None) && are_plain(&args[1..])
            }
            Manner::SetItem | Manner::Append | Manner::Deep => are_plain(args),
        }
    }

    pub(super) fn call(
        &mut self,
        at: usize,
        call: &Call,
        mut args: Args<'py>,
    ) -> PyResult<Object<'py>> {
        let (py, callee) = (self.py, self.nest.callees[at].as_ref().expect("it is a call"));
        let is_numpys = |it: &Object| Array::of(it).is_some() || scalar_type(it).is_some();
        match callee.manner {
            Manner::Tuple => return Ok(PyTuple::new(py, args)?.into_any()),
            Manner::List => return Ok(PyList::new(py, args)?.into_any()),
            Manner::GetItem => return args[0].get_item(&args[1]),
            Manner::SetItem if !is_numpys(&args[0]) => {
                return args[0].set_item(&args[1], &args[2]).map(|()| py.None().into_bound(py));
            }
            Manner::Append => return args[0].call_method1(intern!(py, "append"), (&args[1],)),
            Manner::SetItem | Manner::Length | Manner::Blind | Manner::Shallow | Manner::Deep => {}
        }
        let may_warn = matches!(call.family, Family::NumPy | Family::Other) && call.name != "quiet"
            || args.iter().any(is_numpys);
        if callee.manner == Manner::Deep {
            let elements =
                args.iter().filter_map(Array::of).map(Array::elements).max().unwrap_or(0);
            self.called.work += elements as u64;
            self.called.large_work += if elements >= LARGE { elements as u64 } else { 0 };
        }
        let mut function = callee.function.bind(py).clone();
        if call.family == Family::Method {
            function = args.remove(0).getattr(function.cast::<PyString>()?)?;
        }
        let keywords = (!call.keywords.is_empty()).then(|| PyDict::new(py));
        for (name, value) in
            call.keywords.iter().zip(args.drain(args.len() - call.keywords.len()..))
        {
            keywords.as_ref().map(|it| it.set_item(name, value)).transpose()?;
        }
        if may_warn {
            let relay = self.relays[at].take().map_or_else(|| self.start.relay.call1((at,)), Ok)?;
            args.insert(0, std::mem::replace(&mut function, self.relays[at].insert(relay).clone()));
        }
        function.call(PyTuple::new(py, args)?, keywords.as_ref())
    }

    fn publish(&mut self) -> PyResult<()> {
        self.shared.iter_mut().try_for_each(|it| it.publish(self.registers[it.register].clone()))
    }

    /// Takes over what other code has assigned, and says whether there was anything.
    pub(super) fn adopt_changes(&mut self, mut forget: impl FnMut(Register)) -> bool {
        let mut has_changed = false;
        for shared in &mut self.shared {
            if let Some(value) = shared.change() {
                self.registers[shared.register] = value;
                forget(shared.register);
                has_changed = true;
            }
        }
        if has_changed {
            self.leaving.get_or_insert(("changed", 0));
        }
        has_changed
    }

    pub(super) fn is_turn_due(&self) -> bool {
        self.last_turn.elapsed() >= TURN
    }

    /// Lets other threads and the handlers of signals run.
    pub(super) fn give_turn(&mut self) -> PyResult<()> {
        self.py.detach(|| {});
        self.last_turn = Instant::now();
        self.py.check_signals()
    }
}
