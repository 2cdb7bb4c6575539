"""Shifts, repeats, padding, triangles and grids."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._native import record
from partita._trace.functions.creation import ones
from partita._trace.functions.joins import broadcast_arrays
from partita._trace.functions.shapes import concatenate
from partita._trace.operands import along, as_array
from partita._trace.refusals import current, unsupported
from partita._trace.table import implements
from partita._trace.ufuncs import store_exact

_COPYING_PADS = ("edge", "wrap", "reflect", "symmetric")


def _enter_flip(name: str, axis: int) -> None:
    @implements(f"numpy.{name}")
    def flip(m: Any) -> Any:
        return record("flip", m, axis)


_enter_flip("flipud", 0)
_enter_flip("fliplr", 1)


@implements("numpy.rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, as_array(m).ndim)
    flipped = record("flip", m, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.swapaxes(first, second) if k % 2 else flipped


@implements("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    if not current().is_known(shift):
        raise unsupported("np.roll by a shift that the data decides")
    moves = np.broadcast(current().concrete(shift), axis)
    if moves.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    for places, moved in moves:
        a = record("roll", a, int(places), moved)
    return a if moves.size else a.copy("K")


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Any:
    return record("tile", A, reps)


def _pairs(values: Any, ndim: int) -> list[list[Any]]:
    """One value, one pair or a pair for each axis, as a pair for each axis."""
    table = np.broadcast_to(values, (ndim, 2))
    return [[table[axis, 0], table[axis, 1]] for axis in range(ndim)]


@implements("numpy.pad")
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str = "even",
) -> Any:
    a = as_array(array).copy("A")
    if isinstance(pad_width, dict):
        by_axis = dict(
            zip(normalize_axis_tuple([*pad_width], a.ndim), pad_width.values(), strict=True)
        )
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(a.ndim)]
    if (widths := np.asarray(pad_width)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if mode in ("constant", "empty"):
        fills: list[Any] = _pairs(
            as_array(0 if constant_values is None else constant_values), a.ndim
        )
    elif mode not in _COPYING_PADS or reflect_type != "even":
        raise unsupported(f"np.pad with mode={mode!r} and reflect_type={reflect_type!r}")
    elif constant_values is not None:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': constant_values")
    else:
        fills = [mode] * a.ndim
    for axis, pair in enumerate(_pairs(widths, a.ndim)):
        a = record("pad", a, axis, pair, fills[axis])
    return a


@implements("numpy.tril")
def tril(m: Any, k: int = 0) -> Any:
    return record("tril", m, k)


@implements("numpy.triu")
def triu(m: Any, k: int = 0) -> Any:
    return record("triu", m, k)


@implements("numpy.tri", creates=True)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Any:
    return tril(ones((N, N if M is None else M), dtype), k)


@implements("numpy.trace", method=True)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return store_exact(out, record("trace", a, offset, (axis1, axis2), dtype))


@implements("numpy.diagflat")
def diagflat(v: Any, k: int = 0) -> Any:
    return record("diag", as_array(v).ravel(), k)


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and a.shape[0] > a.shape[1]:
        raise unsupported("np.fill_diagonal with wrap=True")
    while a.ndim > 1:
        a = record("diagonal_mut", a, 0, -2, -1)
    values = as_array(val).ravel()
    if values.size > 0:
        a[...] = val if as_array(val).ndim == 0 else resize(values, a.size)


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Any:
    flat, result = as_array(a).ravel(), record("full", as_array(a).dtype, new_shape, 0)
    if flat.size == 0:
        return result
    return tile(flat, -(-result.size // flat.size))[: result.size].reshape(result.shape)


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
    lines = [record("arange", length).astype(dtype) for length in dimensions]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    if sparse:
        return grids
    return record("stack", grids, 0) if grids else record("full", dtype, 0, 0)


@implements("numpy.fromfunction", creates=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)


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
        a = concatenate([p if p.ndim else record("broadcast_to", p, slab) for p in parts], axis)
    return record("diff", a, n, axis)


@implements("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs as many choices as conditions, and at least one")
    if any(as_array(condition).dtype != bool for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    last = record("astype", default, record("result_type", [*choicelist, default]))
    cases = reversed(list(zip(condlist, choicelist, strict=True)))
    return functools.reduce(lambda rest, case: record("select", *case, rest), cases, last).copy()
