"""All that a loop or a branch can reach and change, other than the elements of arrays."""

from __future__ import annotations

import functools
import operator
from collections import Counter, deque
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from partita._array.array import TracedArray
from partita._array.selection import Selection
from partita._control.kinds import is_array
from partita._control.variables import RESULT, Variables
from partita._tracing import proxies, trust
from partita._tracing.capture import Capture, cell_value
from partita._tracing.containers import entries, is_container
from partita._tracing.namespaces import MISSING, Namespace

#: The items of a longer container are only watched.
_MOST_PLACES = 256
_INTERNAL = ("__builtins__", "__warningregistry__")

#: A global or an attribute: the real dict of globals or the real object, and its name.
Read = tuple[Any, str]


class Place(NamedTuple):
    """Something that holds a value and can be given another: a variable, an item, an attribute."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


def _set_cell(cell: CellType, value: Any) -> None:
    if value is not MISSING:
        cell.cell_contents = value
    elif cell_value(cell) is not MISSING:
        del cell.cell_contents


def _layered(written: dict[str, Any], read: dict[str, Any], name: str) -> Place:
    """A name that the function's assignments hide."""

    def assign(value: Any) -> None:
        if value is read.get(name, MISSING):
            written.pop(name, None)
        else:
            written[name] = value

    return Place(lambda: written.get(name, read.get(name, MISSING)), assign)


def _slots(value: Any) -> list[Any]:
    members = (it for base in type(value).__mro__ for it in vars(base).values())
    names = (it.__name__ for it in members if type(it) is MemberDescriptorType)
    return [getattr(value, name, None) for name in names if not name.startswith("__")]


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def reads(capture: Capture) -> Iterator[Read]:
    """The globals and attributes that the trace has met so far."""
    for namespace in capture.namespaces():
        names = (*namespace.loaded(), *namespace.globals)
        yield from ((capture.tape.values[namespace.slot], it) for it in names)
    for state in capture.objects:
        yield from ((state.real, name) for name in (*state.read, *state.written))


def load(capture: Capture, wanted: list[Read]) -> None:
    """Makes the stand-ins for these now. Each may lead to the object of another."""
    while True:
        states = {id(state.real): state for state in capture.objects}
        later = []
        for owner, name in wanted:
            if type(owner) is dict:
                capture.namespace(owner).preload(name)
            elif id(owner) in states:
                states[id(owner)].preload(name)
            else:
                later.append((owner, name))
        if len(later) == len(wanted):
            return
        wanted = later


