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
from partita._array.selection import Selection
from partita._native import record
from partita._tracing.containers import leaves
from partita._tracing.origins import UserCode
from partita._tracing.session import Session

#: NumPy computes more elements than this faster than a trace does.
_FEW = 1000


@dataclass(slots=True)
class Operand:
    """An array among a call's arguments, as a view of the `source` with this number."""

    source: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    #: For `x[mask]`, which has the shape of `x`, how many axes the mask has.
    mask_axes: int


class BareSession(Session):
    """Knows no input's values."""

    may_raise = False
    must_equal_numpy = True

    def note_fallible(self, operation: str, kind: str) -> None:
        self.may_raise = True

    def is_known(self, value: Any) -> bool:
        traced = (leaf for leaf in leaves(value) if hasattr(type(leaf), "stands_for"))
        return all(
            type(x) is TracedArray and x.size <= _FEW and record.is_constant(x) for x in traced
        )

    def run_now(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if max((getattr(leaf, "size", 0) for leaf in leaves((args, kwargs))), default=0) > _FEW:
            raise NotImplementedError(function)
        return super().run_now(function, args, kwargs)


@contextmanager
def bare_trace(user: UserCode) -> Iterator[BareSession]:
    session = BareSession(user, (), {}, keep_layouts=True)
    with session.recording(sys._getframe(2)):
        yield session


def traced_call(function: Any, args: Any, kwargs: Any) -> Any:
    """Does for traced arrays what `function` does for real ones."""
    has_selection = any(type(leaf) is Selection for leaf in leaves((args, kwargs)))
    if type(function) is MethodDescriptorType:
        if has_selection:
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        return table.METHODS[function.__name__](*args, **kwargs)
    entry = None if type(function) is np.ufunc or has_selection else table.lookup(function)
    return (function if entry is None else entry.implementation)(*args, **kwargs)


def memory_order(shape: tuple[int, ...], strides: tuple[int, ...] | list[int]) -> list[int]:
    """The axes from slowest to fastest."""
    return sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) * (shape[axis] > 1))
