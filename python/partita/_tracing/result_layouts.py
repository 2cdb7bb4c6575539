"""Gives results NumPy's order in memory. Outputs are in C order, so some are transposed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from partita._array.array import TracedArray
from partita._native import record

Axes = tuple[int, ...]


def _memory_order(array: TracedArray) -> Axes | None:
    """Its axes from the slowest to the fastest, unless C order serves."""
    long = [axis for axis, length in enumerate(array.shape) if length > 1]
    if len(long) < 2 or array.size == 0 or any(array.strides[axis] == 0 for axis in long):
        return None
    order = sorted(long, key=lambda axis: -abs(array.strides[axis]))
    return None if order == long else (*(a for a in range(array.ndim) if a not in long), *order)


def _inverse(axes: Axes) -> Axes:
    return tuple(map(axes.index, range(len(axes))))


class ResultLayouts:
    """Which outputs the graph gives transposed, and how a call turns them back."""

    def __init__(self, results: Mapping[int, TracedArray], like: ResultLayouts | None) -> None:
        """With `like`, the graph's outputs are transposed as those are, whatever NumPy's order."""
        self._wanted = {i: axes for i, x in results.items() if (axes := _memory_order(x))}
        self._given: dict[int, Axes] = self._wanted
        if like is not None:
            fitting = (i for i, x in results.items() if len(like._given.get(i, ())) == x.ndim > 0)
            self._given = {i: like._given[i] for i in fitting}
        self._back = [(i, _inverse(axes)) for i, axes in self._given.items()]
        self._copied = [
            (i, self._wanted.get(i) or tuple(range(results[i].ndim)))
            for i in {*self._given, *self._wanted}
            if self._given.get(i) != self._wanted.get(i)
        ]

    def outputs(self, results: Sequence[TracedArray]) -> list[TracedArray]:
        given = self._given
        return [record.transpose(x, given[i]) if i in given else x for i, x in enumerate(results)]

    def restore(self, outputs: list[Any]) -> None:
        for index, axes in self._back:
            if outputs[index] is not None:
                outputs[index] = outputs[index].transpose(axes)
        for index, axes in self._copied:
            if outputs[index] is not None:
                packed = np.ascontiguousarray(outputs[index].transpose(axes))
                outputs[index] = packed.transpose(_inverse(axes))
