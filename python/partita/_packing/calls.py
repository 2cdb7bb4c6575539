"""Reads the arguments of NumPy's calls, and hands those that it is sure of to a place.

Whatever is unusual, or would raise, is declined: NumPy then makes the call as it was written.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, Protocol

import numpy as np

from partita._array import installed
from partita._native import Pending
from partita._packing.distinct import Wanted

Shape = tuple[int, ...]


class Declined(Exception):
    """NumPy must make the call. Nothing has been changed."""


class Place(Protocol):
    """Where the work is done. An array's rows are its elements in C order, `inner` at a time."""

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A call that may be recorded."""

    def item(self, array: Any, key: Any) -> Any: ...
    def strides(self, array: Any) -> Shape: ...
    def compress(self, array: Any, mask: Any, inner: Shape) -> Any: ...
    def expand(self, array: Any, mask: Any, values: Any) -> None: ...
    def positions(self, array: Any, shape: Shape) -> Any:
        """A row of indices for each element that is not zero."""

    def repeat(self, array: Any, counts: Any, inner: Shape) -> Any: ...
    def unique(self, array: Any, wanted: Wanted) -> list[Any]: ...
    def reduceat(self, ufunc: np.ufunc, array: Any, indices: Any, axis: int) -> Any: ...
    def partition(self, array: Any, kth: list[int], gives_indices: bool) -> Any: ...


def _require(condition: object) -> None:
    if not condition:
        raise Declined


def _is_array(value: Any, kinds: str = "biufc") -> bool:
    if type(value) not in (np.ndarray, Pending):
        return False
    dtype = value.dtype
    return dtype.kind in kinds and dtype.isnative and dtype.metadata is None and value.size > 0


def _is_axis(axis: Any, array: Any, expected: int) -> bool:
    return type(axis) is int and axis in (expected, expected - array.ndim)


def _under_mask(place: Place, array: Any, key: Any) -> tuple[Any, Any]:
    """A view and a mask of its first axes, which select what the key does."""
    mask, *rest = key if type(key) is tuple and key else (key,)
    _require(_is_array(array) and _is_array(mask, "b"))
    _require(mask.ndim > 0 and array.shape[: mask.ndim] == mask.shape)
    if rest:
        _require(all(it is ... or type(it) in (int, slice) for it in rest))
        try:
            array = place.item(array, (*[slice(None)] * mask.ndim, *rest))
        except (IndexError, TypeError, ValueError):
            raise Declined from None
        _require(array.size > 0)
    return array, mask


def _getitem(place: Place, array: Any, key: Any, /) -> Any:
    array, mask = _under_mask(place, array, key)
    inner = array.shape[mask.ndim :]
    if len(inner) > 1:
        # NumPy's result keeps the order in memory of these axes.
        steps = [abs(it) for it in place.strides(array)[mask.ndim :]]
        _require(steps == sorted(steps, reverse=True))
    return place.compress(array, mask, inner)


def _setitem(place: Place, array: Any, key: Any, values: Any, /) -> None:
    _require(_is_array(values) and values.ndim > 0 and len(values) > 1)
    array, mask = _under_mask(place, array, key)
    _require(values.dtype == array.dtype and values.shape[1:] == array.shape[mask.ndim :])
    place.expand(array, mask, values)


def _compress(place: Place, condition: Any, a: Any, axis: Any = None) -> Any:
    _require(_is_array(a) and _is_array(condition, "b") and condition.ndim == 1 and a.ndim > 0)
    _require(axis is None or _is_axis(axis, a, 0))
    _require(len(condition) == (a.size if axis is None else len(a)))
    return place.compress(a, condition, () if axis is None else a.shape[1:])


def _compress_method(place: Place, a: Any, /, condition: Any, axis: Any = None) -> Any:
    return _compress(place, condition, a, axis)


def _extract(place: Place, condition: Any, arr: Any) -> Any:
    _require(_is_array(arr) and _is_array(condition, "b") and condition.size == arr.size > 1)
    return place.compress(arr, condition, ())


def _columns(place: Place, array: Any, is_flat: bool) -> tuple[Any, ...]:
    """As in NumPy, they are views of one table."""
    _require(_is_array(array) and array.ndim > 0)
    shape = (array.size,) if is_flat else array.shape
    table = place.positions(array, shape)
    return tuple([place.item(table, (slice(None), axis)) for axis in range(len(shape))])


def _nonzero(place: Place, a: Any, /) -> Any:
    return _columns(place, a, False)


def _flatnonzero(place: Place, a: Any) -> Any:
    return _columns(place, a, True)[0]


def _argwhere(place: Place, a: Any) -> Any:
    return place.call(np.transpose, place.call(np.stack, _columns(place, a, False)))


def _repeat(place: Place, a: Any, /, repeats: Any, axis: Any = None) -> Any:
    _require(_is_array(a) and a.ndim > 0 and (axis is None or _is_axis(axis, a, 0)))
    _require(_is_array(repeats, "biu") and np.can_cast(repeats.dtype, np.int64))
    _require(repeats.shape == (a.size if axis is None else len(a),))
    return place.repeat(a, repeats, () if axis is None else a.shape[1:])


def _unique(
    place: Place,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    flags = return_index, return_inverse, return_counts, equal_nan
    _require(_is_array(ar, "biuf") and ar.dtype.char not in "eg" and ar.ndim > 0)
    _require(axis is None and all(type(flag) in (bool, int) for flag in flags))
    found = place.unique(ar, Wanted(*map(bool, flags)))
    if return_inverse:
        found[1 + bool(return_index)] = place.call(
            np.reshape, found[1 + bool(return_index)], ar.shape
        )
    return tuple(found) if len(found) > 1 else found[0]


def _unique_values(place: Place, x: Any, /) -> Any:
    _require(_is_array(x) and installed.sorts_unique_values(x.dtype))
    return _unique(place, x, equal_nan=False)


def _with_named_results(function: Any, *flags: bool) -> Callable[..., Any]:
    kind = functools.cache(lambda: type(function(np.zeros(1))))

    def unique(place: Place, x: Any, /) -> Any:
        return kind()(*_unique(place, x, *flags, equal_nan=False))

    return unique


def _reduceat(ufunc: np.ufunc, place: Place, array: Any, /, indices: Any, axis: Any = 0) -> Any:
    _require(_is_array(array) and _is_array(indices, "iu") and indices.ndim == 1)
    _require(type(axis) is int and -array.ndim <= axis < array.ndim)
    _require(np.can_cast(indices.dtype, np.intp) and _is_in_c_order(place, array))
    return place.reduceat(ufunc, array, indices, axis % array.ndim)


def _is_in_c_order(place: Place, array: Any) -> bool:
    """The layout of some results follows their operand's, and so does the order of a sum."""
    steps = [step for step, n in zip(place.strides(array), array.shape, strict=True) if n > 1]
    return array.ndim == 1 or (steps == sorted(steps, reverse=True) and min(steps, default=1) > 0)


