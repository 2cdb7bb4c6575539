"""The functions of `math`, as cloned functions see them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._array.array import TracedArray, to_python
from partita._array.number import is_host_number, on_host
from partita._native import record
from partita._tracing.session import holds_traced

# The ufunc for each function of `math`, beyond those that NumPy spells the same way.
_MATH_UFUNCS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "pow": "power",
    "lgamma": "gammaln",
}
_MATH_SAME = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh fabs hypot copysign "
    "fmod erf erfc isnan isinf isfinite degrees radians floor ceil trunc"
)
_MATH_UFUNCS.update((name, name) for name in _MATH_SAME.split())
_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "power", "gammaln")


def _is_pole(name: str | None, x: Any) -> Any:
    """Whether an infinite result at a finite `x` is exact, and so no overflow."""
    if name in ("power", "gammaln"):
        return x == 0 if name == "power" else x <= 0
    return np.bool(name in ("log", "log2", "log10", "log1p", "arctanh"))


def for_function(function: Callable[..., Any]) -> Callable[..., Any]:
    name = _MATH_UFUNCS.get(function.__name__)

    @functools.wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not holds_traced(args):
            return function(*args, **kwargs)
        if all(map(is_host_number, args)):
            return on_host(function, *args)
        scalars = [x for x in args if isinstance(x, TracedArray)]
        arity = 2 if name in ("arctan2", "power", "hypot", "copysign", "fmod") else 1
        traceable = len(args) == arity and all(x.ndim == 0 for x in scalars)
        if name is None or not traceable or all(record.is_constant(x) for x in scalars):
            return function(*args)
        is_rounding = function in (math.floor, math.ceil, math.trunc)
        if is_rounding and args[0].stands_for in (bool, int):
            return to_python(int, args[0])
        operands = [record.astype(x, float) for x in args]
        result: Any = record.ufunc(name, operands, None)
        if function is math.lgamma:  # SciPy's keeps the sign of an infinity.
            result = np.where(np.isinf(operands[0]), np.inf, result)[()]
        if is_rounding:
            return to_python(int, result, args[0])
        if result.dtype != bool:
            finite = functools.reduce(np.logical_and, map(np.isfinite, operands))
            has_nan = functools.reduce(np.logical_or, map(np.isnan, operands))
            escapes, at_pole = finite & np.isinf(result), _is_pole(name, operands[0])
            fails = (escapes & at_pole) | (~has_nan & np.isnan(result))
            record.check(fails, "math domain error")
            if name in _OVERFLOWING:
                record.check_overflow(escapes & ~at_pole, "math range error")
        return record.item(result, True)

    return stand_in
