"""Packs real arrays on the cores of this rank."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._native import filled, packing
from partita._packing.calls import Declined, Shape
from partita._packing.distinct import Wanted, distinct, is_determined
from partita._packing.threads import each, even_slices, joined, raising, threads_for

# What NumPy spends, in rough nanoseconds.
_REDUCED_ELEMENT, _SEGMENT, _PARTITIONED_ELEMENT = 0.15, 8.0, 1.5


def _given(result: Any) -> Any:
    if result is None or result is False:
        raise Declined
    return result


def _rows(array: Any, count: int, inner: Shape) -> NDArray[Any]:
    """Copying an array with gaps would take longer than NumPy does under a sparse mask."""
    if (array := filled(array)).shape == (count, *inner):
        return array  # type: ignore[no-any-return]
    return _given(array.flags.c_contiguous and array.reshape(count, *inner))  # type: ignore[no-any-return]


def _gapless(mask: Any) -> NDArray[Any]:
    return _given(filled(mask).flags.c_contiguous and mask)  # type: ignore[no-any-return]


def truths(array: NDArray[Any]) -> NDArray[Any]:
    """A gapless mask in C order."""
    is_mask = array.dtype == bool
    return np.ascontiguousarray(array) if is_mask else np.not_equal(array, 0, order="C")


def segments(
    ufunc: np.ufunc,
    rows: Callable[[int, int], NDArray[Any]],
    length: int,
    indices: NDArray[Any],
    is_last: bool,
) -> NDArray[Any]:
    """Some results of `reduceat`. Unless they are the last, one more index says where they end."""
    start, end = int(indices.min()), int(indices.max()) + 1
    if start < 0 or end > length:
        raise IndexError(end - 1)
    # NumPy reduces each segment just as it would among the others.
    found = ufunc.reduceat(rows(start, length if is_last else end), indices - start)
    return found if is_last else found[:-1]


def reduce_segments(
    ufunc: np.ufunc, array: NDArray[Any], indices: Any, threads: int, modes: Mapping[str, Any]
) -> NDArray[Any]:
    """Along the first axis. Each thread gets about as many rows, if the indices ascend."""
    starts = [it.start for it in even_slices(len(array), threads)[1:]]
    cuts = sorted({0, *indices.searchsorted(starts).tolist(), len(indices)})

    def reduce(at: int) -> NDArray[Any]:
        own, is_last = indices[cuts[at] : cuts[at + 1] + 1], at + 2 == len(cuts)
        with raising(modes):
            return segments(ufunc, lambda start, end: array[start:end], len(array), own, is_last)

    return joined(each(reduce, range(len(cuts) - 1)))


def partition_rows(rows: Any, kth: list[int], gives_indices: bool, cores: int) -> NDArray[Any]:
    """NumPy partitions each row, so all elements come in its order."""
    result = np.empty(rows.shape, np.intp if gives_indices else rows.dtype)

    def fill(part: slice) -> None:
        if gives_indices:
            result[part] = rows[part].argpartition(kth)
        else:
            result[part] = rows[part]
            result[part].partition(kth)

    each(fill, even_slices(len(rows), threads_for(rows.size * _PARTITIONED_ELEMENT, cores)))
    return result


class Cores:
    def __init__(self, cores: int) -> None:
        self._cores = cores

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def item(self, array: Any, key: Any) -> Any:
        return array[key]

    def strides(self, array: Any) -> Shape:
        return array.strides  # type: ignore[no-any-return]

    def compress(self, array: Any, mask: Any, inner: Shape) -> Any:
        return _given(packing.compress(_rows(array, mask.size, inner), _gapless(mask), self._cores))

    def expand(self, array: Any, mask: Any, values: Any) -> None:
        rows = _rows(array, mask.size, values.shape[1:])
        _given(packing.expand(rows, _gapless(mask), _gapless(values), self._cores))

    def positions(self, array: Any, shape: Shape) -> Any:
        found = packing.positions(truths(filled(array)), shape, 0, self._cores)
        return found.reshape(-1, len(shape))

    def repeat(self, array: Any, counts: Any, inner: Shape) -> Any:
        counts = np.require(filled(counts), np.int64, ["C", "A"])
        return _given(packing.repeat(_rows(array, len(counts), inner), counts, self._cores))

    def unique(self, array: Any, wanted: Wanted) -> list[Any]:
        flat = np.ravel(filled(array))
        _given(is_determined(flat, wanted))
        return [it for it in distinct(flat, wanted, self._cores) if it is not None]

    def reduceat(self, ufunc: np.ufunc, array: Any, indices: Any, axis: int) -> Any:
        outer = math.prod(array.shape[:axis])
        work = array.size * _REDUCED_ELEMENT + outer * len(indices) * _SEGMENT
        threads = threads_for(work, self._cores)
        _given(threads > 1 and (axis == 0 or len(array) >= 2 * threads))
        array, indices, modes = filled(array), filled(indices), np.geterr()

        def across(part: slice) -> NDArray[Any]:
            with raising(modes):
                return ufunc.reduceat(array[part], indices, axis)

        try:
            if axis == 0:
                return reduce_segments(
                    ufunc, array, indices.astype(np.intp, copy=False), threads, modes
                )
            return joined(each(across, even_slices(len(array), threads)))
        except (FloatingPointError, IndexError, TypeError, ValueError):
            raise Declined from None

    def partition(self, array: Any, kth: list[int], gives_indices: bool) -> Any:
        is_shared = threads_for(array.size * _PARTITIONED_ELEMENT, self._cores) > 1
        _given(is_shared and array.ndim > 1 and len(array) > 1)
        return partition_rows(filled(array), kth, gives_indices, self._cores)
