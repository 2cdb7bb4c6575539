"""Reductions that skip NaN, and tests for special or nearly equal values."""

from typing import Any

import numpy as np

from partita._native import record
from partita._trace.functions import reductions
from partita._trace.operands import as_array
from partita._trace.table import implements


def _without_nan(a: Any, neutral: Any) -> Any:
    a = as_array(a)
    return np.where(np.isnan(a), neutral, a) if a.dtype.kind in "fc" else a


def _enter_with_neutral(name: str, neutral: int) -> None:
    @implements(f"numpy.nan{name}")
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(_without_nan(a, neutral), name)(*args, **kwargs)


def _enter_moment(name: str) -> None:
    @implements(f"numpy.nan{name}")
    def skipping(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        a = as_array(a)
        if a.dtype.kind in "fc":
            where = ~np.isnan(a) & where
        return getattr(reductions, name)(a, *args, where=where, **kwargs)


def _enter_extreme(name: str, ufunc: np.ufunc, worst: float) -> None:
    implements(f"numpy.nan{name}")(reductions.extreme_by(ufunc))

    @implements(f"numpy.nanarg{name}")
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        record("check", np.isnan(as_array(a)).all(axis), "All-NaN slice encountered")
        return getattr(_without_nan(a, worst), f"arg{name}")(axis, out, keepdims=keepdims)


for _name, _neutral in {"sum": 0, "cumsum": 0, "prod": 1, "cumprod": 1}.items():
    _enter_with_neutral(_name, _neutral)
for _name in ("mean", "var", "std"):
    _enter_moment(_name)
_enter_extreme("min", np.fmin, np.inf)
_enter_extreme("max", np.fmax, -np.inf)


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = result = as_array(x)
    if x.dtype.kind == "c":
        parts = [nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        result = record("ufunc", "complex", parts, None)
    elif x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        result = np.where(x == np.inf, most if posinf is None else posinf, _without_nan(x, nan))
        result = np.where(x == -np.inf, -most if neginf is None else neginf, result)
    target = x.copy("K") if copy else x
    if result is not x:
        target[...] = result
    return target if target.ndim else target[()]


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
    a, b = (record("astype", x, record("result_type", (a, b, 1.0))) for x in (a, b))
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
