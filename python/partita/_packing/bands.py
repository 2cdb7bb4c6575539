"""What every rank does for its band of a spread array. Each function is an errand.

One that gives `None` has found that NumPy must make the call.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._native import packing
from partita._packing.calls import Shape
from partita._packing.cores import partition_rows, segments, truths
from partita._packing.distinct import Wanted, distinct, is_determined, splitters
from partita._packing.threads import even_slices, joined, raising
from partita._scripts.crew import Crew, Source

#: Of each rank's distinct values, to choose which rank merges which.
_SAMPLES = 64


def _packed(rows: NDArray[Any], kernel: Any, other: NDArray[Any], cores: int) -> Any:
    return kernel(rows, other, cores) if len(rows) else rows


def compress(crew: Crew, array: Source, mask: Source, inner: Shape) -> list[Any]:
    band = crew.band(array, inner)
    kept = _packed(array.rows(band, inner), packing.compress, mask.rows(band), crew.cores)
    return [crew.spread(kept, inner)]


def expand(crew: Crew, mask: Source, values: Source, inner: Shape) -> list[Any] | None:
    """A flat array with a row for each element of the mask, and the values in the selected ones."""
    own = mask.rows(crew.band(mask))
    counts = crew.share(int(np.count_nonzero(own)))
    if sum(counts) * math.prod(inner) != values.size:
        return None
    start = sum(counts[: crew.rank])
    full = np.zeros((len(own), *inner), values.dtype)
    if count := counts[crew.rank]:
        packing.expand(full, own, values.rows(slice(start, start + count), inner), crew.cores)
    return [crew.spread(full)]


def positions(crew: Crew, array: Source, shape: Shape) -> list[Any]:
    band = crew.band(array)
    found = packing.positions(truths(array.rows(band)), shape, band.start, crew.cores)
    return [crew.spread(found, (len(shape),))]


def repeat(crew: Crew, array: Source, counts: Source, inner: Shape) -> list[Any] | None:
    band = crew.band(array, inner)
    own = counts.rows(band).astype(np.int64, copy=False)
    repeated = _packed(array.rows(band, inner), packing.repeat, own, crew.cores)
    return None if any(crew.share(repeated is None)) else [crew.spread(repeated, inner)]


def unique(crew: Crew, array: Source, wanted: Wanted, fits: bool) -> list[Any] | None:
    """Each rank finds its own distinct values, and then merges those of all in one range.

    What depends on NumPy's unstable sort is left to that, if the array `fits` on rank 0.
    """
    band = crew.band(array)
    elements = array.rows(band)
    if fits and not all(crew.share(is_determined(elements, wanted))):
        return None
    own = distinct(elements, wanted, crew.cores)
    samples = crew.share(own.values[:: len(own.values) // _SAMPLES + 1])
    cuts = own.values.searchsorted(splitters(np.concatenate(samples), crew.size)).tolist()
    cuts = [0] * (crew.size - 1 - len(cuts)) + cuts
    given = crew.exchange(np.split(own.values, cuts))
    is_numbered = wanted.inverse or wanted.counts
    merged = distinct(joined(given), wanted._replace(inverse=is_numbered, counts=False), crew.cores)
    results = [crew.spread(merged.values)]
    if wanted.first:
        # What earlier ranks give comes first.
        firsts = joined(crew.exchange(np.split(own.first + band.start, cuts)))
        results.append(crew.spread(firsts[merged.first]))
    if wanted.inverse:
        numbers = merged.inverse + sum(crew.share(len(merged.values))[: crew.rank])
        answers = crew.exchange(np.split(numbers, np.cumsum([len(it) for it in given[:-1]])))
        results.append(crew.spread(joined(answers).take(own.inverse)))
    if wanted.counts:
        counts = np.zeros(len(merged.values), np.int64)
        np.add.at(counts, merged.inverse, joined(crew.exchange(np.split(own.counts, cuts))))
        results.append(crew.spread(counts))
    return results


def reduceat(
    crew: Crew,
    array: Source,
    indices: Source,
    name: str,
    shape: Shape,
    axis: int,
    modes: Mapping[str, Any],
    room: int,
) -> list[Any] | None:
    """One rank reduces all of a segment, so that a sum has NumPy's bits.

    It reads at most `room` bytes more than its share of the array.
    """
    ufunc, inner = getattr(np, name), shape[1:]
    if axis > 0:
        band = crew.band(array, inner)
        own, rows = indices.rows(slice(0, indices.size)), array.rows(band, inner)
    else:
        band = even_slices(indices.size, crew.size)[crew.rank]
        own = indices.rows(slice(band.start, min(band.stop + 1, indices.size))).astype(np.intp)

    def read(start: int, end: int) -> NDArray[Any]:
        if (end - start - shape[0] // crew.size) * math.prod(inner) * array.dtype.itemsize > room:
            raise MemoryError
        return array.rows(slice(start, end), inner)

    try:
        with raising(modes):
            if axis > 0:
                found = ufunc.reduceat(rows, own, axis)
            elif band.start < band.stop:
                found = segments(ufunc, read, shape[0], own, band.stop == indices.size)
            else:
                found = ufunc.reduceat(np.zeros((1, *inner), array.dtype), [0])[:0]
    except (FloatingPointError, IndexError, MemoryError, TypeError, ValueError):
        found = None
    # Ranks keep no `float16`, which some ufuncs make of the narrowest integers.
    is_declined = found is None or found.dtype == np.float16
    return None if any(crew.share(is_declined)) else [crew.spread(found, found.shape[1:])]


def partition(
    crew: Crew, array: Source, inner: Shape, kth: list[int], gives_indices: bool
) -> list[Any]:
    rows = array.rows(crew.band(array, inner), inner)
    return [crew.spread(partition_rows(rows, kth, gives_indices, crew.cores), inner)]
