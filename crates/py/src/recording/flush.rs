//! Running what is pending.

use std::time::Instant;

use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rustc_hash::FxHashMap;

use super::Object;
use super::ndarray::Array;
use super::outcome::{Given, Outcome};
use super::recipes::Recipe;
use super::record::Operation;
use super::segment::Segment;
use super::session::{self, Recording, Session};
use super::spread;
use super::tape::{Root, Step};

/// Why a flush happens: a word that `explain` knows, and the function or object concerned.
pub(super) type Cause<'a, 'py> = (&'static str, Option<&'a Object<'py>>);

/// What one call gives.
pub(super) type Results<'py> = smallvec::SmallVec<[Object<'py>; 2]>;

/// How many times the local variables of rewritten functions hold each object, by its identity.
type Locals = FxHashMap<usize, usize>;

impl Root {
    /// Whether unknown code cannot reach this pending array, since only such variables hold it.
    fn is_private(&self, py: Python<'_>, locals: &Locals) -> bool {
        let only_local = |object: &Py<PyAny>, ours: usize| {
            let array = Array::known(py, object);
            array.references() == ours + locals.get(&array.identity()).unwrap_or(&0)
        };
        let is_private = self.array.as_ref().is_some_and(|it| only_local(it, 1 + self.views.len()));
        is_private && self.views.iter().all(|view| only_local(view, 1))
    }
}

/// Whether some steps do more than fill arrays, or read them from files.
fn computes<'a>(steps: impl IntoIterator<Item = &'a Step>) -> bool {
    steps.into_iter().any(|step| step.accesses().next().is_some())
}

impl Session {
    /// Brings up to date all that unknown code could see.
    pub(super) fn flush(&self, cause: Cause, site: &Object<'_>) -> PyResult<()> {
        self.may_defer.set(None);
        self.flush_for_value(cause, site)
    }

    /// As [`Session::flush`], where no unknown code follows.
    pub(super) fn flush_for_value(&self, cause: Cause, site: &Object<'_>) -> PyResult<()> {
        if self.is_idle() {
            return Ok(());
        }
        self.account.note_demand();
        self.run_keeping_recipes(cause, site).map(drop)
    }

    /// Leaves nothing pending.
    pub(super) fn flush_all(&self, cause: &'static str, site: &Object<'_>) -> PyResult<()> {
        self.may_defer.set(None);
        if self.is_idle() {
            return Ok(());
        }
        self.recall_all();
        self.run((cause, None), site).map(drop)
    }

    fn recall_all(&self) {
        for recipe in self.recipes.take() {
            self.tape.borrow_mut().append(recipe.tape);
        }
    }

    /// Puts the recipe of a pending array back on the tape, if it has one.
    pub(super) fn recall(&self, array: Array) {
        let mut recipes = self.recipes.borrow_mut();
        if let Some(at) = recipes.iter().position(|it| it.tape.position(array.root()).is_some()) {
            self.tape.borrow_mut().append(recipes.remove(at).tape);
        }
    }

    pub(super) fn run_keeping_recipes(
        &self,
        cause: Cause,
        site: &Object<'_>,
    ) -> PyResult<Option<Py<Segment>>> {
        let py = site.py();
        self.tape.borrow_mut().forget_unreachable(py);
        let large = |root: &Root| {
            root.is_result()
                && root.array.is_some()
                && root.frame.bytes() >= self.limits.recipe_bytes
        };
        if self.recipes.borrow().is_empty() && !self.tape.borrow().roots.iter().any(large) {
            return self.run(cause, site);
        }
        let locals = self.driver.call_method0(py, intern!(py, "count_locals"))?;
        let locals: Locals = locals.extract(py)?;
        self.wait_while_lent(py);
        let mut kept = self.recipes.take();
        let mut tape = self.tape.take();
        // An urgent step must stay the last one.
        let urgent = tape.steps.pop_if(|step| step.outcome.is_urgent);
        kept.iter_mut().for_each(|recipe| recipe.tape.forget_unreachable(py));
        // A `with` may change how floating-point errors are reported.
        let must_compute = cause.0 == "statement";
        let is_due = |it: &mut Recipe| {
            !it.tape.roots[it.result].is_private(py, &locals)
                || must_compute && computes(&it.tape.steps)
        };
        for recipe in kept.extract_if(.., is_due) {
            tape.append(recipe.tape);
        }
        tape.steps.extend(urgent);
        let taken = (0..tape.roots.len()).try_for_each(|at| {
            if large(&tape.roots[at])
                && tape.roots[at].is_private(py, &locals)
                && let Some(steps) = tape.steps_of_recipe(at, self.limits.vast_bytes)
                && !(must_compute && computes(steps.iter().map(|&at| &tape.steps[at])))
            {
                kept.push(tape.take_recipe(py, at, &steps)?);
            }
            PyResult::Ok(())
        });
        self.tape.replace(tape);
        self.recipes.replace(kept);
        taken.and(self.run(cause, site))
    }

