"""Reductions over sliding windows, in passes that each double the length covered."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._array.operands import along
from partita._native import record
from partita._tracing.refusals import current

#: Shorter windows are reduced element by element.
_LEAST_LONG = 16

#: What is known of the window at each position.
_Summary = tuple[Any, ...]
#: Joins the summaries of two neighbouring windows, given their lengths.
_Join = Callable[[_Summary, _Summary, int, int], _Summary]


def _doubled(singles: _Summary, length: int, axis: int, join: _Join) -> _Summary:
    """The summaries of windows of `length`, from those of windows of one element."""

    def joined(first: _Summary, second: _Summary, lengths: tuple[int, int]) -> _Summary:
        count = singles[0].shape[axis] - sum(lengths) + 1
        left = tuple(along(it, axis, slice(count)) for it in first)
        right = tuple(along(it, axis, slice(lengths[0], lengths[0] + count)) for it in second)
        return join(left, right, *lengths)

    summary, reached = singles, 1
    for digit in f"{length:b}"[1:]:
        summary, reached = joined(summary, summary, (reached, reached)), 2 * reached
        if digit == "1":
            summary, reached = joined(summary, singles, (reached, 1)), reached + 1
    return summary


def folded(x: Any, length: int, axis: int, op: str) -> Any:
    """Each window along an axis, combined by one of the graph's reductions."""
    return _doubled((x,), length, axis, lambda a, b, *_: (record.combine(op, a[0], b[0]),))[0]


def _join_moments(size: int) -> _Join:
    """A summary is an element, the mean less that element, and the sum of squared deviations.

    Means that were whole would lose digits when they are subtracted.
    """

    def join(a: _Summary, b: _Summary, first: int, second: int) -> _Summary:
        step, share = (b[0] - a[0]) + (b[1] - a[1]), second / (first + second)
        return a[0], a[1] + step * share, a[2] + b[2] + step * (step * (size * first * share))

    return join


class Windows(NamedTuple):
    """A result of `sliding_window_view`. Its last axes are windows along `axes` of the source."""

    view: Any
    source: Any
    axes: tuple[int, ...]
    stretch: int

    @property
    def _spans(self) -> list[tuple[int, int]]:
        return list(zip(self.view.shape[self.source.ndim :], self.axes, strict=True))

    @property
    def size(self) -> int:
        return math.prod(length for length, _ in self._spans)

    def _widened(self, like: Any) -> Any:
        """Sums of floats accumulate in double precision."""
        x = self.source.astype(like.dtype)
        return x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x

    def _folded(self, op: str, x: Any) -> Any:
        for length, axis in self._spans:
            x = folded(x, length, axis, op)
        return x

    def reduced(self, op: str, plain: Any) -> Any:
        """The values of `plain`, which is the same reduction element by element."""
        if op == "multiply" and plain.dtype.kind in "fc":
            return plain  # Another order could leave the range of floats.
        if op == "add" and plain.dtype.kind in "fc":
            # NumPy starts from +0.0.
            return _as(plain, self._folded(op, self._widened(plain)) + 0.0)
        return _as(plain, self._folded(op, self.source.astype(plain.dtype)))

    def mean(self, plain: Any) -> Any:
        if plain.dtype.kind not in "fc":
            return plain
        return _as(plain, (self._folded("add", self._widened(plain)) + 0.0) / self.size)

    def variance(self, plain: Any, ddof: float) -> Any:
        x, size = self._widened(plain), 1
        zeros = record.full_like(x, 0.0, x.dtype)
        # An infinity has no deviation from its mean.
        summary: _Summary = x, zeros, np.where(np.isfinite(x), zeros, np.nan)
        for length, axis in self._spans:
            summary, size = _doubled(summary, length, axis, _join_moments(size)), size * length
        return _as(plain, summary[2] / (size - ddof))


def _as(plain: Any, values: Any) -> Any:
    """`values` with the shape, type and layout of `plain`, which nothing then computes."""
    return record.full_like(plain, values.reshape(plain.shape).astype(plain.dtype), plain.dtype)


def note(view: Any, source: Any, axes: tuple[int, ...]) -> None:
    session = current()
    session.windows[id(view)] = Windows(view, source, axes, session.stretch)


def long_windows(array: Any, axis: Any) -> Windows | None:
    """What `array` is, if `axis` names just the axes of its windows and those are long."""
    session = current()
    found = session.windows.get(id(array))
    if found is None or found.stretch != session.stretch or axis is None:
        return None
    reduced = sorted(normalize_axis_tuple(axis, array.ndim))
    is_each_window = reduced == list(range(found.source.ndim, array.ndim))
    # A few windows are quicker one by one than by passes over all of the source.
    is_long = found.size >= _LEAST_LONG and array.size >= _LEAST_LONG // 2 * found.source.size
    return found if is_each_window and is_long else None
