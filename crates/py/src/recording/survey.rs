//! A quick look at a call's operands, to see whether it can run at once.

use numpy::PyArrayDescr;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList, PyRange, PySlice, PyString,
    PyTuple, PyType,
};

use super::Object;
use super::ndarray::{Array, scalar_type};
use super::operands::Parameter;
use super::tape::Tape;

/// Containers with more items than this count as opaque, so that a look stays cheap.
pub(super) const MOST_ITEMS: usize = 256;

/// Whether nothing that is done with the object can run Python code or reach an array.
pub(crate) fn is_inert(object: &Object<'_>) -> bool {
    object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyBool>()
        || scalar_type(object).is_some()
        || object.is_none()
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyComplex>()
        || object.is_exact_instance_of::<PyRange>()
        || object.is_exact_instance_of::<PyBytes>()
        || object.is(object.py().Ellipsis())
}

/// Whether the object is a class that is written in C, such as `float` or `numpy.int8`.
pub(crate) fn is_builtin_class(object: &Object<'_>) -> bool {
    // SAFETY: the object is a type.
    let flags = || unsafe { ffi::PyType_GetFlags(object.as_ptr().cast()) };
    object.is_exact_instance_of::<PyType>() && flags() & ffi::Py_TPFLAGS_HEAPTYPE == 0
}

/// The start, stop and step of a slice.
pub(crate) fn slice_parts<'py>(slice: &Object<'py>) -> PyResult<[Object<'py>; 3]> {
    let py = slice.py();
    let names = [pyo3::intern!(py, "start"), pyo3::intern!(py, "stop"), pyo3::intern!(py, "step")];
    Ok([slice.getattr(names[0])?, slice.getattr(names[1])?, slice.getattr(names[2])?])
}

/// What some operands hold.
#[derive(Default)]
pub(super) struct Survey {
    /// Something whose use may run unknown code.
    pub opaque: bool,
    /// An array that is pending, or to whose memory a write is.
    pub stale: bool,
    /// An array whose memory a pending operation reads.
    pub awaited: bool,
    /// The elements of the largest array.
    pub largest: usize,
    items: usize,
}

impl Survey {
    pub(super) fn of<'a, 'py: 'a>(
        tape: &Tape,
        operands: impl IntoIterator<Item = &'a Object<'py>>,
    ) -> Survey {
        let mut survey = Survey::default();
        operands.into_iter().for_each(|operand| survey.add(tape, operand));
        survey
    }

    /// Whether plain Python may read all of it.
    pub(super) fn is_readable(&self) -> bool {
        !self.opaque && !self.stale
    }

    pub(super) fn add(&mut self, tape: &Tape, object: &Object<'_>) {
        if let Some(array) = Array::of(object) {
            let (stale, awaited) = tape.hazards(array);
            self.opaque |= !array.holds_numbers();
            self.stale |= stale;
            self.awaited |= awaited;
            self.largest = self.largest.max(array.elements());
        } else if is_inert(object) {
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            self.add_all(tape, tuple.iter());
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            self.add_all(tape, list.iter());
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            self.add_all(tape, dict.iter().map(|(key, _)| key));
            self.add_all(tape, dict.iter().map(|(_, value)| value));
        } else if object.is_exact_instance_of::<PySlice>() {
            self.opaque |= !slice_parts(object).is_ok_and(|parts| parts.iter().all(is_inert));
        } else {
            self.opaque |= !(is_builtin_class(object)
                || object.is_instance_of::<PyArrayDescr>()
                || object.is_instance_of::<Parameter>());
        }
    }

    fn add_all<'py>(&mut self, tape: &Tape, items: impl ExactSizeIterator<Item = Object<'py>>) {
        self.items += items.len();
        if self.items > MOST_ITEMS {
            self.opaque = true;
        } else {
            items.for_each(|item| self.add(tape, &item));
        }
    }
}

/// How the size of a function's result follows from its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// It is no larger than the largest of them.
    Largest,
    /// Its shape is their broadcast.
    Broadcast,
    /// It has an element for each combination of theirs.
    Product,
    /// The first is its shape.
    Shape,
    /// The first is the side of a square.
    Square,
}

impl Reach {
    /// About how many elements the result has, beyond what [`Survey::largest`] tells.
    pub(super) fn elements(self, args: &[Object<'_>]) -> usize {
        let arrays = || args.iter().filter_map(Array::of);
        let length = |object: &Object<'_>| {
            if is_inert(object) { object.extract::<usize>().unwrap_or(0) } else { 0 }
        };
        let shape = || match args.first().map(|first| (first, first.cast_exact::<PyTuple>())) {
            Some((_, Ok(lengths))) => lengths.iter().fold(1, |n, it| length(&it).saturating_mul(n)),
            Some((first, Err(_))) => length(first),
            None => 0,
        };
        match self {
            Reach::Largest => 0,
            Reach::Broadcast => {
                let axes = arrays().map(|array| array.shape().len()).max().unwrap_or(0);
                let along = |back| arrays().filter_map(move |x| x.shape().iter().rev().nth(back));
                (0..axes).fold(1, |n, back| along(back).max().map_or(n, |m| m.saturating_mul(n)))
            }
            Reach::Product => arrays().fold(1, |n, array| array.elements().saturating_mul(n)),
            Reach::Shape => shape(),
            Reach::Square => shape().saturating_pow(2),
        }
    }
}
