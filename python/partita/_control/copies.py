"""Copies of outer arrays, for a loop's body or a branch, which may write only to its own."""

from __future__ import annotations

from collections.abc import Sequence

from partita._array.array import TracedArray
from partita._control.kinds import Kind, kind_of
from partita._control.sharing import is_same_view
from partita._native import record


def _kind(array: TracedArray) -> Kind:
    kind = kind_of(array)
    assert kind is not None
    return kind


def _span(array: TracedArray) -> range:
    reach = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    first = record.address(array)[1]
    low, high = sum(min(by, 0) for by in reach), sum(max(by, 0) for by in reach)
    return range(first + low, first + high + array.itemsize)


def _holds(cover: TracedArray, view: TracedArray) -> bool:
    if view is cover or is_same_view(view, cover):
        return True
    if record.address(view)[2] or record.address(cover)[2]:
        return False
    outer, inner, kind = _span(cover), _span(view), _kind(cover)
    return kind.strides == kind.packed() and outer.start <= inner.start and inner.stop <= outer.stop


def cover_of(views: Sequence[TracedArray], candidates: Sequence[TracedArray]) -> TracedArray | None:
    """A writable view among `candidates` from which all of `views` can be made again."""
    writable = (it for it in candidates if it._writable)
    return next((it for it in writable if all(_holds(it, view) for view in views)), None)


def view_of(copy: TracedArray, cover: TracedArray, view: TracedArray) -> TracedArray:
    """The view of `copy` that is to it what `view` is to `cover`."""
    found = record.with_strides(copy, cover.strides)
    if not (view is cover or is_same_view(view, cover)):
        long = _kind(cover).order()
        short = [axis for axis in range(cover.ndim) if axis not in long]
        base = record.transpose(found, [*short, *long])[(*[0] * len(short), ...)]
        offset = record.address(view)[1] - record.address(cover)[1]
        found = record.restrided(base, view.dtype, offset, view.shape, view.strides)
    return found if view._writable else record.read_only(found)
