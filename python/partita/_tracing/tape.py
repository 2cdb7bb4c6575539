"""What a trace read from Python objects and computed from Python floats, kept to be replayed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Test = Callable[[Any, Any], object]
_Step = tuple[int, Callable[..., Any], tuple[int, ...]]

#: Immutable types whose instances count as the same when they are equal.
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, frozenset, slice})


def same(value: Any, expected: Any) -> bool:
    """Whether a trace made with `expected` also serves for `value`."""
    if value is expected:
        return True
    kind = type(value)
    if kind is not type(expected):
        return False
    if kind is float:
        signs_agree = math.copysign(1, value) == math.copysign(1, expected)
        return (value == expected and signs_agree) or (math.isnan(value) and math.isnan(expected))
    if kind is complex:
        return same(value.real, expected.real) and same(value.imag, expected.imag)
    if isinstance(value, np.ndarray | np.generic):
        alike = value.dtype == expected.dtype and value.shape == expected.shape
        return bool(alike and value.tobytes() == expected.tobytes())
    if kind is tuple:
        return len(value) == len(expected) and all(map(same, value, expected))
    return (kind in PLAIN or isinstance(value, np.dtype)) and bool(value == expected)


def has_type(value: Any, expected: type) -> bool:
    return type(value) is expected


def _raised_by(function: Callable[..., Any], *operands: Any) -> type | None:
    try:
        function(*operands)
    except Exception as error:
        return type(error)
    return None


class Phrase(str):
    """Describes what a guard watches in words, where that has no name."""


class Guard(NamedTuple):
    slot: int
    test: Test
    expected: Any
    #: What the user calls the value.
    name: str


class Replay:
    """Computes some slots of a tape for a new call."""

    def __init__(self, template: list[Any], steps: list[_Step]) -> None:
        self._template = template
        self._steps = steps

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        values = [*args, kwargs, *self._template]
        for slot, function, operands in self._steps:
            values[slot] = function(*[values[operand] for operand in operands])
        return values

    def operands_of(self, function: Callable[..., Any]) -> list[tuple[int, ...]]:
        """The slots to which each of its steps that call `function` applies it."""
        return [operands for _, called, operands in self._steps if called is function]


class Tape:
    """Numbered slots: positional arguments, the keywords, then constants and computed values."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.values: list[Any] = [*args, kwargs]
        self.guards: list[Guard] = []
        self._roots = len(self.values)
        self._steps: list[_Step] = []

    def constant(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def call(self, function: Callable[..., Any], *operands: int) -> int:
        """Applies `function` to some slots, now and in each replay."""
        try:
            slot = self.constant(function(*[self.values[operand] for operand in operands]))
        except Exception as error:
            # The function may catch it, and then takes a path that is right only while it recurs.
            slot = self.constant(type(error))
            self._steps.append((slot, partial(_raised_by, function), operands))
            self.guard(slot, operator.is_, type(error), Phrase("what raises an exception"))
            raise
        self._steps.append((slot, function, operands))
        return slot

    def item(self, container: int, key: Any) -> int:
        return self.call(operator.getitem, container, self.constant(key))

    def attribute(self, owner: int, name: str) -> int:
        return self.call(getattr, owner, self.constant(name))

    def guard(self, slot: int, test: Test, expected: Any, name: str) -> None:
        self.guards.append(Guard(slot, test, expected, name))

    def pin(self, slot: int, name: str) -> Any:
        """The slot's value, on which the trace depends from now on."""
        value = self.values[slot]
        self.guard(slot, same, value.copy() if isinstance(value, np.ndarray) else value, name)
        return value

    def replay(self, slots: Iterable[int]) -> Replay:
        """A replay of just the steps that `slots` need. It keeps no argument alive."""
        needed = set(slots)
        steps = []
        for step in reversed(self._steps):
            if step[0] in needed:
                needed.update(step[2])
                steps.append(step)
        constants = needed.difference(step[0] for step in steps)
        rest = range(self._roots, max(needed, default=0) + 1)
        return Replay([self.values[i] if i in constants else None for i in rest], steps[::-1])
