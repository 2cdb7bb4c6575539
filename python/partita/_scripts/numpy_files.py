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
    with contextlib.closing(file):
        return hooks.settle(hooks.callee(files.read_now, site)(file.shape, file), site)


def _is_replaceable(path: str) -> bool:
    """Whether a new file in its place is as good as writing to it."""
    try:
        status = os.stat(path)
    except OSError:
        return True
    is_own = status.st_uid == os.getuid() and os.access(path, os.W_OK)
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and is_own and not _is_open(status)


def _is_open(file: os.stat_result) -> bool:
    """A `np.memmap` keeps its file open too."""
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(number)), file):
                return True
    return False


def _is_in_fortran_order(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> bool:
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    expected = np.cumprod([dtype.itemsize, *(length for length, _ in axes)])
    return len(axes) > 1 and [stride for _, stride in axes] == expected[:-1].tolist()


def save_if_spread(file: Any, arr: Any, *_: Any, **__: Any) -> bool:
    """`np.save` by all ranks. Any other array is written as fast by rank 0 alone."""
    if not isinstance(file, str | os.PathLike) or (found := spread_view(arr)) is None:
        return False
    path, (values, view) = os.fsdecode(file), found
    path += "" if path.endswith(".npy") else ".npy"
    if not _is_replaceable(path) or (values.fits and _is_in_fortran_order(*view[1:])):
        return False
    try:
        return bool(values.save(view, save_target(path)))
    except OSError:
        # The other ranks may not see the folder. If it is worse, NumPy says so.
        if not values.fits and os.access(os.path.dirname(path) or ".", os.W_OK):
            raise
        return False
