"""Checks of what users pass, which several modules share."""

import operator
from typing import Any

import numpy as np


def positive(name: str, value: Any) -> int:
    """`value` as a count of at least 1."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 1 <= (count := operator.index(value)) < 2**63:
        raise ValueError(f"{name} must be at least 1 and below 2**63, not {value!r}")
    return count


def check_numeric(array: object, what: str) -> None:
    """Raises unless `array` is a NumPy array that its elements alone describe."""
    if type(array) is not np.ndarray and (
        not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray)
    ):
        raise TypeError(f"{what} must be a NumPy array, not {type(array).__name__}")
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{what} must have a numeric dtype, not {array.dtype}")
