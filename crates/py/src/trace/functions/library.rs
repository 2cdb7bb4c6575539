//! Entries for rearrangements, products, linear algebra, transforms, sorting and statistics.

use partita_array::{Array, Norm, Operand, Over, Padding, Scaling, Side};
use partita_base::{DType, Triangle};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::trace::convert::Argument;
use crate::trace::recorder::Context;

/// Lets a type be given as one of some words, or else in the way that `otherwise` handles.
macro_rules! keywords {
    ($($type:ty { $($word:pat => $value:expr,)* } else |$context:pat_param, $object:ident| $otherwise:expr;)*) => {$(
        impl Argument for $type {
            fn take<'py>($context: &Context<'_, 'py>, $object: &Bound<'py, PyAny>) -> PyResult<Self> {
                match $object.extract::<Option<&str>>() {
                    $(Ok($word) => Ok($value),)*
                    _ => $otherwise,
                }
            }
        }
    )*};
}

fn invalid<T>(object: &Bound<'_, PyAny>, rule: &str) -> PyResult<T> {
    Err(PyValueError::new_err(format!("{rule}, not {object:?}")))
}

keywords! {
    Triangle {
        Some("L" | "l") => Triangle::Lower,
        Some("U" | "u") => Triangle::Upper,
    } else |_, object| invalid(object, "UPLO argument must be 'L' or 'U'");
    Side {
        Some("left") => Side::Left,
        Some("right") => Side::Right,
    } else |_, object| invalid(object, "search side must be 'left' or 'right'");
    Scaling {
        None | Some("backward") => Scaling::Backward,
        Some("ortho") => Scaling::Ortho,
        Some("forward") => Scaling::Forward,
    } else |_, object| invalid(object, "norm must be 'backward', 'ortho' or 'forward'");
    Norm {
        None => Norm::Euclidean,
        Some("fro" | "f") => Norm::Frobenius,
        Some("nuc") => Norm::Nuclear,
    } else |_, object| object.extract().map(Norm::Order)
        .or_else(|_| invalid(object, "the norm's order must be a number, 'fro' or 'nuc'"));
    Padding {
        Some("edge") => Padding::Edge,
        Some("wrap") => Padding::Wrap,
        Some("reflect") => Padding::Reflect,
        Some("symmetric") => Padding::Symmetric,
    } else |context, object| <(Operand, Operand)>::take(context, object)
        .map(|values| Padding::Constant(Box::new(values.into())));
}

functions! { _tracer;
    stack(parts: Vec<Array>, axis: isize) => Array::stack(&parts, axis);
    roll(x: Array, shift: isize, axis: isize) => x.roll(shift, axis);
    repeat(x: Array, count: usize, axis: isize) => x.repeat(count, axis);
    tile(x: Array, counts: Vec<usize>) => x.tile(&counts);
    pad(x: Array, axis: isize, widths: (usize, usize), padding: Padding) => x.pad(axis, widths.into(), &padding);
    tril(x: Array, offset: i64) => x.tril(offset);
    triu(x: Array, offset: i64) => x.triu(offset);
    trace(x: Array, offset: isize, axes: (isize, isize), dtype: Option<DType>) => x.trace(offset, axes.into(), dtype);
    diff(x: Array, times: usize, axis: isize) => x.diff(times, axis);

    dot(a: Array, b: Array) => a.dot(&b);
    inner(a: Array, b: Array) => a.inner(&b);
    outer(a: Array, b: Array) => a.outer(&b);
    tensordot(a: Array, b: Array, ours: Vec<isize>, theirs: Vec<isize>) => a.tensordot(&b, &ours, &theirs);
    einsum(subscripts: String, operands: Vec<Array>) => Array::einsum(&subscripts, &operands);

    inv(a: Array) => a.inv();
    det(a: Array) => a.det();
    slogdet(a: Array) => a.slogdet();
    matrix_power(a: Array, exponent: isize) => a.matrix_power(exponent);
    qr(a: Array, complete: bool) => a.qr(complete);
    eigh(a: Array, triangle: Triangle) => a.eigh(triangle);
    eigvalsh(a: Array, triangle: Triangle) => a.eigvalsh(triangle);
    svd(a: Array, full: bool) => a.svd(full).map(|svd| [svd.u, svd.s, svd.vh]);
    svdvals(a: Array) => a.svdvals();
    pinv(a: Array, cutoff: Array) => a.pinv(&cutoff);
    lstsq(a: Array, b: Array, cutoff: Array) => a.lstsq(&b, &cutoff)
        .map(|fit| [fit.solution, fit.residuals, fit.rank, fit.singular_values]);
    solve_triangular(a: Array, b: Array, triangle: Triangle, unit: bool) => a.solve_triangular(&b, triangle, unit);
    cho_solve(factor: Array, b: Array, triangle: Triangle) => factor.cho_solve(&b, triangle);
    lu_factor(a: Array) => a.lu_factor();
    lu_solve(factors: Array, pivots: Array, b: Array) => factors.lu_solve(&pivots, &b);
    substitute(a: Array, b: Array, triangle: Triangle, unit: bool) => a.substitute(&b, triangle, unit);
    solve_banded(bands: Array, b: Array, below: usize) => bands.solve_banded(&b, below);
    norm(x: Array, norm: Norm, over: Over) => x.norm(norm, &over);

    fft(x: Array, len: Option<usize>, axis: isize, scaling: Scaling) => x.fft(len, axis, scaling);
    ifft(x: Array, len: Option<usize>, axis: isize, scaling: Scaling) => x.ifft(len, axis, scaling);
    rfft(x: Array, len: Option<usize>, axis: isize, scaling: Scaling) => x.rfft(len, axis, scaling);
    irfft(x: Array, len: Option<usize>, axis: isize, scaling: Scaling) => x.irfft(len, axis, scaling);

    sort(x: Array, axis: isize) => x.sort(axis);
    argsort(x: Array, axis: isize) => x.argsort(axis);
    searchsorted(sorted: Array, values: Array, side: Side) => sorted.searchsorted(&values, side);
    cov(x: Array, ddof: f64, counts: Option<Array>, weights: Option<Array>) => x.cov(ddof, counts.as_ref(), weights.as_ref());
    bincount(x: Array, weights: Option<Array>, len: usize) => x.bincount(weights.as_ref(), len);
    histogram(x: Array, edges: Array, weights: Option<Array>, even: bool) => x.histogram(&edges, weights.as_ref(), even);
}
