//! Deciding whether one operation waits, and putting it on the tape.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use super::Object;
use super::flush::{Results, value_of};
use super::ndarray::{Array, hollow};
use super::operands::{Leaf, Numbers, Operands, Token, rebuild};
use super::outcome::{self, Given, Outcome};
use super::segment::operand;
use super::session::Session;
use super::spread;
use super::subscripts::{getitem, setitem};
use super::survey::{Reach, Survey};
use super::tape::{Origin, Step};

/// The tape is flushed at this length, wherever the program is.
const MOST_STEPS: usize = 4096;

/// A call of one of NumPy's functions or operators.
pub(super) struct Operation<'a, 'py> {
    pub function: &'a Object<'py>,
    pub args: &'a [Object<'py>],
    pub kwargs: Option<&'a Bound<'py, PyDict>>,
    pub numbers: Numbers,
    pub reach: Reach,
    pub may_write: bool,
    pub site: &'a Object<'py>,
}

impl<'py> Operation<'_, 'py> {
    pub(super) fn run(&self) -> PyResult<Object<'py>> {
        match (self.args, self.kwargs) {
            ([only], None) => self.function.call1((only,)),
            ([first, second], None) => self.function.call1((first, second)),
            (args, kwargs) => self.function.call(PyTuple::new(self.site.py(), args)?, kwargs),
        }
    }
}

impl Session {
    /// Runs or records an operation. An urgent one gives the driver, which `settle` replaces.
    pub(super) fn apply<'py>(&self, operation: &Operation<'_, 'py>) -> PyResult<Object<'py>> {
        let survey = {
            let tape = self.tape.borrow();
            let mut survey = Survey::of(&tape, operation.args);
            operation.kwargs.into_iter().for_each(|kwargs| survey.add(&tape, kwargs));
            survey
        };
        let elements = survey.largest.max(operation.reach.elements(operation.args));
        let is_large = elements >= self.limits.large;
        let is_ordered = survey.stale || operation.may_write && survey.awaited;
        if !survey.opaque {
            if !is_large && !is_ordered {
                self.account.note_small_operation(survey.largest);
                return operation.run();
            }
            if !is_ordered && self.fleeting.borrow_mut().note_use(elements) {
                return self.run_at_once(operation);
            }
            if let Some(value) = self.record(operation, is_large || survey.stale)? {
                return Ok(value);
            }
            if !is_ordered && !operation.may_write {
                return self.run_at_once(operation);
            }
        }
        self.call_foreign(operation, is_large, false)
    }

    fn may_defer(&self, py: Python<'_>) -> PyResult<bool> {
        if self.may_defer.get().is_none() {
            let answer = self.driver.call_method0(py, intern!(py, "may_defer"))?.is_truthy(py)?;
            self.may_defer.set(Some(answer));
        }
        Ok(self.may_defer.get() == Some(true))
    }

    fn outcome(
        &self,
        operation: &Operation,
        operands: &Operands,
        signature: u128,
    ) -> PyResult<Option<Arc<Outcome>>> {
        let (py, key) = (operation.site.py(), (signature, operands.magnitudes));
        let known = outcome::known(key);
        // Another rank's process may know more or less than this one.
        let is_new =
            if self.limits.is_collective { self.slight.get().meets(key) } else { known.is_none() };
        if is_new {
            self.account.note_inference();
        }
        if let Some(known) = known {
            return Ok(known);
        }
        let (make, mut count) = (self.driver.bind(py).getattr(intern!(py, "operand"))?, 0..);
        let (args, kwargs) = rebuild(py, &operands.tokens, &mut |leaf| match leaf {
            Leaf::Array(access) => operand(&make, (count.next().unwrap_or(0), 0), access),
            Leaf::Number(number) => Ok(number.object.bind(py).clone()),
        })?;
        let found =
            self.driver.bind(py).call_method1("infer", (operation.function, args, kwargs))?;
        let found = (!found.is_none()).then(|| Outcome::read(operation.function, &found));
        outcome::remember(key, found.transpose()?);
        Ok(outcome::known(key).flatten())
    }