    /// Runs the tape. If a plan or the user interrupts that, NumPy finishes it.
    fn run(&self, (cause, subject): Cause, site: &Object<'_>) -> PyResult<Option<Py<Segment>>> {
        let py = site.py();
        let room = self.tape.borrow().alike();
        let mut tape = self.tape.replace(room);
        tape.forget_unreachable(py);
        tape.drop_unneeded();
        if tape.is_empty() {
            return Ok(None);
        }
        spread::forget_unreachable(py);
        let segment = Py::new(py, Segment::new(py, tape))?;
        let outer = self.in_flight.replace(Some(segment.clone_ref(py)));
        let gain = self.driver.call_method1(
            py,
            intern!(py, "flush"),
            (&segment, cause, subject, site, self.account.horizon.get().0),
        );
        let gain = gain.and_then(|gain| gain.extract(py));
        let is_abandoned = || self.driver.getattr(py, "has_given_up")?.is_truthy(py);
        let finished = match gain {
            Err(_) if is_abandoned().unwrap_or(false) => Ok(()),
            _ => segment.get().finish(py),
        };
        self.in_flight.replace(outer);
        let (gains, is_slight) = gain?;
        self.account.note_flush(segment.get(), gains);
        segment
            .get()
            .for_each_step(|step| self.slight.get().note(&step.site, step.signature, is_slight));
        finished.map(|()| Some(segment))
    }

