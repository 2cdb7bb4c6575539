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
#: A band's columns go in different windows where it leaves out one in so many, in one gap.
_GAP_SHARE = 8
#: The most windows on each side of the diagonal's.
_SIDE_WINDOWS = 2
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
    #: For each window and each band, the start and the end of its columns.
    windows: tuple[bytes, ...] = ()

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


def _clusters(columns: NDArray[Any], ends: list[int], gap: int) -> NDArray[Any] | None:
    """The start and the end of each group of columns, if there are gaps between them."""
    # A gap shows in any sample that has both ends, so an unordered matrix needs no sorting.
    for looked_at in np.append(columns[:: len(columns) // _SAMPLES + 1], ends), columns:
        ordered = np.sort(looked_at)
        edges = np.flatnonzero(np.diff(ordered) > gap)
        if not len(edges):
            return None
    return np.stack([ordered[np.append(0, edges + 1)], ordered[np.append(edges, -1)] + 1], axis=1)


def _windows(shape: Shape, bands: NDArray[Any], columns: NDArray[Any]) -> tuple[bytes, ...]:
    """Parts the columns of bands of rows, so that ranks need not exchange what lies between."""
    gap = shape[1] // _GAP_SHARE
    windows = np.zeros((2 * _SIDE_WINDOWS + 1, len(bands), 2), np.intp)
    windows[0] = bands[:, 2]
    for band in np.flatnonzero(bands[:, 2, 1] - bands[:, 2, 0] > gap):
        entries, rows, (low, high) = bands[band].tolist()
        if (clusters := _clusters(columns[slice(*entries)], [low, high - 1], gap)) is None:
            continue
        diagonal = sum(rows) / 2 * shape[1] / shape[0]
        nearest = int(abs(clusters.mean(axis=1) - diagonal).argmin())
        places = np.clip(np.arange(len(clusters)) - nearest, -_SIDE_WINDOWS, _SIDE_WINDOWS)
        for place in set(places.tolist()):
            windows[place, band] = clusters[places == place].flat[[0, -1]]
    used = tuple(it.tobytes() for it in windows if it.any())
    return used if len(used) > 1 else ()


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
    stored = shape[::-1] if format == "csc" else shape
    bounds = (_of_coordinates if format == "coo" else _of_rows)(stored, *indices)
    bands = np.array(bounds, np.intp).T.reshape(-1, 3, 2)
    if format == "csc":
        return Outline("csr", stored, bands.tobytes()).transposed()
    windows = _windows(shape, bands, indices[0]) if format == "csr" else ()
    return Outline(format, shape, bands.tobytes(), windows=windows)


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
