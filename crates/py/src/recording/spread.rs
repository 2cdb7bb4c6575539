//! Arrays whose values lie on the ranks of a cluster, while a script runs on rank 0.
//!
//! Such an array stays pending between flushes, and even after its recording has ended. Python's
//! `SpreadArray` stands for its values.

use std::cell::RefCell;
use std::sync::LazyLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::ndarray::{Array, Layout, hollow};
use super::segment::layout_parts;
use super::tape::{Origin, Root};
use super::{Object, UnderGil, flush};
use crate::trace::element_type;

struct Entry {
    root: Root,
    values: Py<PyAny>,
    /// Whether rank 0 could never hold it.
    is_vast: bool,
}

/// By the identity of each root. No Python code runs while it is borrowed.
fn table(_: Python<'_>) -> &'static RefCell<FxHashMap<usize, Entry>> {
    static TABLE: LazyLock<UnderGil<RefCell<FxHashMap<usize, Entry>>>> =
        LazyLock::new(|| UnderGil(RefCell::default()));
    &TABLE
}

fn with_entry<T>(array: Array, action: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    let root = Some(array.root()).filter(|root| root.is_pending())?;
    table(array.0.py()).borrow_mut().get_mut(&root.identity()).map(action)
}

pub(super) fn is_empty(py: Python<'_>) -> bool {
    table(py).borrow().is_empty()
}

/// What it would take to fetch them all, and to spread them again.
pub(super) fn nanoseconds_home(py: Python<'_>) -> f64 {
    let of_entry =
        |it: &Entry| if it.is_vast { f64::INFINITY } else { 2.0 * it.root.frame.bytes() as f64 };
    table(py).borrow().values().map(of_entry).sum()
}

/// The layout of a spread array's root, in memory order.
pub(super) fn frame_of(array: Array) -> Option<Layout> {
    with_entry(array, |entry| entry.root.frame.clone())
}

pub(super) fn values_of<'py>(array: Array<'_, 'py>) -> Option<Object<'py>> {
    with_entry(array, |entry| entry.values.bind(array.0.py()).clone())
}

/// Makes a new view of a spread array pending too, and says whether it is one.
pub(super) fn watch_view(view: Array) -> bool {
    with_entry(view, |entry| entry.root.watch(view)).is_some()
}

/// Says where the values of a pending `root` are from now on.
pub(super) fn insert(root: Root, values: &Object<'_>) {
    let py = values.py();
    let is_vast =
        values.getattr(intern!(py, "is_vast")).is_ok_and(|it| it.is_truthy().unwrap_or(false));
    let identity = root.array.as_ref().expect("the program holds it").as_ptr().addr();
    table(py)
        .borrow_mut()
        .insert(identity, Entry { root, values: values.clone().unbind(), is_vast });
}

/// Gives a spread array the values that a flush has written.
pub(super) fn replace(array: Array, values: Object<'_>) {
    let _older = with_entry(array, |entry| std::mem::replace(&mut entry.values, values.unbind()));
}

/// Frees those that the program can no longer reach.
pub(super) fn forget_unreachable(py: Python<'_>) {
    if is_empty(py) {
        return;
    }
    // A weak reference's callback may run, so the table is not borrowed meanwhile.
    let identities: Vec<_> = table(py).borrow().keys().copied().collect();
    for identity in identities {
        let mut entries = table(py).borrow_mut();
        let Some(entry) = entries.get_mut(&identity) else { continue };
        let is_lone = |it: &Py<PyAny>| Array::known(py, it).references() == 1;
        if entry.root.views.iter().chain(&entry.root.array).any(is_lone) {
            let mut entry = entries.remove(&identity).expect("it was just found");
            drop(entries);
            entry.root.forget_unreachable(py);
            if entry.root.array.is_some() {
                table(py).borrow_mut().insert(identity, entry);
            }
        }
    }
}

/// Makes a spread array a real one, and says whether it was spread. Other threads run meanwhile,
/// so it stays spread if it has changed, or if it `is_taken` afterwards.
pub(super) fn bring_home(array: Array, is_taken: impl FnOnce() -> bool) -> PyResult<bool> {
    let py = array.0.py();
    let Some(values) = values_of(array) else { return Ok(false) };
    let donor = values.call_method0(intern!(py, "fetch"))?;
    let is_current = values_of(array).is_some_and(|now| now.is(&values)) && !is_taken();
    let Some(frame) = frame_of(array).filter(|_| is_current) else { return Ok(true) };
    if !Array::of(&donor).is_some_and(|it| it.owns_memory() && it.layout() == Some(frame)) {
        return Err(PyRuntimeError::new_err("the fetched values do not fit their array"));
    }
    let entry = table(py).borrow_mut().remove(&array.root().identity()).expect("it is spread");
    entry.root.fill(entry.root.array.as_ref().expect("the program holds it"), donor);
    Ok(true)
}

/// A copy of one view of these values.
pub(super) fn part<'py>(
    values: &Object<'py>,
    offset: isize,
    view: &Layout,
) -> PyResult<Object<'py>> {
    let [dtype, shape, strides] = layout_parts(values.py(), view)?;
    values.call_method1(intern!(values.py(), "part"), (offset, dtype, shape, strides))
}

/// An offset, a dtype, a shape and strides.
type View<'py> = (isize, Object<'py>, Object<'py>, Object<'py>);

/// For an array that is spread once all that waits has run: what stands for the values of its root,
/// and its own view of those.
#[pyfunction]
pub(super) fn spread_view<'py>(object: &Object<'py>) -> PyResult<Option<(Object<'py>, View<'py>)>> {
    let py = object.py();
    let Some(array) = Array::of(object).filter(|_| !is_empty(py)) else { return Ok(None) };
    flush::run_what_holds(array)?;
    // A graph sees elements as their own type, or as the parts of complex numbers.
    let is_plain = |view: &Layout| {
        frame_of(array).is_some_and(|it| [it.dtype, it.dtype.real()].contains(&view.dtype))
    };
    let Some((values, layout)) = values_of(array).zip(array.layout().filter(is_plain)) else {
        return Ok(None);
    };
    let offset = array.address().wrapping_sub(array.root().address()) as isize;
    let [dtype, shape, strides] = layout_parts(py, &layout)?;
    Ok(Some((values, (offset, dtype, shape, strides))))
}

/// Every array that is spread and is no view.
#[pyfunction]
pub(super) fn spread_arrays(py: Python<'_>) -> Vec<Py<PyAny>> {
    forget_unreachable(py);
    let entries = table(py).borrow();
    entries.values().flat_map(|entry| &entry.root.array).map(|it| it.clone_ref(py)).collect()
}

/// An array in C order whose `values` lie on the ranks. Their shape lacks its axes of length 1.
#[pyfunction]
pub(super) fn new_spread_array<'py>(
    values: &Object<'py>,
    shape: Vec<usize>,
) -> PyResult<Object<'py>> {
    let layout = Layout::dense(element_type(&values.getattr("dtype")?)?, &shape);
    let lengths: Vec<usize> = values.getattr("shape")?.extract()?;
    let frame = layout.in_memory_order().filter(|frame| frame.shape[..] == lengths[..]);
    let frame = frame.ok_or_else(|| PyRuntimeError::new_err("the values do not fit the shape"))?;
    let array = hollow(values.py(), &layout, false)?;
    Array(array.as_borrowed()).start_pending();
    insert(
        Root::new(Some(array.clone().unbind()), frame, Origin::Result { recomputed: 0 }),
        values,
    );
    Ok(array)
}
