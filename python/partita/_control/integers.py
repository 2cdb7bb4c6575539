"""Keeps a loop unrolled if its Python ints might outgrow the 64 bits that they get in a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

LARGEST, _LARGEST_STEP = 2**53, 2**31
_SHRINKING = ("floor_divide", "right_shift", "negative", "positive", "absolute")


class Integers:
    """Bounds on the magnitudes of traced ints."""

    def __init__(self) -> None:
        self._bounds: dict[int, tuple[Any, int]] = {}

    def limit(self, number: Any, bound: int) -> None:
        self._bounds[id(number)] = number, bound

    def _bound(self, number: Any) -> int | None:
        if isinstance(number, int):
            return abs(number)
        if id(number) in self._bounds:
            return self._bounds[id(number)][1]
        return 1 if number.dtype == bool else None

    def is_safe(self, name: str, operands: Sequence[Any], result: Any) -> bool:
        """Whether an operation on ints surely gives what Python's would."""
        first, last = self._bound(operands[0]), self._bound(operands[-1])
        bound = last if name == "remainder" else first if name in _SHRINKING else None
        if name in ("add", "subtract", "multiply", "power", "left_shift"):
            if first is None or last is None:
                # A counter would need more rounds than can run.
                step = last if first is None else first
                return name in ("add", "subtract") and step is not None and step <= _LARGEST_STEP
            if name in ("add", "subtract", "multiply"):
                bound = first * last if name == "multiply" else first + last
            elif type(operands[1]) is int and 0 <= operands[1] < 64:
                bound = first**last if name == "power" else first << last
            else:
                return False
        if bound is not None:
            self.limit(result, bound)
        return bound is None or bound <= LARGEST
