"""What each format gives to the reader, and takes from a save."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets.address import Address
from partita._files.datasets.boxes import PIECE_BYTES, Box, Shape
from partita._files.datasets.libraries import Unsuitable
from partita._files.datasets.packing import SCALES, Gaps
from partita._native import StoredArray


def plain_dtype(dtype: Any) -> np.dtype[Any]:
    """In native bytes, if it is one that Partita computes with."""
    if not isinstance(dtype, np.dtype) or dtype.name not in _DTYPES:
        raise Unsuitable(
            f"the elements are {getattr(dtype, '__name__', dtype)}, and Partita takes only "
            "booleans, integers, and floats or complex numbers of single or double precision"
        )
    return np.dtype(dtype.name)


_DTYPES = {
    np.dtype(code).name
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
}


class Dataset(abc.ABC):
    """An open dataset. Threads read it at the same time."""

    dtype: np.dtype[Any]
    shape: Shape
    #: What can only be decoded whole.
    chunk: Shape | None
    #: What is left to the graph, after it has read `strided`.
    gaps: Gaps | None = None

    @abc.abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """In any byte order, and perhaps read-only."""

    @abc.abstractmethod
    def version(self) -> str:
        """Changes when it is written to, and is the same on every rank."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def strided(self) -> StoredArray | None:
        """The elements, if tasks can read them from the file with no library."""
        return None


class Layout(NamedTuple):
    """What the user asks of a saved dataset. `None` is the usual, or what an older one has."""

    chunks: Shape | None = None
    compression: str | bool | None = None
    dimensions: tuple[str, ...] | None = None
    zarr_format: int | None = None

    @classmethod
    def of(cls, chunks: Any, compression: Any, dimensions: Any, zarr_format: Any) -> Layout:
        if chunks is not None:
            chunks = tuple(
                map(operator.index, chunks if isinstance(chunks, Iterable) else [chunks])
            )
            if min(chunks, default=1) < 1:
                raise ValueError(f"each length in chunks is at least 1, unlike in {chunks}")
        if compression not in (None, False, "gzip", "zstd"):
            raise ValueError(f'compression must be "gzip", "zstd" or False, not {compression!r}')
        if dimensions is not None:
            dimensions = (dimensions,) if isinstance(dimensions, str) else tuple(dimensions)
            if not all(isinstance(name, str) and name for name in dimensions):
                raise TypeError(f"dimensions must be names, not {dimensions!r}")
        if zarr_format not in (None, 2, 3):
            raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
        return cls(chunks, compression, dimensions, zarr_format)

    @property
    def says_how_to_store(self) -> bool:
        return self.chunks is not None or self.compression is not None


class Target(NamedTuple):
    """One array to save."""

    address: Address
    layout: Layout
    dtype: np.dtype[Any]
    shape: Shape
    #: What will be written at once, given the layout and any older dataset.
    chunk: Shape | None = None
    #: What is stored for NaN, if an older NetCDF variable marks its missing values so.
    mark: float | None = None

    def check_scales(self, older: np.dtype[Any], attributes: Container[str]) -> None:
        """Readers would apply the older dataset's scales to values that are already unpacked."""
        if older.name != self.dtype.name and any(name in attributes for name in SCALES):
            raise Unsuitable(
                f"it is packed into {older.name} by a scale_factor or add_offset, which would "
                f"change {self.dtype} values. Save under another name"
            )

    @property
    def chunk_bytes(self) -> int:
        """No plan depends on the size of a smaller chunk."""
        return max(math.prod(self.chunk or ()) * self.dtype.itemsize, PIECE_BYTES)

    @property
    def given_chunk(self) -> Shape | None:
        """No longer than the array, which HDF5 would refuse."""
        if self.layout.chunks is None:
            return None
        pairs = zip(self.layout.chunks, self.shape, strict=True)
        return tuple(max(min(pair), 1) for pair in pairs)

    @property
    def is_empty(self) -> bool:
        return math.prod(self.shape) == 0


#: Takes a whole chunk, or any box where there are no chunks. Threads call it at the same time.
Write = Callable[[Box, NDArray[Any]], None]


class Job(Protocol):
    """The writing of one array, which rank 0 sends to all ranks."""

    @property
    def chunk(self) -> Shape | None: ...

    def writer(self, rank: int) -> Any:
        """A context manager that gives a `Write`, and has stored all when it ends."""


class Transaction(Protocol):
    """Rank 0's side of saving to one file or one Zarr array."""

    def begin(self) -> list[Job | None]:
        """For each target, what the ranks share out. `None` is left to `commit`."""

    def commit(self, write_alone: Callable[[int, Shape | None, Write], None]) -> str | None:
        """Makes it all appear. Gives the folder that a replaced Zarr array has moved to.

        `write_alone` passes all chunks of the target at some position to a `Write`.
        """

    def close(self) -> None:
        """Leaves nothing behind, whatever has happened."""
