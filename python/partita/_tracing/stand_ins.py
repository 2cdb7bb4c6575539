"""NumPy, SciPy, `math` and `random`, as cloned functions see them.

NumPy does not dispatch `np.zeros` or `np.array`. These stand-ins catch such calls, and no other
code sees any change.
"""

import functools
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np

from partita import errors
from partita._array import table
from partita._array.array import TracedArray
from partita._array.number import TracedNumber, on_host
from partita._array.selection import Selection
from partita._native import record
from partita._tracing import bytecode, python_math
from partita._tracing.containers import leaves, map_leaves
from partita._tracing.refusals import (
    current,
    is_tracing,
    random_refusal,
    reading_refusal,
    refusal,
    unsupported,
)
from partita._tracing.session import holds_traced
from partita._tracing.tape import PLAIN

# Modules and their functions keep one stand-in each, so that `f is np.mean` holds where it should.
_kept: dict[int, tuple[Any, Any]] = {}

_LIBRARIES = ("numpy", "scipy", "math", "random")
_SEQUENCES = (list, tuple, range)
_FILE_READERS = (np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.fromregex)
_GRIDS = (np.mgrid, np.ogrid, np.r_, np.c_)


def _home(value: object) -> str:
    """The dotted name of a module, or of the one that defines a function or an object's class."""
    if isinstance(value, ModuleType):
        return value.__name__
    owner = getattr(value, "__self__", None) if callable(value) else None
    source = value if owner is None or isinstance(owner, ModuleType) else type(owner)
    home = getattr(source if callable(source) else type(source), "__module__", None)
    return home if isinstance(home, str) else ""


def _is_random(value: object) -> bool:
    return _home(value).startswith("numpy.random") or _home(value) == "random"


def for_library(value: Any) -> Any:
    """The stand-in for a module, function or object that is not the user's; often itself."""
    if id(value) in _kept:
        return _kept[id(value)][1]
    stand_in = _new_stand_in(value)
    if stand_in is value:
        return value
    home = sys.modules.get(_home(value))
    if home is value or getattr(home, getattr(value, "__name__", ""), None) is value:
        _kept[id(value)] = value, stand_in
    return stand_in


def _new_stand_in(value: Any) -> Any:
    if type(value).__module__.partition(".")[0] == "partita":
        return value  # An op takes on the module of the function that it wraps.
    home = _home(value)
    if home.partition(".")[0] not in _LIBRARIES or isinstance(
        getattr(value, "__self__", value), np.ufunc
    ):
        return value
    if isinstance(value, ModuleType):
        return _Module(value)
    if value is np.errstate:
        return _errstate
    if isinstance(value, type):
        return value
    if _is_random(value):
        return _Random()
    if any(value is grid for grid in _GRIDS):
        return _Grid(value)
    if not callable(value) or not hasattr(value, "__name__"):
        return value
    return python_math.for_function(value) if home == "math" else _function(value)


def _errstate(**modes: Any) -> np.errstate:
    warn_if_trapping(modes)
    return np.errstate(**modes)


def warn_if_trapping(modes: Mapping[str, Any]) -> None:
    """Says that a plan ignores `np.errstate` and `np.seterr`, if these ask for exceptions."""
    if "raise" in modes.values() and is_tracing():
        file, _, line = current().location().rpartition(":")
        warnings.warn_explicit(
            "a jitted function never raises FloatingPointError; test its results with np.isfinite",
            RuntimeWarning,
            file,
            int(line) if line.isdigit() else 0,
        )


def converts(value: Any) -> bool:
    """Whether `value` is a ufunc or a library's class whose calls a trace must see."""
    if not issubclass(type(value), type):
        return type(value) is np.ufunc
    return value is np.ndarray or issubclass(value, np.number | np.bool) or _is_random(value)


def for_callee(kind: Any, frame: FrameType) -> Any:
    """A value that `converts`, replaced only where it is called, as it may also be compared."""
    if not bytecode.is_loading_callee(frame):
        return kind
    if type(kind) is np.ufunc:
        return functools.partial(_call_ufunc, kind)
    if _is_random(kind):
        return _Random()
    if kind is np.ndarray:
        return _function(kind)

    def convert(*args: Any) -> Any:
        if not holds_traced(args):
            return current().run_now(kind, args, {}) if is_tracing() else kind(*args)
        if isinstance(args[0], TracedNumber):
            return on_host(kind, *args)
        if len(args) > 1:
            raise unsupported(f"np.{kind.__name__} with several arguments")
        is_array = type(args[0]) is TracedArray and args[0].ndim > 0
        return args[0].astype(kind, copy=False) if is_array else record.astype(args[0], kind)[()]

    return convert


def _call_ufunc(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy does not look into sequences for operands that override a ufunc."""
    if is_tracing():
        inputs = [current().lift(x) if type(x) in _SEQUENCES else x for x in args[: ufunc.nin]]
        args = (*inputs, *args[ufunc.nin :])
    return ufunc(*args, **kwargs)


def _is_foreign(value: Any) -> bool:
    """Whether a library's attribute is data that may change, or code that the user put there."""
    if type(value) in PLAIN or id(value) in _kept:
        return False
    return isinstance(value, np.ndarray) or _home(value).partition(".")[0] not in _LIBRARIES


class _Module:
    def __init__(self, module: ModuleType) -> None:
        vars(self)["__wrapped__"] = module

    def __getattr__(self, name: str) -> Any:
        module = self.__wrapped__
        try:
            value = getattr(module, name)
        finally:
            if is_tracing():
                current().capture.library_attribute(module, name)
        if converts(value):
            return for_callee(value, sys._getframe(1))
        if is_tracing() and _is_foreign(value):
            capture = current().capture
            return capture.value(capture.tape.constant(value), f"{module.__name__}.{name}")
        return for_library(value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal(
            errors.UnsupportedOperationError,
            f"this sets an attribute of {self.__name__}; do so outside the jitted function",
        )

    @property
    def __name__(self) -> str:
        return self.__wrapped__.__name__  # type: ignore[no-any-return]


class _Random:
    """Stands for a generator of random numbers, or for a function that draws from one."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise random_refusal()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __repr__(self) -> str:
        return "a random generator, from which a jitted function may not draw,"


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
    reads_file = function in _FILE_READERS or (
        _home(function).startswith("scipy.io.") and re.search("load|read", function.__name__)
    )

    @functools.wraps(function, updated=())
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return function(*args, **kwargs)
        if function in (np.shares_memory, np.may_share_memory):
            raise unsupported(f"numpy.{function.__name__}")
        if reads_file:
            raise reading_refusal()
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
    if not hasattr(leaf, "__code__"):
        return leaf

    def callback(*args: Any, **kwargs: Any) -> Any:
        result = leaf(*args, **kwargs)
        return current().concrete(result) if current().is_known(result) else result

    return callback
