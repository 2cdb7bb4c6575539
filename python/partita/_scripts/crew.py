"""The ranks of a job during an errand: work on spread arrays that no plan can do."""

from __future__ import annotations

import contextlib
import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._native import Resident
from partita._packing.threads import even_slices, joined

T = TypeVar("T")
Shape = tuple[int, ...]
Box = list[tuple[int, int]]


def _boxes(shape: Shape, start: int, end: int) -> Iterator[Box]:
    """The boxes that hold the elements from `start` to `end`, in C order."""
    row = math.prod(shape[1:])
    while start < end:
        index, within = divmod(start, row)
        if within == 0 and (count := (end - start) // row):
            yield [(index, index + count), *((0, length) for length in shape[1:])]
            start += count * row
        else:
            stop = min(end - index * row, row)
            yield from ([(index, index + 1), *box] for box in _boxes(shape[1:], within, stop))
            start += stop - within


class Source:
    """A resident array, as its elements in C order. Any rank may read any of them."""

    def __init__(self, resident: Resident, rank: int) -> None:
        self._resident, self._rank = resident, rank
        self.dtype, shape = resident.dtype, resident.shape
        self.size, pieces = math.prod(shape), resident.pieces()
        row = math.prod(shape[1:])
        is_in_bands = len(pieces) > 1 and all(
            [end - start for start, end in box[1:]] == [*shape[1:]] for box in pieces
        )
        #: Where each rank's elements start and the last one's end, if they follow each other.
        self.borders = [*(box[0][0] * row for box in pieces), self.size] if is_in_bands else None

    def rows(self, span: slice, inner: Shape = ()) -> NDArray[Any]:
        """Gapless, and not to be written."""
        start, end = span.start * math.prod(inner), span.stop * math.prod(inner)
        low, high = self.borders[self._rank : self._rank + 2] if self.borders else (0, 0)
        if start == end:
            flat = np.empty(0, self.dtype)
        elif low <= start and end <= high:
            flat = np.frombuffer(self._resident, self.dtype)[start - low : end - low]  # type: ignore[call-overload]
        else:
            boxes = _boxes(self._resident.shape, start, end)
            flat = joined([self._resident.read(box).ravel() for box in boxes])
        return flat.reshape(-1, *inner)


class Result(NamedTuple):
    #: Resident, or else real on rank 0 and `None` on the others.
    values: Any
    shape: Shape


class _Agreed(Exception):
    """All ranks have raised its cause."""


class Crew:
    """Every rank must make the same calls of `share`, `exchange` and `spread`."""

    def __init__(self, cluster: _native.Cluster, least_spread: int) -> None:
        self._cluster, self._least_spread = cluster, least_spread
        self.rank, self.size = cluster.rank, len(cluster.cores)
        self.cores = cluster.cores[self.rank]

    def run(
        self, errand: Callable[..., Any], arrays: Sequence[Resident], settings: Sequence[Any]
    ) -> list[Result] | None:
        """If one rank fails, all raise its error at their next step together."""
        try:
            try:
                results = errand(self, *(Source(it, self.rank) for it in arrays), *settings)
            except _Agreed:
                raise
            except Exception as error:
                with contextlib.suppress(Exception):
                    self._cluster.agree(b"", error)
                raise
            self.share(None)
        except _Agreed as agreed:
            raise agreed.__cause__ or agreed from None
        return results  # type: ignore[no-any-return]

    def share(self, value: T) -> list[T]:
        """The value of each rank."""
        message = pickle.dumps(value)
        try:
            messages = self._cluster.agree(message, None)
        except Exception as error:
            raise _Agreed from error
        return [pickle.loads(it) for it in messages]

    def band(self, array: Source, inner: Shape = ()) -> slice:
        """The rows that this rank works on, which are its own where that can be."""
        width = math.prod(inner)
        if array.borders is None:
            return even_slices(array.size // width, self.size)[self.rank]
        return slice(array.borders[self.rank] // width, array.borders[self.rank + 1] // width)

    def _publish(self, shape: Shape, parts: list[NDArray[Any]]) -> Resident:
        # All must get as far as the call, or the channels of later arrays would not match.
        self.share(None)
        resident = Resident.of_bands(self._cluster, parts[0].dtype, shape, parts)
        self.share(None)
        return resident

    def exchange(self, parts: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Gives each rank one of the gapless vectors, and gets one from each."""
        leaving = [part[:0] if to == self.rank else part for to, part in enumerate(parts)]
        starts = self.share([*itertools.accumulate(map(len, leaving), initial=0)])
        room = max(it[-1] for it in starts)
        offered = self._publish((self.size * room,), leaving) if room else None

        def arrival(source: int) -> NDArray[Any]:
            start, end = (source * room + at for at in starts[source][self.rank : self.rank + 2])
            if source == self.rank or start == end or offered is None:
                return parts[source] if source == self.rank else parts[source][:0]
            return offered.read([(start, end)])

        return [arrival(source) for source in range(self.size)]

    def spread(self, own: NDArray[Any], inner: Shape = ()) -> Result:
        """One array of all ranks' rows, dealt out evenly again. A small one goes to rank 0."""
        flat, width = own.ravel(), math.prod(inner)
        sizes = self.share(flat.size)
        start, total = sum(sizes[: self.rank]), sum(sizes)
        shape = (total // width, *inner)
        stays = total * flat.itemsize >= self._least_spread and shape[0] >= self.size
        bands = even_slices(shape[0], self.size)
        cuts = [max((band.start * width if stays else total) - start, 0) for band in bands[1:]]
        parts = self.exchange(np.split(flat, cuts))
        if stays:
            return Result(self._publish(tuple(n for n in shape if n != 1), parts), shape)
        if self.rank > 0:
            return Result(None, shape)
        whole = np.empty(shape, flat.dtype)
        np.concatenate(parts, out=whole.reshape(-1))
        return Result(whole, shape)
