//! The entry for products with sparse matrices.

use partita_array::Array;
use partita_base::{Band, Outline, Span, SparseFormat};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::trace::convert::Argument;
use crate::trace::recorder::Context;

/// From a `partita._sparse.outlines.Outline`.
impl Argument for Outline {
    fn take<'py>(_: &Context<'_, 'py>, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (format, (rows, columns), bands, offsets, windows): (
            String,
            _,
            Vec<u8>,
            _,
            Vec<Vec<u8>>,
        ) = object.extract()?;
        let format = match format.as_str() {
            "csr" => SparseFormat::Rows,
            "csc" => SparseFormat::Columns,
            "coo" => SparseFormat::Coordinates,
            "dia" => SparseFormat::Diagonals,
            other => return Err(PyValueError::new_err(format!("{other} is no sparse format"))),
        };
        let band = |&[entries, rows, columns]: &[Span; 3]| Band { entries, rows, columns };
        let bands = spans(&bands).as_chunks().0.iter().map(band).collect();
        let windows = windows.iter().map(|window| spans(window)).collect();
        Ok(Outline { format, rows, columns, bands, offsets, windows })
    }
}

/// From the bytes of an array of starts and ends.
fn spans(bytes: &[u8]) -> Vec<Span> {
    let bounds: Vec<_> = bytes.as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it)).collect();
    bounds.as_chunks().0.iter().map(|&[start, end]| Span::new(start, end)).collect()
}

functions! { _tracer;
    sparse_product(outline: Outline, arrays: Vec<Array>, x: Array) => x.after_sparse(outline, &arrays);
}
