"""Keeps the writers of one file, or of one Zarr store, from undoing each other's work."""

from __future__ import annotations

import contextlib
import fcntl
import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from partita._files.datasets.libraries import open_for_writing

_DESCRIPTORS = "/proc/self/fd"


@contextlib.contextmanager
def turn_to_change(path: str) -> Iterator[None]:
    """The lock is on a file beside it, since HDF5 takes a lock on the file itself for a writer."""
    folder, name = os.path.split(path)
    lock = os.path.join(folder, f".partita-{zlib.crc32(os.fsencode(name)):08x}.lock")
    while True:
        with open(lock, "ab") as file:
            # Some file systems have no locks.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            # The one before may have removed it meanwhile.
            if not _is_named(file.fileno(), lock):
                continue
            try:
                yield
            finally:
                os.unlink(lock)
            return


def keep_writers_out(file: BinaryIO) -> None:
    """By the lock of an HDF5 reader. What a writer has not yet written would be lost."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise open_for_writing(file.name) from None
    except OSError:
        # The file system has no locks.
        _refuse_own_writer(file.name)
    else:
        refuse_unlocked_writer(file.name)


def refuse_unlocked_writer(path: str) -> None:
    """Many clusters switch HDF5's locks off. A writer in this process can still be seen."""
    if os.environ.get("HDF5_USE_FILE_LOCKING") in ("FALSE", "0"):
        _refuse_own_writer(path)


def _refuse_own_writer(path: str) -> None:
    for number in os.listdir(_DESCRIPTORS) if os.path.isdir(_DESCRIPTORS) else ():
        try:
            is_meant = os.readlink(os.path.join(_DESCRIPTORS, number)) == path
            mode = fcntl.fcntl(int(number), fcntl.F_GETFL) & os.O_ACCMODE
        except OSError:
            continue  # It has been closed meanwhile.
        if is_meant and mode != os.O_RDONLY:
            raise open_for_writing(path)


def _is_named(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
