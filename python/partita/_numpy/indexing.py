"""Functions that index by arrays of integers, or choose by conditions."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from partita._array.operands import as_array
from partita._array.selection import Positions
from partita._array.table import implements
from partita._array.ufuncs import store_exact
from partita._native import record
from partita._numpy.manipulation import resize
from partita._tracing.refusals import current, unsupported


@implements("numpy.take", method=True)
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    a = as_array(a)
    if axis is None or a.ndim == 0:
        a = a.ravel()
    axis = normalize_axis_index(axis or 0, a.ndim)
    indices = as_array(current().lift_index(indices)).astype(np.intp, copy=False)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = indices.clip(0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if 0 in a.shape[:axis]:  # NumPy then reads no index, so none is out of range.
        shape = (*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :])
        return store_exact(out, record.full(a.dtype, shape, 0))
    taken = a[(*[slice(None)] * axis, as_array(indices))]
    # Unlike a subscript, `take` always gives C order.
    return store_exact(out, taken.copy() if taken.ndim else taken)


def _along_axis(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    indices = as_array(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = [
        record.arange(length).reshape(length, *[1] * (arr.ndim - 1 - i))
        for i, length in enumerate(arr.shape)
    ]
    key[normalize_axis_index(axis, arr.ndim)] = indices
    return tuple(key)


@implements("numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = as_array(arr)
    if axis is None:
        arr = arr.ravel()
    return arr[_along_axis(arr, indices, axis or 0)]


@implements("numpy.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr = as_array(arr)
    arr[_along_axis(arr, indices, axis)] = values


@implements("numpy.putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    a, mask, values = map(as_array, (a, mask, values))
    if mask.size != a.size:
        raise ValueError("putmask: mask and data must be the same size")
    if values.size:
        values = np.resize(values, a.shape) if values.size > 1 else values.reshape(())
        np.copyto(a, values, casting="unsafe", where=mask.astype(bool).reshape(a.shape))


@implements("numpy.nonzero", method=True)
def nonzero(a: Any) -> tuple[Any, ...]:
    a = as_array(a)
    if a.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    if current().is_known(a):
        return current().run_now(np.nonzero, (a,), {})  # type: ignore[no-any-return]
    mask = a.astype(bool)
    return tuple(Positions(mask, axis) for axis in range(a.ndim))


@implements("numpy.flatnonzero")
def flatnonzero(a: Any) -> Any:
    return nonzero(as_array(a).ravel())[0]


@implements("numpy.ix_")
def ix_(*args: Any) -> tuple[Any, ...]:
    is_empty = [isinstance(line, list | tuple | range) and not line for line in args]
    lines = [
        as_array(np.empty(0, np.intp) if e else x) for x, e in zip(args, is_empty, strict=True)
    ]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    lines = [as_array(flatnonzero(line)) if line.dtype == bool else line for line in lines]
    return tuple(
        line[(*[None] * axis, slice(None), *[None] * (len(lines) - 1 - axis))]
        for axis, line in enumerate(lines)
    )


@implements("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    flat = as_array(indices).astype(np.intp, order="C", casting="same_kind")
    lengths = [operator.index(length) for length in (shape if np.iterable(shape) else [shape])]
    size = math.prod(lengths)
    message = f"an index is out of bounds for array with size {size}"
    record.check((flat < 0) | (flat >= size), message)
    return tuple(
        flat // math.prod(lengths[axis + 1 :] if order == "C" else lengths[:axis]) % length
        for axis, length in enumerate(lengths)
    )


def _of_shape(function: Any) -> None:
    @implements(f"numpy.{function.__name__}")
    def indices_from(arr: Any, *args: Any, **kwargs: Any) -> Any:
        like = np.broadcast_to(False, as_array(arr).shape)
        return current().run_now(function, (like, *args), kwargs)


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _of_shape(_function)


@implements("numpy.where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return record.select(condition, *choices)


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and a.shape[0] > a.shape[1]:
        raise unsupported("np.fill_diagonal with wrap=True")
    while a.ndim > 1:
        a = record.diagonal_mut(a, 0, -2, -1)
    values = as_array(val).ravel()
    if values.size > 0:
        a[...] = val if as_array(val).ndim == 0 else resize(values, a.size)


@implements("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs as many choices as conditions, and at least one")
    if any(as_array(condition).dtype != bool for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    chosen = record.astype(default, record.result_type([*choicelist, default]))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = record.select(condition, choice, chosen)
    return chosen.copy()
