"""The linear filters of `scipy.ndimage`. As there, each pass computes in double precision."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from partita._array import windows
from partita._array.operands import along, as_array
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
    shifted,
)
from partita._tracing.refusals import leave_to_numpy_where, unsupported

#: SciPy takes weights that differ by no more than this as equal.
_EPSILON = float(np.finfo(float).eps)
#: Products of two whole numbers below this, and their sums, are exact.
_EXACT = 2.0**22


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(np.add, terms)


def _floats_only(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind != "f":
        # SciPy truncates, so that its rounding errors decide the result.
        raise unsupported("this filter with a result of integers")
    return dtype


def _stored(total: Any, dtype: np.dtype[Any], *factors: Any) -> Any:
    """`total` in `dtype`. For integers, `factors` (the input first) must leave nothing to round."""
    if dtype.kind != "f":
        if factors[0].dtype.kind == "f":
            _floats_only(dtype)
        arrays = [as_array(factor).astype(float) for factor in factors]
        is_inexact = [((abs(it) >= _EXACT) | (it != np.trunc(it))).any() for it in arrays]
        limits = np.iinfo(dtype)
        is_outside = ((total < float(limits.min)) | (total > float(limits.max))).any()
        leave_to_numpy_where(
            functools.reduce(operator.or_, is_inexact, is_outside),
            "SciPy's integer result of a filter where that is rounded or out of range",
        )
        total = total.astype(np.int64)
    return record.copy(total.astype(dtype), "C")


def _weights(value: Any, dtype: np.dtype[Any]) -> Any:
    weights = as_array(value)
    if weights.dtype.kind == "c":
        raise unsupported("a filter with complex weights")
    if weights.dtype.kind == "f":
        _floats_only(dtype)
    return weights.astype(float)


def _under_line(x: Any, length: int, axis: int, border: Border) -> list[Any]:
    axis = normalize_axis_index(axis, x.ndim)
    shape = [length if it == axis else 1 for it in range(x.ndim)]
    return shifted(border.extend(x.astype(float), length, axis), shape)


def _mirrored_pass(x: Any, weights: Any, axis: int, border: Border, dtype: np.dtype[Any]) -> Any:
    """Correlates with known weights, of which the two halves are equal or opposite."""
    if dtype.kind == "u":
        raise unsupported("a derivative with an unsigned result")
    under, middle = _under_line(x, len(weights), axis, border), len(weights) // 2
    pair = np.add if np.all(abs(weights - weights[::-1]) <= _EPSILON) else np.subtract
    pairs = (pair(under[k], under[-1 - k]) * float(weights[k]) for k in range(middle))
    return _stored(_total([under[middle] * float(weights[middle]), *pairs]), dtype, x, border.cval)


def _as_scipy_reads(weights: Any) -> Any:
    """SciPy reads only the first half of weights that look symmetric or antisymmetric."""
    if len(weights) % 2 == 0 or len(weights) == 1:
        return weights
    middle = len(weights) // 2
    first, second = weights[middle - 1 :: -1], weights[middle + 1 :]
    is_even, is_odd = (~(abs(second - it) > _EPSILON).any() for it in (first, -first))
    second = np.where(is_even, first, np.where(is_odd, -first, second))
    return record.concatenate([weights[: middle + 1], second], 0)


def _flipped_origin(origin: int, length: int) -> int:
    return -origin - (length % 2 == 0)


def _enter_with_weights(name: str, is_flipped: bool) -> None:
    @implements(f"scipy.ndimage.{name}1d")
    def one_axis(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        x = operand(input)
        weights = _weights(weights, dtype := result_type(x, output))
        if weights.ndim != 1 or weights.size == 0:
            raise RuntimeError("no filter weights given")
        if is_flipped:
            weights, origin = weights[::-1], _flipped_origin(origin, len(weights))
        weights, border = _as_scipy_reads(weights), Border(mode, number(cval), origin)
        under = _under_line(x, len(weights), axis, border)
        total = _total(it * weights[k] for k, it in enumerate(under))
        return _stored(total, dtype, x, weights, border.cval)

    @implements(f"scipy.ndimage.{name}")
    def several_axes(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        x = operand(input)
        weights, axes = _weights(weights, dtype := result_type(x, output)), filtered_axes(x, axes)
        origins, cval = per_axis(origin, len(axes)), number(cval)
        if is_flipped:
            weights = record.flip(weights, None)
            origins = list(map(_flipped_origin, origins, weights.shape))
        under = neighbours(x.astype(float), weights.shape, axes, mode, cval, origins)
        # SciPy skips the tiny weights, and with them any NaN that lies under one.
        is_used = abs(weights := weights.reshape(-1)) > _EPSILON
        weights = np.where(is_used, weights, 0.0)
        if x.dtype.kind == "f" or not np.isfinite(cval):
            under = [np.where(is_used[k], it, 0.0) for k, it in enumerate(under)]
        total = _total(it * weights[k] for k, it in enumerate(under))
        return _stored(total + 0.0, dtype, x, weights, cval)


def _enter_edges(name: str, smoothing: list[float]) -> None:
    @implements(f"scipy.ndimage.{name}")
    def edges(
        input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        x = operand(input)
        axis, dtype = normalize_axis_index(axis, x.ndim), result_type(x, output)
        borders = [Border(it, number(cval)) for it in per_axis(mode, x.ndim)]
        x = _mirrored_pass(x, np.array([-1.0, 0.0, 1.0]), axis, borders[axis], dtype)
        for other in (it for it in range(x.ndim) if it != axis):
            x = _mirrored_pass(x, np.array(smoothing), other, borders[other], dtype)
        return x


def _for_each_axis(x: Any, axes: Any, mode: Any, derivative: Callable[..., Any]) -> list[Any]:
    axes = filtered_axes(x, axes)
    return list(map(derivative, axes, per_axis(mode, len(axes))))


@implements("scipy.ndimage.laplace")
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    x, weights = operand(input), np.array([1.0, -2.0, 1.0])

    def curvature(axis: int, mode: Any) -> Any:
        return _mirrored_pass(x, weights, axis, Border(mode, number(cval)), result_type(x, output))

    return _total(_for_each_axis(x, axes, mode, curvature))


def _as_given(value: Any) -> Any:
    """SciPy computes with a number in single precision as it is."""
    is_single = getattr(value, "dtype", None) == np.float32
    return np.float32(number(value)) if is_single else number(value)


def _gaussian_weights(sigma: Any, order: int, radius: int) -> Any:
    """The bell's derivatives are the bell times Hermite polynomials, which have a recurrence."""
    at = np.arange(radius, -radius - 1, -1.0)
    bell = np.exp(-0.5 / (sigma * sigma) * at**2)
    earlier, current = np.zeros_like(at), bell / bell.sum()
    for step in range(order):
        earlier, current = current, -(at * current + step * earlier) / (sigma * sigma)
    return current


