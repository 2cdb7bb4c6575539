"""Views, reshapes and concatenation."""

from typing import Any

import numpy as np

from partita._native import record
from partita._trace.operands import as_array
from partita._trace.refusals import unsupported
from partita._trace.table import implements
from partita._trace.ufuncs import store_exact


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
    result = record("reshape", record("copy", a, order or "C") if copy else a, shape, order or "C")
    if copy is False and a.size and record("allocation", result) != record("allocation", a):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result


@implements(method="reshape")
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements("numpy.ravel", method=True)
def ravel(a: Any, order: str = "C") -> Any:
    return record("ravel", a, order)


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
    return record("transpose", a, axes)


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements("numpy.matrix_transpose", "numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@implements("numpy.swapaxes", method=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return record("swapaxes", a, axis1, axis2)


@implements("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return record("moveaxis", a, source, destination)


@implements("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    return record("expand_dims", a, axis)


@implements("numpy.squeeze", method=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    return record("squeeze", a, axis)


@implements("numpy.broadcast_to", creates=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return record("broadcast_to", array, shape)


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    return record("flip", m, axis)


@implements("numpy.diagonal", method=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return record("diagonal", a, offset, axis1, axis2)


@implements("numpy.diag")
def diag(v: Any, k: int = 0) -> Any:
    return record("diag", v, k)


@implements("numpy.concatenate", "numpy.concat")
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        parts = [part.ravel() for part in parts]
    if dtype is not None:
        parts = [part.astype(dtype, casting=casting) for part in parts]
    return store_exact(out, record("concatenate", parts, 0 if axis is None else axis), casting)
