//! The steps of one flush: their description for a plan, and running them with NumPy instead.

use std::cell::{Cell, RefCell};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rustc_hash::FxHashMap;

use super::ndarray::{Array, Layout, copy_as};
use super::operands::{Access, FLOATS, Key, LISTS, Leaf, Number, Token, rebuild};
use super::outcome::Given;
use super::selections::Mask;
use super::spread;
use super::subscripts::{getitem, has_mask, setitem};
use super::tape::{Origin, Root, Step, Tape};
use super::windows::Windows;
use super::{Object, UnderGil, write_back};
use crate::trace::descriptor;

/// A plan works on all elements, which is a loss if a mask selects fewer than one in this many.
const SPARSE: usize = 8;

/// NumPy gets a copy of a view of a spread array if that has less than one element in this many.
const SMALL_PART: usize = 16;

/// The operations of one flush. Either `deliver` or `step` for each of them ends it.
#[pyclass(frozen, module = "partita._native")]
pub struct Segment(UnderGil<Inner>);

struct Inner {
    tape: RefCell<Tape>,
    windows: Windows,
    /// The numbers and parameters that vary.
    numbers: [Vec<Py<PyAny>>; LISTS],
    /// For each of their uses, in order: which of those lists, and where in it.
    slots: Vec<(usize, usize)>,
    key: u128,
    /// How many steps have run.
    done: Cell<usize>,
    is_stepping: Cell<bool>,
    /// For each root, the last step that uses it, unless the program still holds it.
    last_uses: Vec<Option<usize>>,
    /// The masks that NumPy has found to select little.
    sparse: RefCell<Vec<Mask>>,
    /// What NumPy gave for an urgent last step.
    answer: RefCell<Option<Py<PyAny>>>,
}

pub(super) fn layout_parts<'py>(py: Python<'py>, layout: &Layout) -> PyResult<[Object<'py>; 3]> {
    let (shape, strides) = (PyTuple::new(py, &layout.shape)?, PyTuple::new(py, &layout.strides)?);
    Ok([descriptor(py, layout.dtype).into_any(), shape.into_any(), strides.into_any()])
}

/// `make(source, offset, dtype, shape, strides, writable, mask_axes)`.
pub(super) fn operand<'py>(
    make: &Object<'py>,
    (source, offset): (usize, isize),
    access: &Access,
) -> PyResult<Object<'py>> {
    let [dtype, shape, strides] = layout_parts(make.py(), &access.layout)?;
    make.call1((source, offset, dtype, shape, strides, access.writable, access.mask_axes))
}

impl Segment {
    pub(super) fn is_done(&self) -> bool {
        self.0.done.get() == self.__len__()
    }

    pub(super) fn new(py: Python<'_>, tape: Tape) -> Segment {
        let (windows, mut key) = (Windows::of(&tape), Key::default());
        let (mut numbers, mut slots): ([Vec<_>; LISTS], _) = (Default::default(), Vec::new());
        let mut floats = FxHashMap::default();
        let mut last_uses = vec![Some(0); tape.roots.len()];
        for (at, step) in tape.steps.iter().enumerate() {
            key.add((step.signature, step.results.start));
            step.results.clone().for_each(|root| last_uses[root] = Some(at));
            for token in &step.tokens {
                if let Token::Array(access) = token {
                    key.add(place(&tape, &windows, access));
                    last_uses[access.root] = Some(at);
                } else if let Token::Number(Number { object, list }) = token {
                    let list = *list;
                    let next = numbers[list].len();
                    // Small integers are one object by chance, but a float is so by design.
                    let slot = match list {
                        FLOATS => *floats.entry(object.as_ptr()).or_insert(next),
                        _ => next,
                    };
                    numbers[list].extend((slot == next).then(|| object.clone_ref(py)));
                    key.add(slot);
                    slots.push((list, slot));
                }
            }
        }
        windows.all.iter().for_each(|window| key.add(&window.layout));
        for (root, last_use) in tape.roots.iter().zip(&mut last_uses) {
            key.add(root.is_result() && root.array.is_some());
            *last_use = last_use.filter(|_| root.array.is_none());
        }
        let (tape, key) = (RefCell::new(tape), key.digest());
        let (done, is_stepping, sparse, answer) = Default::default();
        let inner = Inner {
            tape,
            windows,
            numbers,
            slots,
            key,
            done,
            is_stepping,
            last_uses,
            sparse,
            answer,
        };
        Segment(UnderGil(inner))
    }

