"""`scipy.linalg`."""

from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record


def _lapack_operands(check_finite: bool, *values: Any) -> list[Any]:
    """The operands in the type that SciPy picks for LAPACK. The first must be square."""
    arrays = [as_array(value) for value in values]
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {arrays[0].shape}")
    for a in arrays if check_finite else ():
        record.check(~np.isfinite(a), "array must not contain infs or NaNs")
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
    return record.solve_triangular(a, b, "L" if lower else "U", unit_diagonal)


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
    factor, b = _lapack_operands(check_finite, factor, b)
    return record.cho_solve(factor, b, "L" if lower else "U")
