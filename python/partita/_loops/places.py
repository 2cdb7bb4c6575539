"""Where a loop finds its variables and functions: paths of items and attributes from its frame."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

#: What a path leads to if nothing is there.
UNBOUND: Any = object()
#: The paths from which the others start. Each leads to a dictionary.
LOCALS, GLOBALS, CELLS, BUILTINS, MODULES = range(_ROOTS := 5)

#: The identity of a holder, a key in it, and whether that is an item's.
Storage = tuple[int, Hashable, bool]


class Step(NamedTuple):
    parent: int
    key: Any
    is_item: bool


def _follow(holder: Any, key: Any, is_item: bool) -> Any:
    try:
        return holder[key] if is_item else getattr(holder, key)
    except (LookupError, AttributeError, TypeError, ValueError):  # The last is an empty cell's.
        return UNBOUND


def is_inherited(holder: Any, name: str) -> bool:
    """Whether the attribute is read from the class, so that assigning its own value changes it."""
    declared = getattr(type(holder), name, UNBOUND)
    is_shared = declared is not UNBOUND and not hasattr(type(declared), "__set__")
    return is_shared and type(holder) is not dict and name not in getattr(holder, "__dict__", ())


@dataclass
class Paths:
    """The paths of one program, and what it takes them to lead to. It holds none of the user's
    objects, which Python could otherwise never free."""

    steps: list[Step]
    #: Paths that lead to this very object, or to an instance of this very class.
    objects: list[tuple[int, Any]]
    classes: dict[int, weakref.ref[type]]
    #: Pairs of paths, and whether they lead to one object.
    pairs: list[tuple[int, int, bool]]
    #: The attributes that it assigns, which must be their objects' own.
    own: list[Step]

    def step(self, path: int) -> Step:
        return self.steps[path - _ROOTS]

    def values(self, roots: list[Any]) -> list[Any] | None:
        """What each path leads to now, unless the program no longer suits that."""
        values, classes = list(roots), self.classes
        for index, (parent, key, is_item) in enumerate(self.steps, _ROOTS):
            values.append(value := _follow(values[parent], key, is_item))
            # Another class might run code for the attributes that follow.
            if index in classes and type(value) is not classes[index]():
                return None
        suits = all(values[index] is expected for index, expected in self.objects) and all(
            (values[first] is values[second]) == are_one for first, second, are_one in self.pairs
        )
        are_own = not any(is_inherited(values[it.parent], it.key) for it in self.own)
        return values if suits and are_own else None


class Places:
    """Finds paths while a program is being built. Two ways to one variable give one path."""

    def __init__(self, roots: list[Any], changing: set[Storage]) -> None:
        #: What the loop is known to assign.
        self.changing = changing
        self.values = list(roots)
        self.paths = Paths([], [], {}, [], [])
        self.step = self.paths.step
        self._by_storage: dict[Storage, int] = {}
        #: The paths that the loop assigns to, and those that must stay as they are.
        self.written: set[int] = set()
        self.pinned: set[int] = set()

    def storage(self, path: int) -> Storage:
        parent, key, is_item = self.step(path)
        return id(self.values[parent]), key, is_item

    def assignable(self) -> list[int]:
        """The paths whose last step is a name that other code can assign."""

        def is_name(step: Step) -> bool:
            is_special = (
                type(step.key) is not str or step.key.startswith("__") or step.key == "fget"
            )
            return not is_special and step.parent not in (LOCALS, CELLS, BUILTINS, MODULES)

        return [path for path in range(_ROOTS, len(self.values)) if is_name(self.step(path))]

    def _child(self, parent: int, key: Hashable, is_item: bool) -> int:
        self.pinned.add(parent)
        storage = id(self.values[parent]), key, is_item
        if (known := self._by_storage.get(storage)) is not None:
            if (pair := (self.step(known).parent, parent, True))[0] != parent:
                self.paths.pairs += [pair] * (pair not in self.paths.pairs)
            return known
        self.paths.steps.append(Step(parent, key, is_item))
        self.values.append(_follow(self.values[parent], key, is_item))
        self._by_storage[storage] = len(self.values) - 1
        return len(self.values) - 1

    def item(self, parent: int, key: Hashable) -> int:
        return self._child(parent, key, is_item=True)

    def attribute(self, parent: int, name: str) -> int:
        self.expect_class(parent)
        return self._child(parent, name, is_item=False)

    def expect_object(self, path: int) -> None:
        self.pinned.add(path)
        self.paths.objects.append((path, self.values[path]))

    def expect_class(self, path: int) -> None:
        self.pinned.add(path)
        self.paths.classes[path] = weakref.ref(type(self.values[path]))

    def expect_length(self, path: int) -> None:
        """Of a tuple."""
        self.expect_class(path)
        length = len(self.values[path])
        self.expect_object(beyond := self.item(path, length))
        if length:
            self.paths.pairs.append((self.item(path, length - 1), beyond, False))

    def finished(self) -> Paths:
        """A variable that is written must not turn out to be one that another path leads to."""
        everything = range(_ROOTS, len(self.values))
        for written, other in itertools.product(self.written, everything):
            own, theirs = self.step(written), self.step(other)
            if written != other and own[1:] == theirs[1:]:
                self.paths.pairs.append((own.parent, theirs.parent, False))
        self.paths.own = [step for step in map(self.step, self.written) if not step.is_item]
        return self.paths
