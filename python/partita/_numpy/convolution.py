"""`np.convolve` and `np.correlate`.

Long taps are cut into the rows of a matrix, so that the work is a matrix product and the graph
stays small. No zeros are padded in, since they would turn infinities into NaN.
"""

import functools
import math
from typing import Any

import numpy as np

from partita._array.operands import with_leading_axes
from partita._array.table import implements
from partita._native import record
from partita._numpy.joining import concatenate
from partita._tracing.refusals import leave_to_numpy

#: Up to this many taps, a convolution is a sum of shifted slices, which fuse.
_MOST_UNROLLED_TAPS = 64
#: These bound the memory that the edges of a long convolution take.
_WIDEST_AT_EDGES, _ROWS_AT_ONCE = 128, 48
#: With fewer products, NumPy is quicker over long taps and a signal that is not much longer.
_LEAST_PRODUCTS = 1e8


def _as_rows(taps: Any, widest: int) -> Any:
    """Most of the taps as a nearly square matrix. The rest would not fill a row."""
    width = min(16 * (math.isqrt(len(taps)) // 16 + 1), widest)
    return taps[: len(taps) - len(taps) % width].reshape(-1, width)


def _sliding_sums(a: Any, taps: Any) -> Any:
    """The sum of `a[i + k] * taps[k]` over `k`, for each `i` at which all the taps fit."""
    count = len(a) - len(taps) + 1
    if len(taps) <= _MOST_UNROLLED_TAPS:
        return functools.reduce(np.add, (a[k : k + count] * taps[k] for k in range(len(taps))))
    if count <= _MOST_UNROLLED_TAPS:
        return record.stack([a[i : i + len(taps)] @ taps for i in range(count)], 0)
    rows = _as_rows(taps, count)
    width = rows.shape[1]
    shifted = [a[start : start + count + width - 1] for start in range(0, rows.size, width)]
    by_column = rows.T @ record.stack(shifted, 0)
    total = functools.reduce(np.add, (by_column[k, k : k + count] for k in range(width)))
    if rows.size == len(taps):
        return total
    return total + _sliding_sums(a[rows.size :], taps[rows.size :])


def _growing_sums(a: Any, taps: Any, count: int) -> list[Any]:
    return [taps[..., -n:] @ a[:n] for n in range(1, count + 1)]


def _edge_sums(a: Any, taps: Any, count: int) -> Any:
    """The `count` sums in which the last tap, the last two and so on meet the start of `a`."""
    if count <= _MOST_UNROLLED_TAPS:
        return record.stack(_growing_sums(a, taps, count), 0) if count else a[:0]
    rows = _as_rows(taps[::-1][:count], _WIDEST_AT_EDGES)[:, ::-1]
    width = rows.shape[1]
    total = record.full(a.dtype, count, 0)
    starts = total[: rows.size].reshape(rows.shape)
    starts[:, :-1] = record.stack(_growing_sums(a, rows, width - 1), 1)
    windows = record.sliding_windows(a[:count], width, 0).T
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        band = rows[first : first + _ROWS_AT_ONCE] @ windows[:, : count + 1 - (first + 1) * width]
        for row in range(len(band)):
            start = (first + row + 1) * width - 1
            total[start:] += band[row, : count - start]
    total[rows.size :] += _edge_sums(a, taps[: -rows.size], count - rows.size)
    return total


def _overhanging_sums(a: Any, taps: Any, count: int) -> Any:
    """The last `count` sums in which the taps overhang the start of `a`, shortest first."""
    if count > _MOST_UNROLLED_TAPS:
        return _edge_sums(a, taps, len(taps) - 1)[-count:]
    sums = [a[:n] @ taps[-n:] for n in range(len(taps) - count, len(taps))]
    return record.stack(sums, 0) if count else a[:0]


def _correlation(a: Any, taps: Any, mode: str) -> Any:
    """For taps no longer than `a`."""
    overhangs = {"valid": (0, 0), "same": (len(taps) // 2, (len(taps) - 1) // 2)}
    overhangs["full"] = len(taps) - 1, len(taps) - 1
    if mode not in overhangs:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    before, after = overhangs[mode]
    products = (before + len(a) - len(taps) + 1 + after) * len(taps)
    if max(_MOST_UNROLLED_TAPS, len(a) / 10) < len(taps) and products < _LEAST_PRODUCTS:
        leave_to_numpy("a short convolution with long taps")
    end = _overhanging_sums(a[::-1], taps[::-1], after)[::-1]
    return concatenate([_overhanging_sums(a, taps, before), _sliding_sums(a, taps), end])


def _signals(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = with_leading_axes(a, 1), with_leading_axes(v, 1)
    if a.ndim > 1 or v.ndim > 1 or a.size == 0 or v.size == 0:
        raise ValueError("both arguments must be one-dimensional, and not empty")
    dtype = np.result_type(a, v)
    return a.astype(dtype), v.astype(dtype)


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = sorted(_signals(a, v), key=len, reverse=True)
    return _correlation(longer, shorter[::-1], mode)


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals(a, v)
    if len(a) >= len(v):
        return _correlation(a, v.conj(), mode)
    return _correlation(v.conj(), a, mode)[::-1].copy()