    pub(super) fn holds(&self, root: Array) -> bool {
        self.0.tape.borrow().position(root).is_some()
    }

    pub(super) fn take_answer(&self) -> Option<Py<PyAny>> {
        self.0.answer.take()
    }

    /// Runs the remaining steps with NumPy.
    pub(super) fn finish(&self, py: Python<'_>) -> PyResult<()> {
        while !self.is_done() {
            py.check_signals()?;
            self.step(py, None)?;
        }
        Ok(())
    }

    pub(super) fn for_each_step(&self, action: impl FnMut(&Step)) {
        self.0.tape.borrow().steps.iter().for_each(action);
    }

    fn total(&self, part: impl Fn(&Step) -> f64) -> f64 {
        self.0.tape.borrow().steps.iter().map(part).sum()
    }

    fn call<'py>(
        &self,
        py: Python<'py>,
        at: usize,
        under_mask: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let tape = self.0.tape.borrow();
        let step = &tape.steps[at];
        let (args, kwargs) = rebuild(py, &step.tokens, &mut |leaf| match leaf {
            Leaf::Number(number) => Ok(number.object.bind(py).clone()),
            Leaf::Array(access @ Access { root, offset, layout, writable, mask_axes }) => {
                let is_enough = is_small_part(&tape.roots[*root], access);
                let root = tape.roots[*root].array.as_ref().expect("operands are made first");
                match spread::values_of(Array::known(py, root)) {
                    Some(values) if is_enough => return spread::part(&values, *offset, layout),
                    Some(_) => drop(spread::bring_home(Array::known(py, root), || false)?),
                    None => {}
                }
                match mask_axes {
                    0 => Array::known(py, root).view(*offset, layout, *writable),
                    _ => Ok(root.bind(py).clone()),
                }
            }
        })?;
        let function = step.outcome.function.bind(py).clone();
        drop(tape);
        let is_subscript = function.is(getitem(py)?) || function.is(setitem(py)?);
        if let Some(under_mask) = under_mask.filter(|_| is_subscript)
            && has_mask(&args.get_item(1)?)
            && let value = under_mask.call1((&function, &args))?
            && !value.is(py.NotImplemented())
        {
            return Ok(value);
        }
        function.call(args, Some(&kwargs))
    }

    /// Gives each new array of a step the memory of what NumPy made for it.
    fn adopt<'py>(&self, at: usize, value: Object<'py>) -> PyResult<()> {
        let (outcome, mut roots) = {
            let step = &self.0.tape.borrow().steps[at];
            (step.outcome.clone(), step.results.clone())
        };
        let values = match outcome.container {
            Some(_) => { value }.try_iter()?.collect::<PyResult<_>>()?,
            None => vec![value],
        };
        for (given, value) in outcome.results.iter().zip(values) {
            let Given::New { layout, is_selection, .. } = given else { continue };
            let mismatch = || PyRuntimeError::new_err("NumPy's result has an unexpected type");
            let is_expected = |array: &Array| *is_selection || array.shape() == &layout.shape[..];
            let array = Array::of(&value).filter(is_expected).ok_or_else(mismatch)?;
            let is_sparse = *is_selection && array.elements() * SPARSE < layout.elements();
            let is_free = array.is_unshared() && array.is_writable();
            let donor = match is_selection {
                true if is_free => value,
                true => value.call_method0("copy")?,
                false if is_free && array.layout().as_ref() == Some(layout) => value,
                false => copy_as(array, layout)?,
            };
            let root = &mut self.0.tape.borrow_mut().roots[roots.next().ok_or_else(mismatch)?];
            self.0.sparse.borrow_mut().extend(root.mask.filter(|_| is_sparse));
            match &root.array {
                Some(array) => root.fill(array, donor),
                None => root.array = Some(donor.unbind()),
            }
        }
        Ok(())
    }
}

fn is_small_part(root: &Root, access: &Access) -> bool {
    !root.is_written && access.layout.elements() * SMALL_PART < root.frame.elements()
}

/// Which input or result an access views, and from which offset. Inputs are numbered first.
fn place(tape: &Tape, windows: &Windows, access: &Access) -> (usize, isize) {
    match windows.holding(tape, access) {
        Some(at) => (at, access.offset - windows.all[at].offset),
        None => (windows.all.len() + access.root, access.offset),
    }
}

