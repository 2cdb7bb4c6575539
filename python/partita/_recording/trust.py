"""The list of what is known about functions and attributes. Whatever is not on it is foreign."""

from __future__ import annotations

import builtins
import cmath
import functools
import io
import math
import operator
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from partita._array import table, ufuncs
from partita._native import Trust
from partita._random.samplers import SIZE_POSITIONS
from partita._recording.attributes import declared_in
from partita._recording.twins import twin_of
from partita._scipy.backends import has_other_backend
from partita._tracing.origins import UserCode, is_jitted
from partita._tracing.trust import home, is_function

_READING_BUILTINS = (
    "all any bin bool chr complex dict divmod float format frozenset hash hex int list max min ord "
    "range repr round set slice sorted str sum tuple"
)
_SHAPED = "empty full ndarray ones zeros arange"
_ELEMENTWISE = "clip where full_like"
_OUTER = "outer kron meshgrid"
_CONTAINER_METHODS: dict[type, dict[str, Trust]] = {
    list: {"append": Trust.FREE, "copy": Trust.FREE, "insert": Trust.KEYED, "pop": Trust.KEYED},
    dict: {
        **dict.fromkeys(["copy", "items", "keys", "values"], Trust.FREE),
        **dict.fromkeys(["get", "pop", "setdefault"], Trust.KEYED),
    },
}
_TEXT_AND_NUMBERS = frozenset({str, bytes, int, float, complex, range})
#: Where `print` goes without running code that could look at an array.
_STREAM_PACKAGES = ("ipykernel", "_pytest")
#: SciPy's functions of which the hooks ask at every call, by identity.
of_scipy: dict[int, tuple[Trust, Any, bool]] = {}


def _of(module: ModuleType, names: str, trust: Trust) -> dict[int, Trust]:
    return {id(getattr(module, name)): trust for name in names.split()}


_LISTED = {
    **{
        id(it): Trust.READS
        for module in (math, cmath)
        for it in vars(module).values()
        if callable(it)
    },
    **{id(it): Trust.READS for it in np.sctypeDict.values()},
    **_of(builtins, _READING_BUILTINS, Trust.READS),
    **_of(builtins, "len isinstance type", Trust.SHALLOW),
    **_of(builtins, "id super", Trust.FREE),
    **_of(builtins, "zip enumerate", Trust.PAIRS),
    **_of(builtins, "abs", Trust.OPERATION),
    **_of(np, _SHAPED, Trust.CREATES),
    **_of(np, "eye identity", Trust.SQUARE),
    **_of(np, _ELEMENTWISE, Trust.ELEMENTWISE),
    **_of(np, _OUTER, Trust.OUTER),
    **_of(np, "power float_power", Trust.POWER),
    id(np.ndarray.fill): Trust.ELEMENTWISE,
    id(np.ndarray.clip): Trust.ELEMENTWISE,
    id(operator.index): Trust.READS,
}


@functools.cache
def _ufunc_method(ufunc: np.ufunc, name: str) -> Any:
    """One object for each method, since a plan is found by its functions' identities."""
    return getattr(ufunc, name)


def _prints_plainly() -> bool:
    kind = type(sys.stdout)
    return kind in (io.TextIOWrapper, io.StringIO) or kind.__module__.startswith(_STREAM_PACKAGES)


def _of_method(function: Any, owner: Any) -> tuple[Trust, Any]:
    kind, name = type(owner), getattr(function, "__name__", "")
    if kind in _CONTAINER_METHODS:
        return _CONTAINER_METHODS[kind].get(name, Trust.FOREIGN), function
    if kind in _TEXT_AND_NUMBERS or (issubclass(kind, np.number) and kind.__module__ == "numpy"):
        return Trust.READS, function
    if kind is np.ufunc and ufuncs.is_supported(owner):
        return Trust.OUTER if name == "outer" else Trust.OPERATION, _ufunc_method(owner, name)
    draws = kind.__module__.startswith("numpy.random.") and kind.__name__ in (
        "Generator",
        "RandomState",
    )
    if draws and name in SIZE_POSITIONS:
        return Trust.DRAWS, function
    return Trust.WRITES if draws else Trust.FOREIGN, function


def _is_own(function: Any, user: UserCode) -> bool:
    return type(function) is FunctionType and user.wrote(function.__code__)


def _alone_if_scipys(trust: Trust, function: Any) -> tuple[Trust, Any, bool]:
    """SciPy wraps the functions of the table and others alike, so they are of one family.

    Whether one of the table's is recorded may also change from call to call.
    """
    if not (is_function(function) and (module := home(function)).startswith("scipy.")):
        return trust, function, True
    is_wrapped = type(function) is not FunctionType or function.__closure__ is not None
    is_public = getattr(sys.modules.get(module), function.__name__, None) is function
    if trust == Trust.FOREIGN and not (is_wrapped and is_public):
        return trust, function, True
    of_scipy[id(function)] = trust, function, False
    return trust, function, False


def has_backend(function: Any) -> bool:
    """Whether another library would do the work of one of `of_scipy`."""
    return type(function).__module__ == "uarray" and has_other_backend()


def trust_in(function: Any, user: UserCode) -> tuple[Trust, Any, bool]:
    """What is known of a function, and what to call for it.

    The last says whether that holds for its whole family, which for a bound method is that method
    of any instance, and for a callable object its class.
    """
    kind = type(function)
    if (listed := _LISTED.get(id(function))) is not None:
        return listed, function, True
    if function is print:
        return Trust.READS if _prints_plainly() else Trust.FOREIGN, function, False
    if kind is MethodDescriptorType and function.__objclass__ is np.ndarray:
        is_supported = function.__name__ in table.METHODS
        return Trust.OPERATION if is_supported else Trust.FOREIGN, function, True
    if kind is np.ufunc and ufuncs.is_supported(function):
        return Trust.ELEMENTWISE, function, True
    if (entry := table.lookup(function)) is not None:
        return _alone_if_scipys(Trust.OUTER if entry.is_pairwise else Trust.OPERATION, function)
    inner = function.__func__ if kind is MethodType else function
    if _is_own(inner, user) or _is_own(declared_in(kind, "__call__"), user):
        return Trust.OWN, function, True
    if is_jitted(inner):
        if not inner._is_recorded:
            return Trust.FOREIGN, function, False
        target = inner.__wrapped__
        target = target if inner is function else MethodType(target, function.__self__)
        return *trust_in(target, user)[:2], False
    if kind in (BuiltinFunctionType, MethodType) and not isinstance(function.__self__, ModuleType):
        owner = function.__self__
        return *_of_method(function, owner), kind is BuiltinFunctionType and type(
            owner
        ) is not np.ufunc
    if kind is functools.partial and (twin := twin_in(function.func, user)) is not None:
        return Trust.FREE, functools.partial(twin, *function.args, **function.keywords), False
    if kind is functools.partial:
        return Trust.FOREIGN, function, False
    return _alone_if_scipys(Trust.FOREIGN, function)


def twin_in(function: Any, user: UserCode) -> Callable[..., Any] | None:
    """The rewritten form of one of the user's functions or methods."""
    if type(function) is MethodType:
        twin = twin_in(function.__func__, user)
        return twin and MethodType(twin, function.__self__)
    return twin_of(function) if _is_own(function, user) else None


def getter_of(owner: object, name: str, user: UserCode) -> Callable[..., Any] | None:
    """The rewritten function of one of the user's properties."""
    declared = declared_in(type(owner), name)
    is_simple = type(declared) is property and not hasattr(type(owner), "__getattr__")
    return twin_in(declared.fget, user) if is_simple else None
