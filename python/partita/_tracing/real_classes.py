"""Enums, named tuples and exceptions, which Python needs as they are. Only their data is used."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from partita._tracing import trust
from partita._tracing.refusals import impure_refusal
from partita._tracing.tape import Tape

_FIELD = type(vars(collections.namedtuple("_Sample", "field"))["field"])
#: Those that hold Python code are refused when it starts.
_DESCRIPTORS = (FunctionType, enum.property, _FIELD, MemberDescriptorType, GetSetDescriptorType)


def _data(holder: Any) -> dict[str, Any]:
    """Its attributes, but for those in which Python and `enum` keep their own books."""
    return {
        name: value
        for name, value in vars(holder).items()
        if name == "_value_" or not (name.startswith("_") and name.endswith("_"))
    }


def _is_unchanged(holder: Any, before: dict[str, Any]) -> bool:
    now = _data(holder)
    return now.keys() == before.keys() and all(now[name] is before[name] for name in now)


def _is_inert(name: str, value: Any, kind: type) -> bool:
    if name == "_field_defaults":
        return trust.is_immutable(tuple(value.values()))
    if type(value) in (classmethod, staticmethod):
        value = value.__func__
    elif type(value) is property:
        value = value.fget
    return type(value) is kind or type(value) in _DESCRIPTORS or trust.is_immutable(value)


def _code_of(kind: type) -> list[Any]:
    members: Iterator[Any] = (member for base in kind.__mro__ for member in vars(base).values())
    inner: Iterator[Any] = (m.fget if type(m) is property else m for m in members)
    return [m.__func__ if type(m) in (classmethod, staticmethod) else m for m in inner]


class RealClasses:
    """The classes that one trace gets unchanged."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._verdicts: dict[type, bool] = {}
        self._held: list[tuple[Any, dict[str, Any], str]] = []

    def admits(self, value: Any) -> bool:
        """Whether the function may have the value itself. If so, what it leads to is guarded."""
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return all(map(self.admits, value))
        if trust.is_immutable(value):
            return True
        if issubclass(kind, type):
            return self.admits_class(value)
        if issubclass(kind, tuple):
            return self.admits_class(kind) and all(map(self.admits, value))
        return issubclass(kind, enum.Enum) and self.admits_class(kind)

    def has_admitted(self, value: Any) -> bool:
        """As `admits`, but not for a class that the function made, which may hold clones."""
        kind = value if isinstance(value, type) else type(value)
        if type(value) in (tuple, frozenset):
            return all(map(self.has_admitted, value))
        functions: list[Any] = [x for x in _code_of(kind) if type(x) is FunctionType]
        return all(type(x.__builtins__) is dict for x in functions) and self.admits(value)

    def admits_class(self, kind: type) -> bool:
        if kind not in self._verdicts:
            self._verdicts[kind] = self._examine(kind)
        return self._verdicts[kind]

    def _examine(self, kind: type) -> bool:
        is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
        if not (is_named_tuple or issubclass(kind, enum.Enum | BaseException)):
            return False
        if type(kind) not in (type, enum.EnumType):
            return False
        fixed = ("builtins", "enum", "typing", "numpy", "partita")
        holders: list[Any] = [b for b in kind.__mro__ if trust.home(b).split(".")[0] not in fixed]
        if issubclass(kind, enum.Enum):
            holders += kind.__members__.values()
        held = [(holder, _data(holder), kind.__name__) for holder in holders]
        if not all(_is_inert(*item, kind) for _, data, _ in held for item in data.items()):
            return False
        for holder, data, name in held:
            self._tape.guard(self._tape.constant(holder), _is_unchanged, data, name)
        self._held += held
        return True

    def undo_changes(self) -> None:
        """An assignment to one of them cannot be seen coming, so it is undone, and refused."""
        for holder, before, name in self._held:
            if not _is_unchanged(holder, before):
                own: Any = type if isinstance(holder, type) else object
                for added in _data(holder).keys() - before.keys():
                    own.__delattr__(holder, added)
                for attribute, value in before.items():
                    own.__setattr__(holder, attribute, value)
                impure_refusal(f"an assignment to an attribute of `{name}`")
