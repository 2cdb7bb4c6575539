//! Rules that order instructions, and the instructions as those see them.

use std::cmp::Ordering;
use std::sync::Arc;

use partita::order::{self, Comparison, Listing, Rule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{Compiled, Options};
use crate::boundary::portable;
use crate::trace::descriptor;

/// The options, with rules. Each takes a rank's instructions, and gives either a number for each
/// or a function that compares two positions.
#[pyfunction]
fn with_order(options: &Options, rules: Vec<Py<PyAny>>) -> Options {
    Options(options.0.clone().with_order(rules.into_iter().map(rule)))
}

fn rule(prepare: Py<PyAny>) -> Rule {
    Rule::new(move |listing| {
        Python::attach(|py| {
            let prepared = prepare.bind(py).call1((instructions(listing),));
            prepared.and_then(comparison).map_err(|error| portable(py, error))
        })
    })
}

fn comparison(prepared: Bound<'_, PyAny>) -> PyResult<Comparison> {
    if !prepared.is_callable() {
        let keys: Vec<usize> = prepared.extract()?;
        return Ok(Box::new(move |a, b| Ok(keys[a].cmp(&keys[b]))));
    }
    let compare = prepared.unbind();
    Ok(Box::new(move |a, b| {
        Python::attach(|py| {
            let sign = compare.bind(py).call1((a, b)).and_then(|sign| sign.compare(0));
            sign.map_err(|error| portable(py, error)) as Result<Ordering, _>
        })
    }))
}

fn instructions(listing: &Arc<Listing>) -> Vec<Instruction> {
    let instruction = |position| Instruction { listing: listing.clone(), position };
    (0..listing.instructions.len()).map(instruction).collect()
}

/// Each rank's instructions, in their final order.
#[pyfunction]
fn listings(compiled: &Compiled) -> Vec<Vec<Instruction>> {
    let plan = compiled.0.plan();
    (0..plan.programs.len()).map(|rank| instructions(&Arc::new(Listing::of(plan, rank)))).collect()
}

/// One step of a rank's program. `str` gives its text, which does not depend on its position.
#[pyclass(frozen, module = "partita.order")]
struct Instruction {
    listing: Arc<Listing>,
    /// Its place in the list. Rules see the planned order.
    #[pyo3(get)]
    position: usize,
}

impl Instruction {
    fn described(&self) -> &order::Instruction {
        &self.listing.instructions[self.position]
    }
}

#[pymethods]
impl Instruction {
    /// `"compute"`, `"copy"`, `"start"` or `"wait"`.
    #[getter]
    fn kind(&self) -> &'static str {
        self.described().kind.name()
    }

    /// `"send"` or `"receive"` for a start or a wait, and otherwise `None`.
    #[getter]
    fn direction(&self) -> Option<&'static str> {
        Some(if self.described().message.as_ref()?.sends() { "send" } else { "receive" })
    }

    #[getter]
    fn peer(&self) -> Option<usize> {
        Some(self.described().message.as_ref()?.peer)
    }

    #[getter]
    fn tag(&self) -> Option<u32> {
        Some(self.described().message.as_ref()?.tag)
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let message = self.described().message.as_ref();
        message.map(|message| PyTuple::new(py, &message.ty.shape)).transpose()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Option<Bound<'py, numpy::PyArrayDescr>> {
        Some(descriptor(py, self.described().message.as_ref()?.ty.dtype))
    }

    /// The names of what it computes.
    #[getter]
    fn operations<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.described().operations.iter())
    }

    /// The user's line, as `file:line`.
    #[getter]
    fn line(&self) -> String {
        self.described().line.to_string()
    }

    #[getter]
    fn _stage(&self) -> u8 {
        self.described().stage()
    }

    #[getter]
    fn _tag_order(&self) -> u32 {
        self.described().tag_order()
    }

    fn _depends(&self, other: &Instruction) -> PyResult<bool> {
        if !Arc::ptr_eq(&self.listing, &other.listing) {
            return Err(PyValueError::new_err("the instructions are not from the same list"));
        }
        Ok(self.listing.depends(self.position, other.position))
    }

    fn __str__(&self) -> &str {
        &self.described().text
    }

    fn __repr__(&self) -> String {
        format!("<{}>", self.described().text)
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Instruction>()?;
    module.add_function(wrap_pyfunction!(with_order, module)?)?;
    module.add_function(wrap_pyfunction!(listings, module)?)
}
