"""`np.load` and `np.save` in a script: large `.npy` files are read and written in parallel."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Any

import numpy as np

from partita._files.traced import save_target
from partita._native import StoredArray, hooks, spread_view
from partita._recording import files

#: NumPy reads a smaller file sooner.
_LARGE_BYTES = 16 << 20


def _opened(path: Any) -> files.OpenFile | None:
    """Unless the file is small, or NumPy would make something else of it than a plan does."""
    with contextlib.suppress(Exception):
        status = os.stat(name := os.fsdecode(path))
        if stat.S_ISREG(status.st_mode) and status.st_size >= _LARGE_BYTES:
            file = files.OpenFile(name, StoredArray(name, False))
            if np.load(name, mmap_mode="r").dtype.isnative:
                return file
    return None


def load(*args: Any, **kwargs: Any) -> Any:
    site = files.calling_site()
    hooks.flushed(None, site)
    is_plain = len(args) == 1 and kwargs.keys() <= {"allow_pickle"}
    if not is_plain or (file := _opened(args[0])) is None:
        return hooks.flushed(np.load(*args, **kwargs), site)
    return hooks.settle(hooks.callee(files.read_now, site)(file.shape, file), site)


def _is_replaceable(path: str) -> bool:
    """Whether a new file in its place is as good as writing to it."""
    try:
        status = os.stat(path)
    except OSError:
        return True
    is_own = status.st_uid == os.getuid() and os.access(path, os.W_OK)
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and is_own


def _is_in_fortran_order(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> bool:
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    expected = np.cumprod([dtype.itemsize, *(length for length, _ in axes)])
    return len(axes) > 1 and [stride for _, stride in axes] == expected[:-1].tolist()


def save(*args: Any, **kwargs: Any) -> None:
    """Only an array that is spread gains: rank 0 alone writes as fast as its cores would."""
    site = files.calling_site()
    hooks.flushed(None, site)
    is_plain = len(args) == 2 and kwargs.keys() <= {"allow_pickle"}
    if is_plain and isinstance(args[0], str | os.PathLike) and (found := spread_view(args[1])):
        path = os.fsdecode(args[0])
        path += "" if path.endswith(".npy") else ".npy"
        values, view = found
        is_alike = not _is_in_fortran_order(*view[1:]) or not values.fits
        if is_alike and _is_replaceable(path):
            try:
                destination = files.Destination(save_target(path))
                return files.write_now(destination, [args[1]], site)
            except OSError:
                # The other ranks may not see the folder. If it is worse, NumPy says so.
                if not values.fits and os.access(os.path.dirname(path) or ".", os.W_OK):
                    raise
    np.save(*args, **kwargs)
    return None
