"""Serves the tasks that read a dataset, and keeps the chunks that several of them need."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets import boxes
from partita._files.datasets.address import Address
from partita._files.datasets.boxes import PIECE_BYTES, SMALL_CHUNK_BYTES, Box, Shape
from partita._files.datasets.dataset import Dataset
from partita._files.datasets.hdf5 import Hdf5Dataset
from partita._files.datasets.libraries import reading
from partita._files.datasets.netcdf import NetcdfVariable
from partita._files.datasets.zarr_store import ZarrArray
from partita._native import StoredArray

#: A diagonal is read in squares of this side.
_DIAGONAL_SIDE = 256

#: For each axis of a dataset: the first index, the step, and the view's axis that it follows.
ViewAxes = Sequence[tuple[int, int, int | None]]

_lasting: weakref.WeakSet[Reader] = weakref.WeakSet()


class Source(NamedTuple):
    """What to load."""

    address: Address
    #: What stands for the missing values of a NetCDF variable.
    fill: Any = None
    #: Whether the program goes on between the load and the reads, and so may change the file.
    is_lasting: bool = False
    #: Whether the graph may depend on how the file marks its missing values.
    may_leave_gaps: bool = False
    #: The name by which its file was reached, perhaps a link.
    via: str | None = None

    def open(self) -> Dataset:
        address = self.address
        if self.fill is not None and address.format != "netcdf":
            raise ValueError(f"{address}: fill_value is only for NetCDF")
        with reading(str(address)):
            if address.format == "zarr":
                return ZarrArray(address.folder, self.is_lasting)
            os.stat(address.path)
            if address.format == "netcdf":
                return NetcdfVariable(address, self.via, self.fill, self.may_leave_gaps)
            return Hdf5Dataset.open(address, self.via)


class _Slot:
    """The place of one chunk. The first thread to come decodes it, and others wait."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.values: NDArray[Any] | None = None


