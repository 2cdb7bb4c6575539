"""Guards for objects that a trace gets unchanged, because it cannot see what is read from them."""

import array
import contextlib
import io
import operator
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from partita._tracing.bytecode import nested
from partita._tracing.origins import UserCode
from partita._tracing.proxies import fields, is_plain_class
from partita._tracing.refusals import random_refusal
from partita._tracing.tape import PLAIN, Tape

_COLLECTIONS = (list, tuple, set)
_DECORATED = (property, classmethod)
_DEPTH = 6
_SETTINGS = (*_COLLECTIONS, Mapping, np.ndarray, np.generic, ModuleType, SimpleNamespace)
#: Packages whose attributes are guarded as they are read, or that nobody changes.
_CONSTANT = ("numpy", "scipy", "math", "cmath", "partita")
_TRACED = ("partita._array.", "partita._tracing.")


def _watched_fields(value: Any, is_users: Callable[[type], bool]) -> dict[str, Any]:
    """An object's attributes if they are worth watching, unlike a logger's or a lock's."""
    if isinstance(value, type | ModuleType):
        return {}
    # SciPy's splines and distributions keep their arrays in slots, or in objects of their own.
    if type(value).__module__.startswith("scipy.") and is_plain_class(type(value)):
        return fields(value)
    found = getattr(value, "__dict__", None)
    if not isinstance(found, dict):
        return {}
    holds_data = is_users(type(value)) or any(isinstance(x, np.ndarray) for x in found.values())
    return found if holds_data else {}


def _generator_state(value: Any) -> bytes | None:
    """The state of a generator of random numbers. The global one's is watched elsewhere."""
    module = sys.modules.get("numpy.random")
    if module is None or value is module.mtrand._rand:
        return None
    return pickle.dumps(value) if isinstance(value, module.Generator | module.RandomState) else None


def _snapshot(
    value: Any,
    is_users: Callable[[type], bool],
    generators: list[Any] | None = None,
    depth: int = _DEPTH,
) -> list[Any]:
    """The data in an object, as a list that changes when it does.

    Generators of random numbers are no part of it, but are added to `generators`.
    """
    if type(value) in PLAIN:
        return [repr(value)]
    if hasattr(type(value), "__array__") and type(value).__module__.startswith(_TRACED):
        # A traced array that the function left in the object has no data.
        return [id(value)]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [value.shape, _snapshot(list(value.flat), is_users, generators, depth)]
    if isinstance(value, np.ndarray | np.generic | array.array | bytearray | memoryview):
        return [np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes()]
    if depth == 0:
        return []
    parts: list[Any] = []
    if isinstance(value, Mapping):
        parts += [part for item in value.items() for part in item]
    elif isinstance(value, _COLLECTIONS):
        parts += value
    elif hasattr(type(value), "__array__"):
        parts.append(np.asarray(value))
    if watched := _watched_fields(value, is_users):
        parts.append(watched)
    if generators is not None and (state := _generator_state(value)) is not None:
        generators.append((value, state))
    return [_snapshot(part, is_users, generators, depth - 1) for part in parts]


def _never(value: object, expected: object) -> bool:
    return False


def _still_holds(variables: dict[str, Any], read: dict[str, Any]) -> bool:
    return all(map(operator.is_, map(variables.get, read), read.values()))


class Watcher:
    """Guards the objects of one trace that it gets unchanged."""

    def __init__(self, tape: Tape, user: UserCode) -> None:
        self._tape, self._user = tape, user
        self._seen: set[int] = set()
        self._snapshots: list[tuple[int, list[Any], str]] = []
        self._generators: list[tuple[Any, bytes]] = []
        self._modules: set[ModuleType] = set()
        self._attributes: dict[ModuleType, dict[str, Any]] = {}

    def guard(self, slot: int, name: str) -> None:
        """Makes the trace depend on which object is in `slot`, and on the data that it holds."""
        tape, is_users = self._tape, self._user.owns_class
        value = tape.values[slot]
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            # Each call takes other items from it.
            tape.guard(slot, _never, None, name)
            return
        if isinstance(value, MethodType | BuiltinMethodType):
            # Each access binds a method anew, so only equality can tell that it is the same.
            tape.guard(slot, operator.eq, value, name)
            slot = tape.attribute(slot, "__self__")
        else:
            tape.pin(slot, name)
        value = tape.values[slot]
        if type(value) in PLAIN or isinstance(value, np.generic):
            return
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _CONSTANT:
            self._modules.add(value)
        before = _snapshot(value, is_users, self._generators)
        if before or isinstance(value, (Mapping, *_COLLECTIONS)):
            tape.guard(slot, lambda now, before: _snapshot(now, is_users) == before, before, name)
            self._snapshots.append((slot, before, name))
        self.guard_code(value)
        if type(value) is MappingProxyType:  # The functions of a `functools.singledispatch`.
            for item in value.values():
                self.guard_code(item)

    def guard_changed(self) -> None:
        """No call can repeat a change to such an object, even if it is as before again."""
        if any(_generator_state(generator) != state for generator, state in self._generators):
            raise random_refusal()
        for slot, before, name in self._snapshots:
            if _snapshot(self._tape.values[slot], self._user.owns_class) != before:
                self._tape.guard(slot, _never, None, name)

    def guard_attribute(self, module: ModuleType, name: str) -> None:
        """One guard serves all that is read from a module, since every call must test it."""
        if module not in self._attributes:
            read = self._attributes[module] = {}
            slot = self._tape.constant(vars(module))
            self._tape.guard(slot, _still_holds, read, f"an attribute of {module.__name__}")
        self._attributes[module].setdefault(name, vars(module).get(name))

    def guard_settings(self, codes: Iterable[CodeType]) -> None:
        """Guards the data that `codes` may read from installed modules, such as `os.environ`."""
        names = {name for code in codes for name in code.co_names}
        done: set[ModuleType] = set()
        while self._modules - done:
            module = min(self._modules - done, key=lambda module: module.__name__)
            done.add(module)
            for name in sorted(names & vars(module).keys()):
                value = vars(module)[name]
                is_data = type(value) in PLAIN or isinstance(value, _SETTINGS)
                if is_data and value is not sys.modules:
                    slot = self._tape.attribute(self._tape.constant(module), name)
                    self.guard(slot, f"{module.__name__}.{name}")

    def guard_code(self, value: Any) -> None:
        """Guards the globals and closures of the user's code that `value` may run uncloned."""
        if type(value).__module__.partition(".")[0] == "partita":
            return  # An op runs on every call, so it sees each change for itself.
        for function in self._functions(value):
            if id(function) in self._seen or not self._user.wrote(function.__code__):
                continue
            self._seen.add(id(function))
            variables = self._tape.constant(function.__globals__)
            names = {name for code in nested(function.__code__) for name in code.co_names}
            for name in sorted(names & function.__globals__.keys()):
                self.guard(self._tape.item(variables, name), name)
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                with contextlib.suppress(ValueError):  # The variable has no value yet.
                    self.guard(
                        self._tape.attribute(self._tape.constant(cell), "cell_contents"), name
                    )

    def _functions(self, value: Any) -> list[FunctionType]:
        kind = value if isinstance(value, type) else type(value)
        classes = [base for base in kind.__mro__ if self._user.owns_class(base)]
        members = [value, *(member for base in classes for member in vars(base).values())]
        attributes = ("__func__", "__wrapped__", "fget", "pyfunc")
        inner = [
            getattr(m, name, None)
            for m in members
            if callable(m) or type(m) in _DECORATED
            for name in attributes
        ]
        return [member for member in (*members, *inner) if type(member) is FunctionType]
