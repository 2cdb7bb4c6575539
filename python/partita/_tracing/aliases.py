"""Makes results share memory, with the caller's arrays and with each other, where NumPy's do.

The graph gives each result as an array of its own. Those that are views are replaced afterwards, so
the graph does not depend on layouts, and all ranks have the same one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from partita._array.array import TracedArray
from partita._native import record
from partita._tracing.inputs import NDArray
from partita._tracing.refusals import current

#: The work after which two views count as overlapping, which is always safe.
_EFFORT: Any = 100_000

#: Replaces some of a call's outputs by views, given those and the tape's values.
Alias = Callable[[list[Any], list[Any]], None]


@dataclass(frozen=True)
class _View:
    """Where an output lies, in bytes from the first element of the array that it is a view of."""

    output: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    writable: bool
    #: For each traced integer that indexed it: its output, and the axis's length and stride.
    picks: tuple[tuple[int, int, int], ...]

    def axes(self) -> list[tuple[int, int]]:
        """The lengths and strides that reach all that it may hold, whatever the picks are."""
        return [*zip(self.shape, self.strides, strict=True), *(pick[1:] for pick in self.picks)]

    def bounds(self) -> tuple[int, int]:
        reach = [(length - 1) * stride for length, stride in self.axes()]
        low, high = sum(min(by, 0) for by in reach), sum(max(by, 0) for by in reach)
        return self.offset + low, self.offset + high + self.dtype.itemsize

    def is_packed(self) -> bool:
        """Whether it lies as the graph's output for it does: gapless and in C order."""
        return not self.picks and self.outline().flags.c_contiguous

    def outline(self) -> NDArray:
        """An array with its reach, at an address that must not be read."""
        axes = self.axes()
        shape, strides = tuple(n for n, _ in axes), tuple(stride for _, stride in axes)
        return _at_address(None, (1 << 60) + self.offset, self.dtype, shape, strides, False)

    def over(self, base: NDArray, shift: int, outputs: list[Any]) -> NDArray:
        """The view of `base`, whose own first element lies at `shift`."""
        offset = self.offset - shift
        offset += sum(int(outputs[at]) % length * stride for at, length, stride in self.picks)
        dtype = self.dtype if base.dtype.isnative else self.dtype.newbyteorder()
        if base.flags.forc:
            return np.ndarray(self.shape, dtype, base, offset, self.strides)
        address = base.ctypes.data + offset
        return _at_address(base, address, dtype, self.shape, self.strides, base.flags.writeable)

    def replace(self, view: NDArray, outputs: list[Any]) -> None:
        if not self.writable:
            view.flags.writeable = False
        outputs[self.output] = view


def _at_address(
    base: NDArray | None,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    writable: bool,
) -> NDArray:
    layout = {"typestr": dtype.str, "shape": shape, "strides": strides, "version": 3}
    interface = {"data": (address, not writable), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=base))


def _view_caller(view: _View, slot: int, outputs: list[Any], values: list[Any]) -> None:
    # A spec has no memory, and a result may be resident or belong to another rank.
    if isinstance(values[slot], np.ndarray) and type(outputs[view.output]) is np.ndarray:
        view.replace(view.over(values[slot], 0, outputs), outputs)


def _freeze(view: _View, outputs: list[Any], values: list[Any]) -> None:
    if type(outputs[view.output]) is np.ndarray:
        outputs[view.output].flags.writeable = False


def _share(
    views: list[_View], cover: _View | None, span: range, outputs: list[Any], values: list[Any]
) -> None:
    """Puts results into one memory: that of `cover`, which holds all of `span`, or else new."""
    present = [view for view in views if type(outputs[view.output]) is np.ndarray]
    if len(present) < 2:
        return
    is_covered = cover is not None and type(outputs[cover.output]) is np.ndarray
    base = outputs[cover.output] if cover and is_covered else np.empty(len(span), np.uint8)
    for view in present:
        shared = view.over(base, span.start, outputs)
        if not is_covered:
            shared[...] = outputs[view.output]
        view.replace(shared, outputs)


def _overlapping(views: list[_View]) -> Iterator[list[_View]]:
    """The sets of views that share elements, directly or through others."""
    groups: list[tuple[int, list[_View], list[NDArray]]] = []
    for (low, high), view in sorted(((v.bounds(), v) for v in views), key=lambda pair: pair[0]):
        outline = view.outline()
        members, outlines, apart = [view], [outline], []
        for group in groups:
            if group[0] <= low:
                yield group[1]
            elif any(np.may_share_memory(outline, other, _EFFORT) for other in group[2]):
                high, members, outlines = (
                    max(high, group[0]),
                    group[1] + members,
                    group[2] + outlines,
                )
            else:
                apart.append(group)
        groups = [*apart, (high, members, outlines)]
    yield from (members for _, members, _ in groups)


def _sharing(views: list[_View]) -> Alias:
    lows, highs = zip(*(view.bounds() for view in views), strict=True)
    span = range(min(lows), max(highs))
    whole = (v for v in views if math.prod(v.shape) * v.dtype.itemsize == len(span))
    return partial(_share, views, next((v for v in whole if v.is_packed()), None), span)


class Aliases:
    """What a call must do to its outputs so that they alias as NumPy's results would.

    `originals` has the slot and the stand-in of each of the caller's arrays. Views of a computed
    array stay apart unless they overlap, so that a small one does not keep all of it alive.
    """

    def __init__(
        self,
        outputs: Mapping[int, TracedArray],
        originals: Sequence[tuple[int, TracedArray]],
        first_pick: int,
    ) -> None:
        self.steps: list[Alias] = []
        #: The slots of the tape that the steps read.
        self.slots: list[int] = []
        #: The traced integers that the steps read, as the outputs from `first_pick` on.
        self.picks: list[TracedArray] = []
        callers = {record.address(array)[0]: (slot, array) for slot, array in originals}
        computed: dict[int, list[_View]] = defaultdict(list)
        for index, array in outputs.items():
            if array._form != "array" or array.size == 0:
                continue
            origin, offset, picks = record.address(array)
            numbered = enumerate(picks, first_pick + len(self.picks))
            picked = tuple((at, length, stride) for at, (_, length, stride) in numbered)
            self.picks += [pick[0] for pick in picks]
            slot, original = callers.get(origin, (None, None))
            # A static argument is read-only in the trace alone.
            inherits = original is not None and not original._writable
            inherits = inherits or origin in current().read_only_in_trace
            writable = array._writable or inherits
            view = _View(index, array.dtype, array.shape, array.strides, offset, writable, picked)
            if slot is None:
                computed[origin].append(view)
            else:
                self.slots.append(slot)
                self.steps.append(partial(_view_caller, view, slot))
        for views in computed.values():
            if len(views) > 1:
                self.steps += [_sharing(group) for group in _overlapping(views) if len(group) > 1]
            self.steps += [partial(_freeze, view) for view in views if not view.writable]
