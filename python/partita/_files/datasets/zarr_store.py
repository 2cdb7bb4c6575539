"""Zarr arrays in folders, of format 2 or 3, through zarr."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets.address import Address, is_zarr_node, listing
from partita._files.datasets.boxes import Box, Shape, in_threads, usual_chunk
from partita._files.datasets.dataset import Dataset, Job, Target, Write, plain_dtype
from partita._files.datasets.libraries import Unsuitable, library
from partita._files.datasets.locks import turn_to_change
from partita._native import HiddenFolder, exchange_folders

_ARRAY_METADATA = ("zarr.json", ".zarray", ".zattrs")
#: Where format 2 keeps the names of the axes, by xarray's convention.
_DIMENSIONS = "_ARRAY_DIMENSIONS"
#: A disk takes this many files at once sooner than one by one.
_SYNC_THREADS = 8


def _zarr() -> Any:
    zarr = library("zarr", "zarr")
    if not hasattr(zarr.Array, "with_config"):
        raise ImportError(f'zarr {zarr.__version__} is too old: pip install "partita[zarr]"')
    return zarr


def _store(folder: str, read_only: bool = False) -> Any:
    """A path alone could be taken for a URL."""
    return _zarr().storage.LocalStore(folder, read_only=read_only)


def _node(folder: str) -> Any:
    """The array or the group in `folder`, if any."""
    return _zarr().open(_store(folder, True), mode="r") if is_zarr_node(folder) else None


def _is_array(node: Any) -> bool:
    return isinstance(node, _zarr().Array)


class ZarrArray(Dataset):
    def __init__(self, folder: str, is_lasting: bool) -> None:
        """If it `is_lasting`, its version also follows the chunks, which takes a look at each."""
        _zarr()
        self._folder, self._is_lasting = folder, is_lasting
        os.stat(folder)
        self._array = _node(folder)
        if self._array is None:
            raise Unsuitable("this is not a Zarr array")
        if not _is_array(self._array):
            with warnings.catch_warnings(action="ignore"):
                members = self._array.members(max_depth=None)
            names = listing([name for name, member in members if _is_array(member)])
            raise Unsuitable(f'this is a group: name an array, with dataset="name". It has {names}')
        self.dtype, self.shape = plain_dtype(self._array.dtype), self._array.shape
        self.chunk = tuple(max(side, 1) for side in self._array.chunks)

    def read(self, box: Box) -> NDArray[Any]:
        return np.asarray(self._array[box])

    def version(self) -> str:
        """zarr writes a chunk under another name first, so each write changes a folder."""
        folders = [self._folder]
        if self._is_lasting:
            folders += sorted(folder for folder, _, _ in os.walk(self._folder))
        times = [os.stat(folder).st_mtime_ns for folder in folders]
        return hashlib.sha256(repr((os.stat(self._folder).st_ino, times)).encode()).hexdigest()

    def close(self) -> None:
        """It holds no file open."""


def _groups(address: Address) -> list[str]:
    """The folders that lead to the array, outermost first."""
    parts = address.name.split("/") if address.name else []
    return [os.path.join(address.path, *parts[:depth]) for depth in range(len(parts))]


def _is_free(folder: str) -> bool:
    return not os.path.lexists(folder) or (os.path.isdir(folder) and not os.listdir(folder))


def _survey(target: Target) -> tuple[Any, int]:
    """The array that `target` replaces, if any, and the format. Nothing else may be replaced."""
    formats = []
    for folder in _groups(target.address):
        if not _is_free(folder):
            if (group := _node(folder)) is None or _is_array(group):
                raise Unsuitable(f"{folder} is not a Zarr group")
            formats.append(group.metadata.zarr_format)
    folder, wanted = target.address.folder, target.layout.zarr_format
    older = None if _is_free(folder) else _node(folder)
    if not _is_free(folder) and not _is_array(older):
        raise Unsuitable("this is not a Zarr array, so a save does not replace it")
    if older is not None and not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if older is not None:
        target.check_scales(older.dtype, older.attrs)
    if formats and wanted not in (None, formats[-1]):
        raise Unsuitable(f"its group has the format {formats[-1]}, not {wanted}")
    usual = 3 if older is None else older.metadata.zarr_format
    return older, formats[-1] if formats else wanted or usual


def _is_like(older: Any, target: Target, zarr_format: int) -> bool:
    """Whether the new array is stored as the older one is. Not with filters, which may round."""
    return (
        older is not None
        and (older.shape, older.dtype.name) == (target.shape, target.dtype.name)
        and older.metadata.zarr_format == zarr_format
        and not (older.filters or target.layout.says_how_to_store)
        and target.layout.dimensions in (None, _dimensions_of(older))
    )


def _dimensions_of(array: Any) -> tuple[str, ...] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMENSIONS)
    return None if names is None else tuple(names)


def _file_shape(array: Any) -> Shape:
    return tuple(max(side, 1) for side in array.shards or array.chunks)


def _new_chunk(target: Target) -> Shape:
    return target.given_chunk or usual_chunk(target.shape, target.dtype.itemsize)


def check(target: Target) -> Shape:
    """Refuses what cannot be saved. Gives the shape of what each of its files will hold."""
    _zarr()
    older, zarr_format = _survey(target)
    is_like = _is_like(older, target, zarr_format)
    return _file_shape(older) if is_like else _new_chunk(target)


def workplace(address: Address) -> str:
    """A path beside which hidden files may lie: outside the store if possible, where zarr does not
    stumble over them. It names no folder."""
    nearest = next((it for it in reversed(_groups(address)) if os.path.isdir(it)), None)
    outside = os.path.dirname(address.path)
    if nearest is None or (
        os.access(outside, os.W_OK) and os.stat(outside).st_dev == os.stat(nearest).st_dev
    ):
        return f"{address.path}.new"
    return os.path.join(nearest, f"{os.path.basename(address.folder)}.new")


class _Chunks(NamedTuple):
    """Each rank writes its own files."""

    folder: str
    chunk: Shape

    @contextlib.contextmanager
    def writer(self, rank: int) -> Iterator[Write]:
        array = _zarr().open_array(_store(self.folder), mode="r+")
        # Format 2 leaves the values of an absent chunk open, unless there is a fill value.
        yield array.with_config({"write_empty_chunks": True}).__setitem__


class ZarrSave:
    """Of one array. It is made in a hidden folder, and then takes its place."""

    def __init__(self, target: Target) -> None:
        self._target = target
        #: It holds the older array afterwards.
        self.hidden: HiddenFolder | None = None

    def begin(self) -> list[Job | None]:
        target = self._target
        older, self._format = _survey(target)
        self.hidden = HiddenFolder(workplace(target.address))
        self._new = os.path.join(self.hidden.path, "array")
        if _is_like(older, target, self._format):
            os.mkdir(self._new)
            for name in _ARRAY_METADATA:
                with contextlib.suppress(FileNotFoundError):
                    source = os.path.join(target.address.folder, name)
                    shutil.copyfile(source, os.path.join(self._new, name))
            return [_Chunks(self._new, _file_shape(older))]
        self._create(older)
        return [_Chunks(self._new, _new_chunk(target))]

    def _create(self, older: Any) -> None:
        target, options = self._target, dict[str, Any]()
        attributes = {} if older is None else older.attrs.asdict()
        attributes.pop(_DIMENSIONS, None)
        names = target.layout.dimensions
        if names is None and older is not None and older.ndim == len(target.shape):
            names = _dimensions_of(older)
        if self._format == 3:
            options["dimension_names"] = names
        else:
            # xarray would take a fill value of 0 for a mark of missing data.
            options["fill_value"] = None
            attributes |= {} if names is None else {_DIMENSIONS: list(names)}
        if older is not None and older.dtype.name == target.dtype.name:
            options["fill_value"] = older.fill_value
        elif older is not None and older.dtype.kind != target.dtype.kind:
            # xarray encodes it by the kind of dtype, and could no longer open the group.
            attributes.pop("_FillValue", None)
        _zarr().create_array(
            _store(self._new),
            shape=target.shape,
            dtype=target.dtype,
            chunks=_new_chunk(target),
            compressors=self._compressor(),
            zarr_format=self._format,
            attributes=attributes,
            **options,
        )

    def _compressor(self) -> Any:
        match self._target.layout.compression:
            case False:
                return None
            case "gzip" if self._format == 3:
                return _zarr().codecs.GzipCodec()
            case "gzip":
                return library("numcodecs", "zarr").GZip(5)
        return "auto"

    def commit(self, write_alone: Callable[[int, Shape | None, Write], None]) -> str | None:
        address = self._target.address
        files = (os.path.join(at, it) for at, _, names in os.walk(self._new) for it in names)
        in_threads(_sync, files, _SYNC_THREADS)
        with turn_to_change(workplace(address)):
            older, _ = _survey(self._target)
            if older is None:
                self._insert()
            else:
                shutil.copymode(address.folder, self._new)
                self._replace()
            _consolidate(_groups(address))
        return None if older is None else self._new

    def _insert(self) -> None:
        """The groups that are missing appear in the same step."""
        new, place = self._new, self._target.address.folder
        for depth, group in enumerate(filter(_is_free, reversed(_groups(self._target.address)))):
            made = f"{self._new}-group-{depth}"
            _zarr().create_group(_store(made), zarr_format=self._format)
            for name in os.listdir(made):
                _sync(os.path.join(made, name))
            os.rename(new, os.path.join(made, os.path.basename(place)))
            new, place = made, group
        os.rename(new, place)

    def _replace(self) -> None:
        folder = self._target.address.folder
        if exchange_folders(self._new, folder):
            return
        # Not hidden, so that after a kill between the two steps nothing clears it away.
        aside = f"{folder}.replaced-{os.getpid()}"
        try:
            os.rename(folder, aside)
            os.rename(self._new, folder)
        finally:
            if os.path.exists(aside):
                os.rename(aside, self._new if os.path.exists(folder) else folder)

    def close(self) -> None:
        # Whoever still reads the older array has its own hold on the folder.
        self.hidden = None


def _sync(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def _consolidate(groups: list[str]) -> None:
    """A group may keep a copy of its members' metadata, which readers believe."""
    with warnings.catch_warnings(action="ignore"):
        for folder in reversed(groups):
            if _node(folder).metadata.consolidated_metadata is not None:
                _zarr().consolidate_metadata(_store(folder))
