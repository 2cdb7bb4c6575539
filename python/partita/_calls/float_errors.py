"""Floating-point errors of a plan, reported as `np.errstate` says.

A run tells only which kinds of error it met, and may include some that NumPy would not have. So
where it can, NumPy does the same work again, and says exactly what went wrong and where.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from partita import _native

T = TypeVar("T")

#: NumPy's name, bit and words for each kind.
_KINDS = [
    ("divide", 1, "divide by zero"),
    ("over", 2, "overflow"),
    ("under", 4, "underflow"),
    ("invalid", 8, "invalid value"),
]
#: NumPy is not given work that has a larger array, since it might not fit in memory.
_MOST_BYTES = 256 << 20
_UNDERFLOW = 4
#: After these, a sum that was added in another order may have left the range of floats.
OUT_OF_RANGE = 2 | _UNDERFLOW
_HARMLESS = frozenset({"ignore", "warn"})


class _Warning(NamedTuple):
    message: str
    file: str
    line: int
    variables: dict[str, Any]

    def issue(self) -> None:
        registry = self.variables.setdefault("__warningregistry__", {})
        module = self.variables.get("__name__", self.file)
        warnings.warn_explicit(self.message, RuntimeWarning, self.file, self.line, module, registry)


class _Log:
    """Takes the place of NumPy's warnings, to note them as well."""

    def __init__(self) -> None:
        self.warnings: list[_Warning] = []

    def write(self, text: str) -> None:
        frame, message = sys._getframe(1), text.removeprefix("Warning: ").strip()
        warning = _Warning(message, frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
        if warning not in self.warnings:
            self.warnings.append(warning)
        warning.issue()


class FloatErrors:
    """The errors of one plan."""

    def __init__(
        self, graph: _native.Graph | None, variables: dict[str, Any], ignored: int = 0
    ) -> None:
        """`ignored` has the bits of the kinds that the function itself ignores somewhere."""
        self._graph, self._variables, self._ignored = graph, variables, ignored
        self._repeats: dict[int, int] = {}
        self._known: dict[int, list[_Warning]] = {}

    def watched(self, flags: int) -> int:
        """Those of a run's errors that are not to be ignored."""
        if not flags:
            return 0
        modes: Any = np.geterr()
        return flags & sum(bit for kind, bit, _ in _KINDS if modes[kind] != "ignore")

    def needs_numpy(self, flags: int) -> bool:
        """Whether NumPy should look for these errors. Ever less often, if they only warn."""
        if self._graph is None or self._graph.largest_bytes() > _MOST_BYTES:
            return False
        repeats = self._repeats[flags] = self._repeats.get(flags, 0) + 1
        is_due = repeats <= 4 or repeats.bit_count() == 1
        return is_due or flags not in self._known or may_raise()

    def find(self, flags: int, in_numpy: Callable[[], T]) -> T:
        """Lets NumPy do the plan's work, and report its errors."""
        if may_raise():
            return in_numpy()
        log = _Log()
        logged: Any = {kind: "log" for kind, mode in np.geterr().items() if mode == "warn"}
        with np.errstate(**logged, call=log):
            value = in_numpy()
        self._known[flags] = log.warnings
        return value

    def report(self, flags: int) -> None:
        """Repeats what NumPy last found, or else names the operations that may be the cause."""
        if flags in self._known:
            for warning in self._known[flags]:
                warning.issue()
            return
        modes: Any = np.geterr()
        # Any tiny value inside a formula raises the flag of underflow.
        for kind, bit, words in _KINDS:
            if flags & bit & ~(self._ignored | _UNDERFLOW):
                self._act(modes[kind], bit, words)

    def _act(self, mode: str, bit: int, words: str) -> None:
        found = [] if self._graph is None else self._graph.suspects(bit)
        suspects = found or [("a plan", "<unknown>", 0)]
        (name, file, line), others = suspects[0], suspects[1:]
        places = "".join(f", or in {it} at {path}:{row}" for it, path, row in others[:3])
        message = f"{words} encountered in {name}{places}{', or later' * (len(others) > 3)}"
        handler: Any = np.geterrcall()
        if mode == "raise":
            raise FloatingPointError(f"{file}:{line}: {message}")
        if mode == "call":
            handler(words, bit)
        elif mode == "warn":
            _Warning(message, file, line, self._variables).issue()
        else:
            (handler if mode == "log" else sys.stderr).write(f"Warning: {message}\n")


def warnings_of(flags: int, ufunc: str) -> list[str]:
    """What NumPy would say of these errors in this function."""
    modes: Any = np.geterr()
    kinds = (words for kind, bit, words in _KINDS if flags & bit and modes[kind] != "ignore")
    return [f"{words} encountered in {ufunc}" for words in kinds]


def may_raise() -> bool:
    """Whether an error may do more than warn, which it must then do at its own operation."""
    for rule in warnings.filters:
        if rule[0] == "error" and issubclass(RuntimeWarning, rule[2]):
            return True
    return is_trapping()


def is_trapping() -> bool:
    return not _HARMLESS.issuperset(np.geterr().values())
