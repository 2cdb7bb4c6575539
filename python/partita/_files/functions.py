"""`partita.load` and `partita.save`."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from partita._files.datasets import saving
from partita._files.datasets.address import Address
from partita._files.datasets.boxes import usable_cores, view
from partita._files.datasets.dataset import Layout
from partita._files.traced import Expected, save_address, save_target
from partita._native import Draft
from partita._tracing import is_tracing
from partita._tracing.refusals import current

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_PATHS = (str, bytes, os.PathLike)


def load(
    path: Path,
    dtype: DTypeLike | None = None,
    shape: SupportsIndex | Iterable[SupportsIndex | None] | None = None,
    mmap_mode: Literal["c"] | None = None,
    *,
    dataset: str | None = None,
    fill_value: float | None = None,
) -> NDArray[Any]:
    """The array in a `.npy` file or a Zarr folder, or the `dataset` of an HDF5 file, a NetCDF-4
    file or a Zarr group. Writing to it never changes the file.

    In a jitted function nothing is read until the call, and then each task reads only its part.
    Elsewhere it is read at once, or with `mmap_mode="c"` a `.npy` file is mapped.

    A `dtype` or `shape` that the file lacks is a `TypeError` or a `ValueError`. `None` in a shape
    stands for any length. With both given in full, a plan can be made before the file exists.

    A NetCDF variable is unpacked as netCDF4 does it. Its missing values become `fill_value`, which
    for floats is NaN unless given.
    """
    expected = expectation(dtype, shape, mmap_mode, dataset, fill_value)
    if is_tracing():
        return current().files.load(path, expected)  # type: ignore[return-value]
    if (reader := expected.reader(os.fsdecode(path))) is not None:
        return reader.read_all()
    expected.open(os.fsdecode(path))
    array: NDArray[Any] = np.load(os.fsdecode(path), mmap_mode)
    return array


def expectation(
    dtype: DTypeLike | None, shape: Any, mmap_mode: object, dataset: Any, fill_value: Any
) -> Expected:
    """What the arguments of `load` say of the file."""
    if mmap_mode not in (None, "c"):
        raise ValueError(
            f'mmap_mode must be None or "c", not {mmap_mode!r}: a loaded file is never changed, '
            "so use partita.save to write one"
        )
    lengths = None
    if shape is not None:
        given = shape if isinstance(shape, Iterable) else [shape]
        lengths = tuple(None if length is None else operator.index(length) for length in given)
        if any(length is not None and length < 0 for length in lengths):
            raise ValueError(f"a length in a shape is None or at least 0, unlike in {lengths}")
    if fill_value is not None:
        if not isinstance(fill_value, int | float | np.integer | np.floating):
            raise TypeError(f"fill_value must be a real number, not {fill_value!r}")
        is_whole = isinstance(fill_value, int | np.integer)
        fill_value = int(fill_value) if is_whole else float(fill_value)
    try:
        native = None if dtype is None else np.dtype(dtype).newbyteorder("=")
    except TypeError as error:
        if isinstance(dtype, str):
            error.add_note(f"To name an array in the file, write dataset={dtype!r}.")
        raise
    return Expected(native, lengths, dataset_name(dataset), fill_value)


def dataset_name(dataset: Any) -> str | None:
    if dataset is not None and not isinstance(dataset, str):
        raise TypeError(f"dataset must be a name, such as 'run/u', not {dataset!r}")
    return None if dataset is None else str(dataset)


def save(
    path: Path,
    array: ArrayLike,
    *,
    dataset: str | None = None,
    chunks: SupportsIndex | Iterable[SupportsIndex] | None = None,
    compression: Literal["gzip", "zstd", False] | None = None,
    dimensions: str | Iterable[str] | None = None,
    zarr_format: Literal[2, 3] | None = None,
) -> None:
    """Writes an array to exactly `path`, where it appears whole or not at all.

    A path that ends in `.zarr` gets a Zarr array. With a `dataset`, the array goes under that name
    into a Zarr group, a NetCDF-4 file (`.nc`) or an HDF5 file, whose other contents are kept. Any
    other path gets a `.npy` file.

    `chunks`, `compression` and the names of the `dimensions` are for those three formats. Unless
    they are given, they are those of an older dataset with this name, shape and dtype.

    In a jitted function each task writes its own part, and the file takes its name once all
    of them have succeeded.
    """
    if not isinstance(path, _PATHS) and isinstance(array, _PATHS):
        raise TypeError("the path comes first: save(path, array)")
    name, layout = dataset_name(dataset), Layout.of(chunks, compression, dimensions, zarr_format)
    if is_tracing():
        current().files.save(path, array, name, layout)
    elif (address := save_address(os.fsdecode(path), name, layout)) is not None:
        save_dataset(address, layout, array)
    else:
        save_npy(os.fsdecode(path), array)


def save_dataset(address: Address, layout: Layout, array: ArrayLike) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("the mask would be lost: save array.filled(np.nan), or another filling")
    values = np.asarray(array)
    target = saving.target_of(address, layout, values.dtype, values.shape)
    saving.save_all([(target, functools.partial(view, values))], saving.Team(usable_cores()))


def save_npy(path: str, array: ArrayLike) -> None:
    draft = Draft(save_target(path))
    try:
        with open(draft.fileno(), "wb", closefd=False) as file:
            # Given the file itself, NumPy writes through a buffer whose last error it ignores.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from None
    else:
        draft.publish()
    finally:
        draft.discard()
        # A traceback would keep the file open, and so its space taken.
        del draft
