"""`np.unique` on one rank's cores: by a table for a narrow range of integers, else by sorting."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._native import packing
from partita._packing.threads import each, even_slices, joined, threads_for

#: A table has at most one entry for so many elements.
_ELEMENTS_PER_ENTRY = 4
#: Each thread that sorts first looks at all elements.
_MOST_SORTERS = 16
_SAMPLES = 1024
#: A stable sort is the quicker one where runs are this long.
_LONG_RUN = 16


class Wanted(NamedTuple):
    first: bool
    inverse: bool
    counts: bool
    equal_nan: bool


class Distinct(NamedTuple):
    """Each but the first is `None` unless it is wanted."""

    values: Any
    first: Any
    inverse: Any
    counts: Any


def is_determined(x: NDArray[Any], wanted: Wanted) -> bool:
    """Whether NumPy's result is the same however its unstable sort orders equal elements."""
    if x.dtype.kind != "f" or wanted.first or not x.size:
        return True
    bits, usual = x.view(f"i{x.itemsize}"), np.array([-0.0, np.nan], x.dtype)
    negative_zero, usual_nan = usual.view(bits.dtype)
    if bits.min() == negative_zero:
        return False
    if not np.isnan(x.max()):
        return True
    are_usual = np.count_nonzero(np.isnan(x)) == np.count_nonzero(bits == usual_nan)
    return bool(are_usual) and (wanted.equal_nan or not wanted.inverse)


def distinct(x: NDArray[Any], wanted: Wanted, cores: int) -> Distinct:
    """Of a gapless vector."""
    if x.dtype.kind == "b":
        found = distinct(np.minimum(x.view(np.uint8), 1), wanted, cores)
        return found._replace(values=found.values.astype(bool))
    if x.dtype.kind != "f" and x.size:
        least = x.min()
        if (span := int(x.max()) - int(least) + 1) <= x.size // _ELEMENTS_PER_ENTRY:
            return _by_table(x, least, span, wanted, cores)
    return _by_sorting(x, wanted, cores)


def _found(mask: NDArray[Any], cores: int = 1) -> NDArray[np.int64]:
    return packing.positions(mask, [mask.size], 0, cores) if mask.size else np.empty(0, np.int64)


