"""The functions of libraries that can neither look at the user's variables nor change them."""

from __future__ import annotations

import builtins
import sys
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from partita._loops.code import Function
from partita._recording.liveness import looks_at_variables

_BUILTINS = (
    "abs all any bin bool chr complex divmod float format hex int isinstance len list max min ord "
    "pow print range repr round set slice sorted str sum tuple"
)
#: These are recorded, so that ranks share the work, or call the user's code.
_FOREIGN = frozenset(["load", "save", "apply_along_axis", "apply_over_axes", "fromfunction"])
#: These change how errors are reported, count references, or need the frame that calls them.
_NEVER = frozenset(
    ["errstate", "seterr", "seterrcall", "set_bit_generator", "resize", "super", "globals"]
)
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
_LISTED = {id(getattr(builtins, name)): name for name in _BUILTINS.split()}


def may_be_called(name: str) -> bool:
    return not (name in _NEVER or name.startswith("__") or looks_at_variables(name))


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
    """How to call it, if it is one of those."""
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
    if not is_pure or name in _FOREIGN or kind is np.vectorize or not callable(function):
        return None
    if module.startswith("numpy"):
        return Function("numpy", _of_numpy(function, name), function)
    return Function("math", name, function) if module == "math" else Function("other", "", function)
