"""How the caller's arrays and floats become inputs of the graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partita import errors
from partita._array.array import TracedArray
from partita._files.mappings import second_mapping, stored_array, writes_reach_file
from partita._files.traced import FileInput
from partita._native import StoredArray, record
from partita._tracing.limit import BYTE_NANOSECONDS
from partita._tracing.overlaps import Neighbours
from partita._tracing.refusals import current, inexact_refusal, refusal
from partita._tracing.signature import plain_array
from partita._tracing.spec import Spec
from partita._tracing.tape import Tape

NDArray = np.ndarray[Any, Any]

# Beyond this many floats, further ones share vectors, so that a long loop has few inputs.
_SINGLE_FLOATS = 16
_VECTOR_FLOATS = 256
#: A loop over captured integers gets their values, if there are no more than this.
SMALL_TABLE = 1024
_OVERLAP_NANOSECONDS = 1000


@dataclass(frozen=True)
class ArrayInput:
    """An array in one slot of the tape."""

    name: str
    slot: int
    dtype: np.dtype[Any]
    #: Whether the function found it in a global, a closure or an attribute.
    captured: bool
    #: The array's axes in the order of the input's, unless that is their own.
    axes: tuple[int, ...] | None = None
    #: Cuts each axis along which the array only repeats down to one element.
    distinct: tuple[slice, ...] | None = None

    @property
    def slots(self) -> list[int]:
        return [self.slot]

    def view(self, array: NDArray) -> NDArray:
        """The caller's memory, indexed as the input is."""
        if self.distinct is not None:
            array = array[self.distinct]
        return array if self.axes is None else array.transpose(self.axes)

    def stored(self, values: list[Any]) -> StoredArray | None:
        """The input in its file, if the caller's array maps one."""
        array = values[self.slot]
        return stored_array(self.view(array)) if type(array) is np.memmap else None

    def fetch(self, values: list[Any]) -> Any:
        array = values[self.slot]
        # A small call spends much of its time here, on arrays that are ready as they are.
        is_whole = type(array) is np.ndarray and self.axes is None and self.distinct is None
        if is_whole and array.dtype is self.dtype and array.flags.carray:
            return array
        return self.stored(values) or self.elements(values)

    def elements(self, values: list[Any]) -> Any:
        array = values[self.slot]
        if isinstance(array, Spec):
            return array._as_input()
        ready = np.asarray(self.view(array), self.dtype, "C")
        return ready if ready.flags.aligned else ready.copy()


