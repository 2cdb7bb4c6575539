"""Packs a script's spread arrays where they lie. This is rank 0's end."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._native import filled, hooks, new_spread_array, spread_view
from partita._packing import bands
from partita._packing.calls import Declined, Shape
from partita._packing.distinct import Wanted
from partita._recording.signals import signals_deferred
from partita._recording.sites import Site
from partita._scripts.spread import Mover, SpreadArray, Traffic
from partita._scripts.summons import SharedArray


def _is_all_in_order(values: SpreadArray, view: Any) -> bool:
    offset, dtype, shape, strides = view
    steps = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    is_dense = all(n == 1 or a == b for n, a, b in zip(shape, strides, steps, strict=True))
    return is_dense and (offset, dtype, math.prod(shape)) == (
        0,
        values.dtype,
        math.prod(values.shape),
    )


def _may_overlap(first: Any, second: Any) -> bool:
    one, other = spread_view(first), spread_view(second)
    if one is None and other is None:
        return np.may_share_memory(first, second)
    return one is not None and other is not None and one[0] is other[0]


def _fits(array: Any) -> bool:
    """Whether rank 0 has the array, or has room for it."""
    return (found := spread_view(array)) is None or found[0].fits


class Ranks:
    """The results belong to the kind of flush that has this `traffic`."""

    def __init__(self, mover: Mover, traffic: Traffic, site: Site, least_spread: int) -> None:
        self._mover, self._traffic, self._site = mover, traffic, site
        self._least_spread = least_spread

    def _on_ranks(self, array: Any) -> SpreadArray:
        """The elements in C order."""
        if type(array) is SpreadArray:
            return array
        if (found := spread_view(array)) is not None:
            values = found[0] if _is_all_in_order(*found) else self._mover.copy(*found)
            if values is not None:
                return values
        if (array := filled(array)).dtype.char in "egG" or not array.flags.aligned:
            raise Declined
        return self._mover.put(np.ascontiguousarray(array), self._traffic)

    def run(self, errand: Any, arrays: list[Any], *settings: Any) -> list[tuple[Any, Shape]]:
        """Each result's values, real or spread, and its shape."""
        with signals_deferred():
            shared = [self._on_ranks(array).shared for array in arrays]
            results = self._mover.leader.send(errand, shared, settings, self._least_spread)
        if results is None:
            raise Declined
        return [
            (SpreadArray(self._mover, it, self._traffic) if type(it) is SharedArray else it, shape)
            for it, shape in results
        ]

    def _arrays(self, errand: Any, arrays: list[Any], *settings: Any) -> list[Any]:
        return [
            new_spread_array(values, shape) if type(values) is SpreadArray else values
            for values, shape in self.run(errand, arrays, *settings)
        ]

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return hooks.settle(hooks.callee(function, self._site)(*args, **kwargs), self._site)

    def item(self, array: Any, key: Any) -> Any:
        return hooks.item(array, key, self._site)

    def strides(self, array: Any) -> Shape:
        return hooks.attribute(array, "strides", self._site)  # type: ignore[no-any-return]

    def compress(self, array: Any, mask: Any, inner: Shape) -> Any:
        return self._arrays(bands.compress, [array, mask], inner)[0]

    def expand(self, array: Any, mask: Any, values: Any) -> None:
        """The write is left to a plan, which is the same for any count."""
        if _may_overlap(array, values) or _may_overlap(array, mask):
            # NumPy may then read what it has written.
            raise Declined
        shape, inner = array.shape, values.shape[1:]
        (full,) = self._arrays(bands.expand, [mask, values], inner)
        where = self.item(mask, (..., *[None] * len(inner)))
        self.call(np.copyto, array, self.call(np.reshape, full, shape), where=where)

    def positions(self, array: Any, shape: Shape) -> Any:
        return self._arrays(bands.positions, [array], shape)[0]

    def repeat(self, array: Any, counts: Any, inner: Shape) -> Any:
        return self._arrays(bands.repeat, [array, counts], inner)[0]

    def unique(self, array: Any, wanted: Wanted) -> list[Any]:
        return self._arrays(bands.unique, [array], wanted, _fits(array))

    def reduceat(self, ufunc: np.ufunc, array: Any, indices: Any, axis: int) -> Any:
        settings = ufunc.__name__, array.shape, axis, np.geterr(), self._mover.room
        return self._arrays(bands.reduceat, [array, indices], *settings)[0]

    def partition(self, array: Any, kth: list[int], gives_indices: bool) -> Any:
        if array.ndim > 1:
            return self._arrays(bands.partition, [array], array.shape[1:], kth, gives_indices)[0]
        # Only NumPy's own pass over all of a row leaves the other elements in its order.
        if _fits(array):
            raise Declined
        return (
            self.call(np.argsort, array, stable=True)
            if gives_indices
            else self.call(np.sort, array)
        )