#[pymethods]
impl Segment {
    /// Equal for segments that one plan serves.
    #[getter]
    fn key(&self) -> u128 {
        self.0.key
    }

    fn __len__(&self) -> usize {
        self.0.tape.borrow().steps.len()
    }

    /// About how many nodes its graph has, NumPy's nanoseconds, and those that a plan would save.
    #[getter]
    pub(super) fn effort(&self) -> (f64, f64, f64) {
        let nodes = self.total(|step| step.outcome.nodes as f64);
        (nodes, self.total(|step| step.outcome.work), self.total(|step| step.outcome.saving))
    }

    /// The site of each step that makes a selection, and whether a plan cannot or should not: since
    /// the program still holds one under that mask, or since it is known to select little.
    fn selections(&self, py: Python<'_>) -> Vec<(Py<PyAny>, bool)> {
        let (tape, mut poor) = (self.0.tape.borrow(), self.0.sparse.borrow().clone());
        let roots = tape.roots.iter().zip(&self.0.last_uses);
        poor.extend(roots.filter_map(|(root, last_use)| root.mask.filter(|_| last_use.is_none())));
        let masks = tape.steps.iter().filter_map(|step| {
            let mask = tape.roots[step.results.clone()].first()?.mask?;
            Some((step.site.clone_ref(py), poor.contains(&mask)))
        });
        masks.collect()
    }

    /// The function and the site of each step that has not run.
    fn remaining(&self, py: Python<'_>) -> Vec<(Py<PyAny>, Py<PyAny>)> {
        let tape = self.0.tape.borrow();
        let steps = tape.steps[self.0.done.get()..].iter();
        steps.map(|step| (step.outcome.function.clone_ref(py), step.site.clone_ref(py))).collect()
    }

    /// The bytes of the largest array that the steps use or make.
    #[getter]
    fn largest_bytes(&self) -> usize {
        self.0.tape.borrow().roots.iter().map(|root| root.frame.bytes()).max().unwrap_or(0)
    }

