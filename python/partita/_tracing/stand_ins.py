"""Installed modules and their listed functions, as cloned functions see them.

NumPy does not dispatch `np.zeros` or `np.array`. These stand-ins catch such calls, and no other
code sees any change.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from partita import errors
from partita._array import table
from partita._array.array import TracedArray
from partita._array.casts import checked, note_cast
from partita._array.number import TracedNumber, on_host
from partita._array.selection import Selection
from partita._native import record
from partita._tracing import float_errors, name_uses, proxies, python_builtins, python_math, trust
from partita._tracing.containers import leaves, map_leaves
from partita._tracing.refusals import current, is_tracing, refusal, unsupported
from partita._tracing.session import holds_traced

#: Packages that import their parts on first use, to no other effect.
LAZY_PACKAGES = ("numpy", "scipy")
_SEQUENCES = (list, tuple, range)
_GRIDS = (np.mgrid, np.ogrid, np.r_, np.c_)
_SUBSCRIPTS = (np.s_, np.index_exp)
_OP = ("partita", "Op")
_ENDLESS = ("count", "cycle", "repeat", "product", "permutations", "combinations")


def for_library(value: Any, exact: bool) -> Any:
    """The stand-in for a listed function or object, often itself; `None` for any other."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return _Module(value)
    if any(value is grid for grid in _GRIDS):
        return _Grid(value)
    if any(value is it for it in _SUBSCRIPTS) or (kind.__module__, kind.__name__) == _OP:
        return value
    if not trust.is_pure(value, exact):
        return None
    home, name = trust.home(value), getattr(value, "__name__", "")
    if value is np.errstate:
        return float_errors.errstate
    if home == "builtins" and value is vars(sys.modules[home]).get(name):
        return python_builtins.FUNCTIONS.get(name, value)
    if exact and home == "itertools" and name.startswith(_ENDLESS):
        return lambda *args, **kwargs: _counted(value(*args, **kwargs))
    if (home, name) == ("partita", "put"):
        return _planned(value)
    if issubclass(kind, type) or type(getattr(value, "__self__", value)) is np.ufunc:
        return value
    if home == "math":
        return python_math.for_function(value)
    is_function = kind is MethodType or trust.is_function(value)
    return _function(value) if is_function and home.partition(".")[0] in LAZY_PACKAGES else value


def _counted(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        current().line()
        yield item


def _planned(function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        current().needs_plan()
        return function(*args, **kwargs)

    return stand_in


def converts(value: Any) -> bool:
    """Whether `value` is a ufunc or a library's class whose calls a trace must see."""
    if not issubclass(type(value), type):
        return type(value) is np.ufunc
    return value is np.ndarray or issubclass(value, np.number | np.bool)


def for_callee(kind: Any, frame: FrameType) -> Any:
    """A value that `converts`, replaced only where it is called, as it may also be compared."""
    if not name_uses.is_loading_callee(frame):
        return kind
    if type(kind) is np.ufunc:
        return functools.partial(_call_ufunc, kind)
    if kind is np.ndarray:
        return _function(kind)

    def convert(*args: Any) -> Any:
        if not holds_traced(args):
            return current().run_now(kind, args, {}) if is_tracing() else kind(*args)
        if isinstance(args[0], TracedNumber):
            return on_host(kind, *args)
        if len(args) > 1:
            raise unsupported(f"np.{kind.__name__} with several arguments")
        args = (checked(args[0], kind),)
        note_cast(args[0], kind)
        is_array = type(args[0]) is TracedArray and args[0].ndim > 0
        return args[0].astype(kind, copy=False) if is_array else record.astype(args[0], kind)[()]

    return convert


def _call_ufunc(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy does not look into sequences for operands that override a ufunc."""
    if is_tracing():
        inputs = [current().lift(x) if type(x) in _SEQUENCES else x for x in args[: ufunc.nin]]
        args = (*inputs, *args[ufunc.nin :])
    return ufunc(*args, **kwargs)


class _Module:
    __slots__ = ("__wrapped__",)
    __wrapped__: ModuleType

    def __init__(self, module: ModuleType) -> None:
        object.__setattr__(self, "__wrapped__", module)

    def __getattr__(self, name: str) -> Any:
        value = current().capture.library.attribute(self.__wrapped__, name)
        if converts(value):
            return for_callee(value, sys._getframe(1))
        if proxies.real_class(value) is not value and name_uses.is_loading_pattern(
            sys._getframe(1)
        ):
            return proxies.real_class(value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal(
            errors.UnsupportedOperationError,
            f"this sets an attribute of {self.__name__}; do so outside the function",
        )

    @property
    def __name__(self) -> str:
        return self.__wrapped__.__name__


class _Grid:
    """Stands for an object that makes arrays from a subscript, such as `np.mgrid`."""

    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def __getitem__(self, key: Any) -> Any:
        entry = table.lookup(self._grid)
        implementation = entry.implementation if entry and holds_traced(key) else None
        return table.call(implementation, self._grid.__getitem__, (key,), {})


def _function(function: Callable[..., Any]) -> Callable[..., Any]:
    entry = table.lookup(function)

    @functools.wraps(function, updated=())
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return function(*args, **kwargs)
        if function in (np.shares_memory, np.may_share_memory):
            raise unsupported(f"numpy.{function.__name__}")
        for argument in args:
            if isinstance(argument, Selection):
                return argument.__array_function__(function, (Selection,), args, kwargs)
        if entry is not None and (entry.creates or holds_traced((args, kwargs))):
            return table.call(entry.implementation, function, args, kwargs)
        if any(callable(leaf) and not isinstance(leaf, type) for leaf in leaves((args, kwargs))):
            # A callback may return traced values, which no library routine can compute with.
            args, kwargs = map_leaves(_concrete_results, (args, kwargs))
        return table.call(None, function, args, kwargs)

    return stand_in


def _concrete_results(leaf: Any) -> Any:
    if type(leaf) not in (FunctionType, MethodType):
        return leaf

    def callback(*args: Any, **kwargs: Any) -> Any:
        result = leaf(*args, **kwargs)
        return current().concrete(result) if current().is_known(result) else result

    return callback
