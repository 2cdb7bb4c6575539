//! What rewritten code calls in place of Python's own operations. Outside a recording each hook
//! does just what Python would.
//!
//! A site is the tuple `(file, line, column, has_literals)`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PySet, PyString, PyTuple};

use super::Object;
use super::dropped::pending_parts;
use super::handover::Visit;
use super::ndarray::Array;
use super::operands::Numbers;
use super::record::Operation;
use super::rounds::Next;
use super::session::{Session, current};
use super::subscripts::is_plain_container;
use super::survey::{Reach, Survey, is_inert};

/// `usual`, unless the numbers at this site are written out, and so never change.
pub(super) fn numbers_at(site: &Object<'_>, usual: Numbers) -> Numbers {
    let has_literals =
        site.cast_exact::<PyTuple>().ok().and_then(|it| it.get_borrowed_item(3).ok());
    if has_literals.is_some_and(|it| it.is_truthy().unwrap_or(false)) {
        Numbers::Fixed
    } else {
        usual
    }
}

fn operate<'py>(
    function: &Object<'py>,
    args: &[Object<'py>],
    (numbers, may_write): (Numbers, bool),
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    let (kwargs, reach) = (None, Reach::Broadcast);
    let operation = Operation { function, args, kwargs, numbers, reach, may_write, site };
    let Some(session) = current(site.py()).filter(|_| !args.iter().all(is_inert)) else {
        return operation.run();
    };
    let is_array = |object: &Object<'_>| Array::of(object).is_some();
    // A sparse matrix is the one unknown operand that the driver can put in terms of arrays.
    let is_unknown = |it: &Object<'_>| !is_array(it) && !is_plain_container(it);
    if let ([left, right], false) = (args, may_write)
        && (is_array(left) && is_unknown(right) || is_unknown(left) && is_array(right))
    {
        let name = pyo3::intern!(site.py(), "sparse_product");
        let value =
            session.driver.bind(site.py()).call_method1(name, (function, left, right, site))?;
        if !value.is_none() {
            return Ok(value);
        }
    }
    if args.iter().any(is_array) && (!may_write || is_array(&args[0]) || is_inert(&args[0])) {
        return session.apply(&Operation { numbers: numbers_at(site, numbers), ..operation });
    }
    if !Survey::of(&session.tape.borrow(), args).is_readable() {
        session.flush(("call", Some(function)), site)?;
    }
    operation.run()
}

/// `function(operand)`, for a function of the module `operator`.
#[pyfunction]
fn unary<'py>(
    function: &Object<'py>,
    operand: Object<'py>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    operate(function, &[operand], (Numbers::Fixed, false), site)
}

#[pyfunction]
fn binary<'py>(
    function: &Object<'py>,
    left: Object<'py>,
    right: Object<'py>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    settle(operate(function, &[left, right], (Numbers::From(0), false), site)?, site)
}

/// As `binary`, but the caller settles the result, once the operands are off Python's stack.
#[pyfunction]
fn product<'py>(
    function: &Object<'py>,
    left: Object<'py>,
    right: Object<'py>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    operate(function, &[left, right], (Numbers::Fixed, false), site)
}

#[pyfunction]
fn power<'py>(
    function: &Object<'py>,
    left: Object<'py>,
    right: Object<'py>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    settle(operate(function, &[left, right], (Numbers::Power, false), site)?, site)
}

#[pyfunction]
fn in_place<'py>(
    function: &Object<'py>,
    left: Object<'py>,
    right: Object<'py>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    settle(operate(function, &[left, right], (Numbers::From(0), true), site)?, site)
}

/// The value of the operation that has just been recorded, if it could not wait.
#[pyfunction]
fn settle<'py>(value: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    match (!is_inert(&value) && Array::of(&value).is_none()).then(|| current(site.py())).flatten() {
        Some(session) => session.settled(value, site),
        None => Ok(value),
    }
}

fn ready_if<'py>(
    object: Object<'py>,
    site: &Object<'py>,
    is_ready: impl FnOnce(&Object<'py>) -> bool,
) -> PyResult<Object<'py>> {
    if let Some(session) = current(site.py()).filter(|_| !is_ready(&object)) {
        let survey = Survey::of(&session.tape.borrow(), [&object]);
        if survey.opaque {
            session.flush(("object", Some(&object)), site)?;
        } else if survey.stale {
            session.flush_for_value(("value", None), site)?;
        }
    }
    Ok(object)
}

/// The object, once Python may format, hash or compare it.
#[pyfunction]
fn readable<'py>(object: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    ready_if(object, site, is_inert)
}

/// The object, once Python may test its truth, or copy it with `**`.
#[pyfunction]
fn testable<'py>(object: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    ready_if(object, site, is_plain_container)
}

/// The object, once Python may look for something in it.
#[pyfunction]
fn searchable<'py>(object: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    ready_if(object, site, |it| {
        it.is_exact_instance_of::<PyDict>()
            || it.is_exact_instance_of::<PySet>()
            || it.is_exact_instance_of::<PyFrozenSet>()
    })
}

/// The object, once any code may run.
#[pyfunction]
fn flushed<'py>(object: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    current(site.py()).map(|session| session.flush(("statement", None), site)).transpose()?;
    Ok(object)
}

#[pyfunction]
fn item<'py>(object: &Object<'py>, key: &Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    match current(site.py()) {
        Some(session) => session.settled(session.get_item(object, key, site)?, site),
        None => object.get_item(key),
    }
}

#[pyfunction]
fn attribute<'py>(
    object: &Object<'py>,
    name: &Bound<'py, PyString>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    match current(site.py()) {
        Some(session) => session.get_attribute(object, name, site),
        None => object.getattr(name),
    }
}