    /// What stands for each spread array of which NumPy would need all.
    fn needed_whole<'py>(&self, py: Python<'py>) -> Vec<Object<'py>> {
        let tape = self.0.tape.borrow();
        let mut is_needed = vec![false; tape.roots.len()];
        for access in tape.steps.iter().flat_map(Step::accesses) {
            is_needed[access.root] |= !is_small_part(&tape.roots[access.root], access);
        }
        let roots = tape.roots.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed);
        roots
            .filter_map(|(root, _)| spread::values_of(Array::known(py, root.array.as_ref()?)))
            .collect()
    }

    /// Each spread array of which the steps read or write only a small part, and that part's bytes.
    fn used_in_part(&self, py: Python<'_>) -> Vec<(Py<PyAny>, usize)> {
        let tape = self.0.tape.borrow();
        let mut used = vec![0; tape.roots.len()];
        for access in tape.steps.iter().flat_map(Step::accesses) {
            used[access.root] = access.layout.bytes().max(used[access.root]);
        }
        let roots = tape.roots.iter().zip(used);
        let small =
            roots.filter(|(it, used)| it.is_spread() && used * SMALL_PART < it.frame.bytes());
        small.filter_map(|(it, used)| Some((it.array.as_ref()?.clone_ref(py), used))).collect()
    }

    /// Makes the spread arrays that the steps use real.
    fn bring_home(&self, py: Python<'_>) -> PyResult<()> {
        let tape = self.0.tape.borrow();
        let mut arrays = tape.roots.iter().flat_map(|root| &root.array);
        arrays.try_for_each(|array| spread::bring_home(Array::known(py, array), || false).map(drop))
    }

    /// For each window that is all of a real array which owns its memory: its position, its bytes,
    /// and the identity of that array.
    fn whole_windows(&self, py: Python<'_>) -> Vec<(usize, usize, usize)> {
        let tape = self.0.tape.borrow();
        let whole = self.0.windows.all.iter().enumerate().filter_map(|(at, window)| {
            let root = &tape.roots[window.root];
            let array = Array::known(py, root.array.as_ref()?);
            let is_own = array.owns_memory() && !array.has_base() && window.layout == root.frame;
            is_own.then(|| (at, root.frame.bytes(), array.identity()))
        });
        whole.collect()
    }

    /// Makes the array of a whole window a spread one, unless it may have a view or a buffer that
    /// is not among `views`. `holders` has the references from anywhere else, by identity. `put`
    /// spreads a window's values, and the `home` of what it gives keeps the memory.
    fn give_away(
        &self,
        at: usize,
        views: &Bound<'_, PyList>,
        holders: &Object<'_>,
        put: &Object<'_>,
    ) -> PyResult<bool> {
        let (py, window) = (put.py(), &self.0.windows.all[at]);
        let object =
            self.0.tape.borrow().roots[window.root].array.as_ref().map(|it| it.clone_ref(py));
        let object = object.expect("a real root has an array");
        let array = Array::known(py, &object);
        let views: Vec<Py<PyAny>> = views.extract()?;
        let is_held_by = |it: Array, ours: usize| -> PyResult<bool> {
            let known = holders.get_item(it.identity())?.extract::<usize>()?;
            Ok(it.references() == ours + known && !it.has_weak_references())
        };
        // Two are the tape's or the list's, and this function's.
        let is_accounted =
            views.iter().try_fold(is_held_by(array, 2 + views.len())?, |all, view| {
                let view = Array::of(view.bind(py)).filter(|it| it.is_view_of(array));
                PyResult::Ok(all && view.map_or(Ok(false), |view| is_held_by(view, 2))?)
            })?;
        if !is_accounted {
            return Ok(false);
        }
        // First, so that another thread waits for the flush instead of writing to old memory.
        let home = array.empty(&window.layout, &views)?;
        let values = put.call1((&home,)).inspect_err(|_| array.fill(home.clone(), &views))?;
        self.0.tape.borrow_mut().roots[window.root].origin = Origin::Spread;
        let mut root =
            Root::new(Some(object), window.layout.clone(), Origin::Result { recomputed: 0 });
        root.views = views;
        spread::insert(root, &values);
        values.setattr("home", home).map(|()| true)
    }

    /// Views of the real arrays that the steps use, and what stands for the spread ones.
    fn windows<'py>(&self, py: Python<'py>) -> PyResult<Vec<Object<'py>>> {
        let tape = self.0.tape.borrow();
        let views = self.0.windows.all.iter().map(|window| {
            let root = &tape.roots[window.root];
            let array = Array::known(py, root.array.as_ref().expect("a real root has an array"));
            spread::values_of(array)
                .map_or_else(|| array.view(window.offset, &window.layout, root.is_written), Ok)
        });
        views.collect()
    }

    /// The floats, the integers, the complex numbers and the parameters that vary.
    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyList>>> {
        self.0.numbers.iter().map(|numbers| PyList::new(py, numbers)).collect()
    }

    /// The strides of each window's array; each step as its function, arguments, keywords, results
    /// and site; and the results that the program still holds.
    fn describe<'py>(
        &self,
        make_operand: &Object<'py>,
        make_number: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (py, Inner { windows, slots, .. }) = (make_operand.py(), &*self.0);
        let (tape, mut slots) = (self.0.tape.borrow(), slots.iter());
        let mut steps = Vec::new();
        for step in &tape.steps {
            let (args, kwargs) = rebuild(py, &step.tokens, &mut |leaf| match leaf {
                Leaf::Array(access) => operand(make_operand, place(&tape, windows, access), access),
                Leaf::Number(number) => {
                    let (list, slot) = slots.next().expect("each number has a slot");
                    make_number.call1((list, slot, number.object.bind(py)))
                }
            })?;
            let new = step.outcome.results.iter().enumerate().filter_map(|(at, it)| match it {
                Given::New { layout, is_selection, .. } => {
                    Some((at, layout.strides.to_vec(), *is_selection))
                }
                Given::View { .. } | Given::Same(_) | Given::Constant(_) => None,
            });
            let results: Vec<_> = (windows.all.len() + step.results.start..).zip(new).collect();
            steps.push((&step.outcome.function, args, kwargs, results, &step.site));
        }
        let strides: Vec<_> = windows.all.iter().map(|it| it.layout.strides.to_vec()).collect();
        let roots = (windows.all.len()..).zip(&tape.roots);
        let held = roots.filter(|(_, root)| root.is_result() && root.array.is_some());
        (strides, steps, held.map(|(at, _)| at).collect::<Vec<_>>()).into_bound_py_any(py)
    }

    /// The results that the program holds, in memory order, once the steps have run.
    fn results<'py>(&self, py: Python<'py>) -> PyResult<Vec<Option<Object<'py>>>> {
        let tape = self.0.tape.borrow();
        let held = tape.roots.iter().zip(&self.0.last_uses);
        let held = held.filter(|(root, last_use)| root.is_result() && last_use.is_none());
        let views = held.map(|(root, _)| {
            let array = root.array.as_ref().map(|array| Array::known(py, array));
            array.filter(|it| !it.is_pending()).map(|it| it.view(0, &root.frame, false)).transpose()
        });
        views.collect()
    }

    /// Takes the memory of a plan's results, and copies each source of `writes` to its target.
    /// That of a selection has its rows alone, in C order. A result may be spread, and so may a
    /// target, whose source then has all its values.
    fn deliver<'py>(
        &self,
        py: Python<'py>,
        results: Vec<Object<'py>>,
        writes: Vec<(Object<'py>, Object<'py>)>,
        cores: usize,
    ) -> PyResult<()> {
        if self.0.done.get() > 0 {
            // A signal's handler needed an array while the plan ran.
            return self.finish(py);
        }
        let wrong = || PyRuntimeError::new_err("the results do not fit the segment");
        let spread_root = |values: &Object<'py>| {
            let tape = self.0.tape.borrow();
            let mut arrays =
                tape.roots.iter().filter(|root| root.is_spread()).flat_map(|it| &it.array);
            let has_them = |it: &&Py<PyAny>| {
                spread::values_of(Array::known(py, it)).is_some_and(|it| it.is(values))
            };
            arrays.find(has_them).map(|it| it.clone_ref(py))
        };
        for (target, source) in writes {
            match Array::of(&target) {
                Some(target) => {
                    write_back::copy(target, Array::of(&source).ok_or_else(wrong)?, cores)?
                }
                None => spread::replace(
                    Array::known(py, &spread_root(&target).ok_or_else(wrong)?),
                    source,
                ),
            }
        }
        let (mut tape, mut results) = (self.0.tape.borrow_mut(), results.into_iter());
        for root in tape.roots.iter_mut().filter(|root| root.is_result()) {
            let Some(array) = &root.array else { continue };
            let result = results.next().ok_or_else(wrong)?;
            if let Some(mask) = root.mask {
                let count = result.getattr("shape")?.get_item(0)?.extract()?;
                root.frame = Array::known(py, array).give_length(mask.axes, count)?;
            }
            let is_selection = root.mask.is_some();
            let fits = |it: Array| match is_selection {
                true => it.shape() == Array::known(py, array).shape(),
                false => it.layout().as_ref() == Some(&root.frame),
            };
            match Array::of(&result).map(|it| it.owns_memory() && fits(it)) {
                Some(true) => root.fill(array, result),
                Some(false) => return Err(wrong()),
                None => spread::insert(root.take_array(), &result),
            }
        }
        self.0.done.set(tape.steps.len());
        Ok(())
    }

    /// Runs the next step with NumPy. A subscript with a mask is first offered to `under_mask`.
    fn step<'py>(&self, py: Python<'py>, under_mask: Option<&Object<'py>>) -> PyResult<()> {
        let at = self.0.done.get();
        if self.is_done() {
            return Ok(());
        }
        if self.0.is_stepping.replace(true) {
            return Err(PyRuntimeError::new_err("this array is being computed"));
        }
        let is_urgent = self.0.tape.borrow().steps[at].outcome.is_urgent;
        let outcome = self.call(py, at, under_mask).and_then(|value| {
            if is_urgent && at + 1 == self.__len__() {
                // Nothing has used it yet, so it may even be of another shape than was expected.
                self.0.answer.replace(Some(value.unbind()));
                return Ok(());
            }
            self.adopt(at, value)
        });
        self.0.is_stepping.set(false);
        if outcome.is_ok() || is_urgent {
            self.0.done.set(at + 1);
            let Tape { steps, roots, .. } = &mut *self.0.tape.borrow_mut();
            for root in steps[at].accesses().map(|it| it.root).chain(steps[at].results.clone()) {
                roots[root].array.take_if(|_| self.0.last_uses[root] == Some(at));
            }
        }
        outcome
    }
}
