"""Tests for special or nearly equal values, and questions about types."""

from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record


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


def _enter_infinity(name: str, infinity: float) -> None:
    @implements(f"numpy.{name}")
    def is_infinity(x: Any) -> Any:
        if (x := as_array(x)).dtype.kind == "c":
            raise TypeError(f"{name} is not supported for complex values")
        return x == infinity


_enter_infinity("isposinf", np.inf)
_enter_infinity("isneginf", -np.inf)


@implements("numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (record.astype(x, record.result_type((a, b, 1.0))) for x in (a, b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _all_true(truths: Any) -> Any:
    """A Python bool, which stays traced unless it is constant."""
    return as_array(truths).all().item()


@implements("numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _all_true(isclose(a, b, rtol, atol, equal_nan))


@implements("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    return _all_true((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)
