"""Joining arrays, and splitting them."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from partita._array.operands import along, as_array, c_or_fortran, with_leading_axes
from partita._array.table import implements
from partita._array.ufuncs import store_exact
from partita._native import record
from partita._tracing.refusals import current, unsupported


@implements("numpy.concatenate", "numpy.concat")
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        parts = [part.ravel() for part in parts]
    if dtype is not None:
        parts = [part.astype(dtype, casting=casting) for part in parts]
    return store_exact(out, record.concatenate(parts, 0 if axis is None else axis), casting)


def _as_column(value: Any) -> Any:
    a = as_array(value)
    return a if a.ndim >= 2 else with_leading_axes(a, 2).T


def _as_volume(value: Any) -> Any:
    a = with_leading_axes(value, 2)
    return a if a.ndim >= 3 else a[..., None]


def _enter_at_least(name: str, widen: Callable[[Any], Any]) -> None:
    @implements(f"numpy.{name}")
    def at_least(*arys: Any) -> Any:
        return widen(arys[0]) if len(arys) == 1 else tuple(map(widen, arys))


_enter_at_least("atleast_1d", lambda a: with_leading_axes(a, 1))
_enter_at_least("atleast_2d", lambda a: with_leading_axes(a, 2))
_enter_at_least("atleast_3d", _as_volume)


@implements("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_array(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else record.broadcast_to(a, shape) for a in arrays)


@implements("numpy.stack")
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if dtype is not None:
        arrays = [as_array(a).astype(dtype, casting=casting) for a in arrays]
    return store_exact(out, record.stack(arrays, axis), casting)


@implements("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return concatenate([with_leading_axes(a, 2) for a in tup], dtype=dtype, casting=casting)


@implements("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [with_leading_axes(a, 1) for a in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements("numpy.dstack")
def dstack(tup: Any) -> Any:
    return concatenate(map(_as_volume, tup), 2)


@implements("numpy.column_stack")
def column_stack(tup: Any) -> Any:
    return concatenate(map(_as_column, tup), 1)


@implements("numpy.block")
def block(arrays: Any) -> Any:
    level, depth = [arrays], 0
    while any(isinstance(item, list) for item in level):
        if not all(isinstance(item, list) and item for item in level):
            raise ValueError("np.block needs lists that are equally deep, and not empty")
        level, depth = [inner for item in level for inner in item], depth + 1
    if any(isinstance(item, tuple) for item in level):
        raise TypeError("only lists can be used to arrange blocks")
    ndim = max(depth, *(as_array(item).ndim for item in level))

    def join(item: Any, axis: int) -> Any:
        if axis == 0:
            return with_leading_axes(item, ndim)
        return concatenate([join(inner, axis + 1) for inner in item], axis)

    return join(arrays, -depth).copy("K")


def _enter_joiner(name: str, widen: Callable[[Any], Any], axis: int) -> None:
    @implements(f"numpy.{name}")
    def join(key: Any) -> Any:
        entries = key if isinstance(key, tuple) else (key,)
        if any(isinstance(entry, str) for entry in entries):
            raise unsupported(f"a string in np.{name}")
        parts = [np.r_[current().concrete(e)] if isinstance(e, slice) else e for e in entries]
        dtype = record.result_type(parts)
        return concatenate([widen(record.astype(part, dtype)) for part in parts], axis)


_enter_joiner("r_", lambda a: with_leading_axes(a, 1), 0)
_enter_joiner("c_", _as_column, -1)


@implements("numpy.append")
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate((arr, values), axis)


@implements("numpy.insert")
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    if not isinstance(obj, int | np.integer):
        raise unsupported("np.insert at anything but one fixed position")
    a = as_array(arr) if axis is not None else as_array(arr).ravel()
    axis = normalize_axis_index(axis or 0, a.ndim)
    if not -a.shape[axis] <= obj <= a.shape[axis]:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {a.shape[axis]}")
    added = record.moveaxis(with_leading_axes(values, a.ndim).astype(a.dtype), 0, axis)
    added = record.broadcast_to(added, (*a.shape[:axis], added.shape[axis], *a.shape[axis + 1 :]))
    before, after = along(a, axis, slice(obj)), along(a, axis, slice(obj, None))
    return concatenate((before, added, after), axis).copy(c_or_fortran(a))


@implements("numpy.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    a = as_array(ary)
    if np.ndim(indices_or_sections) > 0:
        cuts = [operator.index(cut) for cut in indices_or_sections]
    elif (count := int(indices_or_sections)) > 0:
        short, longer = divmod(a.shape[axis], count)
        cuts = [i * short + min(i, longer) for i in range(1, count)]
    else:
        raise ValueError("number sections must be larger than 0.")
    return [along(a, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])]


@implements("numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if np.ndim(indices_or_sections) == 0 and as_array(ary).shape[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _enter_split(name: str, axis: int, least_ndim: int) -> None:
    @implements(f"numpy.{name}")
    def split_along(ary: Any, indices_or_sections: Any) -> list[Any]:
        if (ndim := as_array(ary).ndim) < least_ndim:
            raise ValueError(f"{name} only works on arrays of {least_ndim} or more dimensions")
        return split(ary, indices_or_sections, min(axis, ndim - 1))


_enter_split("vsplit", 0, 2)
_enter_split("hsplit", 1, 1)
_enter_split("dsplit", 2, 3)


@implements("numpy.unstack")
def unstack(x: Any, /, *, axis: int = 0) -> Sequence[Any]:
    return tuple(record.moveaxis(x, axis, 0))
