"""Changing the shape of an array, and rearranging, repeating and deleting its elements."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from partita._array.operands import along, as_array, c_or_fortran
from partita._array.table import dynamic_shape, implements
from partita._native import record
from partita._numpy.joining import concatenate
from partita._tracing.refusals import current, unsupported

#: Up to this many runs of neighbouring positions are joined as slices, which fuse.
_MOST_SLICES = 8


@implements("numpy.shape")
def shape(a: Any) -> tuple[int, ...]:
    return tuple(as_array(a).shape)


@implements("numpy.ndim")
def ndim(a: Any) -> int:
    return len(shape(a))


@implements("numpy.size")
def size(a: Any, axis: int | None = None) -> int:
    return as_array(a).size if axis is None else shape(a)[axis]


@implements("numpy.reshape")
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    a = as_array(a)
    result = record.reshape(record.copy(a, order or "C") if copy else a, shape, order or "C")
    if copy is False and a.size and record.allocation(result) != record.allocation(a):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result


@implements(method="reshape")
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements("numpy.ravel", method=True)
def ravel(a: Any, order: str = "C") -> Any:
    return record.ravel(a, order)


@implements(method="flatten")
def flatten(a: Any, order: str = "C") -> Any:
    return ravel(a, order).copy()


@implements(method="view")
def view(a: Any, dtype: Any = None) -> Any:
    if dtype is not None and dtype is not np.ndarray and np.dtype(dtype) != a.dtype:
        raise unsupported("a view with another dtype")
    return a[...]


@implements("numpy.transpose", "numpy.permute_dims")
def transpose(a: Any, axes: Any = None) -> Any:
    return record.transpose(a, axes)


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements("numpy.matrix_transpose", "numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@implements("numpy.swapaxes", method=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return record.swapaxes(a, axis1, axis2)


@implements("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return record.moveaxis(a, source, destination)


@implements("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    return record.expand_dims(a, axis)


@implements("numpy.squeeze", method=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    squeezed = record.squeeze(a, axis)
    return a if type(a) is type(squeezed) and a.ndim == squeezed.ndim else squeezed


@implements("numpy.broadcast_to", creates=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return record.broadcast_to(array, shape)


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    return record.flip(m, axis)


@implements("numpy.diagonal", method=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return record.diagonal(a, offset, axis1, axis2)


@implements("numpy.diag")
def diag(v: Any, k: int = 0) -> Any:
    return record.diag(v, k)


def _enter_flip(name: str, axis: int) -> None:
    @implements(f"numpy.{name}")
    def flip(m: Any) -> Any:
        return record.flip(m, axis)


_enter_flip("flipud", 0)
_enter_flip("fliplr", 1)


@implements("numpy.rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, as_array(m).ndim)
    flipped = record.flip(m, [(), (second,), (first, second), (first,)][k % 4])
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
        a = record.roll(a, int(places), moved)
    return a if moves.size else a.copy("K")


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Any:
    return record.tile(A, reps)


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Any:
    flat, result = as_array(a).ravel(), record.full(as_array(a).dtype, new_shape, 0)
    if flat.size == 0:
        return result
    return tile(flat, -(-result.size // flat.size))[: result.size].reshape(result.shape)


def array_and_axis(a: Any, axis: int | None) -> tuple[Any, int]:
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
    (a, axis), counts = array_and_axis(a, axis), np.asarray(_fixed(repeats, "np.repeat"))
    if counts.size == 1 and counts.ndim <= 1 and counts.dtype.kind in "iu":
        return record.repeat(a, counts.item(), axis)
    return _at_fixed_positions(a, axis, np.repeat(np.arange(a.shape[axis]), counts)).copy()


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    (a, axis), obj = array_and_axis(arr, axis), _fixed(obj, "np.delete")
    kept = _at_fixed_positions(a, axis, np.delete(np.arange(a.shape[axis]), obj))
    if isinstance(obj, slice) or (np.size(obj) == 1 and np.asarray(obj).dtype.kind in "iu"):
        return kept.copy(c_or_fortran(a))
    # NumPy indexes by a mask here, which puts that axis outermost in memory.
    order = sorted(range(a.ndim), key=lambda other: (other != axis, -abs(a.strides[other])))
    return kept.transpose(order).copy().transpose(np.argsort(order).tolist())
