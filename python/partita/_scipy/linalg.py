"""`scipy.linalg`."""

import math
import operator
import sys
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._tracing.op import op
from partita._tracing.refusals import current, leave_to_numpy, leave_to_numpy_where, unsupported
from partita._tracing.spec import spec

#: The multipliers of hashes that stand for random numbers, with which an inverse is probed.
_PROBES = (12.9898, 78.233, 37.719, 93.989)
#: By how much the probes would all have to fall short, for a warning of SciPy's to be missed.
_PROBE_MARGIN = 1e3
#: A tall matrix is factorised as a square one, unless that is over this many times as large.
_MOST_PADDING = 2
#: LAPACK is quicker on more, which it takes in blocks.
_MOST_BANDS = 16
#: With less work than these, as each function counts it, SciPy is done sooner than a flush.
_LEAST_WORK = {"lu_factor": 350**3, "lu_solve": 6e7, "solve_banded": 2.5e5}


def _lapack_operands(check_finite: bool, *values: Any) -> list[Any]:
    """The operands in the type that SciPy picks for LAPACK. The first must be square."""
    arrays = [as_array(value) for value in values]
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {arrays[0].shape}")
    if check_finite:
        _check_finite(*arrays)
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


def _lapack_type(name: str, matrix: Any, *others: Any) -> np.dtype[Any]:
    arrays = matrix, *others
    if matrix.ndim != 2 or any(x.ndim not in (1, 2) or x.size <= 1 for x in arrays):
        raise unsupported(f"scipy.linalg.{name} of stacks, scalars or empty arrays")
    if any(x.dtype.kind not in "fc" and x.itemsize < 4 for x in arrays):
        leave_to_numpy(f"scipy.linalg.{name} of bools or short integers")
    return np.result_type(*arrays, np.float32)


def _leave_if_slower(name: str, work: float, dtype: np.dtype[Any]) -> None:
    if work < _LEAST_WORK[name] or dtype.kind == "c":
        leave_to_numpy(f"scipy.linalg.{name} of a small or complex system")


def _check_finite(*arrays: Any) -> None:
    for a in arrays:
        record.check(~np.isfinite(a), "array must not contain infs or NaNs")


def _as_solution(columns: Any, b: Any) -> Any:
    """In the layout that LAPACK gives."""
    return record.copy(columns[:, 0] if b.ndim == 1 else columns, "F")


def _as_columns(b: Any, side: int, dtype: np.dtype[Any]) -> Any:
    if len(b) != side:
        raise ValueError(f"a matrix of {side} columns and b of shape {b.shape} are incompatible")
    return (b[:, None] if b.ndim == 1 else b).astype(dtype, copy=False)


def _oblong_lu(a: Any) -> tuple[Any, Any]:
    rows, columns = a.shape
    if rows > columns:
        # Columns of zeros on the right change no choice of a pivot.
        factors, pivots = record.lu_factor(record.pad(a, 1, (0, rows - columns), (0, 0)))
        return factors[:, :columns], pivots[:columns]
    factors, pivots = record.lu_factor(a[:, :rows])
    lower = np.tril(factors, -1) + np.eye(rows, dtype=a.dtype)
    return record.concatenate([factors, record.lu_solve(lower, pivots, a[:, rows:])], 1), pivots


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = as_array(a)
    a = a.astype(_lapack_type("lu_factor", a), copy=False)
    rows, columns = a.shape
    _leave_if_slower("lu_factor", rows**3, a.dtype)
    if rows != columns or (overwrite_a and a.flags.f_contiguous):
        leave_to_numpy("this factorisation")
    if check_finite:
        _check_finite(a)
    if rows > _MOST_PADDING * columns:
        # One task calls SciPy.
        result = spec(a.shape, a.dtype), spec((columns,), np.int32)
        by_scipy = op(sys.modules["scipy.linalg"].lu_factor, result)
        factors, pivots = by_scipy(a, check_finite=False)
    else:
        factors, pivots = record.lu_factor(a) if rows == columns else _oblong_lu(a)
    if current().must_equal_numpy:
        sizes = abs(factors.diagonal())
        is_regular = (sizes > 0) & np.isfinite(sizes)
        leave_to_numpy_where(~is_regular, "SciPy's factors of a singular matrix")
    return record.copy(factors, "F"), pivots.astype(np.int32)


def _transposed_lu_solve(factors: Any, pivots: Any, columns: Any) -> Any:
    side = len(factors)
    swapped = record.substitute(
        factors.T, record.substitute(factors.T, columns, "L", False), "U", True
    )
    # Solving with the identity only swaps rows.
    order = record.lu_solve(np.eye(side), pivots, record.arange(side).astype(float)[:, None])
    return swapped[np.argsort(order[:, 0])]


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, pivots, b = map(as_array, (*lu_and_piv, b))
    dtype, side = _lapack_type("lu_solve", factors, b), len(factors)
    is_usual = factors.shape == (side, side) and pivots.shape == (side,) and trans in (0, 1, 2)
    if not is_usual or pivots.dtype.kind not in "iu":
        raise unsupported("scipy.linalg.lu_solve with these factors, pivots or trans")
    columns, factors = _as_columns(b, side, dtype), factors.astype(dtype, copy=False)
    _leave_if_slower("lu_solve", side**2 * (columns.shape[1] + 3), dtype)
    if trans or (overwrite_b and b.flags.f_contiguous):
        leave_to_numpy("this solve")
    if check_finite:
        _check_finite(b)
    is_valid = (record.arange(side) <= pivots) & (pivots < side)
    leave_to_numpy_where(~is_valid, "a solve with pivots that lu_factor did not give")
    if trans:
        found = _transposed_lu_solve(factors.conj() if trans == 2 else factors, pivots, columns)
    else:
        found = record.lu_solve(factors, pivots, columns)
    _leave_unless_finite(found)
    return _as_solution(found, b)


def _leave_unless_finite(solution: Any) -> None:
    """Which elements a NaN spoils depends on the products by zero that LAPACK skips."""
    if current().must_equal_numpy:
        leave_to_numpy_where(~np.isfinite(solution), "LAPACK's infinities and NaN")


@implements("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = (it if it.dtype.kind in "fc" else it.astype(float) for it in map(as_array, (ab, b)))
    dtype, (below, above) = _lapack_type("solve_banded", ab, b), map(operator.index, l_and_u)
    if min(below, above) < 0 or ab.shape[1] == 1:
        raise unsupported("scipy.linalg.solve_banded of one unknown, or of fewer than no bands")
    columns = _as_columns(b, ab.shape[1], dtype)
    if below + above + 1 != len(ab):
        raise ValueError(f"l+u+1 ({below + above + 1}) does not equal ab.shape[0] ({len(ab)})")
    side, count = columns.shape
    _leave_if_slower("solve_banded", side * (len(ab) + 4 * (count - 1)), dtype)
    has_better_routine = len(ab) > _MOST_BANDS or (below == above == 1 and count in (2, 3))
    if overwrite_ab or overwrite_b or has_better_routine:
        leave_to_numpy("this banded solve")
    if check_finite:
        _check_finite(ab, b)
    found = record.solve_banded(ab.astype(dtype, copy=False), columns, below)
    _leave_unless_finite(found)
    return _as_solution(found, b)