    /// The operation's value, unless NumPy must run it. One that is not `is_worth` recording
    /// waits only if it writes.
    pub(super) fn record<'py>(
        &self,
        operation: &Operation<'_, 'py>,
        is_worth: bool,
    ) -> PyResult<Option<Object<'py>>> {
        let Operation { function, args, kwargs, numbers, site, .. } = *operation;
        let py = site.py();
        let Some(mut operands) = Operands::of(args, kwargs, numbers) else { return Ok(None) };
        operands.key.add(function.as_ptr().addr());
        let is_subscript = function.is(getitem(py)?) || function.is(setitem(py)?);
        let mask = self.tape.borrow().common_mask(&mut operands, is_subscript);
        let Ok(mask) = mask else { return Ok(None) };
        let signature = operands.key.digest();
        let are_real = || !operands.arrays.iter().any(|it| Array(it.as_borrowed()).is_pending());
        if self.is_idle() && are_real() && self.slight.get().skips(site, signature) {
            return if is_subscript { self.run_at_once(operation) } else { operation.run() }
                .map(Some);
        }
        if !self.may_defer(py)? {
            return Ok(None);
        }
        let Some(outcome) = self.outcome(operation, &operands, signature)? else { return Ok(None) };
        if !is_worth && outcome.written.is_empty() {
            return operation.run().map(Some);
        }
        if self.unsettled.borrow().is_some() || self.tape.borrow().steps.len() >= MOST_STEPS {
            let flushed = self.flush_for_value(("length", None), site);
            self.unsettled.take();
            return flushed.and_then(|()| self.record(operation, is_worth));
        }
        self.wait_while_lent(py);
        if !self.enter(&mut operands, &outcome) {
            return Ok(None);
        }
        let mut tape = self.tape.borrow_mut();
        let first = tape.roots.len();
        let contents =
            if outcome.is_free() { 0 } else { tape.contents_from(signature, &mut operands) };
        let accesses = operands.tokens.iter_mut().filter_map(Token::access_mut).enumerate();
        for (at, access) in accesses.filter(|(at, _)| outcome.written.contains(at)) {
            tape.roots[access.root].contents = !contents.wrapping_add(at as u128);
        }
        let mut results = Results::new();
        for given in &outcome.results {
            results.push(match given {
                Given::New { layout, frame, is_selection, .. } => {
                    let array = hollow(py, layout, *is_selection)?;
                    let origin = Origin::Result { recomputed: 0 };
                    let at = tape.add_root(Some(array.clone()), frame.clone(), origin);
                    tape.roots[at].contents = contents.wrapping_add(results.len() as u128);
                    tape.roots[at].mask = mask.filter(|_| *is_selection);
                    Array(array.as_borrowed()).start_pending();
                    array
                }
                Given::View { operand, offset, layout, writable } => {
                    let source = Array(operands.arrays[*operand].as_borrowed());
                    let within = source.address().wrapping_sub(source.root().address()) as isize;
                    let view = source.root().view(within + offset, layout, *writable)?;
                    tape.watch_view(Array(view.as_borrowed()));
                    view
                }
                Given::Same(operand) => operands.arrays[*operand].clone(),
                Given::Constant(value) => value.bind(py).clone(),
            });
        }
        if !outcome.is_free() {
            self.account.note_step(&outcome);
            let site = site.clone().unbind();
            let (tokens, results) = (operands.tokens, first..tape.roots.len());
            tape.steps.push(Step { outcome: outcome.clone(), tokens, signature, results, site });
        }
        drop(tape);
        if outcome.is_urgent {
            let results = results.into_iter().map(Bound::unbind).collect();
            self.unsettled.replace(Some((outcome, results)));
            return Ok(Some(self.driver.bind(py).clone()));
        }
        value_of(&outcome, results, py).map(Some)
    }

    /// Puts the operands' roots on the tape, if it can hold them all.
    fn enter(&self, operands: &mut Operands, outcome: &Outcome) -> bool {
        let arrays = || operands.arrays.iter().map(|array| Array(array.as_borrowed()));
        arrays().filter(|array| array.is_pending()).for_each(|array| self.recall(array));
        let mut tape = self.tape.borrow_mut();
        if outcome.is_free() {
            let is_known =
                |it: Array| tape.position(it.root()).is_some() || spread::frame_of(it).is_some();
            return arrays().all(|it| !it.is_pending() || is_known(it));
        }
        let mut accesses: SmallVec<[_; 4]> =
            operands.tokens.iter_mut().filter_map(Token::access_mut).collect();
        for (access, array) in accesses.iter_mut().zip(arrays()) {
            let Some(root) = tape.enter_if_it_can_hold(array, &access.layout) else { return false };
            access.root = root;
        }
        // What is written is compared with the other operands too, so they came first.
        let array = |at: usize| Array(operands.arrays[at].as_borrowed());
        let can_write =
            outcome.written.iter().all(|&at| tape.can_write(array(at), &accesses[at].layout));
        if can_write {
            outcome.written.iter().for_each(|&at| tape.roots[accesses[at].root].is_written = true);
        }
        can_write
    }

    /// The value of an operation, for which an urgent one is run now.
    pub(super) fn settled<'py>(
        &self,
        value: Object<'py>,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        if value.is(&self.driver) { self.settle(site) } else { Ok(value) }
    }
}
