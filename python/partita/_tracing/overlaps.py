"""Finds the arrays whose memory may meet another's, without a look at all the rest."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

T = TypeVar("T")


class Extents(Generic[T]):
    """Items with ranges of addresses, in runs that lie apart, in order."""

    def __init__(self) -> None:
        self._lows: list[int] = []
        self._highs: list[int] = []
        self._runs: list[list[T]] = []

    def add(self, item: T, low: int, high: int) -> list[T]:
        """Gives the earlier items of the run that it joins."""
        met = slice(bisect_right(self._highs, low), bisect_left(self._lows, high))
        earlier = [other for run in self._runs[met] for other in run]
        self._lows[met] = [min([low, *self._lows[met]])]
        self._highs[met] = [max([high, *self._highs[met]])]
        self._runs[met] = [[*earlier, item]]
        return earlier
