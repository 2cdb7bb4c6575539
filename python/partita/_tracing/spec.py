"""The shape and dtype of an array, without its data."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from partita._factories import Made, make


@dataclass(frozen=True, slots=True)
class Spec(metaclass=Made):
    """Stands for an array in C order, which is writable unless it is resident."""

    _made_by = "partita.spec(shape, dtype)"

    shape: tuple[int, ...]
    """Of the whole array."""
    dtype: np.dtype[Any]
    """Of its elements."""
    resident: bool = field(default=False, kw_only=True)
    """Whether it is spread over the ranks already."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, on all ranks together."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of those elements."""
        return self.size * self.dtype.itemsize

    def _as_input(self) -> Any:
        """What the engine is given for it."""
        return None


def spec(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DTypeLike = "float64",
    *,
    resident: bool = False,
) -> Spec:
    """Describes an array, to plan without data or to leave the data to another rank.

    With `resident`, a plan expects it to be spread over the ranks already, as a `Resident` is.
    """
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        if isinstance(shape, np.ndarray):
            raise TypeError("to describe an array x, write spec(x.shape, x.dtype)") from None
        raise TypeError(f"a shape is an integer or a tuple of integers, not {shape!r}") from None
    if any(length < 0 for length in lengths):
        raise ValueError(f"negative dimensions are not allowed: {lengths}")
    return make(Spec, lengths, np.dtype(dtype), resident=bool(resident))


def is_supported(dtype: np.dtype[Any]) -> bool:
    """Whether a graph can hold elements of this type."""
    return dtype.kind in "biu" or dtype.char in "fdFD"
