"""`scipy.linalg`."""

import math
import sys
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._tracing.containers import map_leaves
from partita._tracing.op import op
from partita._tracing.refusals import current, leave_to_numpy, leave_to_numpy_where, unsupported
from partita._tracing.spec import spec

#: The multipliers of hashes that stand for random numbers, with which an inverse is probed.
_PROBES = (12.9898, 78.233, 37.719, 93.989)
#: By how much the probes would all have to fall short, for a warning of SciPy's to be missed.
_PROBE_MARGIN = 1e3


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


def _probes(side: int) -> Any:
    """Columns of numbers between -1 and 1 that follow no pattern a matrix is likely to have."""
    return np.sin(record.arange(side + 1)[1:, None] ** 2 * np.array(_PROBES))


def _solve_as_scipy(a: Any, b: Any, looks_for_structure: bool) -> Any:
    """A solve that leaves to SciPy what it would warn of, or finish sooner."""
    side, sizes = len(a), abs(a)
    if looks_for_structure:
        is_full = np.tril(sizes, -2).any() & np.triu(sizes, 2).any()
        leave_to_numpy_where(~is_full, "SciPy's speed on a triangular or tridiagonal matrix")
    columns = b.reshape(side, -1)
    both = record.solve(a, record.concatenate([columns, _probes(side)], 1))
    inverse_norm = math.sqrt(side) * np.linalg.norm(both[:, columns.shape[1] :])
    condition = sizes.sum(0).max() * inverse_norm * _PROBE_MARGIN
    is_safe = condition < 1 / np.finfo(float).eps
    leave_to_numpy_where(~is_safe, "SciPy's warning of an ill-conditioned matrix")
    return both[:, : columns.shape[1]].reshape(b.shape)


def _from_triangle(a: Any, lower: bool, is_hermitian: bool) -> Any:
    beside = np.tril(a, -1) if lower else np.triu(a, 1)
    diagonal = np.tril(np.triu(a))
    return beside + (beside.mT.conj() + diagonal.real if is_hermitian else beside.mT + diagonal)


@implements("scipy.linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = as_array(a), as_array(b)
    if (overwrite_a and a.flags.f_contiguous) or (overwrite_b and b.flags.f_contiguous):
        leave_to_numpy("a solve in place")
    if a.ndim != 2 or b.ndim not in (1, 2) or a.size <= 1 or b.size == 0:
        raise unsupported(
            "scipy.linalg.solve of stacks, scalars or empty arrays", "np.linalg.solve"
        )
    if any(x.dtype.kind not in "fc" and x.itemsize < 4 for x in (a, b)):
        raise unsupported("scipy.linalg.solve of bools or short integers")
    a, b = _lapack_operands(check_finite, a, b)
    if len(a) != len(b):
        raise ValueError(f"incompatible shapes: {a.shape} and {b.shape}")
    is_general = assume_a in (None, "gen", "general")
    if transposed and (a.dtype.kind == "c" or not is_general):
        raise unsupported("scipy.linalg.solve with transposed=True and this matrix")
    a = a.T if transposed else a
    if not is_general or a.dtype.char in "fF":
        # The probes cannot vouch for single precision, and SciPy is as quick on a known structure.
        leave_to_numpy("this solve")
    if is_general and current().must_equal_numpy:
        return record.copy(_solve_as_scipy(a, b, assume_a is None), "C")
    if assume_a in ("pos", "positive definite"):
        return record.copy(cho_solve(cho_factor(a, lower), b), "C")
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle(a, lower, assume_a.startswith("her"))
    elif not is_general:
        raise unsupported(f"scipy.linalg.solve with assume_a={assume_a!r}")
    return record.copy(record.solve(a, b), "C")


def _by_scipy(name: str, result: Any, *args: Any, **options: Any) -> Any:
    """One task of a whole plan calls SciPy, whose routine the graph cannot improve on."""
    leave_to_numpy(f"scipy.linalg.{name}")
    found = op(getattr(sys.modules["scipy.linalg"], name), result)(*args, **options)
    return map_leaves(lambda it: it.copy("F"), found)


def _lapack_type(name: str, matrix: Any, *others: Any) -> np.dtype[Any]:
    if matrix.ndim != 2 or any(x.ndim > 2 or x.size == 0 for x in (matrix, *others)):
        raise unsupported(f"scipy.linalg.{name} of stacks or empty arrays")
    return np.result_type(matrix, *others, np.float32)


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = as_array(a)
    result = spec(a.shape, _lapack_type("lu_factor", a)), spec((min(a.shape),), np.int32)
    return _by_scipy("lu_factor", result, a, check_finite=check_finite)


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, pivots, b = map(as_array, (*lu_and_piv, b))
    result = spec(b.shape, _lapack_type("lu_solve", factors, b))
    return _by_scipy("lu_solve", result, (factors, pivots), b, trans, check_finite=check_finite)


@implements("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = as_array(ab), as_array(b)
    result = spec(b.shape, _lapack_type("solve_banded", ab, b))
    return _by_scipy("solve_banded", result, l_and_u, ab, b, check_finite=check_finite)
