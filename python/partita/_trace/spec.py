"""The shape and dtype of an array, without its data."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, slots=True)
class Spec:
    """Stands for a writable array in C order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def spec(shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = "float64") -> Spec:
    """Describes an array, to plan without data or to leave the data to another rank."""
    lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if any(length < 0 for length in lengths):
        raise ValueError(f"negative dimensions are not allowed: {lengths}")
    return Spec(lengths, np.dtype(dtype))


def is_supported(dtype: np.dtype[Any]) -> bool:
    """Whether a graph can hold elements of this type."""
    return dtype.kind in "biu" or dtype.char in "fdFD"
