//! What one call has learnt about the functions and attributes that it uses, so that it need not
//! ask Python again.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyModule, PyType};
use pyo3::{ffi, intern};
use rustc_hash::FxHashMap;

use super::Object;
use super::calls::Trust;
use super::record::Operation;
use super::session::Session;
use super::spread;

/// The tables are emptied at this size.
const MOST_KNOWN: usize = 4096;
/// A function that has recorded nothing this often in a row is mostly run as it was written.
const FRUITLESS_CALLS: u64 = 4;

/// After this many calls with nothing recorded in between, what is pending is flushed for its sake.
const STALLED_CALLS: u64 = 200;
/// Watched calls nest no deeper than this, since each takes room on the C stack.
const MOST_DEPTH: usize = 16;

/// Whether an attribute is read and written with no Python code.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub reads: bool,
    pub writes: bool,
    pub is_property: bool,
}

/// How often one of the user's functions has been called, and how often in a row in vain.
struct Streak {
    _code: Py<PyAny>,
    calls: u64,
    fruitless: u64,
    /// The number of steps when it was last called, and how many calls have seen that number.
    stall: (u64, u64),
}

/// The rewritten form of a function, for as long as that has the same code and defaults.
struct Twin {
    _original: Py<PyAny>,
    parts: [Py<PyAny>; 3],
    twin: Py<PyAny>,
}

/// Each entry holds the object whose address is its key.
#[derive(Default)]
pub(super) struct Callees {
    trust: FxHashMap<(usize, usize), (Py<PyAny>, Trust)>,
    streaks: FxHashMap<usize, Streak>,
    twins: FxHashMap<usize, Twin>,
    /// How many watched calls are under way.
    depth: usize,
    pub attributes: FxHashMap<(usize, usize), (Py<PyType>, Access)>,
    /// The iterator that `zip` or its like has just made from safe ones.
    pub paired: Option<Py<PyAny>>,
}

fn method_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "types", "MethodType")
}

fn is_function(object: &Object<'_>) -> PyResult<bool> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    Ok(object.is_exact_instance(TYPE.import(object.py(), "types", "FunctionType")?))
}

fn has_closure(function: &Object<'_>) -> PyResult<bool> {
    Ok(!function.getattr(intern!(function.py(), "__closure__"))?.is_none())
}

/// A lasting object and a number that alike callables share, as all bound forms of a method do.
fn family<'py>(callable: &Object<'py>) -> PyResult<(Object<'py>, usize)> {
    let py = callable.py();
    if callable.is_exact_instance(method_type(py)?) {
        return Ok((callable.getattr(intern!(py, "__func__"))?, 1));
    }
    if is_function(callable)? && has_closure(callable)? {
        return Ok((callable.getattr(intern!(py, "__code__"))?, 2));
    }
    if callable.is_exact_instance_of::<PyCFunction>() {
        let owner = callable.getattr(intern!(py, "__self__"))?;
        if !owner.is_instance_of::<PyModule>() {
            // SAFETY: it is a function that is written in C.
            let code = unsafe { ffi::PyCFunction_GetFunction(callable.as_ptr()) };
            return Ok((owner.get_type().into_any(), code.map_or(3, |code| code as usize)));
        }
    }
    // SAFETY: every object has a type.
    let flags = unsafe { ffi::PyType_GetFlags(callable.get_type_ptr()) };
    let is_instance = flags & ffi::Py_TPFLAGS_HEAPTYPE != 0 && !callable.is_instance_of::<PyType>();
    Ok(if is_instance { (callable.get_type().into_any(), 4) } else { (callable.clone(), 0) })
}

/// The Python function that one of the user's callables runs, and its first argument if it is bound.
fn unbound<'py>(callable: &Object<'py>) -> PyResult<(Object<'py>, Option<Object<'py>>)> {
    let py = callable.py();
    Ok(if is_function(callable)? {
        (callable.clone(), None)
    } else if callable.is_exact_instance(method_type(py)?) {
        (
            callable.getattr(intern!(py, "__func__"))?,
            Some(callable.getattr(intern!(py, "__self__"))?),
        )
    } else {
        (callable.get_type().getattr(intern!(py, "__call__"))?, Some(callable.clone()))
    })
}

