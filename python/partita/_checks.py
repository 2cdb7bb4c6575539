"""Checks of what users pass, which several modules share."""

import numbers
import operator
from typing import Any

import numpy as np


def _integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def positive(name: str, value: Any) -> int:
    """`value` as a count of at least 1."""
    if not 1 <= (count := _integer(name, value)) < 2**63:
        raise ValueError(f"{name} must be at least 1 and below 2**63, not {value!r}")
    return count


def unsigned(name: str, value: Any) -> int:
    """`value` as an integer of 64 bits that is not negative."""
    if not 0 <= (number := _integer(name, value)) < 2**64:
        raise ValueError(f"{name} must be from 0 to 2**64 - 1, not {value!r}")
    return number


def check_number(name: str, value: object) -> None:
    """Raises unless `value` is a real number or `None`."""
    if not isinstance(value, numbers.Real | None):
        raise TypeError(f"{name} must be a number, with no unit, not {value!r}")


def check_numeric(array: object, what: str) -> None:
    """Raises unless `array` is a NumPy array that its elements alone describe."""
    if type(array) is not np.ndarray and (
        not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray)
    ):
        raise TypeError(f"{what} must be a NumPy array, not {type(array).__name__}")
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{what} must have a numeric dtype, not {array.dtype}")
