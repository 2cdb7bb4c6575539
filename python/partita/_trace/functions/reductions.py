"""Reductions and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from partita._native import record
from partita._trace.operands import as_array
from partita._trace.table import implements
from partita._trace.ufuncs import reduce, store_exact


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
        return store_exact(out, record("accumulate", total, a, axis, dtype))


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
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _enter_extremes(name: str, ufunc: np.ufunc) -> None:
    implements(f"numpy.{name}", f"numpy.a{name}", method=True)(extreme_by(ufunc))

    @implements(f"numpy.arg{name}", method=True)
    def position(
        a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Any:
        return store_exact(out, record(f"arg{name}", a, (axis, keepdims)))


def _enter_truth(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{name}", method=True)
    def truth(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, None, where)


_enter_folds("sum", "cumsum", np.add)
_enter_folds("prod", "cumprod", np.multiply)
_enter_extremes("min", np.minimum)
_enter_extremes("max", np.maximum)
_enter_truth("any", np.logical_or)
_enter_truth("all", np.logical_and)


@implements("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return record("reduce", "sum", record("astype", a, bool), (axis, keepdims), None)


def _averaged(a: Any, dtype: Any) -> Any:
    a = as_array(a)
    return a.astype(dtype or (a.dtype if a.dtype.kind in "fc" else float), copy=False)


def _count(a: Any, where: Any, axis: Any, keepdims: bool) -> Any:
    return count_nonzero(record("broadcast_to", where, a.shape), axis, keepdims=keepdims)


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
    a = _averaged(a, dtype)
    if where is True:
        result = record("mean", a, (axis, keepdims))
    else:
        result = a.sum(axis, keepdims=keepdims, where=where) / _count(a, where, axis, keepdims)
    return store_exact(out, record("astype", result, a.dtype))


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
    a, ddof = _averaged(a, dtype), ddof if correction is None else correction
    if where is True:
        return store_exact(out, record("var", a, (axis, keepdims), ddof))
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
