"""Sorting and searching."""

from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._numpy.manipulation import array_and_axis
from partita._tracing.refusals import leave_to_numpy


def _is_stable(kind: Any, stable: Any) -> bool:
    return bool(stable) or kind in ("stable", "mergesort")


@implements("numpy.sort")
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (as_array(a), axis) if axis is not None else array_and_axis(a, axis)
    if _is_stable(kind, stable) and a.ndim == 1 and a.dtype.kind == "f":
        # Ranks that share one row sort its bits, which would put -0.0 before 0.0.
        return a[record.argsort(a, axis)]
    return record.sort(a, axis)


@implements(method="sort")
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis, kind, stable=stable)


@implements("numpy.argsort", method=True)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if not _is_stable(kind, stable):
        leave_to_numpy("the order of ties in an unstable argsort")
    return record.argsort(*array_and_axis(a, axis))


@implements("numpy.searchsorted", method=True)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    ascending = a if sorter is None else as_array(a).take(sorter)
    return record.searchsorted(ascending, v, side).copy()


@implements("numpy.digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_array(bins), "left" if right else "right"
    falls, rises = (bins[1:] < bins[:-1]).any(), (bins[1:] > bins[:-1]).any()
    record.check(falls & rises, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, bins[::-1], bins), x, side)
    return np.where(falls, len(bins) - found, found)[()]
