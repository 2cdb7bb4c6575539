"""Says roughly where a matrix has its entries, which is all that a plan knows of its pattern.

Nothing tells us when indices change. So a remembered outline is a guess, which each product checks.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, int]

#: Most numbers of ranks divide the first, so their shares end where bands do.
_BAND_COUNTS = (960, 480, 240, 96, 48, 24, 12, 4, 2, 1)
_LEAST_ENTRIES_OF_BAND = 256
_TELLING_BANDS = 24
#: So many of its indices tell one matrix from another.
_SAMPLES = 61
_MOST_REMEMBERED = 256
TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


class Outline(NamedTuple):
    """The native tracer reads these fields, and calls its own `Outline` the same."""

    format: str
    shape: Shape
    #: For each band, the start and the end of its entries, of its rows and of its columns.
    bands: bytes = b""
    offsets: tuple[int, ...] = ()

    def transposed(self) -> Outline:
        """Not for diagonals, whose values would have to move."""
        bands = np.frombuffer(self.bands, np.intp).reshape(-1, 3, 2)[:, [0, 2, 1]]
        return Outline(TRANSPOSED[self.format], self.shape[::-1], bands.tobytes())


@functools.lru_cache(maxsize=64)
def is_scattered(outline: Outline) -> bool:
    """Whether every core would have to go through most entries, to find those of its rows."""
    bands = np.frombuffer(outline.bands, np.intp).reshape(-1, 3, 2)
    is_telling = outline.format != "csr" and len(bands) >= _TELLING_BANDS
    return is_telling and bool(np.diff(bands[:, 1]).mean() > outline.shape[0] / 2)


#: By a sample of the indices, and by their identities for when they lie on other ranks.
_remembered: dict[Hashable, Outline] = {}


def _extents(indices: NDArray[Any], cuts: NDArray[Any], length: int) -> list[NDArray[Any]]:
    """The least index between each two cuts, and one more than the greatest."""
    low, high = (it.reduceat(indices[: cuts[-1]], cuts[:-1]) for it in (np.minimum, np.maximum))
    if low.min() < 0 or high.max() >= length:
        raise ValueError(f"the sparse matrix has an index outside an axis of length {length}")
    return [low, high.astype(np.intp) + 1]


def _even_cuts(first: int, end: int) -> NDArray[Any]:
    count = next(n for n in _BAND_COUNTS if n == 1 or n * _LEAST_ENTRIES_OF_BAND <= end - first)
    return first + np.arange(count + 1) * (end - first) // count


def _of_rows(shape: Shape, columns: NDArray[Any], starts: NDArray[Any]) -> list[NDArray[Any]]:
    is_sound = starts.shape == (shape[0] + 1,) and starts[0] >= 0 and starts[-1] <= len(columns)
    if not is_sound or (starts[1:] < starts[:-1]).any():
        raise ValueError("the sparse matrix's index pointers must ascend, within its entries")
    if starts[0] == starts[-1]:
        return []
    targets = _even_cuts(int(starts[0]), int(starts[-1])).astype(starts.dtype)
    cuts = np.unique(starts[np.searchsorted(starts, targets)])
    rows = np.append(np.searchsorted(starts, cuts[:-1]), shape[0])
    return [cuts[:-1], cuts[1:], rows[:-1], rows[1:], *_extents(columns, cuts, shape[1])]


def _of_coordinates(shape: Shape, rows: NDArray[Any], columns: NDArray[Any]) -> list[NDArray[Any]]:
    if len(rows) != len(columns):
        raise ValueError("the sparse matrix's rows and columns must be equally many")
    if len(rows) == 0:
        return []
    cuts = _even_cuts(0, len(rows))
    return [
        cuts[:-1],
        cuts[1:],
        *_extents(rows, cuts, shape[0]),
        *_extents(columns, cuts, shape[1]),
    ]


def measured(format: str, shape: Shape, indices: Sequence[NDArray[Any]]) -> Outline:
    """From all the indices. Raises for those with which SciPy would read outside an array."""
    if format == "dia":
        return Outline(format, shape, offsets=tuple(indices[0].tolist()))
    if format == "csc":
        return measured("csr", shape[::-1], indices).transposed()
    bounds = (_of_rows if format == "csr" else _of_coordinates)(shape, *indices)
    return Outline(format, shape, np.array(bounds, np.intp).T.tobytes())


def _key(format: str, shape: Shape, indices: Sequence[Any]) -> Hashable:
    if any(type(it) is not np.ndarray for it in indices):
        return format, shape, *map(id, indices)
    return format, shape, *((len(it), it[:: len(it) // _SAMPLES + 1].tobytes()) for it in indices)


def remembered(format: str, shape: Shape, indices: Sequence[Any]) -> Outline | None:
    outline = _remembered.get(_key(format, shape, indices))
    if outline is not None:
        _remember((format, shape, *map(id, indices)), outline)
    return outline


def guessed(format: str, shape: Shape, indices: Sequence[NDArray[Any]]) -> Outline:
    """As `measured`, but of indices that look like earlier ones, what those gave."""
    if format == "dia":
        return measured(format, shape, indices)
    if (outline := remembered(format, shape, indices)) is None:
        outline = measured(format, shape, indices)
        # With no entry there is no kernel, which would check the guess.
        if outline.bands:
            _remember(_key(format, shape, indices), outline)
            _remember((format, shape, *map(id, indices)), outline)
    return outline


def _remember(key: Hashable, outline: Outline) -> None:
    if len(_remembered) >= _MOST_REMEMBERED and key not in _remembered:
        forget()
    _remembered[key] = outline


def forget() -> None:
    """A plan has stopped at its data, so any guess may be wrong."""
    _remembered.clear()
