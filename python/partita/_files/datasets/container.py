"""Saves to an HDF5 or NetCDF-4 file.

Neither format survives a writer that stops halfway. So all changes are made to a copy, which takes
the file's name once it is whole.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import shutil
import struct
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets import hdf5, netcdf
from partita._files.datasets.address import has_contents
from partita._files.datasets.boxes import Box, Shape
from partita._files.datasets.dataset import Job, Target, Write
from partita._files.datasets.deflate import Deflate
from partita._files.datasets.libraries import Unsuitable, library
from partita._files.datasets.locks import keep_writers_out, turn_to_change
from partita._native import HiddenFolder

#: So much is copied between two looks for Ctrl-C.
_COPY_BYTES = 64 << 20


def _format_of(target: Target) -> ModuleType:
    return netcdf if target.address.format == "netcdf" else hdf5


def check(target: Target) -> Shape | None:
    """Refuses what cannot be saved. Gives the chunks that it will have."""
    address = target.address
    for module in ("h5py", "netCDF4") if address.format == "netcdf" else ("h5py",):
        library(module, address.format)
    if target.layout.compression == "zstd" or target.layout.zarr_format is not None:
        raise Unsuitable('compression="zstd" and zarr_format are only for Zarr')
    if not has_contents(address.path):
        return hdf5.new_chunk(target)
    if not os.access(address.path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    chunk: Shape | None = _format_of(target).check(address.path, target)
    return chunk


class _Contiguous(NamedTuple):
    """Each rank writes its elements to their place in the copy."""

    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    chunk: None = None

    @contextlib.contextmanager
    def writer(self, rank: int) -> Iterator[Write]:
        def write(box: Box, values: NDArray[Any]) -> None:
            first = sum(it.start * math.prod(self.shape[at + 1 :]) for at, it in enumerate(box))
            position = self.offset + first * self.dtype.itemsize
            rest = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data
            while rest:
                count = os.pwrite(file.fileno(), rest, position)
                rest, position = rest[count:], position + count

        with open(self.path, "r+b", buffering=0) as file:
            yield write
            os.fsync(file.fileno())


class _Compressed(NamedTuple):
    """Each rank compresses its chunks into a file of its own, since HDF5 allows just one writer."""

    prefix: str
    name: str
    deflate: Deflate

    @property
    def chunk(self) -> Shape:
        return self.deflate.chunk

    @property
    def _heading(self) -> struct.Struct:
        """Before each chunk: its length, and its corner."""
        return struct.Struct(f"{1 + len(self.chunk)}Q")

    @contextlib.contextmanager
    def writer(self, rank: int) -> Iterator[Write]:
        turn = threading.Lock()

        def write(box: Box, values: NDArray[Any]) -> None:
            stored = self.deflate.encode(values)
            with turn:
                file.write(self._heading.pack(len(stored), *(span.start for span in box)))
                file.write(stored)

        with open(f"{self.prefix}{rank}", "wb") as file:
            yield write

    def collect(self, path: str, ranks: int) -> None:
        with hdf5.changing(path) as file:
            dataset = file[self.name]
            for rank in range(ranks):
                with open(f"{self.prefix}{rank}", "rb") as part:
                    while heading := part.read(self._heading.size):
                        length, *corner = self._heading.unpack(heading)
                        dataset.id.write_direct_chunk(corner, part.read(length))
                os.unlink(part.name)


class ContainerSave:
    """Of all the targets in one file."""

    def __init__(self, targets: list[Target], ranks: int) -> None:
        self._targets, self._path, self._ranks = targets, targets[0].address.path, ranks
        self._held = contextlib.ExitStack()
        self._jobs: list[Job | None] = []
        self._chunks: list[Shape | None] = []

    def begin(self) -> list[Job | None]:
        self._held.enter_context(turn_to_change(self._path))
        folder = HiddenFolder(self._path)
        self._held.callback(folder.remove)
        self._copy, self._version = os.path.join(folder.path, "copy"), self._current_version()
        self._held.callback(_free_space, self._copy)
        if has_contents(self._path):
            original = self._held.enter_context(open(self._path, "rb"))  # noqa: SIM115
            keep_writers_out(original)
            _copy(original, self._copy)
        names = [_format_of(target).define(self._copy, target) for target in self._targets]
        with hdf5.open_file(self._copy) as file:
            for name, target in zip(names, self._targets, strict=True):
                job = None if name is None or target.is_empty else self._job(file[name], target)
                self._jobs.append(job)
        self._chunks = [_format_of(target).check(self._copy, target) for target in self._targets]
        return self._jobs

    def _job(self, dataset: Any, target: Target) -> Job | None:
        if (offset := hdf5.offset_of(dataset)) is not None:
            return _Contiguous(self._copy, offset, dataset.dtype, target.shape)
        if (deflate := hdf5.deflate_of(dataset)) and hdf5.deflates_edges(dataset, deflate):
            return _Compressed(f"{self._copy}-{len(self._jobs)}-", dataset.name, deflate)
        return None

    def _current_version(self) -> tuple[int, str] | None:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(self._path)
            return status.st_ino, hdf5.file_version(status)
        return None

    def commit(self, write_alone: Callable[[int, Shape | None, Write], None]) -> None:
        for position, (job, target) in enumerate(zip(self._jobs, self._targets, strict=True)):
            if isinstance(job, _Compressed):
                job.collect(self._copy, self._ranks)
            elif job is None and not target.is_empty:
                with _format_of(target).writer(self._copy, target) as write:
                    write_alone(position, self._chunks[position], write)
        with open(self._copy, "r+b") as file:
            os.fsync(file.fileno())
        if self._current_version() != self._version:
            raise OSError(errno.EIO, "another program changed the file during the save")
        if self._version is not None:
            _copy_access(self._path, self._copy)
        os.replace(self._copy, self._path)

    def close(self) -> None:
        self._held.close()


def _free_space(path: str) -> None:
    """After an error netCDF4 may keep its file open, which removing it would then not free."""
    with contextlib.suppress(OSError):
        os.truncate(path, 0)


def _copy(original: BinaryIO, path: str) -> None:
    """File systems that can share blocks between files copy none."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
        with contextlib.suppress(AttributeError, OSError):
            while os.copy_file_range(original.fileno(), copy.fileno(), _COPY_BYTES):
                pass
        # Some file systems stop early with no error.
        if os.fstat(copy.fileno()).st_size != os.fstat(original.fileno()).st_size:
            original.seek(0)
            copy.seek(0)
            shutil.copyfileobj(original, copy)


def _copy_access(original: str, copy: str) -> None:
    """Its mode, and as far as this user may, its group, its owner and its extended attributes,
    among which is its access list."""
    status = os.stat(original)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(copy, owner, group)
    with contextlib.suppress(AttributeError, OSError):
        for name in os.listxattr(original):
            with contextlib.suppress(OSError):
                os.setxattr(copy, name, os.getxattr(original, name))
    shutil.copymode(original, copy)