class Reader:
    """One version of a dataset. Between runs its file is closed, so the program may open it."""

    def __init__(self, source: Source) -> None:
        self.source, self._label = source, str(source.address)
        self._lock = threading.Lock()
        self._slots: OrderedDict[Shape, _Slot] = OrderedDict()
        self._seen: set[Shape] = set()
        self._most_slots = 0
        #: Set once the file has been replaced, and with it whatever keeps the older one there.
        self._keeper: object = None
        self._dataset: Dataset | None = source.open()
        self.dtype, self.shape = self._dataset.dtype, self._dataset.shape
        self.chunk, self.gaps = self._dataset.chunk, self._dataset.gaps
        with reading(self._label):
            self.version, self._strided = self._dataset.version(), self._dataset.strided()
        if source.is_lasting:
            _lasting.add(self)

    @property
    def is_encoded(self) -> bool:
        return self._strided is None

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk or ()) * self.dtype.itemsize

    def stored(self) -> StoredArray:
        """What a call takes."""
        address = self.source.address
        array = self._strided
        if array is None:
            array = StoredArray.encoded(address.path, self.dtype.name, self.shape, self)
        return array.with_version(f"{address.name} {self.source.fill} {self.version}")

    def allow(self, cache_bytes: int) -> None:
        self._most_slots = cache_bytes // self.chunk_bytes

    def rest(self) -> None:
        """Frees the chunks, and closes the file if it can be opened again."""
        with self._lock:
            self._slots.clear()
            self._seen.clear()
            if self._dataset is not None and self._keeper is None:
                self._dataset.close()
                self._dataset = None

    def _opened(self) -> Dataset:
        with self._lock:
            if self._dataset is None:
                dataset = self.source.open()
                if dataset.version() != self.version:
                    dataset.close()
                    raise self._changed()
                self._dataset = dataset
            return self._dataset

    def _changed(self) -> OSError:
        return OSError(errno.EIO, "the file changed while it was being read", self._label)

    def check_unchanged(self) -> None:
        dataset = self._dataset
        if dataset is not None and self._keeper is None:
            with reading(self._label):
                version = dataset.version()
            if version != self.version:
                raise self._changed()

    def read_view(self, shape: Sequence[int], axes: ViewAxes, memory: memoryview) -> None:
        """For the engine. `memory` is a core's scratch, to which nothing may keep a reference."""
        dataset = self._opened()
        with reading(self._label):
            self._fill_view(dataset, axes, np.frombuffer(memory, self.dtype).reshape(shape))

    def read_all(self) -> NDArray[Any]:
        try:
            dataset = self._opened()
            if self._strided is None or self.gaps:
                values = self._decode_all(dataset)
            else:
                values = self._strided.read([(0, length) for length in self.shape])
            self.check_unchanged()
            return values
        finally:
            self.rest()

    def _decode_all(self, dataset: Dataset) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype)
        cell = self._piece(self.shape)
        parts = (part for _, part, _ in boxes.parts(boxes.whole(self.shape), cell))

        def read(part: Box) -> None:
            self._fill(dataset, part, boxes.view(values, part))

        threads = min(boxes.usable_cores(), -(-values.nbytes // PIECE_BYTES))
        with reading(self._label):
            boxes.in_threads(read, parts, threads)
        return values

    def _piece(self, shape: Shape) -> Shape:
        cell = self.chunk or (1,) * len(shape)
        return boxes.grown(cell, shape, PIECE_BYTES // self.dtype.itemsize)

    def _fill_view(self, dataset: Dataset, axes: ViewAxes, out: NDArray[Any]) -> None:
        moves = [along if step and along is not None else None for _, step, along in axes]
        followed = [along for along in moves if along is not None]
        diagonals = [along for along in followed if followed.count(along) > 1]
        long = next((along for along in diagonals if out.shape[along] > _DIAGONAL_SIDE), None)
        if long is not None:
            for first in range(0, out.shape[long], _DIAGONAL_SIDE):
                moved = [(at + first * step * (it == long), step, it) for at, step, it in axes]
                part = (slice(None),) * long + (slice(first, first + _DIAGONAL_SIDE),)
                self._fill_view(dataset, moved, out[part])
            return
        spans, flips = [], []
        for (start, step, _), along in zip(axes, moves, strict=True):
            last = start if along is None else start + step * (out.shape[along] - 1)
            spans.append(slice(min(start, last), max(start, last) + 1, abs(step) or 1))
            flips.append(slice(None, None, -1 if step < 0 else 1))
        box = tuple(spans)
        lengths = boxes.shape_of(box)
        if not diagonals and math.prod(lengths) == out.size:
            steps = [0 if along is None else out.strides[along] for along in moves]
            self._fill(dataset, box, boxes.view(_restrided(out, lengths, steps), flips))
            return
        values = np.empty(lengths, self.dtype)
        self._fill(dataset, box, values)
        values = boxes.view(values, flips)
        pairs = list(zip(moves, values.strides, strict=True))
        steps = [sum(step for it, step in pairs if it == along) for along in range(out.ndim)]
        out[...] = _restrided(values, out.shape, steps)

    def _fill(self, dataset: Dataset, box: Box, out: NDArray[Any]) -> None:
        if self.chunk is None or self.chunk_bytes < SMALL_CHUNK_BYTES:
            if out.nbytes <= PIECE_BYTES:
                out[...] = dataset.read(box)
                return
            for _, part, place in boxes.parts(box, self._piece(out.shape)):
                out[place] = dataset.read(part)
            return
        spans = zip(box, self.chunk, self.shape, strict=True)
        is_shared = any(
            it.start % side or (it.stop % side and it.stop < length) for it, side, length in spans
        )
        for index, part, place in boxes.parts(box, self.chunk):
            chunk, slot = (
                boxes.cell_box(index, self.chunk, self.shape),
                self._slot(index, is_shared),
            )
            with slot.turn:
                if slot.values is None:
                    slot.values = dataset.read(chunk)
            out[place] = slot.values[boxes.within(part, chunk)]

    def _slot(self, index: Shape, is_shared: bool) -> _Slot:
        """A chunk that one read takes whole is kept only once it has been wanted again."""
        with self._lock:
            if (slot := self._slots.get(index)) is not None:
                self._slots.move_to_end(index)
                return slot
            slot = _Slot()
            if is_shared or index in self._seen:
                self._slots[index] = slot
                if len(self._slots) > self._most_slots:
                    self._slots.popitem(last=False)
            elif len(self._seen) <= self._most_slots:
                self._seen.add(index)
            else:
                self._seen = {index}
            return slot


def _restrided(array: NDArray[Any], shape: Shape, strides: Sequence[int]) -> NDArray[Any]:
    return np.lib.stride_tricks.as_strided(array, shape, strides)


def hold_older_versions(replaced: Address) -> list[Reader]:
    """Before a save: lets the arrays that were loaded from that file, or that Zarr array, go on
    reading what they loaded. Gives their readers."""
    held = []
    for reader in list(_lasting):
        address = reader.source.address
        is_meant = (
            address == replaced if address.format == "zarr" else address.path == replaced.path
        )
        if is_meant and reader._keeper is None:
            # One whose file has changed already says so when it is read.
            with contextlib.suppress(OSError, ValueError):
                reader._opened()
                held.append(reader)
    return held


def follow_older_versions(readers: list[Reader], moved_to: str | None, keeper: object) -> None:
    """After that save has succeeded. An open file needs no name, but a Zarr array has moved."""
    for reader in readers:
        reader._keeper = keeper or True
        if moved_to is not None:
            reader._dataset = ZarrArray(moved_to, False)
