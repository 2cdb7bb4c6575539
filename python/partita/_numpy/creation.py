"""Functions that make arrays. What they make can take traced values, and is never allocated."""

import operator
from typing import Any

import numpy as np

from partita._array.casts import note_cast
from partita._array.operands import as_array
from partita._array.table import implements
from partita._array.ufuncs import store
from partita._native import record
from partita._tracing.refusals import current


def _ordered(array: Any, order: str | None) -> Any:
    return array if order in (None, "K") else record.copy(array, order)


@implements("numpy.full", creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    if dtype is None:
        dtype = as_array(fill_value).dtype
    note_cast(fill_value, dtype)
    return _ordered(record.full(dtype, shape, fill_value), order)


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
    note_cast(fill_value, dtype)
    return _ordered(record.full_like(a, fill_value, dtype), order)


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
    k = min(max(operator.index(k), -(2**62)), 2**62)
    return _ordered(record.eye(dtype, N, N if M is None else M, k), order)


@implements("numpy.identity", creates=True)
def identity(n: int, dtype: Any = None) -> Any:
    return eye(n, dtype=np.dtype(dtype))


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
    reorders = order in "CF" and not record.is_contiguous(result, order)
    if copy is False and (converts or reorders or result is not object):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if converts:
        note_cast(result, dtype)
        result = record.astype(result, dtype)
    if copy or reorders:
        result = record.copy(result, order)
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
    return record.copy(a, order)


@implements(method="copy")
def copy_method(a: Any, order: str = "C") -> Any:
    return record.copy(a, order) if a._form == "array" else a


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
        note_cast(x, dtype)
        return record.astype(x, dtype)
    return array(x, dtype, copy=copy or None, order=order)


@implements(method="item")
def item(a: Any, *position: Any) -> Any:
    if position:
        key = position[0] if len(position) == 1 else position
        a = a[key] if isinstance(key, tuple) else a.ravel()[key]
    element = record.item(a, True)
    return current().concrete(element) if record.is_constant(a) else element


@implements(method="tolist")
def tolist(a: Any) -> Any:
    if record.is_constant(a):
        return np.asarray(a).tolist()
    return [tolist(row) for row in a] if a.ndim else item(a)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements("numpy.copyto")
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if type(src) in (bool, int, float, complex):
        src = record.full(record.result_type((dst, src)), (), src)
    store(dst, src, where, casting)
