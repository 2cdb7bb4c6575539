"""Subscripts by a mask whose values are known, such as that of an obstacle in a flow."""

from typing import Any

import numpy as np


def take_at(array: Any, key: tuple[Any, ...]) -> Any:
    """`array[key]`, for positions that are known to be in range."""
    return array[key]


def put_at(array: Any, key: tuple[Any, ...], value: Any) -> None:
    array[key] = value


def split(shape: list[int], key: Any) -> tuple[Any, list[slice]] | None:
    """The key's mask and its other entries, if that comes first and only slices follow."""
    mask, *rest = key if type(key) is tuple else (key,)
    is_mask = type(mask) is np.ndarray and mask.dtype == bool and mask.ndim > 0
    if (
        not is_mask
        or [*mask.shape] != shape[: mask.ndim]
        or any(type(x) is not slice for x in rest)
    ):
        return None
    return mask, rest


def positions(mask: Any) -> tuple[Any, ...]:
    """`np.nonzero` is several times slower above one axis."""
    return np.unravel_index(np.flatnonzero(mask), mask.shape)
