"""Finds the arrays whose memory may meet another's, without a look at all the rest."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

T = TypeVar("T")


class _Extents(Generic[T]):
    """Items with ranges of numbers, in runs that lie apart, in order."""

    def __init__(self) -> None:
        self._lows: list[int] = []
        self._highs: list[int] = []
        self._runs: list[list[T]] = []

    def _met(self, low: int, high: int) -> slice:
        return slice(bisect_right(self._highs, low), bisect_left(self._lows, high))

    def runs(self, low: int, high: int) -> list[list[T]]:
        return self._runs[self._met(low, high)]

    def add(self, item: T, low: int, high: int) -> None:
        met = self._met(low, high)
        *shorter, run = sorted(self._runs[met], key=len) or [[]]
        run += [*(other for others in shorter for other in others), item]
        self._lows[met] = [min([low, *self._lows[met]])]
        self._highs[met] = [max([high, *self._highs[met]])]
        self._runs[met] = [run]


def _phases(array: np.ndarray[Any, Any], low: int, high: int) -> tuple[int, tuple[int, int]]:
    """The array's longest stride, or 0, and the range of its addresses modulo that."""
    axes = zip(map(abs, array.strides), array.shape, strict=True)
    period, length = max((axis for axis in axes if axis[1] > 1), default=(0, 0))
    width = high - low - period * (length - 1)
    if width >= period or low % period + width > period:
        return 0, (low, high)
    return period, (low % period, low % period + width)


class Neighbours(Generic[T]):
    """Items by where their arrays lie. The columns of a matrix interleave, but differ in phase."""

    def __init__(self) -> None:
        self._by_address: dict[int, _Extents[T]] = defaultdict(_Extents)
        self._by_phase: dict[int, _Extents[T]] = defaultdict(_Extents)

    def add(self, item: T, array: np.ndarray[Any, Any]) -> list[T]:
        """Gives some earlier items, among which are all whose arrays overlap this one."""
        bounds = byte_bounds(array)
        period, phases = _phases(array, *bounds)
        near: list[T] = []
        for other, extents in self._by_address.items():
            runs = extents.runs(*bounds)
            if other == period > 0:
                in_phase = self._by_phase[period].runs(*phases)
                runs = min(runs, in_phase, key=lambda runs: sum(map(len, runs)))
            near += [earlier for run in runs for earlier in run]
        self._by_address[period].add(item, *bounds)
        if period:
            self._by_phase[period].add(item, *phases)
        return near
