"""Numerical ranges and grids."""

import math
import operator
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import dynamic_shape, implements
from partita._native import record
from partita._numpy.joining import broadcast_arrays
from partita._tracing.refusals import current, unsupported


def _multiples(counts: Any, step: Any) -> Any:
    """`counts * step`, for counts that are not negative, and rounded before any sum that follows.

    A fused multiply-add would move the point of a grid that NumPy puts exactly on zero.
    """
    product = counts * step
    return np.copysign(product, step) if product.dtype.kind == "f" else product


@implements("numpy.arange", creates=True)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, 1 if step is None else step)
    if not current().is_known(bounds):
        raise dynamic_shape("arange")
    start, stop, step = current().concrete(bounds)
    if dtype is None:
        dtype = np.result_type(np.intp, *map(np.asarray, (start, stop, step)))
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise unsupported(f"arange of {dtype}")
    start, stop, step = (np.asarray(bound).item() for bound in (start, stop, step))
    index = record.arange(max(0, math.ceil((stop - start) / step)))
    # As in NumPy, the step is the difference of the first two elements once they are rounded.
    first, second = (np.asarray(x).astype(dtype) for x in (start, start + step))
    index = index.astype(dtype, copy=False)
    delta = np.subtract(second, first)
    offsets = index if delta == 1 else _multiples(index, delta)
    if first != 0:
        return offsets + first
    is_other_zero = dtype.kind == "f" and np.signbit(first) != np.signbit(delta)
    return np.where(index == 0, first, offsets) if is_other_zero else offsets


@implements("numpy.linspace", creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = record.result_type((start, stop, 1.0))
    start, stop = (record.astype(bound, working) for bound in (start, stop))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = record.arange(num).astype(working).reshape(num, *[1] * step.ndim)
    values = _multiples(counts, step) + start
    if endpoint and num > 1:
        values[-1, ...] = stop
    values = record.moveaxis(values, 0, axis)
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step if intervals > 0 else math.nan) if retstep else values


@implements("numpy.logspace", creates=True)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if np.ndim(base) > 0:
        start, stop, base = np.broadcast_arrays(as_array(start), stop, base)
    powers = np.power(base, linspace(start, stop, num, endpoint))
    return powers if dtype is None else powers.astype(dtype)


@implements("numpy.meshgrid", creates=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids: Any = [
        as_array(x).reshape([as_array(x).size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements("numpy.indices", creates=True)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [record.arange(length).astype(dtype) for length in dimensions]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    if sparse:
        return grids
    return record.stack(grids, 0) if grids else record.full(dtype, 0, 0)


@implements("numpy.fromfunction", creates=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)
