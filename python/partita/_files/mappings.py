"""Finds the file behind an `np.memmap`, so that tasks can read it without touching its pages."""

from __future__ import annotations

import mmap
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from partita._native import StoredArray

#: A smaller array costs less to use where it is than to look for.
SMALLEST_BYTES = 1 << 20


class Mapping(NamedTuple):
    """A range of addresses that maps a file, as the system describes it."""

    path: str
    device: int
    inode: int
    #: Whether writes reach the file.
    is_shared: bool
    #: The address that the file's first byte would have.
    origin: int


def _mapping_of(array: np.ndarray[Any, Any]) -> Mapping | None:
    """The system is asked, since `array.filename` may name another file by now."""
    first = array.ctypes.data
    try:
        with open("/proc/self/maps", "rb") as maps:
            fields = next((line for line in maps if first in _addresses(line)), b"").split(None, 5)
    except OSError:
        return None
    if len(fields) < 6:
        return None
    addresses, access, offset, device, inode, path = fields
    return Mapping(
        os.fsdecode(path.removesuffix(b"\n")),
        os.makedev(*(int(part, 16) for part in device.split(b":"))),
        int(inode),
        access.endswith(b"s"),
        _addresses(addresses).start - int(offset, 16),
    )


def stored_array(array: np.ndarray[Any, Any]) -> StoredArray | None:
    """The array's elements in their file, if that is known to hold just what the array does."""
    if array.nbytes < SMALLEST_BYTES or (mapping := _mapping_of(array)) is None:
        return None
    try:
        if not mapping.is_shared and _has_own_pages(*byte_bounds(array)):
            return None
        file, offset = (mapping.path, mapping.inode), array.ctypes.data - mapping.origin
        swapped = not array.dtype.isnative
        return StoredArray.strided(
            file, array.dtype.name, swapped, array.shape, offset, array.strides
        )
    except (OSError, ValueError):
        # The system does not say, or the file has lost its name.
        return None


def _mapping_behind(value: Any) -> Mapping | None:
    """As `_mapping_of`, for any value. Ordinary arrays are answered without asking the system."""
    owner = value
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return _mapping_of(value) if isinstance(owner, mmap.mmap) and value.size else None


def writes_reach_file(array: Any, path: str) -> bool:
    """Whether a write to `array` changes the file at `path`."""
    mapping = _mapping_behind(array)
    if mapping is None or not mapping.is_shared:
        return False
    try:
        file = os.stat(path)
    except OSError:
        return False
    # Some file systems report one device for a mapping and another for its file.
    is_same_place = file.st_dev == mapping.device or os.path.realpath(path) == mapping.path
    return file.st_ino == mapping.inode and is_same_place


def second_mapping(written: list[int], *arrays: Any) -> tuple[int, int] | None:
    """The positions of a written array, and of another that maps its bytes at other addresses."""
    for position in written:
        if (other := _reached_through_file(arrays[position], arrays)) is not None:
            return position, other
    return None


def _reached_through_file(array: Any, others: tuple[Any, ...]) -> int | None:
    """The position of one of `others` that maps, at other addresses, bytes which `array` writes."""
    mapping = _mapping_behind(array)
    if mapping is None or not mapping.is_shared:
        return None
    start, end = (address - mapping.origin for address in byte_bounds(array))
    for position, other in enumerate(others):
        theirs = _mapping_behind(other)
        if theirs is None or theirs.origin == mapping.origin:
            continue
        low, high = (address - theirs.origin for address in byte_bounds(other))
        is_same_file = (theirs.device, theirs.inode) == (mapping.device, mapping.inode)
        if is_same_file and low < end and start < high:
            return position
    return None


def _addresses(line: bytes) -> range:
    start, end = line.split(maxsplit=1)[0].split(b"-")
    return range(int(start, 16), int(end, 16))


def _has_own_pages(start: int, end: int) -> bool:
    """Whether a copy-on-write mapping between these addresses has been written to."""
    overlaps = False
    with open("/proc/self/smaps", "rb") as maps:
        for line in maps:
            key, value = line.split()[:2] if not line.startswith(b"VmFlags") else (b":", b"")
            if not key.endswith(b":"):
                overlaps = _addresses(key).start < end and start < _addresses(key).stop
            elif overlaps and key in (b"Anonymous:", b"Swap:") and int(value):
                return True
    return False


def is_mapped_for_writing(path: str) -> bool:
    """Whether some array of this process may change the file, with no call that says so."""
    inode = str(os.stat(path).st_ino).encode()
    try:
        with open("/proc/self/maps", "rb") as maps:
            return any(it[4] == inode and it[1] == b"rw-s" for it in map(bytes.split, maps))
    except OSError:
        return True
