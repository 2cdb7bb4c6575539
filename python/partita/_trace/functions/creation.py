"""Functions that make arrays. What they make can take traced values, and is never allocated."""

import math
import operator
from typing import Any

import numpy as np

from partita._native import record
from partita._trace.operands import as_array
from partita._trace.refusals import current, unsupported
from partita._trace.table import dynamic_shape, implements
from partita._trace.ufuncs import store


def _ordered(array: Any, order: str | None) -> Any:
    return array if order in (None, "K") else record("copy", array, order)


@implements("numpy.full", creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    if dtype is None:
        dtype = as_array(fill_value).dtype
    return _ordered(record("full", dtype, shape, fill_value), order)


@implements("numpy.zeros", "numpy.empty", creates=True)
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 0, np.dtype(dtype), order)


@implements("numpy.ndarray", creates=True)
def ndarray(shape: Any, dtype: Any = None, *, order: str = "C") -> Any:
    return zeros(shape, dtype, order)


@implements("numpy.ones", creates=True)
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 1, np.dtype(dtype), order)


@implements("numpy.full_like", creates=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = as_array(a)
    dtype = a.dtype if dtype is None else dtype
    if shape is not None:
        return full(shape, fill_value, dtype, order)
    return _ordered(record("full_like", a, fill_value, dtype), order)


@implements("numpy.zeros_like", "numpy.empty_like", creates=True)
def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    return full_like(a, 0, dtype, order, subok, shape)


@implements("numpy.ones_like", creates=True)
def ones_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    return full_like(a, 1, dtype, order, subok, shape)


@implements("numpy.eye", creates=True)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: str = "C") -> Any:
    return _ordered(record("eye", dtype, N, N if M is None else M, k), order)


@implements("numpy.identity", creates=True)
def identity(n: int, dtype: Any = None) -> Any:
    return eye(n, dtype=np.dtype(dtype))


def _multiples(counts: Any, step: Any) -> Any:
    """`counts * step`, for counts that are not negative, and rounded before any sum that follows.

    A fused multiply-add would move the point of a grid that NumPy puts exactly on zero.
    """
    product = counts * step
    return np.copysign(product, step) if product.dtype.kind == "f" else product


@implements("numpy.arange", creates=True)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, 1 if step is None else step)
    if not current().is_known(bounds):
        raise dynamic_shape("arange")
    start, stop, step = current().concrete(bounds)
    if dtype is None:
        dtype = np.result_type(np.intp, *map(np.asarray, (start, stop, step)))
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise unsupported(f"arange of {dtype}")
    start, stop, step = (np.asarray(bound).item() for bound in (start, stop, step))
    index = record("arange", max(0, math.ceil((stop - start) / step)))
    # As in NumPy, the step is the difference of the first two elements once they are rounded.
    first, second = (np.asarray(x).astype(dtype) for x in (start, start + step))
    index = index.astype(dtype, copy=False)
    delta = np.subtract(second, first)
    index = index if delta == 1 else _multiples(index, delta)
    return index if first == 0 else index + first


@implements("numpy.linspace", creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = record("result_type", (start, stop, 1.0))
    start, stop = (record("astype", bound, working) for bound in (start, stop))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = record("arange", num).astype(working).reshape(num, *[1] * step.ndim)
    values = _multiples(counts, step) + start
    if endpoint and num > 1:
        values[-1, ...] = stop
    values = record("moveaxis", values, 0, axis)
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step if intervals > 0 else math.nan) if retstep else values


@implements("numpy.array")
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    result = as_array(object)
    order = order or "K"
    converts = dtype is not None and np.dtype(dtype) != result.dtype
    reorders = order in "CF" and not record("is_contiguous", result, order)
    if copy is False and (converts or reorders or result is not object):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if converts:
        result = record("astype", result, dtype)
    if copy or reorders:
        result = record("copy", result, order)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements("numpy.asarray", "numpy.asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements("numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("numpy.asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("numpy.copy")
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return record("copy", a, order)


@implements(method="copy")
def copy_method(a: Any, order: str = "C") -> Any:
    return record("copy", a, order) if a._form == "array" else a


@implements("numpy.astype", method=True)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    x = current().lift(x)
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {x.dtype!r} to {np.dtype(dtype)!r} "
            f"according to the rule '{casting}'"
        )
    if x._form != "array":
        return record("astype", x, dtype)
    return array(x, dtype, copy=copy or None, order=order)


@implements(method="item")
def item(a: Any, *position: Any) -> Any:
    if position:
        key = position[0] if len(position) == 1 else position
        a = a[key] if isinstance(key, tuple) else a.ravel()[key]
    element = record("item", a, True)
    return current().concrete(element) if record("is_constant", a) else element


@implements(method="tolist")
def tolist(a: Any) -> Any:
    if record("is_constant", a):
        return np.asarray(a).tolist()
    return [tolist(row) for row in a] if a.ndim else item(a)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements("numpy.copyto")
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if type(src) in (bool, int, float, complex):
        src = record("full", record("result_type", (dst, src)), (), src)
    store(dst, src, where, casting)