class Heap:
    def __init__(self, capture: Capture, variables: Variables, names: frozenset[str] | None):
        self._capture = capture
        #: By what a message calls them.
        self.places: dict[str, Place] = {}
        #: The arrays that are held where no other can be put, and what holds them.
        self.fixed: list[tuple[str, TracedArray]] = []
        #: What holds state that cannot be seen, such as an iterator.
        self.hidden: list[str] = []
        self._watched: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []
        self._seen: dict[int, Any] = {}
        self._counts: Counter[str] = Counter()
        self._pending: deque[tuple[str, Any, bool]] = deque()
        for name, cell in variables.cells.items():
            if names is None or name in names or "__" in name:
                self._cell(name, cell)
        for namespace in capture.namespaces():
            self._namespace(namespace)
        self._drain()
        for name, root in (*capture.roots(), *((RESULT, it) for it in variables.returned)):
            self._visit(name, root, is_fixed=True)
            self._drain()
        for name, cell in variables.hidden().items():
            self._cell(name, cell)
        # What is being returned may be a new list or dict, which nothing else can reach.
        self._pending.clear()

    def knows(self, value: Any) -> bool:
        """Whether the object was there before the loop or the branch."""
        return id(value) in self._seen

    def changed(self) -> str | None:
        """What has changed that is no place."""
        for name, look, before in self._watched:
            now = look()
            if len(now) != len(before) or not all(map(_is_unchanged, now, before)):
                return name
        return None

    def _drain(self) -> None:
        while self._pending:
            self._visit(*self._pending.popleft())

    def _place(self, name: str, place: Place) -> None:
        self._counts[name] += 1
        self.places[name + "\0" * (self._counts[name] - 1)] = place
        self._pending.append((name, place.get(), False))

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _cell(self, name: str, cell: CellType) -> None:
        if self._is_new(cell):
            get, assign = functools.partial(cell_value, cell), functools.partial(_set_cell, cell)
            self._place(name, Place(get, assign))

    def _watch(self, name: str, look: Callable[[], list[Any]]) -> None:
        self._watched.append((name, look, look()))

    def _fix(self, name: str, look: Callable[[], list[Any]]) -> None:
        self._watch(name, look)
        self._pending.extend((name, item, True) for item in look())

    def _layers(self, owner: str, written: dict[str, Any], read: dict[str, Any]) -> None:
        names = [it for it in {**read, **written} if it not in _INTERNAL]
        for name in names:
            self._place(f"{owner}.{name}" if owner else name, _layered(written, read, name))
        known = {*names, *_INTERNAL}
        self._watch(owner or "globals()", lambda: [it for it in written if it not in known])

    def _namespace(self, namespace: Namespace) -> None:
        self._layers("", namespace.globals, namespace.loaded())

    def _container(self, name: str, container: Any, spelling: str = "{}[{!r}]") -> None:
        if len(container) > _MOST_PLACES:
            self._fix(name, functools.partial(_contents, container))
            return
        self._watch(name, lambda: [key for key, _ in entries(container)])
        for key, _ in entries(container):
            get = functools.partial(operator.getitem, container, key)
            assign = functools.partial(operator.setitem, container, key)
            self._place(spelling.format(name, key), Place(get, assign))
            self._pending.append((name, key, True))

    def _visit(self, name: str, value: Any, is_fixed: bool) -> None:
        kind, capture = type(value), self._capture
        if kind is TracedArray:
            self.fixed += [(name, value)] if is_fixed and is_array(value) else []
        elif kind is CellType:
            self._cell(name, value)
        elif is_container(value) and issubclass(kind, tuple):
            self._pending.extend((name, item, is_fixed) for item in value)
        elif trust.is_immutable(value) or not self._is_new(value):
            pass
        elif is_container(value):
            self._container(name, value)
        elif (state := proxies.state_of(value)) is not None:
            self._layers(name, state.written, state.read)
        elif kind is FunctionType:
            self._function(name, value)
        elif kind is MethodType:
            self._fix(name, lambda: [value.__self__, value.__func__])
        elif kind in (BuiltinMethodType, MethodWrapperType):
            self._fix(name, lambda: [value.__self__])
        elif kind is functools.partial:
            self._fix(name, lambda: [value.func, *value.args, *value.keywords.values()])
        elif kind in (set, frozenset, bytearray):
            self._fix(name, lambda: [*value])
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._watch(name, lambda: [value.tobytes() if value.flags.writeable else None])
        elif issubclass(kind, Selection) or kind.__name__ == "_Flat":
            self._fix(name, lambda: [*vars(value).values()])
        elif kind is SimpleNamespace or proxies.is_users_class(capture, kind):
            self._container(name, getattr(value, "__dict__", {}), "{}.{}")
            self._fix(name, lambda: [*_slots(value), kind])
        elif issubclass(kind, type):
            if proxies.is_users_class(capture, value):
                self._fix(name, lambda: [*vars(value).values(), *value.__bases__])
        elif kind in (property, staticmethod, classmethod):
            parts = ("fget", "fset", "__func__")
            self._fix(name, lambda: [getattr(value, part, None) for part in parts])
        elif kind is np.vectorize:
            self._fix(name, lambda: [value.pyfunc])
        elif not _is_inert(value, capture):
            self.hidden.append(name)

    def _function(self, name: str, function: FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if not self._capture.session.user.wrote(function.__code__):
            # A method of a traced array, such as `u.sum`, is a closure of ours.
            held = [cell_value(cell) for _, cell in cells]
            self._pending.extend((name, it, True) for it in held if _may_hold_arrays(it))
            return
        for variable, cell in cells:
            self._cell(variable, cell)
        self._container(name, vars(function), "{}.{}")
        self._fix(name, lambda: [function.__defaults__, *(function.__kwdefaults__ or {}).values()])


def _is_unchanged(now: Any, before: Any) -> bool:
    return now is before or (type(now) is type(before) in (int, bytes) and now == before)


def _may_hold_arrays(value: Any) -> bool:
    return issubclass(type(value), TracedArray | Selection | FunctionType)


def _is_inert(value: Any, capture: Capture) -> bool:
    """Whether it holds nothing that traced code can change."""
    kind = type(value)
    if issubclass(kind, Iterator | np.ndarray | np.flatiter):
        return False
    is_ours = kind.__module__.partition(".")[0] in ("partita", "numpy")
    is_descriptor = kind.__name__.endswith("_descriptor")
    is_admitted = capture.real_classes.has_admitted(value) or id(value) in capture.origins
    return is_ours or is_descriptor or is_admitted or kind in (object, range, type(np))


def spoken(name: str) -> str:
    """A place's name, for a message."""
    return name if name == RESULT or "`" in name else f"`{name.rstrip(chr(0))}`"
