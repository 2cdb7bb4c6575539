"""Elementwise functions that are not ufuncs, and questions about types."""

from typing import Any

import numpy as np

from partita._native import record
from partita._trace.functions.indexing import nonzero
from partita._trace.operands import as_array
from partita._trace.refusals import current
from partita._trace.table import implements
from partita._trace.ufuncs import store


@implements("numpy.where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return record("select", condition, *choices)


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
    result = result.astype(record("result_type", [x for x in (result, low, high) if x is not None]))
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
        return store(out, record("ufunc", "complex", parts, None))
    if a.dtype.kind in "iu" and decimals >= 0:
        return store(out, +a)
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


@implements("numpy.isscalar")
def isscalar(element: Any) -> bool:
    return getattr(element, "stands_for", np.ndarray) is not np.ndarray


@implements("numpy.iterable")
def iterable(y: Any) -> bool:
    return not isscalar(y) and getattr(y, "ndim", 1) > 0


@implements("numpy.iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return bool(as_array(x).dtype.kind == "c")


@implements("numpy.isrealobj")
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements("numpy.result_type")
def result_type(*arrays_and_dtypes: Any) -> Any:
    def example(value: Any) -> Any:
        kind = getattr(value, "stands_for", None)
        return value if kind is None else value.dtype if kind is np.ndarray else kind(0)

    return np.result_type(*map(example, arrays_and_dtypes))
