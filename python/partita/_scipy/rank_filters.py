"""The filters of `scipy.ndimage` that pick one element of each window."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from partita._array import windows
from partita._array.table import implements
from partita._native import record
from partita._scipy.neighbours import (
    Border,
    filtered_axes,
    neighbours,
    number,
    operand,
    per_axis,
    result_type,
)
from partita._tracing.refusals import current, leave_to_numpy, leave_to_numpy_where, unsupported

#: The network for more elements takes too long to plan.
_MOST_RANKED = 49
#: For a lone row SciPy keeps heaps, which are quicker than the network for more elements.
_MOST_RANKED_IN_ROW = 16


def _ordered(value: Any, output: Any, cval: Any) -> tuple[Any, Any]:
    """The input and `cval` in its type, for data of which SciPy's comparisons give a true order."""
    x, cval = operand(value), number(cval)
    if result_type(x, output) != x.dtype:
        raise unsupported("this filter with output= of another type")
    if x.dtype.kind == "f":
        is_held = abs(cval) <= np.finfo(x.dtype).max or np.isinf(cval)
    else:
        limits = np.iinfo(x.dtype)
        is_held = cval.is_integer() and max(limits.min, -(2**53)) <= cval <= min(limits.max, 2**53)
    if not is_held:
        raise unsupported(f"this filter of {x.dtype} with cval={cval}")
    if x.dtype.kind == "f":
        leave_to_numpy_where(np.isnan(x).any(), "what SciPy's rank filters make of NaN")
    elif x.itemsize == 8:
        is_rounded = abs(x.astype(float)) >= 2.0**53
        leave_to_numpy_where(is_rounded.any(), "SciPy's rounding of integers beyond 2**53")
    return x, x.dtype.type(cval)


def _comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _of_rank(values: list[Any], rank: int) -> Any:
    if rank in (0, len(values) - 1):
        return functools.reduce(np.maximum if rank else np.minimum, values)
    if len(values) > _MOST_RANKED:
        raise unsupported(f"a rank filter of over {_MOST_RANKED} elements")
    needed, steps = {rank}, []
    for low, high in reversed(list(_comparators(len(values)))):
        if not needed.isdisjoint((low, high)):
            steps.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    for low, high, needs_low, needs_high in reversed(steps):
        pair = values[low], values[high]
        values[low] = np.minimum(*pair) if needs_low else None
        values[high] = np.maximum(*pair) if needs_high else None
    return values[rank]


def _footprint(size: Any, footprint: Any, count: int) -> Any:
    if size is None and footprint is None:
        raise RuntimeError("no footprint or filter size provided")
    if footprint is None:
        return np.broadcast_to(True, per_axis(size, count))
    if size is not None or not current().is_known(footprint):
        raise unsupported("a footprint that is no constant, or comes with a size,")
    return np.asarray(current().concrete(footprint), bool)


def _filter_by(rank_among: Callable[[int], int]) -> Callable[..., Any]:
    """A function with the parameters of `median_filter`."""

    def ranked(
        input: Any,
        size: Any = None,
        footprint: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        x, cval = _ordered(input, output, cval)
        axes = filtered_axes(x, axes)
        footprint, origins = _footprint(size, footprint, len(axes)), per_axis(origin, len(axes))
        if x.ndim == 1 and not footprint.all():
            raise unsupported("a footprint with gaps on one axis")
        if x.ndim == 1 and footprint.size > _MOST_RANKED_IN_ROW:
            leave_to_numpy("a long rank filter of one row")
        under = neighbours(x, footprint.shape, axes, mode, cval, origins)
        values = [it for it, is_inside in zip(under, footprint.flat, strict=True) if is_inside]
        if not values:
            raise unsupported("an empty footprint")
        if not -len(values) <= (rank := rank_among(len(values))) < len(values):
            raise RuntimeError("rank not within filter footprint size")
        return record.copy(_of_rank(values, rank % len(values)), "C")

    return ranked


implements("scipy.ndimage.median_filter")(_filter_by(lambda count: count // 2))


@implements("scipy.ndimage.rank_filter")
def rank_filter(input: Any, rank: int, *args: Any, **kwargs: Any) -> Any:
    return _filter_by(lambda _: operator.index(rank))(input, *args, **kwargs)


@implements("scipy.ndimage.percentile_filter")
def percentile_filter(input: Any, percentile: Any, *args: Any, **kwargs: Any) -> Any:
    share = number(percentile)
    if not 0 <= (share := share + 100 if share < 0 else share) <= 100:
        raise RuntimeError("invalid percentile")
    ranked = _filter_by(lambda count: count - 1 if share == 100 else int(count * share / 100))
    return ranked(input, *args, **kwargs)


def _enter_extreme(name: str, rank: int) -> None:
    def along_axis(x: Any, size: int, axis: int, border: Border) -> Any:
        return windows.folded(border.extend(x, size, axis), size, axis, name)

    @implements(f"scipy.ndimage.{name}_filter1d")
    def one_axis(
        input: Any,
        size: int,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        x, cval = _ordered(input, output, cval)
        axis = normalize_axis_index(axis, x.ndim)
        if operator.index(size) < 1:
            raise RuntimeError("incorrect filter size")
        return record.copy(along_axis(x, size, axis, Border(mode, cval, origin)), "C")

    @implements(f"scipy.ndimage.{name}_filter")
    def several_axes(
        input: Any,
        size: Any = None,
        footprint: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        if footprint is not None and (known := _footprint(size, footprint, 0)).all() and known.size:
            size, footprint = known.shape, None
        if size is None or footprint is not None:
            ranked = _filter_by(lambda _: rank)
            return ranked(input, size, footprint, output, mode, cval, origin, axes=axes)
        x, cval = _ordered(input, output, cval)
        axes = filtered_axes(x, axes)
        options = (per_axis(it, len(axes)) for it in (size, mode, origin))
        for axis, length, beyond, centre in zip(axes, *options, strict=True):
            if length > 1:
                x = along_axis(x, int(length), axis, Border(beyond, cval, centre))
        return record.copy(x, "C")


_enter_extreme("minimum", 0)
_enter_extreme("maximum", -1)
