"""The part of a rank's memory that a plan leaves to the libraries, and the calls that use it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._files.datasets import boxes, saving
from partita._files.datasets.boxes import PIECE_BYTES, Box, Shape
from partita._files.datasets.dataset import Target
from partita._files.datasets.reader import Reader
from partita._native import Staging, StoredArray
from partita.errors import InfeasibleError

#: A chunk is there this often at once: as stored, inflated, and with its bytes back in order.
_COPIES = 3
#: Decoded chunks beyond this are kept only if they are too large for each core to have a few.
_USUAL_CACHE_BYTES = 256 << 20
#: The libraries get this part of the budget, and the greater one only to keep more cores at work.
_USUAL_SHARE, _MOST_SHARE = 4, 2


class Chunked(NamedTuple):
    """What a plan knows of a dataset that a library reads for it."""

    shape: Shape
    itemsize: int
    chunk: Shape | None

    @classmethod
    def of(cls, reader: Reader) -> Chunked | None:
        return cls(reader.shape, reader.dtype.itemsize, reader.chunk) if reader.is_encoded else None

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk or ()) * self.itemsize


class Needs(NamedTuple):
    """The datasets of one graph."""

    loads: tuple[Chunked, ...] = ()
    #: For each save to a dataset, the bytes of a chunk.
    saves: tuple[int, ...] = ()

    @property
    def work_bytes(self) -> int:
        """What one thread takes while it decodes or encodes."""
        sizes = [*(it.chunk_bytes for it in self.loads), *self.saves]
        # A save also holds the values, and may pad them.
        return (_COPIES + bool(self.saves)) * max(PIECE_BYTES, *sizes) if sizes else 0

    @property
    def core_bytes(self) -> int:
        """With the chunks that a core is going through."""
        return self.work_bytes + sum(max(it.chunk_bytes, PIECE_BYTES) for it in self.loads)


class Allowance:
    def __init__(self, needs: Needs, options: _native.Options, cluster: _native.Cluster) -> None:
        self._needs, self._cluster, self._has_peers = needs, cluster, options.has_peers
        cores, core_bytes = max(cluster.cores), needs.core_bytes
        budget = options.memory or cluster.memory or math.inf
        self._cores = int(max(1, min(cores, budget / _MOST_SHARE / core_bytes)))
        chunked = sum(math.prod(it.shape) * it.itemsize for it in needs.loads if it.chunk)
        wanted = cores * core_bytes + min(chunked, max(_USUAL_CACHE_BYTES, cores * core_bytes))
        self.bytes = int(max(self._cores * core_bytes, min(wanted, budget / _USUAL_SHARE)))
        if self.bytes >= budget:
            raise InfeasibleError(
                f"no plan fits in the memory budget of {budget / 2**20:.4g} MiB for each rank: "
                f"the chunks of the datasets take {core_bytes / 2**20:.4g} MiB to decode or encode"
            )
        chunks = [(it.shape, it.chunk) for it in needs.loads if it.chunk]
        most_cores = self._cores if self._cores < cores else None
        #: Those that it was given, for a plan that leaves it room.
        self.options = options.with_chunks(chunks, self.bytes, most_cores)

    @classmethod
    def of(
        cls, needs: Needs, options: _native.Options, cluster: _native.Cluster
    ) -> Allowance | None:
        return cls(needs, options, cluster) if needs != Needs() else None

    def covers(self, needs: Needs) -> bool:
        return self._cores * needs.core_bytes <= self.bytes

    def run(
        self,
        call: Callable[[Sequence[str | Staging]], list[Any]],
        inputs: Sequence[Any],
        saves: Sequence[str | Target],
    ) -> list[Any]:
        """`call` runs the plan, with what takes the place of `saves`."""
        readers = [it.decoder for it in inputs if type(it) is StoredArray and it.decoder]
        cluster = self._cluster
        # Simulated ranks share one reader.
        ranks_here = 1 if cluster.is_collective else len(cluster.cores)
        cache_bytes = (self.bytes - self._cores * self._needs.work_bytes) * ranks_here
        for reader in readers:
            reader.allow(cache_bytes * reader.chunk_bytes // sum(it.chunk_bytes for it in readers))
        places = [it if isinstance(it, str) else _staging(it) for it in saves]
        pairs = zip(saves, places, strict=True)
        staged = [
            (it, at) for it, at in pairs if isinstance(it, Target) and isinstance(at, Staging)
        ]
        try:
            try:
                outputs = call(places)
            finally:
                for reader in readers:
                    reader.rest()
            if staged:
                self._save(staged)
            return outputs
        finally:
            for _, staging in staged:
                staging.clear()

    def _save(self, staged: list[tuple[Target, Staging]]) -> None:
        cluster = self._cluster
        is_shared = cluster.is_collective and not self._has_peers
        threads = min(self._cores, cluster.cores[cluster.rank])
        team = saving.Team(threads, cluster if is_shared else None)
        arrays: dict[int, StoredArray] = {}

        def find_arrays() -> None:
            # A loop or a branch may not have come to its save.
            found = enumerate(staging.array() for _, staging in staged)
            arrays.update((at, array) for at, array in found if array is not None)

        def read(at: int, box: Box) -> NDArray[Any]:
            return _read_staged(arrays[at], box)

        try:
            team.step(str(staged[0][0].address), find_arrays)
            saving.save_all([(staged[at][0], functools.partial(read, at)) for at in arrays], team)
        finally:
            # A traceback would keep the drafts open, and so their space taken.
            arrays.clear()


def _staging(target: Target) -> Staging:
    """Its cells are the pieces that the save will take, so each is one run of the draft."""
    return Staging(saving.workplace(target.address), saving.piece_of(target, target.chunk))


def _read_staged(array: StoredArray, box: Box) -> NDArray[Any]:
    """`box` is one cell, unless another program has meanwhile given the dataset other chunks."""
    cell, shape = array.shape[len(box) :], boxes.shape_of(box)
    values = np.empty(shape, array.dtype)
    for index, part, place in boxes.parts(box, cell):
        spans = zip(index, cell, part, strict=True)
        inner = [(it.start - at * side, it.stop - at * side) for at, side, it in spans]
        found = array.read([*((at, at + 1) for at in index), *inner])
        if found.size == values.size:
            return found.reshape(shape)
        values[place] = found.reshape(boxes.shape_of(part))
    return values


class Program(NamedTuple):
    """One of the engine's functions, and the allowance that its plans leave, if it has datasets."""

    engine: _native.Function
    allowance: Allowance | None

    def has_room_for(self, needs: Needs) -> bool:
        return needs == Needs() or (self.allowance is not None and self.allowance.covers(needs))

    def run(
        self,
        inputs: Sequence[Any],
        ops: Sequence[Callable[..., Any]],
        saves: Sequence[Any],
        summons: bytes | None = None,
    ) -> list[Any]:
        if self.allowance is None:
            return self.engine.run(inputs, ops, saves, summons)
        return self.allowance.run(
            lambda it: self.engine.run(inputs, ops, it, summons), inputs, saves
        )
