"""SciPy's functions, other than its ufuncs. Nothing here imports SciPy."""

from typing import Any

import numpy as np

from partita._native import record
from partita._trace.operands import as_array
from partita._trace.table import implements


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is not None:
        dtype = record("result_type", (a, b, 1.0))
        a, b = np.broadcast_arrays(*(record("astype", x, dtype) for x in (a, b)))
        a = np.where(b == 0, -np.inf, a)
    a = np.atleast_1d(record("astype", a, record("result_type", (a, 1.0))))
    peak = a.real.max(axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    # The largest terms are counted apart, or adding 1 would round the small ones away.
    is_peak, weights = a == peak, 1.0 if b is None else b
    large = np.where(is_peak, weights, 0.0).astype(a.dtype).sum(axis, keepdims=True)
    small = np.where(is_peak, 0.0, weights * np.exp(a - peak)).sum(axis, keepdims=True)
    total = large + small
    logarithm = np.where(large == 1, np.log1p(small), np.log(total))
    if return_sign:
        logarithm = np.where(total.real > 0, logarithm.real, np.log(abs(total)))
    sign = np.sign(total if a.size else logarithm)
    results = [r if keepdims else r.squeeze(axis)[()] for r in (logarithm + peak, sign)]
    return tuple(results) if return_sign else results[0]


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    peak = x.max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _lapack_operands(check_finite: bool, *values: Any) -> list[Any]:
    """The operands in the type that SciPy picks for LAPACK. The first must be square."""
    arrays = [as_array(value) for value in values]
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {arrays[0].shape}")
    for a in arrays if check_finite else ():
        record("check", ~np.isfinite(a), "array must not contain infs or NaNs")
    dtype = np.result_type(*arrays, np.float32)
    return [a.astype(dtype, copy=False) for a in arrays]


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _lapack_operands(check_finite, a, b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if trans not in (0, "N"):
        a, lower = (a.conj() if trans in (2, "C") else a).mT, not lower
    return record("solve_triangular", a, b, "L" if lower else "U", unit_diagonal)


@implements("scipy.linalg.cholesky")
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(*_lapack_operands(check_finite, a), upper=not lower)


@implements("scipy.linalg.cho_factor")
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """SciPy leaves the other triangle unspecified. Here it is zero."""
    return cholesky(a, lower, overwrite_a, check_finite), lower


@implements("scipy.linalg.cho_solve")
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    return record("cho_solve", *_lapack_operands(check_finite, factor, b), "L" if lower else "U")
