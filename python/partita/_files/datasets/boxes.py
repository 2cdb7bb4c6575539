"""Boxes of arrays, the grids of chunks that they meet, and threads that work through them."""

from __future__ import annotations

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from numpy.typing import NDArray

Shape = tuple[int, ...]
#: Each slice has a start and a stop within the array, and any step is positive.
Box = tuple[slice, ...]
_T = TypeVar("_T")

#: Large enough that a library's cost for each call is lost in it.
PIECE_BYTES = 1 << 20
#: Smaller chunks are moved a piece at a time, and not one by one.
SMALL_CHUNK_BYTES = 32 << 10


def whole(shape: Shape) -> Box:
    return tuple(slice(0, length) for length in shape)


def view(array: NDArray[Any], slices: Iterable[slice]) -> NDArray[Any]:
    """An array even where there are no axes."""
    key: tuple[Any, ...] = (*slices, ...)
    part: NDArray[Any] = array[key]
    return part


def shape_of(box: Box) -> Shape:
    return tuple(len(range(it.start, it.stop, it.step or 1)) for it in box)


def cell_box(index: Shape, cell: Shape, shape: Shape) -> Box:
    """One cell of a grid over an array of `shape`."""
    spans = zip(index, cell, shape, strict=True)
    return tuple(slice(at * side, min((at + 1) * side, length)) for at, side, length in spans)


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(it.start - all.start, it.stop - all.start, it.step) for it, all in pairs)


def parts(box: Box, cell: Shape) -> Iterator[tuple[Shape, Box, Box]]:
    """For each cell of a grid that `box` meets: its index, the common part, and that part's place
    in a gapless copy of `box`."""
    if not box:
        yield (), (), ()
        return
    for combination in itertools.product(*map(_parts_along, box, cell)):
        index, part, place = zip(*combination, strict=True)
        yield index, part, place


def _parts_along(span: slice, side: int) -> Iterator[tuple[int, slice, slice]]:
    start, step, done = span.start, span.step or 1, 0
    while start < span.stop:
        count = len(range(start, min(span.stop, (start // side + 1) * side), step))
        last = start + (count - 1) * step
        yield start // side, slice(start, last + 1, step), slice(done, done + count)
        start, done = last + step, done + count


def grown(cell: Shape, shape: Shape, most_elements: int) -> Shape:
    """A multiple of `cell` that is as long as it may be, along the last axes first."""
    sides = list(cell)
    for axis in reversed(range(len(sides))):
        times = min(most_elements // math.prod(sides), -(-shape[axis] // cell[axis]))
        sides[axis] *= max(times, 1)
    return tuple(sides)


def usual_chunk(shape: Shape, itemsize: int) -> Shape:
    """Up to a piece in size, and not much longer along one axis than along another."""
    sides = [max(length, 1) for length in shape]
    while math.prod(sides) * itemsize > PIECE_BYTES:
        longest = sides.index(max(sides))
        sides[longest] = -(-sides[longest] // 2)
    return tuple(sides)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[_T], None], items: Iterable[_T], threads: int) -> None:
    """The caller only waits, so Ctrl-C cuts no library short. No work goes on after a failure."""
    remaining, change = iter(items), threading.Condition()
    failures: list[BaseException] = []
    begun = ended = 0

    def serve() -> None:
        nonlocal begun, ended
        with change:
            begun += 1
        try:
            while not failures:
                with change:
                    batch = list(itertools.islice(remaining, 1))
                if not batch:
                    return
                work(batch[0])
        except BaseException as error:
            failures.append(error)
        finally:
            with change:
                ended += 1
                change.notify()

    try:
        for _ in range(threads):
            threading.Thread(target=serve, name="partita-files").start()
        with change:
            change.wait_for(lambda: ended == threads)
    except BaseException:
        failures.append(KeyboardInterrupt())
        with change:
            change.wait_for(lambda: ended == begun)
        raise
    if failures:
        raise failures.pop(0)
