"""Guards for objects that a trace gets unchanged, because it cannot see what is read from them."""

import array
import io
import operator
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from partita._trace.tape import PLAIN, Tape

_COLLECTIONS = (list, tuple, set)
_DEPTH = 6


def _holds_data(value: Any, is_users: Callable[[type], bool]) -> bool:
    """Whether an object's attributes are worth watching, unlike a logger's or a lock's."""
    if isinstance(value, type | ModuleType) or not isinstance(
        getattr(value, "__dict__", None), dict
    ):
        return False
    return is_users(type(value)) or any(isinstance(x, np.ndarray) for x in vars(value).values())


def _snapshot(value: Any, is_users: Callable[[type], bool], depth: int = _DEPTH) -> list[Any]:
    """The data in an object, as a list that changes when it does."""
    if type(value) in PLAIN:
        return [repr(value)]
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
    if _holds_data(value, is_users):
        parts.append(vars(value))
    return [_snapshot(part, is_users, depth - 1) for part in parts]


def _never(value: object, expected: object) -> bool:
    return False


def guard(tape: Tape, slot: int, name: str, is_users: Callable[[type], bool]) -> None:
    """Makes the trace depend on which object is in `slot`, and on the data that it holds."""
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
    is_mutable = type(tape.values[slot]) not in PLAIN and not isinstance(value, np.generic)
    if is_mutable and (before := _snapshot(tape.values[slot], is_users)):
        tape.guard(slot, lambda now, before: _snapshot(now, is_users) == before, before, name)
