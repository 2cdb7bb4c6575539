"""Datasets of HDF5 files, through h5py."""

from __future__ import annotations

import contextlib
import math
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets.address import Address, datasets_in, has_contents, listing, name_for
from partita._files.datasets.boxes import PIECE_BYTES, Box, cell_box, shape_of, usual_chunk, whole
from partita._files.datasets.dataset import Dataset, Target, Write, plain_dtype
from partita._files.datasets.deflate import Deflate
from partita._files.datasets.libraries import Unsuitable, library
from partita._native import StoredArray

#: Attributes by which a dataset and its dimension scales refer to each other.
_SCALE_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
#: HDF5 takes it to have one name for each axis, and overruns its memory otherwise.
_LABELS = "DIMENSION_LABELS"


def open_file(path: str) -> Any:
    return library("h5py", "hdf5").File(path, "r", rdcc_nbytes=PIECE_BYTES)


@contextlib.contextmanager
def changing(path: str) -> Iterator[Any]:
    """HDF5 holds no values back, since h5py drops an error that comes as a dataset is freed."""
    h5py = library("h5py", "hdf5")
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 1, 0, 1.0)
    start = h5py.h5f.open if os.path.exists(path) else h5py.h5f.create
    with h5py.File(start(os.fsencode(path), fapl=access)) as file:
        yield file
        file.flush()


def is_as_in_memory(dataset: Any) -> bool:
    """Whether a stored element has the bits of its dtype, so that HDF5 would convert nothing."""
    own = library("h5py", "hdf5").h5t.py_create(dataset.dtype, logical=True)
    return bool(dataset.id.get_type() == own)


def offset_of(dataset: Any) -> int | None:
    """Where the elements begin, if they lie in the file as they would in memory."""
    is_plain = dataset.chunks is None and not dataset.is_virtual and not dataset.external
    is_stored = dataset.id.get_storage_size() == dataset.nbytes > 0
    return dataset.id.get_offset() if is_plain and is_stored and is_as_in_memory(dataset) else None


def deflate_of(dataset: Any) -> Deflate | None:
    return Deflate.of(dataset) if is_as_in_memory(dataset) else None


def deflates_edges(dataset: Any, deflate: Deflate) -> bool:
    """A dataset may keep its partial chunks raw, and only the last one, once written, tells."""
    corner = [
        (length - 1) // side * side
        for length, side in zip(dataset.shape, deflate.chunk, strict=True)
    ]
    try:
        deflate.decode(dataset.id.read_direct_chunk(corner)[1])
    except (ValueError, zlib.error):
        return False
    return True


def missing(file: Any, name: str) -> Unsuitable:
    what = "this is not an array" if name in file else "there is no such dataset"
    return Unsuitable(f"{what}. The file has {listing(datasets_in(file))}")


