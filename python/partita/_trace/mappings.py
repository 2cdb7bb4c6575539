"""Finds the file behind an `np.memmap`, so that tasks can read it without touching its pages."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from partita._native import StoredArray

#: A smaller array costs less to use where it is than to look for.
SMALLEST_BYTES = 1 << 20


def stored_array(array: np.ndarray[Any, Any]) -> StoredArray | None:
    """The array's elements in their file, if that is known to hold just what the array does.

    The system is asked, since `array.filename` may name another file by now.
    """
    if array.nbytes < SMALLEST_BYTES:
        return None
    first = array.ctypes.data
    try:
        with open("/proc/self/maps", "rb") as maps:
            fields = next(line for line in maps if first in _addresses(line)).split(maxsplit=5)
        if len(fields) < 6 or (fields[1].endswith(b"p") and _has_own_pages(*byte_bounds(array))):
            return None
        file = os.fsdecode(fields[5].removesuffix(b"\n")), int(fields[4])
        offset = int(fields[2], 16) + first - _addresses(fields[0]).start
        swapped = not array.dtype.isnative
        return StoredArray.strided(
            file, array.dtype.name, swapped, array.shape, offset, array.strides
        )
    except (OSError, ValueError):
        # The system does not say, or the file has lost its name.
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
