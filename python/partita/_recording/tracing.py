"""Makes single calls of NumPy in a trace that has no function of the user's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodDescriptorType
from typing import Any

import numpy as np

from partita._array import table
from partita._array.array import TracedArray
from partita._native import record
from partita._tracing.containers import leaves
from partita._tracing.origins import UserCode
from partita._tracing.session import Session


@dataclass(slots=True)
class Operand:
    """An array among a call's arguments, as a view of the `source` with this number."""

    source: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool


class BareSession(Session):
    """Knows no input's values."""

    may_raise = False

    def note_fallible(self, operation: str, kind: str) -> None:
        self.may_raise = True

    def is_known(self, value: Any) -> bool:
        traced = (leaf for leaf in leaves(value) if hasattr(type(leaf), "stands_for"))
        return all(type(leaf) is TracedArray and record.is_constant(leaf) for leaf in traced)

    def run_now(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if max((getattr(leaf, "size", 0) for leaf in leaves((args, kwargs))), default=0) > 1000:
            raise NotImplementedError("NumPy computes it faster than a trace does")
        return super().run_now(function, args, kwargs)


@contextmanager
def bare_trace(user: UserCode) -> Iterator[BareSession]:
    session = BareSession(user, (), {}, keep_layouts=True)
    with session.recording(sys._getframe(2)):
        yield session


def traced_form(function: Any) -> Callable[..., Any]:
    """What does for traced arrays as `function` does for real ones."""
    if type(function) is MethodDescriptorType:
        return table.METHODS[function.__name__]
    entry = None if type(function) is np.ufunc else table.lookup(function)
    return function if entry is None else entry.implementation  # type: ignore[no-any-return]


def memory_order(shape: tuple[int, ...], strides: tuple[int, ...] | list[int]) -> list[int]:
    """The axes from slowest to fastest."""
    return sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) * (shape[axis] > 1))