def file_version(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _other_files(dataset: Any) -> list[str]:
    """Where the elements of a virtual or external dataset may lie."""
    if not dataset.is_virtual:
        return [os.path.abspath(name) for name, _, _ in dataset.external or ()]
    own, properties = dataset.file.filename, dataset.id.get_create_plist()
    names = {properties.get_virtual_filename(at) for at in range(properties.get_virtual_count())}
    folders = {os.path.dirname(own), os.path.dirname(os.path.realpath(own))}
    names = (names | set(map(os.path.basename, names))) - {"."}
    return sorted({os.path.join(folder, name) for folder in folders for name in names})


def may_change_with(address: Address, others: list[Address]) -> bool:
    """Whether a save to one of `others` may change it, since it is virtual or a second name."""
    others = [it for it in others if it.format != "zarr" and it != address]
    if address.format == "zarr" or not others or not has_contents(address.path):
        return False
    with open_file(address.path) as file:
        if not hasattr(dataset := file.get(address.name), "shape"):
            return False
        names = (it.name for it in others if it.path == address.path)
        return dataset.is_virtual or any(dataset == file.get(name) for name in names)


class Hdf5Dataset(Dataset):
    """Takes over an open h5py file."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._dataset = file, file.get(name)
        if not hasattr(self._dataset, "shape"):
            if self._dataset is None and name in file:
                file[name]  # Raises, with the reason.
            raise missing(file, name)
        if self._dataset.shape is None:
            raise Unsuitable("it has no shape, and so no elements")
        self.dtype, self.shape = plain_dtype(self._dataset.dtype), self._dataset.shape
        self.chunk, self._deflate = self._dataset.chunks, deflate_of(self._dataset)
        is_filtered = self._dataset.id.get_create_plist().get_nfilters() > 0
        self._is_raw = not is_filtered and is_as_in_memory(self._dataset)
        # This process may have the file open for writing too.
        file.flush()
        self._strided, self._other_files = self._find_strided(), _other_files(self._dataset)

    @classmethod
    def open(cls, address: Address, via: str | None) -> Hdf5Dataset:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(open_file(name_for(address.path, via)))
            dataset = cls(file, address.name)
            on_failure.pop_all()
        return dataset

    def _status(self) -> os.stat_result:
        return os.fstat(self._file.id.get_vfd_handle())

    def version(self) -> str:
        others = map(os.stat, filter(os.path.isfile, self._other_files))
        return " ".join(map(file_version, [self._status(), *others]))

    def close(self) -> None:
        self._file.close()

    def strided(self) -> StoredArray | None:
        return self._strided

    def _find_strided(self) -> StoredArray | None:
        if (offset := offset_of(self._dataset)) is None:
            return None
        size, shape = self.dtype.itemsize, self.shape
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        file, is_swapped = (
            (self._file.filename, self._status().st_ino),
            not self._dataset.dtype.isnative,
        )
        return StoredArray.strided(file, self.dtype.name, is_swapped, shape, offset, strides)

    def read(self, box: Box) -> NDArray[Any]:
        if self._strided is not None and all(span.step in (None, 1) for span in box):
            return self._strided.read([(span.start, span.stop) for span in box])
        if (values := self._direct(box)) is not None:
            return values
        return np.asarray(self._dataset[box])

    def _direct(self, box: Box) -> NDArray[Any] | None:
        """If `box` is one raw or deflated chunk. All that is unusual or wrong is left to HDF5."""
        if (chunk := self.chunk) is None or not (self._is_raw or self._deflate):
            return None
        index = tuple(span.start // side for span, side in zip(box, chunk, strict=True))
        if box != cell_box(index, chunk, self.shape):
            return None
        with contextlib.suppress(RuntimeError, OSError, ValueError, zlib.error):
            skipped, stored = self._dataset.id.read_direct_chunk([span.start for span in box])
            if self._deflate is None:
                return np.frombuffer(stored, self._dataset.dtype).reshape(chunk)[
                    whole(shape_of(box))
                ]
            if not skipped:
                return self._deflate.decode(stored)[whole(shape_of(box))]
        return None


def _older(file: Any, target: Target) -> Any:
    """The dataset that `target` replaces, if any. Refuses to replace anything else."""
    parts = target.address.name.split("/")
    for depth in range(1, len(parts)):
        if hasattr(file.get(group := "/".join(parts[:depth])), "dtype"):
            raise Unsuitable(f"{group!r} is not a group")
    if (older := file.get(target.address.name)) is None:
        return None
    if not hasattr(older, "shape"):
        raise Unsuitable("this is not an array, so a save does not replace it")
    target.check_scales(older.dtype, older.attrs)
    if not _can_take(older, target) and any(name in older.attrs for name in _SCALE_LINKS):
        raise Unsuitable(
            f"it has or is a dimension scale, so it must stay {older.dtype} {older.shape}, "
            "with the same chunks and compression"
        )
    return older


def _can_take(older: Any, target: Target) -> bool:
    """Whether the new values can go into the older dataset, to which links then still lead."""
    is_alike = (older.shape, older.dtype.name) == (target.shape, target.dtype.name)
    is_exact = is_as_in_memory(older) and older.scaleoffset is None
    is_own = not older.is_virtual and not older.external
    return is_alike and is_exact and is_own and is_stored_as_asked(older, target)


def is_stored_as_asked(older: Any, target: Target) -> bool:
    compression = target.layout.compression
    return (
        target.is_empty
        or not target.shape
        or (
            target.given_chunk in (None, older.chunks)
            and compression in (None, older.compression or False)
        )
    )


def new_chunk(target: Target) -> tuple[int, ...] | None:
    if target.is_empty or not target.shape:
        return None
    if target.layout.compression:
        return target.given_chunk or usual_chunk(target.shape, target.dtype.itemsize)
    return target.given_chunk


def check(path: str, target: Target) -> tuple[int, ...] | None:
    """Refuses what cannot be saved to the file at `path`. Gives the chunks that it will have."""
    with open_file(path) as file:
        older = _older(file, target)
        return older.chunks if older is not None and _can_take(older, target) else new_chunk(target)


def define(path: str, target: Target) -> str:
    """Makes room for the values in the file at `path`, and gives their dataset's name."""
    name = target.address.name
    with changing(path) as file:
        older = _older(file, target)
        if older is None or not _can_take(older, target):
            kept = [] if older is None else list(_attributes_for(target, older))
            if older is not None:
                # Once nothing holds it, the new one can have its space.
                del older, file[name]
            dataset = _create(file, target)
            for key, value, dtype in kept:
                dataset.attrs.create(key, value, dtype=dtype)
        dataset = file[name]
        if not target.is_empty:
            # HDF5 finds a place for the elements when the first is written.
            dataset[tuple(length - 1 for length in target.shape)] = np.zeros((), target.dtype)
        for axis, label in enumerate(target.layout.dimensions or ()):
            dataset.dims[axis].label = label
    return name


def _attributes_for(target: Target, older: Any) -> Iterator[tuple[str, Any, np.dtype[Any]]]:
    """The name, value and dtype of each that passes to the new dataset."""
    for key, value in older.attrs.items():
        if key != _LABELS or older.ndim == len(target.shape):
            yield key, _as_stored(value), older.attrs.get_id(key).dtype


def _as_stored(value: Any) -> Any:
    """h5py decodes any text that it reads, but writes only what suits the type's character set."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    is_text = isinstance(value, np.ndarray) and all(isinstance(it, str) for it in value.flat)
    return np.frompyfunc(_as_stored, 1, 1)(value) if is_text and value.size else value


def _create(file: Any, target: Target) -> Any:
    chunk = new_chunk(target)
    is_compressed = chunk is not None and bool(target.layout.compression)
    filters = {"compression": "gzip", "shuffle": True} if is_compressed else {}
    return file.create_dataset(
        target.address.name, target.shape, target.dtype, chunks=chunk, **filters
    )


@contextlib.contextmanager
def writer(path: str, target: Target) -> Iterator[Write]:
    with changing(path) as file:
        yield file[target.address.name].__setitem__