    /// Runs an urgent last step, and gives its value.
    pub(super) fn settle<'py>(&self, site: &Object<'py>) -> PyResult<Object<'py>> {
        let py = site.py();
        let missing = || PyRuntimeError::new_err("the operation's result was lost");
        let outcome = self.unsettled.borrow().as_ref().map(|(outcome, _)| outcome.clone());
        let outcome = outcome.ok_or_else(missing)?;
        let is_scalar = |given: &Given| matches!(given, Given::New { is_scalar: true, .. });
        let cause = if outcome.results.iter().any(is_scalar) { "scalar" } else { "fallible" };
        self.account.note_demand();
        let segment = self.run_keeping_recipes((cause, Some(outcome.function.bind(py))), site);
        let (_, results) = self.unsettled.take().ok_or_else(missing)?;
        let results = results.into_iter().map(|result| result.into_bound(py));
        if let Some(answer) = segment.as_ref().ok().and_then(|it| it.as_ref()?.get().take_answer())
        {
            // They go before the segment does, so that it can release them.
            drop(results);
            return Ok(answer.into_bound(py));
        }
        segment?;
        let results = outcome.results.iter().zip(results);
        let values =
            results.map(|(given, it)| if is_scalar(given) { it.get_item(()) } else { Ok(it) });
        value_of(&outcome, values.collect::<PyResult<_>>()?, py)
    }

    /// Runs a function that may reach any array, once they are all up to date.
    pub(super) fn call_foreign<'py>(
        &self,
        call: &Operation<'_, 'py>,
        has_large_operands: bool,
        only_reads: bool,
    ) -> PyResult<Object<'py>> {
        let (py, &Operation { function, args, kwargs, site, .. }) = (call.site.py(), call);
        self.flush(("call", Some(function)), site)?;
        if let Some(value) = self.packed(call)? {
            return Ok(value);
        }
        let fetch = || {
            let given = (function, PyTuple::new(py, args)?, kwargs, only_reads);
            let real = self.driver.bind(py).call_method1(intern!(py, "fetch_arguments"), given)?;
            real.extract::<(Bound<'py, PyTuple>, Option<Bound<'py, PyDict>>, Object<'py>)>()
        };
        let real = (!spread::is_empty(py)).then(fetch).transpose()?;
        let started = has_large_operands.then(Instant::now);
        let result = match real {
            Some((args, kwargs, check)) => {
                let result = function.call(args, kwargs.as_ref())?;
                drop(kwargs);
                (!check.is_none()).then(|| check.call0()).transpose()?;
                result
            }
            None => call.run()?,
        };
        if let Some(started) = started {
            let seconds = started.elapsed().as_secs_f64();
            self.driver.call_method1(py, intern!(py, "note_call"), (function, site, seconds))?;
        }
        self.may_defer.set(None);
        Ok(result)
    }

    fn holds(&self, root: Array) -> bool {
        self.tape.borrow().position(root).is_some()
            || self.recipes.borrow().iter().any(|recipe| recipe.tape.position(root).is_some())
            || self
                .in_flight
                .borrow()
                .as_ref()
                .map(Py::get)
                .is_some_and(|it| !it.is_done() && it.holds(root))
    }

    /// Fills an array for code that was not rewritten. Other ranks take no part.
    fn fill_by_surprise(&self, py: Python<'_>, array: Array) -> PyResult<()> {
        let in_flight = self.in_flight.borrow().as_ref().map(|it| it.clone_ref(py));
        let is_own = self.thread == std::thread::current().id();
        if !is_own
            && (in_flight.is_some() || self.is_lent.get() || self.unsettled.borrow().is_some())
        {
            session::pause(py);
            return py.check_signals();
        }
        let is_between_steps = is_own && in_flight.is_none() && self.unsettled.borrow().is_none();
        if let Some(segment) =
            in_flight.filter(|it| !it.get().is_done() && it.get().holds(array.root()))
        {
            return segment.get().finish(py);
        }
        if is_between_steps && !spread::is_empty(py) {
            // The other ranks serve this one, and NumPy may have no room for the arrays.
            self.recall(array);
            return self.run(("value", None), py.None().bind(py)).map(drop);
        }
        let urgent = self.tape.borrow_mut().steps.pop_if(|step| step.outcome.is_urgent);
        self.recall(array);
        let mut tape = self.tape.take();
        tape.steps.extend(urgent);
        tape.forget_unreachable(py);
        let segment = Py::new(py, Segment::new(py, tape))?;
        let outer = self.in_flight.replace(Some(segment.clone_ref(py)));
        self.is_lent.set(!is_own);
        // As in a flush, only a second Ctrl-C abandons the arrays.
        let finish = || segment.get().finish(py);
        let finished = finish().inspect_err(|_| drop(finish()));
        self.is_lent.set(false);
        self.in_flight.replace(outer);
        if let (Some((outcome, results)), Some(answer)) =
            (self.unsettled.borrow_mut().as_mut(), segment.get().take_answer())
        {
            (*outcome, *results) = (Outcome::of_value(outcome, py).into(), vec![answer]);
        }
        finished
    }
}

/// What a call gives, from its results.
pub(super) fn value_of<'py>(
    outcome: &Outcome,
    mut results: Results<'py>,
    py: Python<'py>,
) -> PyResult<Object<'py>> {
    match &outcome.container {
        Some(make) => make.bind(py).call1((results.into_vec(),)),
        None => Ok(results.swap_remove(0)),
    }
}

/// The recording in which an operation waits on the array.
fn holder(array: Array) -> Option<Py<Recording>> {
    let all = session::all();
    all.iter()
        .find(|it| it.get().session().holds(array.root()))
        .map(|it| it.clone_ref(array.0.py()))
}

/// Leaves the array real, spread, or lost.
pub(super) fn run_what_holds(array: Array) -> PyResult<()> {
    while let Some(recording) = array.is_pending().then(|| holder(array)).flatten() {
        recording.get().session().fill_by_surprise(array.0.py(), array)?;
    }
    Ok(())
}

/// The object, which is no longer pending.
#[pyfunction]
pub(super) fn filled(object: Object<'_>) -> PyResult<Object<'_>> {
    while let Some(array) = Array::of(&object).filter(|array| array.is_pending()) {
        run_what_holds(array)?;
        if array.is_pending() && !spread::bring_home(array, || holder(array).is_some())? {
            let lost =
                "this array was never computed: the call that made it failed or was interrupted";
            return Err(PyRuntimeError::new_err(lost));
        }
    }
    Ok(object)
}
