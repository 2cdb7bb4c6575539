"""What the supported functions do to their operands before they compute."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from partita._native import record
from partita._tracing.refusals import current


def as_array(value: Any) -> Any:
    """As `numpy.asarray`."""
    return current().as_array(value)


def along(a: Any, axis: int, entry: Any) -> Any:
    """`a` indexed by `entry` along one axis."""
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), entry)]


def with_leading_axes(value: Any, ndim: int) -> Any:
    """An array with at least `ndim` axes."""
    a = as_array(value)
    return a if a.ndim >= ndim else a[(None,) * (ndim - a.ndim)]


def c_or_fortran(a: Any) -> str:
    """The order that NumPy gives a resized copy of `a`."""
    return "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"


def flattened_over(a: Any, axis: Any, keepdims: bool) -> tuple[Any, list[int]]:
    """`a` with the axes of a reduction merged into its last, and the shape of that reduction."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    moved, kept = record.moveaxis(a, axes, range(-len(axes), 0)), a.ndim - len(axes)
    lines = moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:])))
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    return lines, shape
