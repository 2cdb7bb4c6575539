"""Shares calls of NumPy that give up the GIL among threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from partita._native import packing

T = TypeVar("T")
R = TypeVar("R")

#: Starting a thread, and passing the GIL around, pays from so many nanoseconds of work on.
_LEAST_WORK = 1.5e5
_MOST_THREADS = 32


def threads_for(nanoseconds: float, cores: int) -> int:
    return max(min(int(nanoseconds / _LEAST_WORK), cores, _MOST_THREADS), 1)


def even_slices(length: int, count: int) -> list[slice]:
    """They are the bands of an array that is spread evenly over so many ranks, too."""
    borders = [length * at // count for at in range(count + 1)]
    return [slice(*ends) for ends in itertools.pairwise(borders)]


def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return packing.side_by_side(function, list(items))


def joined(parts: list[NDArray[Any]], axis: int = 0) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def raising(modes: Mapping[str, Any]) -> np.errstate:
    """Raises the floating-point errors that are not ignored, so that NumPy can report them."""
    strict: Any = {kind: "ignore" if how == "ignore" else "raise" for kind, how in modes.items()}
    return np.errstate(**strict)