def _kept(x: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    kept = packing.compress(x, mask, 1)
    return x[mask] if kept is None else kept


def _by_table(x: NDArray[Any], least: Any, span: int, wanted: Wanted, cores: int) -> Distinct:
    tables = min(threads_for(x.size, cores), x.size // _ELEMENTS_PER_ENTRY // span)

    def enter(part: slice) -> tuple[Any, Any]:
        counts, first = np.zeros(span, np.int64), None
        packing.tally(x[part], int(least), counts)
        if wanted.first:
            first = np.full(span, x.size, np.int64)
            packing.find_first(x[part], int(least), part.start, first)
        return counts, first

    (counts, first), *others = each(enter, even_slices(x.size, tables))
    for more, later in others:
        counts += more
        first = first if later is None else np.minimum(first, later, out=first)
    present, inverse = _found(counts != 0), None
    if wanted.inverse:
        numbers, inverse = np.zeros(span, np.int64), np.empty(x.size, np.int64)
        numbers[present] = np.arange(len(present))
        parts = even_slices(x.size, threads_for(x.size, cores))
        each(lambda it: packing.look_up(x[it], int(least), numbers, inverse[it]), parts)
    # A narrow type may wrap round here, and then wraps back.
    values = present.astype(x.dtype) + least
    first = first[present] if wanted.first else None
    return Distinct(values, first, inverse, counts[present] if wanted.counts else None)


class _Bucket:
    """The elements in one range of values, in ascending order."""

    def __init__(self, ascending: Any, order: Any, is_start: Any, wanted: Wanted, is_stable: bool):
        self._order, self._is_start = order, is_start
        is_all = np.count_nonzero(is_start) == len(is_start)
        self.values = ascending if is_all else _kept(ascending, is_start)
        self.first = self.counts = None
        if not (wanted.first or wanted.counts):
            return
        starts = _found(is_start)
        if wanted.first and (is_all or is_stable):
            self.first = order if is_all else _kept(order, is_start)
        elif wanted.first:
            self.first = np.minimum.reduceat(order, starts)
        if wanted.counts:
            self.counts = np.empty_like(starts)
            np.subtract(starts[1:], starts[:-1], out=self.counts[:-1])
            self.counts[-1:] = len(is_start) - starts[-1:]

    def number(self, inverse: NDArray[np.int64], before: int) -> None:
        numbers = np.cumsum(self._is_start, dtype=np.int64)
        numbers += before - 1
        inverse[self._order] = numbers


def _sorted_bucket(x: NDArray[Any], mask: Any, wanted: Wanted) -> _Bucket:
    own, order, is_stable = x if mask is None else _kept(x, mask), None, False
    if wanted.first or wanted.inverse:
        falls = int(np.count_nonzero(own[1:] < own[:-1])) if wanted.first else 0
        is_stable = wanted.first and min(falls, len(own) - falls) * _LONG_RUN < len(own)
        order = own.argsort(stable=is_stable)
        own, order = own.take(order), order if mask is None else _found(mask).take(order)
    else:
        own = own.copy() if mask is None else own
        own.sort()
    is_start = np.ones(len(own), bool)
    np.not_equal(own[1:], own[:-1], out=is_start[1:])
    return _Bucket(own, order, is_start, wanted, is_stable)


def splitters(samples: NDArray[Any], parts: int) -> NDArray[Any]:
    """The values at which each part but the first starts. There are fewer if all are NaN."""
    samples = np.sort(samples[samples == samples])
    return samples[np.arange(1, parts) * len(samples) // parts] if len(samples) else samples


def _by_sorting(x: NDArray[Any], wanted: Wanted, cores: int) -> Distinct:
    """Each thread takes the elements between two values, so nothing needs merging."""
    work = x.size * (10 if wanted.first or wanted.inverse else 3.5)
    threads = min(threads_for(work, cores), _MOST_SORTERS)
    borders = [*splitters(x[:: x.size // _SAMPLES + 1], threads)] if threads > 1 else []
    has_nan = x.dtype.kind == "f" and x.size > 0 and np.isnan(x.max())

    def sort(ends: tuple[Any, Any]) -> _Bucket:
        low, high = ends
        if low is None and high is None:
            return _sorted_bucket(x, x == x if has_nan else None, wanted)
        mask = x < high if low is None else x >= low if high is None else (x >= low) & (x < high)
        return _sorted_bucket(x, mask, wanted)

    buckets = each(sort, itertools.pairwise([None, *borders, None]))
    if has_nan:
        order = _found(np.isnan(x), cores)
        is_start = np.full(len(order), not wanted.equal_nan)
        is_start[0] = True
        buckets.append(_Bucket(x.take(order), order, is_start, wanted, True))
    inverse = np.empty(x.size, np.int64) if wanted.inverse else None
    if inverse is not None:
        before = itertools.accumulate((len(it.values) for it in buckets), initial=0)
        each(lambda it: it[0].number(inverse, it[1]), zip(buckets, before, strict=False))
    first = joined([it.first for it in buckets]) if wanted.first else None  # type: ignore[misc]
    counts = joined([it.counts for it in buckets]) if wanted.counts else None  # type: ignore[misc]
    # Of 0.0 and -0.0, the first in the array stands for both.
    is_signed = first is not None and x.dtype.kind == "f"
    values = joined([it.values for it in buckets])
    if is_signed and (at := values.searchsorted(0)) < len(values) and values[at] == 0:
        values[at] = x[first[at]]  # type: ignore[index]
    return Distinct(values, first, inverse, counts)
