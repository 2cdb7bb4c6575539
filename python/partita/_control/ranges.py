"""The least and the greatest value of traced Python numbers, as far as a trace can tell."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

Range = tuple[float, float]

_ANY: Range = -math.inf, math.inf
#: These are extreme where their operands are, unless a divisor may be zero.
_MONOTONIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
}


class Ranges:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Range]] = {}

    def limit(self, number: Any, *ends: float) -> None:
        self._known[id(number)] = number, (min(ends), max(ends))

    def of(self, number: Any) -> Range:
        if type(number) in (bool, int, float):
            return (float(number),) * 2 if abs(number) < 1e300 else _ANY
        if id(number) in self._known:
            return self._known[id(number)][1]
        return (0, 1) if getattr(number, "stands_for", None) is bool else _ANY

    def note(self, name: str, operands: Sequence[Any], result: Any) -> None:
        first, last = self.of(operands[0]), self.of(operands[-1])
        if name in _MONOTONIC and not (name.endswith("divide") and last[0] <= 0 <= last[1]):
            ends = [_MONOTONIC[name](a, b) for a in first for b in last]
            if not any(map(math.isnan, ends)):
                self.limit(result, *ends)
        elif name == "negative":
            self.limit(result, -first[0], -first[1])
        elif name == "absolute":
            self.limit(result, 0, max(map(abs, first)))
        elif name == "remainder":
            self.limit(result, 0, *last)
        elif name == "power" and (first[0] >= 0 or (last[0] == last[1] and last[0] % 2 == 0)):
            self.limit(result, 0, math.inf)