@implements("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    x, sigma = operand(input), _as_given(sigma)
    radius = int(_as_given(truncate) * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    if operator.index(order) < 0:
        raise ValueError("order must be non-negative")
    dtype, weights = (
        _floats_only(result_type(x, output)),
        _gaussian_weights(sigma, order, int(radius)),
    )
    return _mirrored_pass(x, weights, axis, Border(mode, number(cval)), dtype)


@implements("scipy.ndimage.gaussian_filter")
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    x = operand(input)
    dtype, axes = _floats_only(result_type(x, output)), filtered_axes(x, axes)
    options = (per_axis(it, len(axes)) for it in (sigma, order, mode, radius))
    for axis, width, degree, beyond, reach in zip(axes, *options, strict=True):
        if number(width) > 1e-15:
            x = gaussian_filter1d(
                x, width, axis, degree, dtype, beyond, cval, truncate, radius=reach
            )
    return record.copy(x.astype(dtype), "C")


def _enter_gaussian_derivatives(name: str, order: int, join: Callable[[list[Any]], Any]) -> None:
    @implements(f"scipy.ndimage.{name}")
    def derivatives(
        input: Any,
        sigma: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        *,
        truncate: Any = 4.0,
        radius: Any = None,
    ) -> Any:
        x = operand(input)

        def derivative(axis: int, mode: Any) -> Any:
            orders = [order * (it == axis) for it in range(x.ndim)]
            return gaussian_filter(x, sigma, orders, output, mode, cval, truncate, radius=radius)

        return join(_for_each_axis(x, None, mode, derivative))


@implements("scipy.ndimage.uniform_filter1d")
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = operand(input)
    axis, dtype = normalize_axis_index(axis, x.ndim), _floats_only(result_type(x, output))
    if operator.index(size) < 1:
        raise RuntimeError("incorrect filter size")
    extended = Border(mode, number(cval), origin).extend(x.astype(float), size, axis)
    means = windows.folded(extended, size, axis, "add") / size
    # SciPy keeps a running sum, which is NaN from where a NaN or an infinity has left the window.
    count = x.shape[axis]
    at = record.arange(count).astype(float).reshape(-1, *[1] * (x.ndim - axis - 1))
    is_finite = np.isfinite(along(extended, axis, slice(count)))
    first = np.where(is_finite, float(count), at).min(axis, keepdims=True)
    return _stored(np.where(at > first, np.nan, means), dtype)


@implements("scipy.ndimage.uniform_filter")
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    x = operand(input)
    dtype, axes = _floats_only(result_type(x, output)), filtered_axes(x, axes)
    options = (per_axis(it, len(axes)) for it in (size, mode, origin))
    for axis, length, beyond, centre in zip(axes, *options, strict=True):
        if length > 1:
            x = uniform_filter1d(x, int(length), axis, dtype, beyond, cval, centre)
    return record.copy(x.astype(dtype), "C")


_enter_with_weights("correlate", False)
_enter_with_weights("convolve", True)
_enter_edges("prewitt", [1.0, 1.0, 1.0])
_enter_edges("sobel", [1.0, 2.0, 1.0])
_enter_gaussian_derivatives("gaussian_laplace", 2, _total)
_enter_gaussian_derivatives(
    "gaussian_gradient_magnitude", 1, lambda slopes: np.sqrt(_total(it * it for it in slopes))
)
