"""Reductions and running totals, and those that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._array import installed, windows
from partita._array.casts import note_cast
from partita._array.operands import as_array
from partita._array.table import implements
from partita._array.ufuncs import reduce, store_exact
from partita._native import record
from partita._tracing.refusals import current, leave_to_numpy, leave_to_numpy_where


def _fail_where_numpy_warns(condition: Any, what: str) -> None:
    leave_to_numpy_where(condition, f"NumPy's warning of {what}")


def _enter_folds(total: str, running: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{total}", method=True)
    def fold(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    @implements(f"numpy.{running}", method=True)
    def scan(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        note_cast(a, dtype)
        return store_exact(out, record.accumulate(total, a, axis, dtype))


def extreme_by(ufunc: np.ufunc) -> Callable[..., Any]:
    """A function with the parameters of `np.min` that reduces by `ufunc`."""

    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        result = reduce(ufunc, a, axis, None, out, keepdims, initial, where)
        if ufunc in (np.fmin, np.fmax) and result.dtype.kind in "fc" and current().must_equal_numpy:
            _fail_where_numpy_warns(np.isnan(result), "an all-NaN slice")
        return result

    return extreme


def _enter_extremes(name: str, ufunc: np.ufunc, find: Callable[..., Any]) -> None:
    implements(f"numpy.{name}", f"numpy.a{name}", method=True)(extreme_by(ufunc))

    @implements(f"numpy.arg{name}", method=True)
    def position(
        a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Any:
        return store_exact(out, find(a, (axis, keepdims)))


def _enter_truth(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{name}", method=True)
    def truth(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, None, where)


_enter_folds("sum", "cumsum", np.add)
_enter_folds("prod", "cumprod", np.multiply)
_enter_extremes("min", np.minimum, record.argmin)
_enter_extremes("max", np.maximum, record.argmax)
_enter_truth("any", np.logical_or)
_enter_truth("all", np.logical_and)


@implements("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = _count_true(a, axis, keepdims)
    is_plain = installed.COUNT_IS_PYTHON_INT and axis is None and not keepdims
    return record.item(count, True) if is_plain else count


def _count_true(a: Any, axis: Any, keepdims: bool) -> Any:
    return record.reduce("sum", record.astype(a, bool), (axis, keepdims), None)


def _averaged(a: Any, dtype: Any) -> Any:
    a = as_array(a)
    return a.astype(dtype or (a.dtype if a.dtype.kind in "fc" else float), copy=False)


def _count(a: Any, where: Any, axis: Any, keepdims: bool) -> Any:
    return _count_true(record.broadcast_to(where, a.shape), axis, keepdims)


def _require_freedom(a: Any, where: Any, axis: Any, ddof: Any) -> None:
    """NumPy warns of a slice with too few values."""
    if not current().must_equal_numpy:
        return
    if where is not True:
        _fail_where_numpy_warns(_count(a, where, axis, False) <= ddof, "a slice of too few values")
        return
    axes = range(a.ndim) if axis is None or a.ndim == 0 else normalize_axis_tuple(axis, a.ndim)
    if math.prod(a.shape[i] for i in axes) <= ddof:
        leave_to_numpy("a mean or a variance of too few values")


@implements("numpy.mean", method=True)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    long, a = windows.long_windows(a, axis), _averaged(a, dtype)
    _require_freedom(a, where, axis, 0)
    if where is True:
        result = record.mean(a, (axis, keepdims))
        result = result if long is None else long.mean(result)
    else:
        result = a.sum(axis, keepdims=keepdims, where=where) / _count(a, where, axis, keepdims)
    return store_exact(out, record.astype(result, a.dtype))


@implements("numpy.var", method=True)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    long = windows.long_windows(a, axis)
    a, ddof = _averaged(a, dtype), ddof if correction is None else correction
    _require_freedom(a, where, axis, ddof)
    if where is True:
        result = record.var(a, (axis, keepdims), ddof)
        is_quick = long is not None and a.dtype.kind == "f" and ddof < long.size
        return store_exact(out, long.variance(result, ddof) if long and is_quick else result)
    squares = abs(a - mean(a, axis, keepdims=True, where=where)) ** 2
    freedom = np.maximum(_count(a, where, axis, keepdims) - ddof, 0)
    total = squares.sum(axis, keepdims=keepdims, where=where)
    return store_exact(out, (total / freedom).astype(total.dtype))


@implements("numpy.std", method=True)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, correction=correction)
    return store_exact(out, np.sqrt(variance))


def without_nan(a: Any, neutral: Any) -> Any:
    a = as_array(a)
    return np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a


def _enter_with_neutral(name: str, neutral: int) -> None:
    @implements(f"numpy.nan{name}")
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(without_nan(a, neutral), name)(*args, **kwargs)


def _enter_moment(moment: Callable[..., Any]) -> None:
    @implements(f"numpy.nan{moment.__name__}")
    def skipping(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        a = as_array(a)
        if a.dtype.kind in "fc":
            where = ~np.isnan(a) & where
        return moment(a, *args, where=where, **kwargs)


def _enter_extreme(name: str, ufunc: np.ufunc, worst: float) -> None:
    implements(f"numpy.nan{name}")(extreme_by(ufunc))

    @implements(f"numpy.nanarg{name}")
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        record.check(np.isnan(as_array(a)).all(axis), "All-NaN slice encountered")
        return getattr(without_nan(a, worst), f"arg{name}")(axis, out, keepdims=keepdims)


for _name, _neutral in {"sum": 0, "cumsum": 0, "prod": 1, "cumprod": 1}.items():
    _enter_with_neutral(_name, _neutral)
for _moment in (mean, var, std):
    _enter_moment(_moment)
_enter_extreme("min", np.fmin, np.inf)
_enter_extreme("max", np.fmax, -np.inf)