@dataclass(frozen=True)
class NumberInput:
    """Floats from slots of the tape: one with no axes, or a vector padded with zeros."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    slots: list[int] = field(default_factory=list)
    captured = False

    def fetch(self, values: list[Any]) -> NDArray:
        if not self.shape:
            return np.array(values[self.slots[0]], self.dtype)
        vector = np.zeros(self.shape, self.dtype)
        vector[: len(self.slots)] = [values[slot] for slot in self.slots]
        return vector


@dataclass
class _Placed:
    """An array input, the graph's array for it, and the caller's memory."""

    source: ArrayInput
    whole: TracedArray
    memory: NDArray | None
    #: The inputs that overlap it, itself included. They all share this list.
    group: list[_Placed] = field(default_factory=list)


class Inputs:
    """The inputs of one trace, in the graph's order."""

    def __init__(self, tape: Tape, keep_layouts: bool, spend: Callable[[float], None]) -> None:
        self.sources: list[ArrayInput | NumberInput | FileInput] = []
        #: The positions of those that are resident.
        self.resident: list[int] = []
        self._tape = tape
        self._keep_layouts = keep_layouts
        self._arrays: list[_Placed] = []
        self._vectors: dict[np.dtype[Any], tuple[NumberInput, TracedArray]] = {}
        self._floats = 0
        self._spend = spend
        self._neighbours = Neighbours[_Placed]()
        self._tables: set[int] = set()

    def array(self, slot: int, name: str, captured: bool) -> TracedArray:
        """Adds the array or spec in `slot`, and gives what stands for it."""
        value = self._tape.values[slot]
        dtype = value.dtype if value.dtype.isnative else value.dtype.newbyteorder("=")
        if isinstance(value, Spec):
            whole = self._add(ArrayInput(name, slot, dtype, captured), value.shape, None)
            if value.resident:
                self.resident.append(len(self.sources) - 1)
            return TracedArray(record.read_only(whole) if value.resident else whole)
        value = plain_array(value)
        if dtype != value.dtype and (limit := current().limit) is not None and limit.is_optional:
            # NumPy's copies and selections of it keep its byte order.
            raise inexact_refusal("an array of another byte order")
        axes = distinct = None
        if self._keep_layouts and not value.flags.c_contiguous:
            order = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
            axes = None if order == sorted(order) else tuple(order)
            if 0 in value.strides and not value.flags.writeable:
                distinct = tuple(slice(None if stride else 1) for stride in value.strides)
        source = ArrayInput(name, slot, dtype, captured, axes, distinct)
        memory = source.view(value)
        is_copied = not memory.flags.c_contiguous and type(self._tape.values[slot]) is np.ndarray
        if is_copied and (limit := current().limit) is not None:
            limit.copies(memory.nbytes)
        if captured and dtype.kind in "iu" and value.size <= SMALL_TABLE:
            self._tables.add(len(self.sources))
        traced = self._add(source, memory.shape, memory)
        traced = record.transpose(traced, range(value.ndim) if axes is None else np.argsort(axes))
        if distinct is not None:
            traced = record.broadcast_to(traced, value.shape)
        return traced if value.flags.writeable else record.read_only(traced)

    def _add(self, source: ArrayInput, shape: tuple[int, ...], memory: NDArray | None) -> Any:
        self.sources.append(source)
        whole = record.input(source.dtype, shape)
        if memory is not None:
            whole = record.with_strides(whole, memory.strides)
        placed = _Placed(source, whole, memory)
        if memory is not None and memory.size:
            self._join_overlapping(placed, memory)
        self._arrays.append(placed)
        return whole

    def _join_overlapping(self, new: _Placed, memory: NDArray) -> None:
        group = new.group = [new]
        near = self._neighbours.add(new, memory)
        if near:
            self._spend(_OVERLAP_NANOSECONDS * len(near))
        for other in near:
            if other.group is not group and overlap(memory, other.memory):
                group.extend(other.group)
                for member in other.group:
                    member.group = group
        if len(group) > 1 or may_overlap_itself(memory):
            record.share_memory([(m.whole, m.memory.ctypes.data) for m in group])  # type: ignore[union-attr]

    def number(self, slot: int, name: str) -> TracedArray:
        """Adds the float in `slot`, and gives a scalar that stands for it."""
        value = self._tape.values[slot]
        dtype = np.result_type(value)
        self._floats += 1
        if self._floats <= _SINGLE_FLOATS:
            self.sources.append(NumberInput(name, dtype, (), [slot]))
            element = record.input(dtype, ())
        else:
            if dtype not in self._vectors:
                source = NumberInput("floats", dtype, (_VECTOR_FLOATS,))
                self.sources.append(source)
                self._vectors[dtype] = source, record.input(dtype, source.shape)
            source, vector = self._vectors[dtype]
            element = vector[len(source.slots)]
            source.slots.append(slot)
            if len(source.slots) == _VECTOR_FLOATS:
                del self._vectors[dtype]
        return record.item(element, not isinstance(value, np.generic))

    def can_fix(self, index: int) -> bool:
        """Whether the trace may depend on the values of an input. Those of arguments are data."""
        source = self.sources[index]
        if isinstance(source, NumberInput):
            return True
        return source.captured and not isinstance(self._tape.values[source.slot], Spec)

    def is_field(self, index: int) -> bool:
        """Whether an input is an array whose values are likely to change from call to call."""
        return isinstance(self.sources[index], ArrayInput) and index not in self._tables

    @property
    def has_tables(self) -> bool:
        return bool(self._tables)

    def is_small_table(self, index: int) -> bool:
        return index in self._tables

    def fix(self, index: int) -> None:
        """Makes the trace depend on the values of an input."""
        source = self.sources[index]
        self._vectors = {key: pair for key, pair in self._vectors.items() if pair[0] is not source}
        for slot in source.slots:
            self._spend(3 * BYTE_NANOSECONDS * getattr(self._tape.values[slot], "nbytes", 0))
            self._tape.pin(slot, source.name)
        fetch = source.elements if isinstance(source, ArrayInput) else source.fetch
        values: Any = fetch(self._tape.values)
        record.fix_input(index, values)

    def loaded(self) -> list[int]:
        """The inputs that lie in files."""
        return [
            index
            for index, source in enumerate(self.sources)
            if isinstance(source, FileInput)
            or (isinstance(source, ArrayInput) and source.stored(self._tape.values))
        ]

    def wholes(self) -> list[TracedArray]:
        return [placed.whole for placed in self._arrays]

    def overlapping(self) -> list[list[TracedArray]]:
        """For each array that shares memory with others: all of those."""
        return [[it.whole for it in placed.group] for placed in self._arrays if placed.group[1:]]

    def has_writes(self) -> bool:
        return any(record.written(placed.whole) is not None for placed in self._arrays)

    def release(self) -> None:
        for placed in self._arrays:
            placed.memory = None

    def written(self, whole: bool) -> list[tuple[ArrayInput, tuple[Any, ...], TracedArray]]:
        """For each input that was written to: the box that holds the writes, and its contents."""
        changes = []
        for placed in self._arrays:
            spans, sharing = record.written(placed.whole), placed.group or [placed]
            # A bundle keeps arrays apart, so it needs each one that sees the writes.
            if whole and any(record.written(it.whole) is not None for it in sharing):
                spans = tuple((0, length) for length in placed.whole.shape)
            if spans is not None:
                box = (*(slice(*span) for span in spans), ...)
                changes.append((placed.source, box, placed.whole[box]))
        self._refuse_second_mapping([source for source, _, _ in changes])
        return changes

    def refuse_load_after_write(self, path_slot: int) -> None:
        """Refuses to load a file that the function has changed through a mapping.

        Such writes reach the file only when the call ends.
        """
        for placed in self._arrays:
            if placed.memory is None or record.written(placed.whole) is None:
                continue
            tape, name = self._tape, placed.source.name
            if tape.pin(tape.call(writes_reach_file, placed.source.slot, path_slot), name):
                raise refusal(
                    errors.UnsupportedOperationError,
                    f"{tape.values[path_slot]} is loaded after a write to `{name}`, which maps it "
                    f"but changes it only when the call ends; read `{name}` instead",
                )

    def _refuse_second_mapping(self, written: list[ArrayInput]) -> None:
        sources = [placed.source for placed in self._arrays if placed.memory is not None]
        slots, tape = {source.slot for source in written}, self._tape
        writers = [at for at, source in enumerate(sources) if source.slot in slots]
        if not writers or len(sources) < 2:
            return
        slot = tape.call(second_mapping, tape.constant(writers), *(s.slot for s in sources))
        if (pair := tape.pin(slot, sources[writers[0]].name)) is not None:
            name, other = (sources[at].name for at in pair)
            raise refusal(
                errors.UnsupportedOperationError,
                f"`{name}` is written to, and `{other}` is a second mapping of the "
                "same bytes of a file, which would not see the writes; pass views of one mapping",
            )


def overlap(first: NDArray, second: NDArray | None) -> bool:
    # Bounded work keeps this quick; when it runs out the answer is yes, which is always safe.
    return second is not None and np.may_share_memory(first, second, max_work=100_000)  # type: ignore[arg-type]


def may_overlap_itself(array: NDArray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return array.flags.writeable
        reach += stride * (length - 1)
    return False
