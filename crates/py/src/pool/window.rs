//! Window operations on gapless arrays in C order. `what` describes the operation to the others.

use numpy::PyUntypedArray;
use partita::Pool;
use partita::comm::Operand;
use partita::dict::Layout;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::boundary::{detached, travelling};
use crate::memory::{Pinned, array_at, copied, layout_of};

type Array<'py> = Bound<'py, PyUntypedArray>;

/// Fills the array of each rank that `takes` with the master's values.
pub(crate) fn spread(pool: &Pool, what: String, array: &Array, takes: bool) -> PyResult<()> {
    let mut pinned = Pinned::new(array)?;
    let (bytes, into) =
        if takes { (&[][..], Some(pinned.bytes_mut()?)) } else { (pinned.as_ref(), None) };
    detached(array.py(), |interrupted| pool.agree(Ok(what), interrupted)?.spread(bytes, into))
}

/// `into` is a new array like `array`.
pub(crate) fn get(
    pool: &Pool,
    what: String,
    rank: usize,
    array: &Array,
    into: &Array,
) -> PyResult<()> {
    let (own, mut into) = (Pinned::new(array)?, Pinned::new(into)?);
    let into = into.bytes_mut()?;
    detached(array.py(), |interrupted| {
        pool.agree(Ok(what), interrupted)?.get(rank, own.as_ref(), into)
    })
}

/// `op(left, right, out)` works as a ufunc does.
pub(crate) fn accumulate(
    pool: &Pool,
    what: String,
    array: &Array,
    op: &Bound<PyAny>,
) -> PyResult<()> {
    static UFUNC: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let is_ufunc = op.is_instance(UFUNC.import(op.py(), "numpy", "ufunc")?)?;
    let (element, op) = (layout_of(array)?.element, op.as_unbound());
    let item_bytes = usize::from(element.size);
    let combine = |py: Python, left: &mut [u8], right: &[u8]| {
        let layout = Layout { element, shape: vec![left.len() / item_bytes], fortran: false };
        if is_ufunc {
            // SAFETY: a ufunc keeps no reference to its operands, so they end with this block.
            let (left, right) = unsafe {
                let right = array_at(py, &layout, right.as_ptr().cast_mut(), false)?;
                (array_at(py, &layout, left.as_mut_ptr(), true)?, right)
            };
            return op.call1(py, (&left, right, &left)).map(drop);
        }
        let out = copied(py, &layout, left)?;
        op.call1(py, (&out, copied(py, &layout, right)?, &out))?;
        left.copy_from_slice(Pinned::new(&out)?.as_ref());
        Ok(())
    };
    let mut pinned = Pinned::new(array)?;
    let operand = match pool.is_master() {
        true => Operand::Target(pinned.bytes_mut()?),
        false => Operand::Source(pinned.as_ref()),
    };
    detached(array.py(), |interrupted| {
        pool.agree(Ok(what), interrupted)?.accumulate(operand, item_bytes, |left, right| {
            Python::attach(|py| combine(py, left, right).map_err(|error| travelling(py, error)))
        })
    })
}
