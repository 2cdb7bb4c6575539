"""Arguments that name files. One trace serves them all, unless the function looks at the name."""

from __future__ import annotations

import operator
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from partita._files.datasets.address import CONTAINER_SUFFIXES, ZARR_SUFFIX

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

#: Methods that only make one name from another, and so can be repeated on each call.
_OF_TEXT = frozenset({"replace", "removeprefix"})
_OF_PATHS = frozenset({"joinpath", "with_name", "with_stem", "with_suffix"})
_SUFFIXES = (".npy", ZARR_SUFFIX, *CONTAINER_SUFFIXES)


def is_path(value: object) -> bool:
    kind = type(value)
    return str.endswith(value, _SUFFIXES) if kind is str else issubclass(kind, PurePath)  # type: ignore[arg-type]


def _looking(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return function(*(x._look() if type(x) is TracedPath else x for x in operands))

    return method


def _deriving(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedPath, other: Any) -> Any:
        return self._derive(function, *((other, self) if reflected else (self, other)))

    return method


class TracedPath:
    """Stands for a path in one slot of the tape."""

    __slots__ = ("_capture", "_name", "_slot")

    def __init__(self, capture: Capture, slot: int, name: str) -> None:
        self._capture, self._slot, self._name = capture, slot, name
        capture.origins[id(self)] = slot
        capture.tape.constant(self)  # Keeps its id from being reused.

    def _look(self) -> Any:
        """The path itself, on which the trace depends from now on."""
        tape = self._capture.tape
        tape.guard(self._slot, operator.eq, tape.values[self._slot], self._name)
        return tape.values[self._slot]

    def _derive(self, function: Callable[..., Any], *operands: Any) -> Any:
        tape = self._capture.tape
        slots = [x._slot if type(x) is TracedPath else tape.constant(x) for x in operands]
        if not all(isinstance(tape.values[slot], str | int | PurePath) for slot in slots):
            return _looking(function)(*operands)
        result = TracedPath(self._capture, tape.call(function, *slots), self._name)
        return result if is_path(tape.values[result._slot]) else result._look()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._capture.tape.values[self._slot])

    def __getattr__(self, name: str) -> Any:
        kind = self.__class__
        if not hasattr(kind, name):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if name == "parent":
            return self._derive(getattr, self, name)
        if name not in (_OF_TEXT if kind is str else _OF_PATHS):
            return getattr(self._look(), name)
        return lambda *args, **kwargs: self._derive(
            lambda *operands: getattr(kind, name)(*operands, **kwargs), self, *args
        )

    __add__, __radd__ = _deriving(operator.add), _deriving(operator.add, reflected=True)
    __truediv__ = _deriving(operator.truediv)
    __rtruediv__ = _deriving(operator.truediv, reflected=True)
    __fspath__ = __str__ = _looking(str)
    __repr__, __format__, __hash__ = _looking(repr), _looking(format), _looking(hash)
    __bool__, __len__, __iter__ = _looking(bool), _looking(len), _looking(iter)
    __getitem__, __contains__ = _looking(operator.getitem), _looking(operator.contains)
    __eq__, __mod__ = _looking(operator.eq), _looking(operator.mod)
    __lt__, __le__ = _looking(operator.lt), _looking(operator.le)
    __gt__, __ge__ = _looking(operator.gt), _looking(operator.ge)
