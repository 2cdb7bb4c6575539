"""The optional libraries, and their errors in Partita's words."""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import threading
import zlib
from collections.abc import Iterator
from typing import Any

#: Held around every call of netCDF4, whose C library is not safe for threads.
NETCDF_LOCK = threading.RLock()

_FORMATS = {"hdf5": "HDF5 files", "netcdf": "NetCDF-4 files", "zarr": "Zarr arrays"}
#: What the libraries and their codecs raise for bytes that make no sense.
_OF_DAMAGE = (
    *(OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError),
    *(EOFError, ArithmeticError, zlib.error),
)


class Unsuitable(ValueError):
    """Says in full what is wrong, so `reading` and `writing` only make it a `ValueError`."""


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{_FORMATS[extra]} need {module}, which cannot be imported ({error}): "
            f'pip install "partita[{extra}]"',
            name=module,
        ) from None


def open_for_writing(path: str) -> OSError:
    return OSError(errno.EAGAIN, "the file is open for writing: close it first", path)


@contextlib.contextmanager
def reading(label: str) -> Iterator[None]:
    try:
        yield
    except Unsuitable as error:
        raise ValueError(f"{label}: {error}") from None
    except BlockingIOError:
        raise open_for_writing(label) from None
    except _OF_DAMAGE as error:
        # netCDF4 gives its own errors negative numbers.
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise OSError(error.errno, os.strerror(error.errno or 0), label) from None
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{label}: it is damaged, or cannot be read ({reason})") from None


@contextlib.contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except Unsuitable as error:
        raise ValueError(f"{label}: {error}") from None
    except (OSError, RuntimeError) as error:
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise OSError(error.errno, error.strerror, label) from None
        raise OSError(errno.EIO, f"it could not be written ({error})", label) from None
