//! The interpreter of a nest. It enters compiled code at the heads of loops, and does by Python's
//! own functions whatever that code leaves to it.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use partita_loops::{Call, Heap, Instruction, Progress, Register, Spread, Warning};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString, PyType};

use super::Object;
use super::calls::Args;
use super::classes::Classes;
use super::originals::Originals;
use super::program::LoopProgram;
use super::ranks::Others;
use super::shared::{Described, Shared};
use super::tiers::{ENTRY, Request};
use super::values::Typing;

/// How often signals and other threads get their turn.
const TURN: Duration = Duration::from_millis(10);
/// The code of a run that gives its loop back to Python.
const HANDED_BACK: u8 = 3;

/// From `partita._loops.nest.Start`.
#[derive(FromPyObject)]
pub(super) struct Start<'py> {
    values: Vec<(Register, Object<'py>)>,
    shared: Vec<Described<'py>>,
    /// The constant that says that the functions which were compiled are still the ones to call.
    suits: Register,
    /// Gives the function that calls another, safe or not, from an instruction's line.
    pub relay: Object<'py>,
    /// Whether a class's instances only store the attribute of a name.
    pub is_stored: Object<'py>,
    /// Raises the error for a register that has no value.
    raise_unbound: Object<'py>,
    pub cores: usize,
    pub team: Option<Others<'py>>,
    is_strict: bool,
    is_eager: bool,
    is_alone: bool,
    /// Whether a signal's handler may run inside any Python code, and look at the variables.
    pub is_watched: bool,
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
    /// What it has saved beside Python, in rough nanoseconds.
    gain: f64,
    /// Whether rounds have run on several "cores" or "ranks".
    spread_over: Option<&'static str>,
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
    /// The head of the loop that Python has handed over.
    pub outermost: usize,
    pub typing: Typing<'py>,
    pub originals: Originals<'py>,
    /// The dictionaries that hold shared names.
    pub namespaces: OnceCell<Vec<Object<'py>>>,
    pub registers: Vec<Option<Object<'py>>>,
    pub shared: Vec<Shared<'py>>,
    pub heap: Heap,
    pub relays: Vec<[Option<Object<'py>>; 2]>,
    /// For each attribute, the class of its last object, and whether that only stores it.
    pub classes: Vec<Option<(Bound<'py, PyType>, bool)>>,
    /// Whether a function or an object that the program relies on has been replaced. The rest of the
    /// round then calls and looks up everything as it was written.
    is_stale: bool,
    pub foreign_calls: u64,
    /// The instruction that made the last of them.
    pub last_foreign: Option<usize>,
    /// What other calls have cost beside Python's own time, in rough nanoseconds.
    pub overhead: u64,
    /// The error of a step that the interpreter is about to reach again.
    pub failed: Option<(usize, PyErr)>,
    last_turn: Instant,
    /// Whether a call has ended after a turn was due.
    pub is_late: bool,
    pub interpreted: u64,
    /// Of compiled code that has returned.
    pub done: Progress,
    /// What Python would have spent on that, in rough nanoseconds.
    pub saved: f64,
    /// The same for each unit of work of the code that is running.
    pub saving: f64,
    /// The steps that had been made when that was entered.
    pub steps_before: u64,
    /// Of Python's calls.
    pub called: Progress,
    pub spread: Spread,
    pub steps: Vec<u64>,
    pub step_count: u64,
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
        Ok(Run {
            py,
            nest,
            outermost: (0..count).find(|&it| nest.program.loop_at(it).is_some()).unwrap_or(0),
            typing: Typing { classes: Classes::default(), is_alone: start.is_alone },
            originals: Originals::of(registers.iter().flatten()),
            namespaces: OnceCell::new(),
            shared: start.shared.drain(..).map(Shared::new).collect(),
            start,
            registers,
            heap: Heap::default(),
            relays: vec![[None, None]; count],
            classes: vec![None; count],
            is_stale: false,
            foreign_calls: 0,
            last_foreign: None,
            overhead: 0,
            failed: None,
            last_turn: Instant::now(),
            is_late: false,
            interpreted: 0,
            done: Progress::default(),
            saved: 0.0,
            saving: 0.0,
            steps_before: 0,
            called: Progress::default(),
            spread: Spread::Nowhere,
            steps: vec![0; count],
            step_count: 0,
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
            gain: self.gain(Progress::default()),
            spread_over: match self.spread {
                Spread::Nowhere => None,
                Spread::Cores => Some("cores"),
                Spread::Ranks => Some("ranks"),
            },
            compilations: self.compilations.0,
            compiling_seconds: self.compilations.1.as_secs_f64(),
            steps: self.steps.into_iter().enumerate().filter(|(_, count)| *count > 0).collect(),
            warnings: self.warnings.iter().map(|it| (it.at, it.flags.bits(), it.ufunc)).collect(),
        })
    }

    /// Leaves `at` on the instruction that fails.
    fn interpret(&mut self, at: &mut usize) -> PyResult<u8> {
        let program = &self.nest.program;
        let mut may_enter = true;
        loop {
            self.count(1)?;
            if self.is_stale && self.shared.iter().any(Shared::is_attribute) {
                self.publish()?;
                self.shared.retain(|it| !it.is_attribute());
            }
            let mut next = *at + 1;
            match program.instructions[*at] {
                Instruction::Move { to, from } => self.registers[to] = Some(self.read(from)?),
                Instruction::Unbind(register) => self.registers[register] = None,
                Instruction::Call(ref call) => {
                    self.registers[call.to] = Some(self.interpret_call(*at, call)?)
                }
                Instruction::Attribute { variable, owner, is_store } if self.is_stale => {
                    self.look_up(*at, variable, owner, is_store)?;
                }
                Instruction::Jump(target) => next = target,
                Instruction::Branch { test, otherwise } if !self.read(test)?.is_truthy()? => {
                    next = otherwise
                }
                Instruction::Loop { .. } if may_enter && !self.is_stale => {
                    let Start { is_strict, is_eager, .. } = self.start;
                    let is_outermost = *at == self.outermost;
                    let request = Request {
                        head: *at,
                        is_strict,
                        is_eager,
                        is_hot: is_eager
                            || is_outermost
                            || self.nest.tiers.borrow().is_delegated(*at),
                    };
                    if !(is_outermost && self.should_leave(Progress::default()))
                        && let Some(has_doubt) = self.enter(request, at)?
                    {
                        self.count(ENTRY)?;
                        may_enter = !has_doubt;
                        continue;
                    }
                }
                Instruction::Round if self.should_leave(Progress::default()) => {
                    return Ok(HANDED_BACK);
                }
                Instruction::Attribute { .. }
                | Instruction::Branch { .. }
                | Instruction::Loop { .. }
                | Instruction::Round => {}
                Instruction::Leave(code) => return Ok(code),
            }
            self.drop_temporaries(*at, next);
            (*at, may_enter) = (next, true);
        }
    }

    /// As Python does, so that a file which nothing holds is closed.
    #[inline]
    fn drop_temporaries(&mut self, at: usize, next: usize) {
        let LoopProgram { program, is_temporary, .. } = self.nest;
        let instruction = &program.instructions[at];
        for register in instruction.reads().iter().copied().chain(instruction.written()) {
            if is_temporary[register] && !program.is_live(next, register) {
                self.registers[register] = None;
            }
        }
    }

    #[inline]
    fn count(&mut self, instructions: u64) -> PyResult<()> {
        self.interpreted += instructions;
        self.nest.tiers.borrow_mut().interpreted += instructions;
        let may_be_due = self.is_late || self.interpreted % 64 < instructions;
        if may_be_due && self.failed.is_none() && self.is_turn_due() {
            self.adopt_changes(|_| {});
            self.publish()?;
            self.give_turn()?;
            self.adopt_changes(|_| {});
        }
        Ok(())
    }

    /// Those that its loops might use.
    pub(super) fn all_cores(&self) -> usize {
        self.start.team.as_ref().map_or(self.start.cores, Others::all_cores)
    }

    pub(super) fn read(&self, register: Register) -> PyResult<Object<'py>> {
        self.registers[register]
            .clone()
            .map_or_else(|| self.start.raise_unbound.call1((register,)), Ok)
    }

    fn interpret_call(&mut self, at: usize, call: &Call) -> PyResult<Object<'py>> {
        if let Some((_, error)) = self.failed.take_if(|it| it.0 == at) {
            return Err(error);
        }
        let args = call.args.iter().map(|&it| self.read(it)).collect::<PyResult<Args>>()?;
        let is_safe = self.is_safe(at, &args);
        if !is_safe || self.is_watched(at) {
            self.publish()?;
        }
        let result = self.call(at, call, args, is_safe);
        if !is_safe {
            self.adopt_changes(|_| {});
        }
        result.inspect(|value| {
            let ty = self.typing.of(Some(value));
            self.nest.tiers.borrow_mut().note_result(at, &ty);
        })
    }

    /// Reads or writes the attribute that a variable has stood for until now.
    fn look_up(
        &mut self,
        at: usize,
        variable: Register,
        owner: Register,
        is_store: bool,
    ) -> PyResult<()> {
        let name = self.nest.callees[at].as_ref().expect("it has a name").function.bind(self.py);
        let (name, owner) = (name.cast::<PyString>()?, self.read(owner)?);
        if is_store {
            return owner.setattr(name, self.read(variable)?);
        }
        self.registers[variable] = Some(owner.getattr(name)?);
        Ok(())
    }

    fn publish(&mut self) -> PyResult<()> {
        let mut written = self.shared.iter_mut().filter_map(|it| Some((it.register?, it)));
        written.try_for_each(|(register, it)| it.publish(self.registers[register].clone()))
    }

    /// Takes over what other code has assigned, and says whether there was anything.
    pub(super) fn adopt_changes(&mut self, mut forget: impl FnMut(Register)) -> bool {
        let (mut has_changed, mut has_moved) = (false, false);
        for shared in self.shared.iter_mut().filter_map(|it| it.has_changed().then_some(it)) {
            (has_changed, has_moved) = (true, has_moved || shared.is_pinned);
            if let Some(register) = shared.register {
                self.registers[register] = shared.value();
                forget(register);
            }
        }
        if has_moved {
            self.registers[self.start.suits] =
                Some(PyBool::new(self.py, false).to_owned().into_any());
            (self.is_stale, self.leaving) = (true, Some(("changed", 0)));
        }
        has_changed
    }

    pub(super) fn is_turn_due(&self) -> bool {
        self.last_turn.elapsed() >= TURN
    }

    /// Lets other threads and the handlers of signals run.
    pub(super) fn give_turn(&mut self) -> PyResult<()> {
        self.py.detach(|| {});
        (self.last_turn, self.is_late) = (Instant::now(), false);
        self.py.check_signals()
    }
}
