"""`partita.load` and `partita.save` as operations that wait, so that they stream."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import math
import operator
import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from partita._files import functions
from partita._files.datasets import saving
from partita._files.datasets.address import Address
from partita._files.datasets.allowance import Chunked
from partita._files.datasets.dataset import Layout, Target
from partita._files.datasets.reader import Reader, Source
from partita._files.mappings import is_mapped_for_writing
from partita._files.traced import save_address, save_target
from partita._native import Parameter, StoredArray, hooks
from partita._recording.sites import Site

#: Opens a file on another rank, if that sees it as this one does. Otherwise rank 0 reads for all.
Opener = Callable[[], StoredArray | None]


def _dense_strides(stored: StoredArray) -> list[int]:
    steps = itertools.accumulate(stored.shape[::-1], operator.mul, initial=stored.dtype.itemsize)
    return list(steps)[-2::-1]


class OpenFile(Parameter):
    """A `.npy` file as it was when it was loaded, even if another has taken its name since."""

    chunked = gaps = None

    def __new__(cls, path: str, stored: StoredArray) -> Self:
        return super().__new__(cls, f"{stored.dtype} {stored.shape} {stored.is_fortran_order}")

    def __init__(self, path: str, stored: StoredArray) -> None:
        self.path, self.dtype, self.shape = path, stored.dtype, stored.shape
        self.is_fortran_order = stored.is_fortran_order
        #: In memory order.
        self.stored = StoredArray(path, True) if self.is_fortran_order else stored
        self.bytes = math.prod(self.shape) * self.dtype.itemsize
        self.strides = _dense_strides(self.stored)[:: -1 if self.is_fortran_order else 1]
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

    def opener(self) -> Opener:
        path = os.path.abspath(self.path)
        return functools.partial(_open_file, path, self.is_fortran_order, self.version)


def _open_file(path: str, is_transposed: bool, version: tuple[int, int]) -> StoredArray | None:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if (status.st_size, status.st_mtime_ns) == version:
            return StoredArray(path, is_transposed)
    return None


class OpenDataset(Parameter):
    """A dataset as it was when it was loaded, even if Partita has saved another in its place."""

    is_fortran_order = False

    def __new__(cls, reader: Reader) -> Self:
        return super().__new__(
            cls, repr((reader.dtype, reader.shape, Chunked.of(reader), reader.gaps))
        )

    def __init__(self, reader: Reader) -> None:
        self._reader, self.dtype, self.shape = reader, reader.dtype, reader.shape
        self.stored, self.chunked, self.gaps = reader.stored(), Chunked.of(reader), reader.gaps
        self.bytes = math.prod(self.shape) * self.dtype.itemsize
        self.strides = _dense_strides(self.stored)
        reader.rest()

    def values(self) -> Any:
        return self._reader.read_all()

    def opener(self) -> Opener:
        return functools.partial(_open_dataset, self._reader.source, self._reader.version)


def _open_dataset(source: Source, version: str) -> StoredArray | None:
    with contextlib.suppress(OSError, ValueError, ImportError):
        if (reader := Reader(source)).version == version:
            return reader.stored()
    return None


Loaded = OpenFile | OpenDataset


class Destination(Parameter):
    def __new__(cls, place: str | Address, layout: Layout) -> Self:
        return super().__new__(cls, "destination" if isinstance(place, str) else repr(layout))

    def __init__(self, place: str | Address, layout: Layout) -> None:
        self.place, self.layout, self.is_cancelled = place, layout, False

    def of(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str | Target:
        """What a call takes, to save such an array here."""
        if isinstance(self.place, str):
            return self.place
        return saving.target_of(self.place, self.layout, dtype, shape)


_saving: ContextVar[Destination | None] = ContextVar("saving", default=None)


def cancel_save() -> None:
    """Keeps the older file when a flush fails. NumPy would otherwise finish the save alone."""
    if (destination := _saving.get()) is not None:
        destination.is_cancelled = True


def read(shape: tuple[int, ...], file: Loaded) -> Any:
    return file.values()


def read_now(shape: tuple[int, ...], file: OpenFile) -> Any:
    """As `read`, but it never waits, so that a later change to the file is not seen."""
    return file.values()


def write(destination: Destination, array: Any) -> None:
    if destination.is_cancelled:
        return
    if isinstance(destination.place, str):
        functions.save_npy(destination.place, array)
    else:
        functions.save_dataset(destination.place, destination.layout, array)


def calling_site() -> Site:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno, 0, False


def load(
    path: Any,
    dtype: Any = None,
    shape: Any = None,
    mmap_mode: Any = None,
    *,
    dataset: Any = None,
    fill_value: Any = None,
) -> Any:
    site = calling_site()
    name = os.fsdecode(hooks.readable(path, site))
    expected = functions.expectation(dtype, shape, mmap_mode, dataset, fill_value)
    if (reader := expected.reader(name, is_lasting=True)) is not None:
        return hooks.callee(read, site)(reader.shape, OpenDataset(reader))
    file = OpenFile(name, expected.open(name))
    if is_mapped_for_writing(name):
        return hooks.flushed(file, site).values()
    return hooks.callee(read, site)(file.shape, file)


def save(
    path: Any,
    array: Any,
    *,
    dataset: Any = None,
    chunks: Any = None,
    compression: Any = None,
    dimensions: Any = None,
    zarr_format: Any = None,
) -> None:
    site = calling_site()
    if not isinstance(path, str | bytes | os.PathLike):
        functions.save(hooks.flushed(path, site), array)  # Raises.
    name, layout = os.fsdecode(path), Layout.of(chunks, compression, dimensions, zarr_format)
    address = save_address(name, functions.dataset_name(dataset), layout)
    destination = Destination(address or save_target(name), layout)
    token = _saving.set(destination)
    try:
        waiting = hooks.callee(write, site)(destination, array)
        del array
        hooks.settle(waiting, site)
    finally:
        _saving.reset(token)
