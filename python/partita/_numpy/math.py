"""Mathematical functions that are not ufuncs: rounding, differences and the like."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._array import installed
from partita._array.operands import along, as_array, with_leading_axes
from partita._array.table import implements
from partita._array.ufuncs import store
from partita._native import record
from partita._numpy.joining import concatenate
from partita._numpy.reductions import without_nan
from partita._numpy.sorting import searchsorted
from partita._tracing.refusals import current


@implements("numpy.clip", method=True)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    result = as_array(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if result.dtype.kind in "iu":
        limits = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    result = result.astype(record.result_type([x for x in (result, low, high) if x is not None]))
    if low is not None and high is not None and np.ndim(low) == np.ndim(high) == 0:
        # Ties go to the second operand, and between two scalars NumPy keeps the sign of a zero.
        return store(out, np.minimum(high, np.maximum(low, result))[()])
    if low is not None:
        result = np.maximum(result, low)
    if high is not None:
        result = np.minimum(result, high)
    return store(out, result[()])


@implements("numpy.round", "numpy.around", method=True)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = as_array(a)
    if a.dtype.kind == "c":
        parts = [round_(part, decimals) for part in (a.real, a.imag)]
        return store(out, record.ufunc("complex", parts, None))
    if a.dtype.kind in "iu" and decimals >= 0:
        return store(out, +a if installed.ROUND_COPIES_INTEGERS or out is not None else a)
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return store(out, np.rint(a))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return store(out, rounded.astype(a.dtype))


@implements("numpy.real")
def real(val: Any) -> Any:
    return current().lift(val).real


@implements("numpy.imag")
def imag(val: Any) -> Any:
    return current().lift(val).imag


@implements(method="conj")
@implements(method="conjugate")
def conjugate(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


def _even_slopes(f: Any, step: Any, edge_order: int) -> list[Any]:
    """The derivative along the last axis at the first point, the inner ones and the last."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / step, inner, (f[..., -1:] - f[..., -2:-1]) / step]
    first = -1.5 * f[..., :1] + 2.0 * f[..., 1:2] - 0.5 * f[..., 2:3]
    last = 1.5 * f[..., -1:] - 2.0 * f[..., -2:-1] + 0.5 * f[..., -3:-2]
    return [first / step, inner, last / step]


def _uneven_slopes(f: Any, x: Any, edge_order: int) -> list[Any]:
    """As `_even_slopes`, from the parabola through each three neighbouring points."""
    steps = np.diff(x if x.dtype.kind == "f" else x.astype(float))
    near, far = steps[:-1], steps[1:]

    def slope(at: Any, triples: slice) -> Any:
        """The slopes at a distance `at` from the middle points."""
        a, b = near[triples], far[triples]
        weights = (
            (2 * at - b) / (a * (a + b)),
            (b - a - 2 * at) / (a * b),
            (2 * at + a) / (b * (a + b)),
        )
        points = f[..., :-2], f[..., 1:-1], f[..., 2:]
        return sum(w * p[..., triples] for w, p in zip(weights, points, strict=True))

    inner = slope(0, slice(None))
    if edge_order == 1:
        chords = np.diff(f) / steps
        return [chords[..., :1], inner, chords[..., -1:]]
    return [slope(-near[:1], slice(1)), inner, slope(far[-1:], slice(-1, None))]


@implements("numpy.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    f = f if f.dtype.kind in "fcb" else f.astype(float)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    results = []
    for moved, spacing in zip(axes, spacings, strict=True):
        lines = record.moveaxis(f, moved, -1)
        if lines.shape[-1] <= edge_order:
            raise ValueError(f"a gradient needs at least {edge_order + 1} elements along its axis")
        if np.ndim(spacing) == 0:
            slopes = _even_slopes(lines, spacing, edge_order)
        elif np.shape(spacing) == lines.shape[-1:]:
            slopes = _uneven_slopes(lines, as_array(spacing), edge_order)
        else:
            raise ValueError("distances must be scalars, or match the length of their dimension")
        parts = [record.moveaxis(slope.astype(f.dtype), -1, moved) for slope in slopes]
        results.append(concatenate(parts, moved))
    return results[0] if len(results) == 1 else tuple(results)


@implements("numpy.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    if x is not None and (x := as_array(x)).ndim == 1:
        dx = record.moveaxis(with_leading_axes(np.diff(x), y.ndim), -1, axis)
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return (dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) / 2.0).sum(axis)


@implements("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    return functools.reduce(
        lambda y, coefficient: y * x + coefficient, as_array(p), np.zeros_like(x)
    )


@implements("numpy.angle")
def angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return np.degrees(radians) if deg else radians


@implements("numpy.sinc")
def sinc(x: Any) -> Any:
    phase = np.pi * as_array(x)
    return np.where(phase == 0, 1.0, np.sin(phase) / phase)[()]


@implements("numpy.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a = as_array(a)
    if prepend is not None or append is not None:
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        slab = list(along(a, axis, slice(0)).shape)
        slab[axis] = 1
        a = concatenate([p if p.ndim else record.broadcast_to(p, slab) for p in parts], axis)
    return record.diff(a, n, axis)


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


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = result = as_array(x)
    if x.dtype.kind == "c":
        parts = [nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        result = record.ufunc("complex", parts, None)
    elif x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        result = np.where(x == np.inf, most if posinf is None else posinf, without_nan(x, nan))
        result = np.where(x == -np.inf, -most if neginf is None else neginf, result)
    target = x.copy("K") if copy else x
    if result is not x:
        target[...] = result
    return target if target.ndim else target[()]
