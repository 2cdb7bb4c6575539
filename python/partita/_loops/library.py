"""The functions that a compiled loop may call: none of them can look at the user's variables."""

from __future__ import annotations

import builtins
import io
import sys
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from partita._loops.code import Function

_BUILTINS = (
    "abs all any bin bool chr complex divmod float format hex int isinstance len list max min ord "
    "pow print range repr round set slice sorted str sum tuple"
)
#: These change how errors are reported, or are recorded so that ranks share the work.
_UNSUITED = frozenset(["errstate", "seterr", "seterrcall", "load", "save", "set_bit_generator"])
#: These change an array's memory or flags, of which compiled code has a copy.
_UNSUITED_METHODS = frozenset(["resize", "setflags"])
_PURE_PACKAGES = (
    "numpy",
    "math",
    "cmath",
    "time",
    "statistics",
    "bisect",
    "_bisect",
    "heapq",
    "_heapq",
)
_PURE_MODULES = ("scipy.linalg", "scipy.special")
_DRAWS = "random rand randn randint integers uniform normal choice exponential standard_normal"

#: The attributes of arrays and numbers.
ATTRIBUTES = frozenset(
    ["shape", "size", "ndim", "dtype", "T", "real", "imag", "itemsize", "nbytes"]
)
_METHODS = frozenset(
    name
    for kind in (np.ndarray, list, dict, set, str, float, complex, io.TextIOWrapper)
    for name in dir(kind)
    if not name.startswith("_")
).union(_DRAWS.split())
_LISTED = {id(getattr(builtins, name)): name for name in _BUILTINS.split()}


def may_be_method(name: str, is_of_plain_value: bool) -> bool:
    """Whether to try a method. The class of its object is checked when it is called."""
    is_known = name in _METHODS or (is_of_plain_value and not name.startswith("_"))
    return is_known and name not in _UNSUITED_METHODS


def generator_of(function: Any) -> Any:
    """For a function such as `np.random.rand`, the generator whose method it is."""
    owner = getattr(function, "__self__", None) if callable(function) else None
    draws = sys.modules.get("numpy.random")
    return owner if draws is not None and type(owner) is draws.RandomState else None


def _of_numpy(function: Any, name: str) -> str:
    """The name by which the compiler may know it."""
    if function is getattr(np, name, None):
        return name
    return f"linalg.{name}" if function is getattr(np.linalg, name, None) else ""


def function_for(function: Any) -> Function | None:
    """How to call a library's function, if it may be called."""
    kind = type(function)
    if id(function) in _LISTED:
        return Function("builtin", _LISTED[id(function)], function)
    if kind is np.ufunc:
        is_numpys = function is getattr(np, function.__name__, None)
        is_compiled = not any("O" in types for types in function.types) or is_numpys
        name = "matmul" if function is np.matmul else f"ufunc.{function.__name__}" * is_numpys
        return Function("numpy", name, function) if is_compiled else None
    if kind is type and issubclass(function, BaseException):
        is_plain = all(
            type(vars(it).get(hook)).__name__ != "function"
            for it in function.__mro__
            for hook in ("__init__", "__new__")
        )
        return Function("other", "quiet", function) if is_plain else None
    if kind in (BuiltinFunctionType, MethodType) and not isinstance(function.__self__, ModuleType):
        is_draw = type(function.__self__) is getattr(sys.modules.get("random"), "Random", None)
        return Function("other", "quiet", function) if is_draw else None
    if not (
        kind.__module__ in ("builtins", "numpy") or kind.__name__ == "cython_function_or_method"
    ):
        return None
    module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    is_pure = module.partition(".")[0] in _PURE_PACKAGES or module.startswith(_PURE_MODULES)
    if not is_pure or name in _UNSUITED or kind is np.vectorize or not callable(function):
        return None
    if module.startswith("numpy"):
        return Function("numpy", _of_numpy(function, name), function)
    return Function("math", name, function) if module == "math" else Function("other", "", function)
