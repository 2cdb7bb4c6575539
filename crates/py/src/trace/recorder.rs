//! The trace that a thread is recording, and the Python line that it has reached.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use partita_array::{Error, ErrorKind, Tracer};
use partita_ir::{Linalg, Op, Source, along_rows};
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

thread_local! {
    /// Innermost last: a library may start a trace of its own while one is under way.
    static ACTIVE: RefCell<Vec<Rc<Active>>> = const { RefCell::new(Vec::new()) };
}

struct Active {
    tracer: Tracer,
    /// The Python `Session`, whose methods decide what needs Python.
    session: Py<PyAny>,
    array_class: Py<PyAny>,
    get_frame: Py<PyAny>,
    /// By the address of each code object seen: the object, and its file if it is the user's.
    files: RefCell<FxHashMap<usize, CodeFile>>,
}

type CodeFile = (Py<PyAny>, Option<Arc<str>>);

/// What an entry of the function table may use.
pub(crate) struct Context<'a, 'py> {
    pub py: Python<'py>,
    pub tracer: &'a Tracer,
    pub session: &'a Bound<'py, PyAny>,
    pub array_class: &'a Bound<'py, PyAny>,
}

/// A context manager inside which this thread's calls of `record` go to one new trace.
#[pyclass(frozen, module = "partita._native")]
pub struct Recorder {
    session: Py<PyAny>,
    array_class: Py<PyAny>,
    max_nodes: usize,
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(session: Py<PyAny>, array_class: Py<PyAny>, max_nodes: usize) -> Recorder {
        Recorder { session, array_class, max_nodes }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let active = Active {
            tracer: Tracer::with_max_nodes(self.max_nodes),
            session: self.session.clone_ref(py),
            array_class: self.array_class.clone_ref(py),
            get_frame: py.import("sys")?.getattr("_getframe")?.unbind(),
            files: RefCell::default(),
        };
        active.tracer.set_source(Source { file: "<unknown>".into(), line: 0 });
        ACTIVE.with_borrow_mut(|stack| stack.push(Rc::new(active)));
        Ok(())
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, pyo3::types::PyTuple>) {
        if let Some(active) = ACTIVE.with_borrow_mut(Vec::pop) {
            active.tracer.abandon();
        }
    }
}

impl Active {
    fn user_file(&self, code: Bound<'_, PyAny>) -> PyResult<Option<Arc<str>>> {
        let address = code.as_ptr() as usize;
        if let Some((_, file)) = self.files.borrow().get(&address) {
            return Ok(file.clone());
        }
        let file = self.session.bind(code.py()).call_method1("user_file", (&code,))?;
        let file = file.extract::<Option<String>>()?.map(Arc::from);
        self.files.borrow_mut().insert(address, (code.unbind(), file.clone()));
        Ok(file)
    }

    fn note_line(&self, py: Python<'_>) -> PyResult<()> {
        let mut frame = self.get_frame.bind(py).call0()?;
        while !frame.is_none() {
            if let Some(file) = self.user_file(frame.getattr(intern!(py, "f_code"))?)? {
                let line = frame.getattr(intern!(py, "f_lineno"))?.extract().unwrap_or(0);
                self.tracer.set_source(Source { file, line });
                break;
            }
            frame = frame.getattr(intern!(py, "f_back"))?;
        }
        Ok(())
    }
}

/// The kind of error that an operation with an effect may raise. A host function may raise any.
fn raised_by(op: &Op) -> &'static str {
    match op {
        Op::Gather | Op::Scatter { .. } => "Index",
        Op::Linalg(Linalg::Solve | Linalg::Cholesky | Linalg::Eigh { .. } | Linalg::Svd { .. }) => {
            "LinAlg"
        }
        Op::Linalg(Linalg::BandedSolve { .. }) => "LinAlg",
        Op::Check(failure) => kind_name(Error::from(failure).kind),
        Op::Start(_) | Op::Wait(_) | Op::Sparse(_) => "Value",
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::Pcg64(_)
        | Op::Map(_)
        | Op::View(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | along_rows!()
        | Op::MatMul
        | Op::Linalg(_)
        | Op::Host(_)
        | Op::Control(_) => "Any",
    }
}

fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Value => "Value",
        ErrorKind::Type => "Type",
        ErrorKind::Index => "Index",
        ErrorKind::Axis => "Axis",
        ErrorKind::Overflow => "Overflow",
        ErrorKind::ZeroDivision => "ZeroDivision",
        ErrorKind::LinAlg => "LinAlg",
        ErrorKind::Unsupported => "Unsupported",
        ErrorKind::DynamicShape => "DynamicShape",
        ErrorKind::Escaped => "Escaped",
        ErrorKind::TooLong => "TooLong",
    }
}

/// The Python exception for a tracing error.
pub(crate) fn exception(py: Python<'_>, error: Error) -> PyErr {
    let args = (kind_name(error.kind), error.message);
    let made =
        py.import("partita._tracing.refusals").and_then(|m| m.call_method1("exception", args));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// Runs `action` in this thread's trace, crediting what it records to the user's current line.
pub(crate) fn with_current<'py, T>(
    py: Python<'py>,
    action: impl FnOnce(&Context<'_, 'py>) -> PyResult<T>,
) -> PyResult<T> {
    let Some(active) = ACTIVE.with_borrow(|stack| stack.last().cloned()) else {
        let message = "a traced array was used after its function returned, or on another thread";
        return Err(exception(py, Error { kind: ErrorKind::Escaped, message: message.into() }));
    };
    active.note_line(py)?;
    let (session, array_class) = (active.session.bind(py), active.array_class.bind(py));
    let result = action(&Context { py, tracer: &active.tracer, session, array_class })?;
    for op in active.tracer.take_fallible() {
        session.call_method1(intern!(py, "note_fallible"), (op.name(), raised_by(&op)))?;
    }
    Ok(result)
}
