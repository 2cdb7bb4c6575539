"""Rules for `order=`, which decides in what order each rank lists its instructions.

A rule is a key function, `key(instruction)`, or a comparator, `compare(a, b)`, which gives a
negative number if `a` should come first, a positive one if `b` should, and 0 if it does not care.
Dependencies and the memory budget always win; then come the user's rules, earlier over later, and
then `BUILT_IN`.
"""

from __future__ import annotations

import inspect
import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from partita._native import Instruction

__all__ = [
    "BUILT_IN",
    "Comparator",
    "Instruction",
    "Key",
    "Rule",
    "depends",
    "key_to_comparator",
    "lower_tag_first",
    "planned",
    "start_early_wait_late",
]

Key = Callable[[Instruction], Any]
"""The type of `key(instruction)`."""
Comparator = Callable[[Instruction, Instruction], float]
"""The type of `compare(a, b)`."""
Rule = Key | Comparator
"""Either of them."""

_Prepared = list[int] | Callable[[int, int], float]


def start_early_wait_late(instruction: Instruction) -> int:
    """A key: starts, then the compute that starts need, then other compute, then waits."""
    return instruction._stage


def lower_tag_first(instruction: Instruction) -> int:
    """A key: the tag of the message, or of the start that needs this compute."""
    return instruction._tag_order


def planned(instruction: Instruction) -> int:
    """A key: the order that the scheduler chose."""
    return instruction.position


BUILT_IN: tuple[Key, ...] = (start_early_wait_late, lower_tag_first, planned)
"""What breaks the ties that your rules leave."""


def key_to_comparator(key: Key) -> Comparator:
    """The comparator that puts lower keys first."""

    def compare(a: Instruction, b: Instruction) -> int:
        first, second = key(a), key(b)
        return -1 if first < second else 1 if second < first else 0

    return compare


def depends(a: Instruction, b: Instruction) -> bool:
    """Whether `a` cannot begin until `b` has ended, directly or through other instructions."""
    return a._depends(b)


def _for_engine(rule: Any) -> Callable[[Sequence[Instruction]], _Prepared]:
    if not callable(rule):
        raise TypeError(f"order must list key functions or comparators, not {rule!r}")
    if _accepts(rule, 1):
        return lambda instructions: _places([rule(instruction) for instruction in instructions])
    if _accepts(rule, 2):
        return lambda instructions: lambda a, b: _sign(rule, instructions[a], instructions[b])
    raise TypeError(f"{rule!r} in order must take one instruction, as a key, or two, to compare")


def _accepts(rule: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(rule).bind(*[None] * count)
    except ValueError:  # Built-in keys such as `str` have no signature.
        return count == 1
    except TypeError:
        return False
    return True


def _places(keys: list[Any]) -> list[int]:
    """For each key, a number that orders as it does."""
    ascending = sorted(range(len(keys)), key=keys.__getitem__)
    places = [0] * len(keys)
    for previous, index in itertools.pairwise(ascending):
        places[index] = places[previous] + bool(keys[previous] < keys[index])
    return places


def _sign(compare: Comparator, a: Instruction, b: Instruction) -> float:
    result = compare(a, b)
    if isinstance(result, bool) or not isinstance(result, numbers.Real) or result != result:
        raise TypeError(f"a comparator must give a negative, zero or positive number: {result!r}")
    return result