impl Session {
    /// What is known of a function, and what to call for it.
    pub(super) fn trust<'py>(&self, function: Object<'py>) -> PyResult<(Trust, Object<'py>)> {
        let (py, (holder, kind)) = (function.py(), family(&function)?);
        let key = (holder.as_ptr().addr(), kind);
        if let Some(&(_, trust)) = self.callees.borrow().trust.get(&key) {
            return Ok((trust, function));
        }
        let found = self.driver.bind(py).call_method1(intern!(py, "trust"), (&function,))?;
        let (trust, target, is_of_family): (Trust, Object<'py>, bool) = found.extract()?;
        let is_full = self.callees.borrow().trust.len() > MOST_KNOWN;
        let _old = is_full.then(|| self.callees.take());
        if is_of_family && (kind != 2 && kind != 4 || matches!(trust, Trust::Own | Trust::Foreign))
        {
            self.callees.borrow_mut().trust.insert(key, (holder.unbind(), trust));
        }
        Ok((trust, target))
    }

    /// The rewritten form of one of the user's callables, if it has one.
    pub(super) fn twin<'py>(&self, callable: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let (py, (function, owner)) = (callable.py(), unbound(callable)?);
        let names =
            [intern!(py, "__code__"), intern!(py, "__defaults__"), intern!(py, "__kwdefaults__")];
        let [code, defaults, by_keyword] = names.map(|name| function.getattr(name));
        let (key, parts) = (function.as_ptr().addr(), [code?, defaults?, by_keyword?]);
        let is_current =
            |known: &&Twin| known.parts.iter().zip(&parts).all(|(old, new)| old.is(new));
        let known = self
            .callees
            .borrow()
            .twins
            .get(&key)
            .filter(is_current)
            .map(|it| it.twin.bind(py).clone());
        let twin = match known {
            Some(twin) => twin,
            None => {
                let twin = self.driver.bind(py).call_method1(intern!(py, "twin"), (&function,))?;
                // Holding a closure would keep its variables alive.
                if !has_closure(&function)? {
                    let (_original, parts) = (function.unbind(), parts.map(Bound::unbind));
                    let new = Twin { _original, parts, twin: twin.clone().unbind() };
                    let _older = self.callees.borrow_mut().twins.insert(key, new);
                }
                twin
            }
        };
        match owner {
            _ if twin.is_none() => Ok(None),
            Some(owner) => method_type(py)?.call1((twin, owner)).map(Some),
            None => Ok(Some(twin)),
        }
    }

    fn streak<T>(
        &self,
        callable: &Object<'_>,
        action: impl FnOnce(&mut Streak) -> T,
    ) -> PyResult<T> {
        let code = unbound(callable)?.0.getattr(intern!(callable.py(), "__code__"))?;
        let new = || Streak { _code: code.clone().unbind(), calls: 0, fruitless: 0, stall: (0, 0) };
        Ok(action(
            self.callees.borrow_mut().streaks.entry(code.as_ptr().addr()).or_insert_with(new),
        ))
    }

    /// Whether a call of one of the user's functions must go through [`Session::call_own`]. That
    /// takes a frame of Python's limit, so a function that records is watched only now and then.
    pub(super) fn is_watched(&self, callable: &Object<'_>) -> PyResult<bool> {
        if self.callees.borrow().depth >= MOST_DEPTH {
            return Ok(false);
        }
        self.streak(callable, |streak| {
            streak.calls += 1;
            streak.fruitless > 0 || streak.calls.is_power_of_two()
        })
    }

    /// Runs a function as it was written if it has long recorded nothing, and its arguments are
    /// small. Otherwise runs its twin, and notes whether that records.
    pub(super) fn call_own<'py>(
        &self,
        call: &Operation<'_, 'py>,
        has_small_arguments: bool,
    ) -> PyResult<Option<Object<'py>>> {
        let (before, promises) = (self.account.steps.get(), self.account.promises.get());
        let is_plain = self.streak(call.function, |streak| {
            streak.stall = (before, if streak.stall.0 == before { streak.stall.1 + 1 } else { 0 });
            let is_fruitless =
                streak.fruitless >= FRUITLESS_CALLS && !streak.calls.is_power_of_two();
            is_fruitless
                && has_small_arguments
                && (self.is_idle() || streak.stall.1 > STALLED_CALLS)
        })?;
        if is_plain && spread::is_empty(call.site.py()) {
            self.flush_all("statement", call.site)?;
            if spread::is_empty(call.site.py()) {
                return call.run().map(Some);
            }
        }
        let Some(twin) = self.twin(call.function)? else { return Ok(None) };
        self.callees.borrow_mut().depth += 1;
        let value = Operation { function: &twin, ..*call }.run();
        let depth = self.callees.borrow().depth;
        self.callees.borrow_mut().depth = depth.saturating_sub(1);
        let value = value?;
        let has_recorded =
            (self.account.steps.get(), self.account.promises.get()) != (before, promises);
        self.streak(call.function, |it| {
            it.fruitless = if has_recorded { 0 } else { it.fruitless + 1 }
        })?;
        Ok(Some(value))
    }
}
