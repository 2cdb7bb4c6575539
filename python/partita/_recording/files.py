"""`partita.load` and `partita.save` as operations that wait, so that they stream."""

from __future__ import annotations

import errno
import itertools
import math
import operator
import os
import sys
import weakref
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from partita._files import npy
from partita._files.mappings import is_mapped_for_writing
from partita._files.traced import save_target
from partita._native import Parameter, StoredArray, hooks
from partita._recording.sites import Site


class OpenFile(Parameter):
    """A `.npy` file as it was when it was loaded, even if another has taken its name since."""

    def __new__(cls, path: str, stored: StoredArray) -> Self:
        return super().__new__(cls, f"{stored.dtype} {stored.shape} {stored.is_fortran_order}")

    def __init__(self, path: str, stored: StoredArray) -> None:
        self.path, self.dtype, self.shape = path, stored.dtype, stored.shape
        self.is_fortran_order = stored.is_fortran_order
        #: In memory order.
        self.stored = StoredArray(path, True) if self.is_fortran_order else stored
        self.bytes = math.prod(self.shape) * self.dtype.itemsize
        steps = itertools.accumulate(
            self.stored.shape[::-1], operator.mul, initial=self.dtype.itemsize
        )
        self.strides = list(steps)[:-1][:: 1 if self.is_fortran_order else -1]
        self._file = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.version = self._current_version()

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def close(self) -> None:
        self._file.close()

    def values(self) -> Any:
        if self._current_version() != self.version:
            raise OSError(errno.EIO, "the file changed while it was being read", self.path)
        self._file.seek(0)
        return np.load(self._file)


class Destination(Parameter):
    def __new__(cls, path: str) -> Self:
        return super().__new__(cls, "destination")

    def __init__(self, path: str) -> None:
        self.path, self.is_cancelled = path, False


_saving: ContextVar[Destination | None] = ContextVar("saving", default=None)


def cancel_save() -> None:
    """Keeps the older file when a flush fails. NumPy would otherwise finish the save alone."""
    if (destination := _saving.get()) is not None:
        destination.is_cancelled = True


def read(shape: tuple[int, ...], file: OpenFile) -> Any:
    return file.values()


def read_now(shape: tuple[int, ...], file: OpenFile) -> Any:
    """As `read`, but it never waits, so that a later change to the file is not seen."""
    return file.values()


def write(destination: Destination, array: Any) -> None:
    if not destination.is_cancelled:
        npy.save(destination.path, array)


def calling_site() -> Site:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno, 0, False


def load(path: Any, dtype: Any = None, shape: Any = None, mmap_mode: Any = None) -> Any:
    site = calling_site()
    name = os.fsdecode(hooks.readable(path, site))
    file = OpenFile(name, npy.expectation(dtype, shape, mmap_mode).open(name))
    if is_mapped_for_writing(name):
        return hooks.flushed(file, site).values()
    return hooks.callee(read, site)(file.shape, file)


def save(path: Any, array: Any) -> None:
    site = calling_site()
    if not isinstance(path, str | bytes | os.PathLike):
        npy.save(hooks.flushed(path, site), array)  # Raises.
    destination = Destination(save_target(os.fsdecode(path)))
    token = _saving.set(destination)
    try:
        waiting = hooks.callee(write, site)(destination, array)
        del array
        hooks.settle(waiting, site)
    finally:
        _saving.reset(token)
