//! One call of a jitted function that is being recorded.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;
use std::time::Duration;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::callees::Callees;
use super::outcome::Outcome;
use super::packed::Fleeting;
use super::recipes::Recipe;
use super::rounds::{Account, Loop};
use super::segment::Segment;
use super::slight::SlightSteps;
use super::tape::Tape;
use super::{Object, UnderGil};

thread_local! {
    static CURRENT: Cell<*mut pyo3::ffi::PyObject> = const { Cell::new(std::ptr::null_mut()) };
}

/// The recordings of all threads. Each keeps its thread's `CURRENT` valid.
pub(super) fn all() -> MutexGuard<'static, Vec<Py<Recording>>> {
    static ALL: Mutex<Vec<Py<Recording>>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sizes at which recording starts to pay.
#[derive(FromPyObject)]
pub(super) struct Limits {
    /// Operations on fewer elements run at once, unless they need something that is pending.
    pub large: usize,
    /// A call whose data decides a length is left to NumPy if its arrays have fewer elements.
    pub packed: usize,
    /// A loop is flushed at the end of a round once it has recorded this many steps.
    pub steps_of_rounds: usize,
    /// A result of this many bytes may stay a recipe.
    pub recipe_bytes: usize,
    /// A recipe of this many bytes stays one, however often it is used.
    pub vast_bytes: usize,
    /// Nanoseconds that recording may waste in a loop before its rounds run as plain Python.
    pub patience: f64,
    /// A loop is compiled if its recorded work is less than so many times what Python wastes on it.
    pub compiled_below: f64,
    /// It stays recorded while plans save more than so many times that waste.
    pub planned_above: f64,
    /// Whether what earlier calls have learnt of a loop counts.
    pub remembers_loops: bool,
    /// Whether other ranks run the same Python, and must decide alike.
    pub is_collective: bool,
    /// A loop whose rounds ask for values becomes a plan once it has taken so many nanoseconds.
    pub planned_after: f64,
}

impl Limits {
    /// Whether every loop is compiled from its first round.
    pub(super) fn is_eager(&self) -> bool {
        self.compiled_below == f64::INFINITY
    }
}

/// A context manager inside which this thread's hooks record.
#[pyclass(frozen, module = "partita._native")]
pub struct Recording(UnderGil<Session>);

/// The outcome and the results of a last step that cannot wait.
type UrgentStep = (Arc<Outcome>, Vec<Py<PyAny>>);

pub(super) struct Session {
    /// The Python `Driver`, which makes the decisions that are not made for every operation.
    pub driver: Py<PyAny>,
    pub limits: Limits,
    pub slight: Py<SlightSteps>,
    pub tape: RefCell<Tape>,
    pub recipes: RefCell<Vec<Recipe>>,
    pub unsettled: RefCell<Option<UrgentStep>>,
    pub in_flight: RefCell<Option<Py<Segment>>>,
    pub callees: RefCell<Callees>,
    pub loops: RefCell<FxHashMap<usize, Loop>>,
    /// How many loops have been handed over, and are still running.
    pub handovers: Cell<u32>,
    pub account: Account,
    pub fleeting: RefCell<Fleeting>,
    /// Whether operations may wait, if that has been asked since unknown code last ran.
    pub may_defer: Cell<Option<bool>>,
    pub thread: ThreadId,
    /// Whether another thread is running the tape.
    pub is_lent: Cell<bool>,
    outer: Cell<usize>,
}

#[pymethods]
impl Recording {
    #[new]
    fn new(driver: Py<PyAny>, limits: Limits, slight: Py<SlightSteps>) -> Recording {
        Recording(UnderGil(Session {
            driver,
            limits,
            slight,
            tape: RefCell::default(),
            recipes: RefCell::default(),
            unsettled: RefCell::default(),
            in_flight: RefCell::default(),
            callees: RefCell::default(),
            loops: RefCell::default(),
            handovers: Cell::default(),
            account: Account::default(),
            fleeting: RefCell::default(),
            may_defer: Cell::default(),
            thread: std::thread::current().id(),
            is_lent: Cell::default(),
            outer: Cell::default(),
        }))
    }

    fn __enter__(this: &Bound<'_, Self>) {
        all().push(this.clone().unbind());
        this.get().0.outer.set(CURRENT.replace(this.as_ptr()).expose_provenance());
    }

    /// Runs all that is pending.
    fn __exit__(
        this: &Bound<'_, Self>,
        kind: &Object<'_>,
        _error: &Object<'_>,
        _traceback: &Object<'_>,
    ) -> PyResult<()> {
        let (py, session) = (this.py(), this.get().session());
        session.wait_while_lent(py);
        let cause = if kind.is_none() { "return" } else { "exception" };
        let flushed = session.flush_all(cause, &py.None().into_bound(py));
        CURRENT.set(std::ptr::with_exposed_provenance_mut(session.outer.get()));
        all().retain(|other| !other.is(this));
        flushed
    }

    /// The driver of this thread's recording, if there is one.
    #[staticmethod]
    fn driver(py: Python<'_>) -> Option<Py<PyAny>> {
        current(py).map(|session| session.driver.clone_ref(py))
    }

    /// As `Segment.effort`, for all that has been recorded.
    #[getter]
    fn effort(&self) -> (f64, f64, f64) {
        self.0.account.effort.get()
    }

    /// Whether a loop has been compiled, or is on its way to that.
    #[getter]
    fn has_hot_loops(&self) -> bool {
        self.0.account.promises.get() > 0
    }
}

impl Recording {
    pub(super) fn session(&self) -> &Session {
        &self.0
    }
}

/// This thread's recording, for one hook.
pub(super) fn current(py: Python<'_>) -> Option<&Session> {
    // SAFETY: the pointer is to a `Recording` that `all()` holds until its `with` block ends, which
    // is after every hook that is called inside the block has returned.
    let session = unsafe {
        let recording = Borrowed::from_ptr_or_opt(py, CURRENT.get())?.cast_unchecked::<Recording>();
        &*std::ptr::from_ref(recording.get().session())
    };
    session.wait_while_lent(py);
    session.account.note_hook();
    Some(session)
}

/// Lets other threads run for a moment.
pub(super) fn pause(py: Python<'_>) {
    py.detach(|| std::thread::sleep(Duration::from_micros(200)));
}

impl Session {
    pub(super) fn wait_while_lent(&self, py: Python<'_>) {
        while self.is_lent.get() {
            pause(py);
        }
    }

    /// Whether every array holds its values.
    pub(super) fn is_idle(&self) -> bool {
        self.tape.borrow().is_empty() && self.recipes.borrow().is_empty()
    }
}
