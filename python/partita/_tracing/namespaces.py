"""The globals of a cloned function."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from partita import errors
from partita._tracing import bytecode, proxies, python_builtins, stand_ins
from partita._tracing.refusals import refusal

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

MISSING: Any = object()


class Namespace(dict[str, Any]):
    """Resolves a module's globals, and then Python's builtins, when a clone first reads them.

    It serves as the builtins of the clones, whose own globals so hold only what they assign.
    """

    def __init__(self, capture: Capture, variables: dict[str, Any]) -> None:
        super().__init__(__import__=self._import)
        self._capture = capture
        self._builtins: set[str] = set()
        #: Globals whose stand-in depends on what the code does with them.
        self._by_use: dict[str, Any] = {}
        self.slot = capture.tape.constant(variables)
        kept = ("__name__", "__package__", "__spec__", "__loader__", "__file__")
        self.globals = {name: variables[name] for name in kept if name in variables}
        self.globals["__builtins__"] = self

    def __missing__(self, name: str) -> Any:
        return self.load(name, sys._getframe(1))

    def load(self, name: str, frame: FrameType, builtin: bool = True) -> Any:
        """The stand-in for a global that `frame` is reading, or `KeyError`."""
        for known in (self.globals, self):
            if name in known:
                return known[name]
        if name not in self._by_use and name not in self._builtins:
            tape = self._capture.tape
            slot = tape.call(dict.get, self.slot, tape.constant(name), tape.constant(MISSING))
            if tape.values[slot] is MISSING:
                tape.pin(slot, name)
                self._builtins.add(name)
            else:
                value = self._capture.value(slot, name)
                if not stand_ins.converts(value) and proxies.real_class(value) is value:
                    self[name] = value
                    return value
                self._by_use[name] = value
        if name in self._by_use:
            value = self._by_use[name]
            if stand_ins.converts(value):
                return stand_ins.for_callee(value, frame)
            return proxies.real_class(value) if bytecode.is_loading_pattern(frame) else value
        if not builtin:
            raise KeyError(name)
        if name in python_builtins.CALLED and bytecode.is_loading_callee(frame):
            return python_builtins.CALLED[name]
        if name == "globals":
            return lambda: Globals(self)
        return python_builtins.FUNCTIONS.get(name) or vars(builtins)[name]

    def assigned(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.globals.items():
            if not name.startswith("__") and value is not self.get(name, MISSING):
                yield name, value

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        module = builtins.__import__(name, *args, **kwargs)
        return self._capture.value(self._capture.tape.constant(module), name)


class Globals(dict[str, Any]):
    """What `globals()` gives a clone. It is a `dict` because `eval` takes nothing else."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(__builtins__=namespace)
        self._namespace = namespace

    def __getitem__(self, name: str) -> Any:
        return self._namespace.load(name, sys._getframe(1), builtin=False)

    def __setitem__(self, name: str, value: Any) -> None:
        self._namespace.globals[name] = value

    def __contains__(self, name: Any) -> bool:
        return self.get(name, MISSING) is not MISSING

    def get(self, name: str, default: Any = None, /) -> Any:
        try:
            return self._namespace.load(name, sys._getframe(1), builtin=False)
        except KeyError:
            return default

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(
            errors.UnsupportedOperationError,
            "a trace cannot follow all of globals() at once; read or assign one name at a time",
        )

    __iter__ = __len__ = __delitem__ = __or__ = __ior__ = _refuse
    keys = values = items = copy = update = setdefault = pop = popitem = clear = _refuse