/// The items or the attributes of an object, as the target of an assignment.
#[pyclass(frozen, module = "partita._native")]
struct Target {
    object: Py<PyAny>,
    of_attributes: bool,
    site: Py<PyAny>,
}

#[pymethods]
impl Target {
    fn __setitem__<'py>(&self, key: &Object<'py>, value: &Object<'py>) -> PyResult<()> {
        let (object, site) = (self.object.bind(key.py()), self.site.bind(key.py()));
        match (current(key.py()), self.of_attributes) {
            (Some(session), true) => session.set_attribute(object, key.cast()?, value, site),
            (Some(session), false) => session.set_item(object, key, value, site),
            (None, true) => object.setattr(key.cast::<PyString>()?, value),
            (None, false) => object.set_item(key, value),
        }
    }
}

#[pyfunction]
fn target(object: Py<PyAny>, of_attributes: bool, site: Py<PyAny>) -> Target {
    Target { object, of_attributes, site }
}

type Fetched<'py> = (Bound<'py, Target>, Object<'py>, Object<'py>);

/// The first half of `object[key] += value`, which comes before the value is computed.
#[pyfunction]
fn fetch<'py>(target: Bound<'py, Target>, key: Object<'py>) -> PyResult<Fetched<'py>> {
    let (py, Target { object, of_attributes, site }) = (key.py(), target.get());
    let old = match of_attributes {
        true => attribute(object.bind(py), key.cast()?, site.bind(py))?,
        false => item(object.bind(py), &key, site.bind(py))?,
    };
    Ok((target, key, old))
}

/// The second half.
#[pyfunction]
fn update<'py>(
    function: &Object<'py>,
    fetched: Fetched<'py>,
    value: Object<'py>,
    site: &Object<'py>,
) -> PyResult<()> {
    let (target, key, old) = fetched;
    target.get().__setitem__(&key, &in_place(function, old, value, site)?)
}

fn or_itself<'py>(
    object: Object<'py>,
    recorded: impl FnOnce(&Session, Object<'py>) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    match current(object.py()) {
        Some(session) => recorded(session, object),
        None => Ok(object),
    }
}

#[pyfunction]
fn callee<'py>(function: Object<'py>, site: &Object<'py>) -> PyResult<Object<'py>> {
    or_itself(function, |session, function| session.callee(function, None, site))
}

#[pyfunction]
fn method<'py>(
    object: &Object<'py>,
    name: &Bound<'py, PyString>,
    site: &Object<'py>,
) -> PyResult<Object<'py>> {
    match current(site.py()) {
        Some(session) => session.method(object, name, site),
        None => object.getattr(name),
    }
}

/// What a loop runs over, whose target unpacks each item to this depth.
#[pyfunction]
fn iterable<'py>(object: Object<'py>, depth: usize, site: &Object<'py>) -> PyResult<Object<'py>> {
    or_itself(object, |session, object| session.iterable(object, depth, site))
}

#[pyfunction]
fn unpackable<'py>(object: Object<'py>, depth: usize, site: &Object<'py>) -> PyResult<Object<'py>> {
    or_itself(object, |session, object| session.unpackable(object, depth, site))
}

/// What a variable that is not read again holds from now on.
#[pyfunction]
fn forget(object: Object<'_>) -> PyResult<Object<'_>> {
    match pending_parts(&object).and_then(|parts| Some((current(object.py())?, parts))) {
        Some((session, parts)) => session.drop_arrays(object.py(), &parts),
        None => Ok(object),
    }
}

/// Starts a loop over the object, and gives it back.
#[pyfunction]
fn enter_loop<'py>(object: Object<'py>, site: &Object<'py>) -> Object<'py> {
    let length = if is_plain_container(&object) { object.len().unwrap_or(0) } else { 0 };
    current(site.py()).inspect(|session| session.enter_loop(length as u64, site));
    object
}

/// How many rounds, from this one on, are to run as they were written, or -1 to hand the loop over.
#[pyfunction]
#[pyo3(signature = (site, visit=None))]
fn next_round(site: &Object<'_>, visit: Option<&Bound<'_, Visit>>) -> PyResult<i64> {
    let visit = visit.map(Bound::get);
    let next =
        current(site.py()).map_or(Ok(Next::Plain(1)), |session| session.next_round(site, visit))?;
    visit.inspect(|visit| visit.count_rounds(next.plain_rounds().max(1)));
    Ok(if matches!(next, Next::HandOver) { -1 } else { next.plain_rounds() as i64 })
}

/// Whether a comprehension is to compute this item as it was written.
#[pyfunction]
fn next_item(site: &Object<'_>) -> PyResult<bool> {
    current(site.py()).map_or(Ok(true), |session| session.next_item(site))
}

/// What rewritten code calls in place of Python's own operations.
#[pyclass(frozen, name = "hooks", module = "partita._native")]
struct Hooks;

/// Adds `hooks` to the native module, with every hook as a static method.
pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let namespace = py.get_type::<Hooks>();
    let static_method = py.import("builtins")?.getattr("staticmethod")?;
    macro_rules! add {
        ($($hook:ident)*) => {
            $(namespace.setattr(stringify!($hook), static_method.call1((wrap_pyfunction!($hook, py)?,))?)?;)*
        };
    }
    add!(unary binary product power in_place settle readable testable searchable flushed);
    add!(item attribute target fetch update callee method iterable unpackable forget);
    add!(enter_loop next_round next_item);
    module.add_class::<Hooks>()
}
