"""The values of a script's array while they lie on the ranks, and how they come and go."""

from __future__ import annotations

import functools
import math
import os
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._loops.team import nanoseconds_per_byte
from partita._native import record
from partita._recording.explanation import Explanation
from partita._recording.lowering import Interface
from partita._recording.signals import signals_deferred
from partita._recording.sites import Site, named
from partita._recording.tracing import bare_trace
from partita._scripts.summons import Leader, SharedArray, SharedFunction
from partita._tracing.origins import UserCode
from partita.errors import TraceError

#: A smaller array stays on rank 0.
SPREAD_BYTES = 256 << 10
#: A view is small if it has less than one in this many of its array's elements.
_SMALL_PART = 16
#: Reading a part takes as long as fetching this many bytes.
_READ_BYTES = 32 << 10
#: A view whose elements span no more is read without a plan.
_BOX_BYTES = 64 << 10

Shape = tuple[int, ...]


@dataclass(slots=True)
class Traffic:
    """What spreading one kind of flush has gained, and what it has cost, in nanoseconds."""

    runs: int = 0
    gained: float = 0.0
    moving: float = 0.0
    #: How many of the next runs stay on rank 0, and how many did last time.
    at_home: int = 0
    last_stay: int = 0


def _amount(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


class Mover:
    """Moves arrays between rank 0 and the cluster."""

    def __init__(self, leader: Leader, user: UserCode, explanation: Explanation) -> None:
        self.leader, self._user, self._explanation = leader, user, explanation
        self._share = leader.cluster._native.memory or sys.maxsize
        #: The bytes of the largest array that rank 0 may be given.
        self.room = min(leader.memory or sys.maxsize, self._share // 2)
        self.nanoseconds = nanoseconds_per_byte(leader.cluster._native)
        self._viewer = functools.lru_cache(maxsize=256)(self._new_viewer)

    def _new_viewer(
        self, dtype: np.dtype[Any], shape: Shape, view: Any, saves: bool, stays: bool = False
    ) -> SharedFunction:
        """It saves a view of its argument or gives it to rank 0, unless it `stays` on the ranks."""
        with bare_trace(self._user):
            array = record.input(dtype, shape)
            if view is not None:
                offset, part_type, lengths, strides = view
                array = record.restrided(array, part_type, offset, lengths, strides)
            graph = record.finish([record.copy(array, "C")])
        interface = Interface("an array", 1, 0, int(not saves), int(saves))
        return SharedFunction(self.leader, graph, interface, [0] * stays)

    def put(self, array: NDArray[Any], traffic: Traffic) -> SpreadArray:
        started = time.perf_counter()
        (shared,) = self._viewer(array.dtype, array.shape, None, False, True).call([array], [], [])
        self.note(array.nbytes, started)
        return SpreadArray(self, shared, traffic)

    def copy(self, array: SpreadArray, view: Any) -> SpreadArray | None:
        """A view as a spread array of its own, if a plan can give it."""
        try:
            viewer = self._viewer(array.dtype, array.shape, view, False, True)
        except TraceError:
            return None
        return SpreadArray(self, viewer.call([array.shared], [], [])[0], array.traffic)

    def take(self, array: SpreadArray, view: Any, saves: list[str]) -> list[Any] | None:
        """A view, or nothing if it is saved. `None` if no plan can give it, or none can run now."""
        if not self.leader.can_call:
            return None
        try:
            viewer = self._viewer(array.dtype, array.shape, view, bool(saves))
        except TraceError:
            return None
        with signals_deferred():
            return viewer.call([array.shared], [], saves)

    def note(self, size: int, started: float) -> None:
        self._explanation.note_move(self._site(), size, time.perf_counter() - started)

    def _site(self) -> Site | None:
        frame = sys._getframe(1)
        while frame.f_back is not None and not self._user.wrote(frame.f_code):
            frame = frame.f_back
        return frame.f_code.co_filename, frame.f_lineno, 0, False

    def room_now(self, size: int) -> int:
        """Several arrays that each fit must not fill the process together."""
        if size < self._share // 1024 or self.leader.cluster.ranks == 1:
            return self.room
        with open("/proc/self/statm") as pages:
            used = int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return min(self.room, max(self._share * 9 // 10 - used, 0))

    def check_room(self, dtype: np.dtype[Any], shape: Shape) -> None:
        if (size := math.prod(shape) * dtype.itemsize) > self.room_now(size):
            advice = "Use a part of it, such as a[::10, ::10], reduce it, or np.save it to a path"
            raise self.shortage(dtype, shape, advice)

    def shortage(self, dtype: np.dtype[Any], shape: Shape, advice: str) -> MemoryError:
        size = math.prod(shape) * dtype.itemsize
        return MemoryError(
            f"{named(self._site())}: this line needs all of an array of {_amount(size)} "
            f"({dtype}{list(shape)}) on rank 0, which has room for {_amount(self.room_now(size))}. "
            f"{advice}. Or give each rank more memory"
        )


class SpreadArray:
    """Gapless, in the order of the array's memory. The native recorder uses its members."""

    def __init__(self, mover: Mover, shared: SharedArray, traffic: Traffic) -> None:
        self._mover, self.shared, self.traffic = mover, shared, traffic
        self.dtype, self.shape = shared.resident.dtype, shared.resident.shape
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.is_vast = self.nbytes > mover.room
        #: The same values on rank 0, if they came from there.
        self.home: NDArray[Any] | None = None
        self._reads = 0

    @property
    def fits(self) -> bool:
        return self.home is not None or self.nbytes <= self._mover.room_now(self.nbytes)

    @property
    def is_read_often(self) -> bool:
        """Whether fetching it all would have been quicker."""
        return self._reads * _READ_BYTES > self.nbytes and self.fits

    def is_small_part(self, shape: Shape) -> bool:
        return math.prod(shape) * _SMALL_PART < math.prod(self.shape)

    def fetch(self) -> NDArray[Any]:
        """All the values, in memory that is the caller's."""
        if (home := self.home) is not None:
            self.home = None
            return home
        self.traffic.moving += self.nbytes * self._mover.nanoseconds
        return self._read([(0, length) for length in self.shape])

    def _read(self, box: list[tuple[int, int]]) -> NDArray[Any]:
        self._mover.check_room(self.dtype, tuple(end - start for start, end in box))
        started = time.perf_counter()
        values = self.shared.resident.read(box)
        self._mover.note(values.nbytes, started)
        return values

    def part(self, offset: int, dtype: np.dtype[Any], shape: Shape, strides: Shape) -> NDArray[Any]:
        """A copy of a view that starts so many bytes into the array."""
        if 0 in shape:
            return np.empty(shape, dtype)
        if self.home is not None:
            return np.ndarray(shape, dtype, self.home, offset, strides).copy()
        self._reads += 1
        reach = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        first = offset + sum(by for by in reach if by < 0)
        last = offset + sum(by for by in reach if by > 0)
        box, start = self._box_between(first // self.dtype.itemsize, last // self.dtype.itemsize)
        size = math.prod(end - start for start, end in box) * self.dtype.itemsize
        if size > max(_BOX_BYTES, 2 * math.prod(shape) * dtype.itemsize):
            self._mover.check_room(dtype, shape)
            started = time.perf_counter()
            if picked := self._mover.take(self, (offset, dtype, shape, strides), []):
                self._mover.note(picked[0].nbytes, started)
                return np.asarray(picked[0])
        within = offset - start * self.dtype.itemsize
        return np.ndarray(shape, dtype, self._read(box), within, strides).copy()

    def save(self, view: Any, path: str) -> bool:
        return self._mover.take(self, view, [path]) is not None

    def _box_between(self, first: int, last: int) -> tuple[list[tuple[int, int]], int]:
        """The least gapless box with the elements at these positions, and where it starts."""
        low, high = np.unravel_index(first, self.shape), np.unravel_index(last, self.shape)
        box, is_whole = [], False
        for length, start, end in zip(self.shape, low, high, strict=True):
            box.append((0, length) if is_whole else (int(start), int(end) + 1))
            is_whole |= bool(start != end)
        return box, int(np.ravel_multi_index([start for start, _ in box], self.shape))
