"""Makes saves to one file, or to one Zarr store, take turns, so that none undoes another."""

from __future__ import annotations

import contextlib
import fcntl
import os
import zlib
from collections.abc import Iterator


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


def _is_named(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
