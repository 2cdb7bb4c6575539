"""Averages, quantiles, covariances and histograms."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._array.operands import as_array, flattened_over, with_leading_axes
from partita._array.table import dynamic_shape, implements
from partita._array.ufuncs import store_exact
from partita._native import record
from partita._numpy.joining import concatenate
from partita._numpy.ranges import linspace
from partita._tracing.refusals import current, leave_to_numpy, unsupported


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    a = as_array(a)
    return store_exact(out, a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims))


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        result = a.mean(axis, keepdims=keepdims)
        total = record.astype(a.size / result.size, result.dtype)
    else:
        dtype = np.result_type(a.dtype if a.dtype.kind in "fc" else float, as_array(weights).dtype)
        weights = _spread(as_array(weights).astype(dtype), a, axis)
        total = weights.sum(axis, keepdims=keepdims)
        record.check_division(total == 0, "Weights sum to zero, can't be normalized")
        result = (a * weights).sum(axis, keepdims=keepdims) / total
    return (result, record.full_like(result, total, result.dtype)[()]) if returned else result


def _spread(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for the axes `axis` of `a`, in a shape that broadcasts to it."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    return record.moveaxis(with_leading_axes(weights, a.ndim), range(-len(axes), 0), axes)


def _unless_nan(result: Any, ascending: Any) -> Any:
    """`result`, with NaN for the sorted lines that hold one."""
    return np.where(np.isnan(ascending[..., -1]), ascending[..., -1], result)


@implements("numpy.median")
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    lines, shape = flattened_over(as_array(a), axis, keepdims)
    ascending, count = record.sort(lines, -1), lines.shape[-1]
    middle = ascending[..., (count - 1) // 2 : count // 2 + 1].mean(-1)
    return store_exact(
        out, (_unless_nan(middle, ascending) if count else middle).reshape(shape)[()]
    )


def _quantile(ascending: Any, fraction: float, dtype: Any) -> Any:
    position = fraction * (ascending.shape[-1] - 1)
    low, high = ascending[..., math.floor(position)], ascending[..., math.floor(position) + 1 :]
    high, weight = high[..., 0] if high.shape[-1] else low, position % 1
    # Starting from the nearer end keeps the result between the two.
    gap = (high - low).astype(dtype)
    line = low + gap * weight if weight < 0.5 else high - gap * (1 - weight)
    return _unless_nan(line, ascending)


def _enter_quantile(name: str, whole: int) -> None:
    @implements(f"numpy.{name}")
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        if method != "linear" or not current().is_known(q):
            raise unsupported(f"np.{name} with a method other than 'linear', or a computed q")
        a, q = as_array(a), current().concrete(q)
        # NumPy checks q, and gives the result's dtype, on one element.
        dtype = getattr(np, name)(np.ones(1, a.dtype), q).dtype
        lines, shape = flattened_over(a, axis, keepdims)
        ascending, fractions = record.sort(lines, -1), np.true_divide(q, whole)
        results = [_quantile(ascending, float(fraction), dtype) for fraction in fractions.flat]
        return store_exact(out, record.stack(results, 0).reshape((*np.shape(q), *shape))[()])


_enter_quantile("quantile", 1)
_enter_quantile("percentile", 100)


def _variables(m: Any, rowvar: bool, dtype: Any) -> Any:
    if m.ndim > 2:
        raise ValueError("the observations have more than 2 dimensions")
    return with_leading_axes(m if rowvar else m.T, 2).astype(dtype)


@implements("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    m, others = as_array(m), [] if y is None else [as_array(y)]
    others = [other[0] if other.shape[:-1] == (1,) else other for other in others]
    dtype = dtype or np.result_type(m, *others, np.float64)
    rows = concatenate([_variables(x, rowvar, dtype) for x in (m, *others)])
    ddof = int(not bias) if ddof is None else ddof
    if rows.shape[-1] <= ddof:
        leave_to_numpy("a covariance of too few values")
    return record.cov(rows, ddof, fweights, aweights).squeeze()


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(c.diagonal().real)
    c = c / deviations[:, None] / deviations
    if c.dtype.kind != "c":
        return c.clip(-1, 1)
    return record.ufunc("complex", [c.real.clip(-1, 1), c.imag.clip(-1, 1)], None)


@implements("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x, length = as_array(x), operator.index(minlength)
    if length < 0:
        raise ValueError("'minlength' must not be negative")
    if x.size > 0 and current().is_known(x):
        length = max(length, int(current().concrete(x).max()) + 1)
    elif x.size > 0 and length == 0:
        raise dynamic_shape("np.bincount without a minlength above every value")
    counts = record.bincount(x, weights, length)
    return counts if x.size else counts.astype(np.intp)


@implements("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise dynamic_shape(f"a histogram with bins={bins!r}")
    if np.ndim(bins) > 0:
        return as_array(bins)
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    a = as_array(a)
    a = a.astype(np.uint8) if a.dtype == bool else a
    low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    dtype = record.result_type((low, high, a, 1.0))
    low, high = (record.astype(end, record.result_type((low, high, 1.0))) for end in (low, high))
    record.check(low > high, "max must be larger than min in range parameter.")
    record.check(~(np.isfinite(low) & np.isfinite(high)), "the histogram's range is not finite")
    margin = (low == high).astype(low.dtype) / 2
    return linspace(low - margin, high + margin, bins + 1, dtype=dtype)


@implements("numpy.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    edges = histogram_bin_edges(a, bins, range)
    counts = record.histogram(a, edges, weights, np.ndim(bins) == 0)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
