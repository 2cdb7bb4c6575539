"""`.npy` files as operations of a graph."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from partita._files.traced import Expected, save_target
from partita._native import Draft
from partita._tracing import is_tracing
from partita._tracing.refusals import current

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_PATHS = (str, bytes, os.PathLike)


def load(
    path: Path,
    dtype: DTypeLike | None = None,
    shape: SupportsIndex | Iterable[SupportsIndex | None] | None = None,
    mmap_mode: Literal["c"] | None = None,
) -> NDArray[Any]:
    """The array in a `.npy` file. Writing to it never changes the file.

    In a jitted function nothing is read until the call, and then each task reads only its part.
    Elsewhere it is read at once, or with `mmap_mode="c"` mapped.

    A `dtype` or `shape` that the file lacks is a `TypeError` or a `ValueError`. `None` in a shape
    stands for any length. With both given in full, a plan can be made before the file exists.
    """
    expected = expectation(dtype, shape, mmap_mode)
    if is_tracing():
        return current().files.load(path, expected)  # type: ignore[return-value]
    expected.open(os.fsdecode(path))
    array: NDArray[Any] = np.load(os.fsdecode(path), mmap_mode)
    return array


def expectation(dtype: DTypeLike | None, shape: Any, mmap_mode: object) -> Expected:
    """What the arguments of `load` say of the file."""
    if mmap_mode not in (None, "c"):
        raise ValueError(
            f'mmap_mode must be None or "c", not {mmap_mode!r}: a loaded file is never changed, '
            "so use partita.save to write one"
        )
    lengths = None
    if shape is not None:
        given = shape if isinstance(shape, Iterable) else [shape]
        lengths = tuple(None if length is None else operator.index(length) for length in given)
        if any(length is not None and length < 0 for length in lengths):
            raise ValueError(f"a length in a shape is None or at least 0, unlike in {lengths}")
    return Expected(None if dtype is None else np.dtype(dtype).newbyteorder("="), lengths)


def save(path: Path, array: ArrayLike) -> None:
    """Writes an array to a `.npy` file at exactly `path`, which appears whole or not at all.

    In a jitted function each task writes its own part, and the file takes its name once all
    of them have succeeded.
    """
    if not isinstance(path, _PATHS) and isinstance(array, _PATHS):
        raise TypeError("the path comes first: save(path, array)")
    if is_tracing():
        current().files.save(path, array)
        return
    draft = Draft(save_target(os.fsdecode(path)))
    try:
        with open(draft.fileno(), "wb", closefd=False) as file:
            # Given the file itself, NumPy writes through a buffer whose last error it ignores.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fsdecode(path)) from None
    else:
        draft.publish()
    finally:
        draft.discard()
        # A traceback would keep the file open, and so its space taken.
        del draft
