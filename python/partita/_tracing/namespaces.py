"""The globals of a cloned function."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from partita import errors
from partita._tracing import name_uses, proxies, python_builtins, stand_ins, trust
from partita._tracing.refusals import impure_refusal, refusal

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

MISSING: Any = object()
_KEPT = ("__name__", "__package__", "__file__")


class Namespace(dict[str, Any]):
    """Resolves a module's globals, and then Python's builtins, when a clone first reads them.

    It serves as the builtins of the clones, whose own globals so hold only what they assign.
    """

    def __init__(self, capture: Capture, variables: dict[str, Any]) -> None:
        super().__init__(__import__=self._import)
        self._capture = capture
        self._builtins: set[str] = set()
        self._of_python: dict[str, Any] = {}
        #: Globals whose stand-in depends on what the code does with them.
        self._by_use: dict[str, Any] = {}
        self.slot = capture.tape.constant(variables)
        self.globals = {name: variables[name] for name in _KEPT if name in variables}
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
            return proxies.real_class(value) if name_uses.is_loading_pattern(frame) else value
        if not builtin:
            raise KeyError(name)
        if name in python_builtins.CALLED and name_uses.is_loading_callee(frame):
            return python_builtins.CALLED[name]
        if name == "globals":
            return lambda: Globals(self)
        if name not in self._of_python:
            self._of_python[name] = self._builtin(name)
        return self._of_python[name]

    def loaded(self) -> dict[str, Any]:
        """The globals that have been read, and whose stand-ins are the same for every use."""
        return {name: value for name, value in self.items() if name != "__import__"}

    def preload(self, name: str) -> None:
        """Reads a global now, if it exists."""
        with contextlib.suppress(KeyError):
            self.load(name, sys._getframe(), builtin=False)

    def _builtin(self, name: str) -> Any:
        value = vars(builtins).get(name)
        if trust.home(value) == "builtins" and trust.is_pure(value, exact=True):
            return python_builtins.FUNCTIONS.get(name, value)
        tape = self._capture.tape
        return self._capture.value(tape.item(tape.constant(vars(builtins)), name), name)

    def assigned(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.globals.items():
            if name not in (
                *_KEPT,
                "__builtins__",
                "__warningregistry__",
            ) and value is not self.get(name, MISSING):
                yield name, value

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, parts: Any = (), level: int = 0
    ) -> Any:
        full = importlib.util.resolve_name("." * level + name, self.globals.get("__package__"))
        known = vars(sys.modules[full]) if sys.modules.get(full) else None
        is_new = known is None or ("__path__" in known and not known.keys() >= {*(parts or ())})
        if is_new and full.partition(".")[0] not in stand_ins.LAZY_PACKAGES:
            raise impure_refusal(f"importing `{full}` for the first time")
        builtins.__import__(full, fromlist=parts or ())
        tape, bound = self._capture.tape, full if parts else full.partition(".")[0]
        return self._capture.value(tape.item(tape.constant(sys.modules), bound), bound)


class Globals(dict[str, Any]):
    """What `globals()` gives a clone."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__()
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