def _partition(gives_indices: bool, place: Place, a: Any, /, kth: Any, axis: Any = -1) -> Any:
    _require(_is_array(a, "biuf") and a.ndim > 0 and _is_axis(axis, a, a.ndim - 1))
    wanted = list(kth) if type(kth) in (list, tuple) else [kth]
    length = a.shape[-1]
    _require(wanted and all(type(it) is int or isinstance(it, np.signedinteger) for it in wanted))
    _require(all(-length <= it < length for it in wanted) and _is_in_c_order(place, a))
    return place.partition(a, [int(it) for it in wanted], gives_indices)


class Reader:
    """Calls a function whose parameters are those of NumPy's that are supported."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        self._accepts = functools.lru_cache(maxsize=64)(self._binds)

    def _binds(self, count: int, names: tuple[str, ...]) -> bool:
        try:
            self._signature.bind(*range(count), **dict.fromkeys(names))
        except TypeError:
            return False
        return True

    def __call__(self, place: Place, args: Any, kwargs: Any) -> Any:
        _require(self._accepts(1 + len(args), tuple(kwargs)))
        return self._function(place, *args, **kwargs)


_SUPPORTED: list[tuple[list[Any], Callable[..., Any]]] = [
    ([operator.getitem], _getitem),
    ([operator.setitem], _setitem),
    ([np.compress], _compress),
    ([np.ndarray.compress], _compress_method),
    ([np.extract], _extract),
    ([np.nonzero, np.ndarray.nonzero, np.where], _nonzero),
    ([np.flatnonzero], _flatnonzero),
    ([np.argwhere], _argwhere),
    ([np.repeat, np.ndarray.repeat], _repeat),
    ([np.unique], _unique),
    ([np.unique_values], _unique_values),
    ([np.unique_counts], _with_named_results(np.unique_counts, False, False, True)),
    ([np.unique_inverse], _with_named_results(np.unique_inverse, False, True, False)),
    ([np.unique_all], _with_named_results(np.unique_all, True, True, True)),
    ([np.partition], functools.partial(_partition, False)),
    ([np.argpartition, np.ndarray.argpartition], functools.partial(_partition, True)),
]
_READERS = {id(it): Reader(reader) for functions, reader in _SUPPORTED for it in functions}


@functools.cache
def _reader_of_reduceat(ufunc: np.ufunc) -> Reader:
    return Reader(functools.partial(_reduceat, ufunc))


def reader_of(function: Any) -> Reader | None:
    if type(function) is BuiltinFunctionType and type(owner := function.__self__) is np.ufunc:
        is_numpys = vars(np).get(owner.__name__) is owner
        return _reader_of_reduceat(owner) if is_numpys and function.__name__ == "reduceat" else None
    return _READERS.get(id(function))
