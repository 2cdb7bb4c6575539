"""Repeats and deletions at fixed positions; sorting, searching and interpolation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from partita._native import record
from partita._trace.functions.shapes import concatenate
from partita._trace.operands import along, as_array, c_or_fortran
from partita._trace.refusals import current
from partita._trace.table import dynamic_shape, implements

#: Up to this many runs of neighbouring positions are joined as slices, which fuse.
_MOST_SLICES = 8


def _lines(a: Any, axis: int | None) -> tuple[Any, int]:
    """The array and the position of its axis. With no axis, the flattened array."""
    a = as_array(a)
    if axis is None or a.ndim == 0:
        a = a.ravel()
    return a, normalize_axis_index(axis or 0, a.ndim)


def _fixed(value: Any, what: str) -> Any:
    if not current().is_known(value):
        raise dynamic_shape(what)
    return current().concrete(value)


def _at_fixed_positions(a: Any, axis: int, positions: Any) -> Any:
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    if len(runs) > _MOST_SLICES or len(positions) == 0:
        return along(a, axis, positions)
    return concatenate([along(a, axis, slice(run[0], run[-1] + 1)) for run in runs], axis)


@implements("numpy.repeat", method=True)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    (a, axis), counts = _lines(a, axis), np.asarray(_fixed(repeats, "np.repeat"))
    if counts.size == 1 and counts.ndim <= 1 and counts.dtype.kind in "iu":
        return record("repeat", a, counts.item(), axis)
    return _at_fixed_positions(a, axis, np.repeat(np.arange(a.shape[axis]), counts)).copy()


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    (a, axis), obj = _lines(arr, axis), _fixed(obj, "np.delete")
    kept = _at_fixed_positions(a, axis, np.delete(np.arange(a.shape[axis]), obj))
    if isinstance(obj, slice) or (np.size(obj) == 1 and np.asarray(obj).dtype.kind in "iu"):
        return kept.copy(c_or_fortran(a))
    # NumPy indexes by a mask here, which puts that axis outermost in memory.
    order = sorted(range(a.ndim), key=lambda other: (other != axis, -abs(a.strides[other])))
    return kept.transpose(order).copy().transpose(np.argsort(order).tolist())


@implements("numpy.sort")
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return record("sort", a, axis) if axis is not None else record("sort", *_lines(a, axis))


@implements(method="sort")
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = record("sort", a, axis)


@implements("numpy.argsort", method=True)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return record("argsort", *_lines(a, axis))


@implements("numpy.searchsorted", method=True)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    ascending = a if sorter is None else as_array(a).take(sorter)
    return record("searchsorted", ascending, v, side).copy()


@implements("numpy.digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_array(bins), "left" if right else "right"
    falls, rises = (bins[1:] < bins[:-1]).any(), (bins[1:] > bins[:-1]).any()
    record("check", falls & rises, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, bins[::-1], bins), x, side)
    return np.where(falls, len(bins) - found, found)[()]


@implements("numpy.interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp = (as_array(v).astype(float, casting="safe") for v in (x, xp))
    fp = as_array(fp).astype(complex if np.iscomplexobj(fp) else float)
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError("xp and fp must be one-dimensional, of the same length, and not empty")
    low = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, len(xp) - 1)
    x0, x1, f0, f1 = xp[low], xp[high], fp[low], fp[high]
    slope = (f1 - f0) / (x1 - x0)
    # Beside an infinite value, only the line from the other end is a number.
    line = slope * (x - x0) + f0
    line = np.where(np.isnan(line), np.where(f0 == f1, f0, slope * (x - x1) + f1), line)
    inside = np.where((x == x0) | (len(xp) == 1), f0, np.where(np.isnan(x), x, line))
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside).copy()[()]
