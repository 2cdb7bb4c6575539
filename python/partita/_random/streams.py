"""Draws that are too large for one process, as datasets that any rank can read.

How many bits an element takes is known only by drawing it. So the draw is made once in chunks, of
which only the generator's state and a checksum are kept. Whoever needs a chunk draws it again.
"""

from __future__ import annotations

import hashlib
import math
import pickle
import platform
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets import boxes
from partita._files.datasets.address import Address
from partita._files.datasets.boxes import PIECE_BYTES, SMALL_CHUNK_BYTES, Box, Shape
from partita._files.datasets.dataset import Dataset
from partita._files.datasets.libraries import Unsuitable
from partita._files.datasets.reader import Reader, Source
from partita._random.samplers import Draw

#: Each keeps all that it knows in its `state`.
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
#: Chunks grow rather than be more, since every rank is sent all the states.
_USUAL_CHUNKS = 2048
#: A chunk takes at most this fraction of what counts as vast.
_CHUNK_SHARE = 16
_CONSTANTS = (type(None), bool, int, float, str, type, np.dtype, np.integer, np.floating)


class _Kind(NamedTuple):
    """Of a generator."""

    bits: type
    is_legacy: bool

    def state_of(self, owner: Any) -> Any:
        """A `RandomState` may also keep one normal number."""
        return owner.get_state(legacy=False) if self.is_legacy else owner.bit_generator.state

    def generator_in(self, state: Any) -> Any:
        bits = self.bits(0)
        if not self.is_legacy:
            bits.state = state
            return np.random.Generator(bits)
        owner = np.random.RandomState(bits)
        owner.set_state(state)
        return owner


def _checksum(values: NDArray[Any]) -> int:
    return int(values.view(f"u{values.itemsize}").sum(dtype=f"u{values.itemsize}"))


class _Chunks(Dataset):
    """Each is a run of the whole draw."""

    chunk: Shape

    def __init__(self, draw: Draw, kind: _Kind, dtype: np.dtype[Any], chunk: Shape) -> None:
        self._draw, self._kind = draw._replace(owner=None), kind
        self.dtype, self.shape, self.chunk = dtype, draw.shape, chunk
        self._marks: dict[Shape, tuple[Any, int]] = {}
        self._digest = ""

    def survey(self, state: Any) -> Any:
        """Draws them all from `state` on, and gives the state after the last."""
        owner = self._kind.generator_in(state)
        self._digest = hashlib.sha256(pickle.dumps((self._draw, state))).hexdigest()
        for index, part, _ in boxes.parts(boxes.whole(self.shape), self.chunk):
            self._marks[index] = state, _checksum(self._draw.sample(owner, boxes.shape_of(part)))
            state = self._kind.state_of(owner)
        return state

    def read(self, box: Box) -> NDArray[Any]:
        out = np.empty(boxes.shape_of(box), self.dtype)
        for index, part, place in boxes.parts(box, self.chunk):
            cell, (state, checksum) = (
                boxes.cell_box(index, self.chunk, self.shape),
                self._marks[index],
            )
            values: NDArray[Any] = self._draw.sample(
                self._kind.generator_in(state), boxes.shape_of(cell)
            )
            if _checksum(values) != checksum:
                raise Unsuitable("NumPy draws other numbers on this host than on that of rank 0")
            if values.shape == out.shape and boxes.shape_of(part) == out.shape:
                return values
            out[place] = values[boxes.within(part, cell)]
        return out

    def version(self) -> str:
        """A rank that has another NumPy or processor is sent its part by rank 0."""
        return f"{self._digest} {np.__version__} {platform.machine()} {platform.libc_ver()}"

    def close(self) -> None:
        """It holds nothing open."""


class _Drawn(Source):
    chunks: _Chunks

    def open(self) -> Dataset:
        return self.chunks


def drawn_in_pieces(draw: Draw, vast_bytes: int) -> Reader | None:
    """Leaves the generator where NumPy would, unless the draw is not vast or cannot be cut."""
    is_legacy = type(draw.owner) is np.random.RandomState
    bits = draw.owner._bit_generator if is_legacy else draw.owner.bit_generator
    is_known = any(type(bits) is getattr(np.random, name) for name in _BIT_GENERATORS)
    is_plain = all(isinstance(it, _CONSTANTS) for it in (*draw.args, *draw.kwargs.values()))
    if 8 * draw.elements <= vast_bytes or not is_known or not is_plain or draw.out is not None:
        return None
    kind = _Kind(type(bits), is_legacy)
    try:
        dtype = draw.sample(kind.generator_in(kind.state_of(draw.owner)), 1).dtype
    except Exception:
        return None
    size = draw.elements * dtype.itemsize
    # Shorter integers share words, and what one call leaves of a word is lost.
    if dtype.itemsize < 4 or size <= vast_bytes:
        return None
    chunk_bytes = min(max(size // _USUAL_CHUNKS, PIECE_BYTES), vast_bytes // _CHUNK_SHARE)
    elements = math.ceil(max(chunk_bytes, 2 * SMALL_CHUNK_BYTES) / dtype.itemsize)
    chunks = _Chunks(draw, kind, dtype, boxes.grown((1,) * len(draw.shape), draw.shape, elements))
    _pass_over(draw.owner, bits, kind, chunks)
    # Only messages use the address, and one of this format is shown as it is.
    source = _Drawn(Address("zarr", f"the random numbers of {draw.name}", ""))
    source.chunks = chunks
    return Reader(source)


def _pass_over(owner: Any, bits: Any, kind: _Kind, chunks: _Chunks) -> None:
    """The lock is held as for one draw. Some releases' `RandomState` takes it to get a state."""
    normal = {key: it for key, it in kind.state_of(owner).items() if "gauss" in key}
    with bits.lock:
        bits.state = after = chunks.survey(bits.state | normal)
    if any(after[key] != it for key, it in normal.items()):
        owner.set_state(kind.state_of(owner) | {key: after[key] for key in normal})
