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
        let (format, (rows, columns), bands, offsets): (String, _, Vec<u8>, _) =
            object.extract()?;
        let format = match format.as_str() {
            "csr" => SparseFormat::Rows,
            "csc" => SparseFormat::Columns,
            "coo" => SparseFormat::Coordinates,
            "dia" => SparseFormat::Diagonals,
            other => return Err(PyValueError::new_err(format!("{other} is no sparse format"))),
        };
        let bounds: Vec<_> =
            bands.as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it)).collect();
        let band = |bounds: &[usize; 6]| {
            let [entries, rows, columns] =
                [0, 2, 4].map(|at| Span::new(bounds[at], bounds[at + 1]));
            Band { entries, rows, columns }
        };
        let bands = bounds.as_chunks().0.iter().map(band).collect();
        Ok(Outline { format, rows, columns, bands, offsets })
    }
}

functions! { _tracer;
    sparse_product(outline: Outline, arrays: Vec<Array>, x: Array) => x.after_sparse(outline, &arrays);
}
