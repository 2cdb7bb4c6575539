"""Turns the operations of a flush into a graph, and runs its plan."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from partita import _native, errors
from partita._array.array import TracedArray
from partita._array.selection import Selection
from partita._calls.float_errors import FloatErrors
from partita._files.datasets.allowance import Allowance, Needs, Program
from partita._files.datasets.dataset import Target
from partita._native import Segment, record
from partita._recording import files
from partita._recording.sites import globals_of, named, relay_at
from partita._recording.tracing import Operand, bare_trace, memory_order, traced_call
from partita._tracing.containers import map_leaves
from partita._tracing.origins import UserCode

#: The types of the vectors in which a plan gets the numbers that vary.
_VECTORS = (np.float64, np.int64, np.complex128)

#: The results that the program holds, and the targets and sources of its writes.
Delivery = tuple[list[Any], list[tuple[Any, Any]]]


class Interface(NamedTuple):
    """How many of each kind a graph takes and gives. Files come last."""

    name: str
    arrays: int
    loads: int
    results: int
    saves: int
    needs: Needs = Needs()

    def program(
        self,
        graph: _native.Graph,
        options: _native.Options,
        cluster: _native.Cluster,
        is_written: bool,
    ) -> Program:
        """If the results are `written`, every rank gets them."""
        inputs = self.arrays + self.loads
        allowance = Allowance.of(self.needs, options, cluster)
        engine = _native.Function(
            graph,
            options if allowance is None else allowance.options,
            cluster,
            names=[self.name] * inputs,
            captured=[False] * inputs,
            written=range(self.results * is_written),
            echoes=[],
            resident=[],
            files=(range(self.arrays, inputs), self.saves),
        )
        return Program(engine, allowance)


@dataclass(slots=True)
class _Varying:
    """A number or a file, at a position of one of the segment's lists."""

    list: int
    position: int
    example: Any


class _Graph:
    """The traced arrays of a segment, while its steps are made again in a trace."""

    def __init__(
        self, windows: list[NDArray[Any]], strides: list[list[int]], numbers: list[list[Any]]
    ) -> None:
        self.inputs = [record.input(window.dtype, window.shape) for window in windows]
        self.sources: dict[int, Any] = dict(
            enumerate(map(record.with_strides, self.inputs, strides))
        )
        lengths = zip(_VECTORS, map(len, numbers), strict=False)
        self._vectors = [record.input(dtype, (n,)) if n else None for dtype, n in lengths]
        self._numbers: dict[tuple[int, int], TracedArray] = {}
        self.loads: list[int] = []
        self.saves: list[tuple[int, TracedArray]] = []
        self.needs = Needs()

    def _traced(self, leaf: Any) -> Any:
        if type(leaf) is Operand:
            if leaf.mask_axes:
                return self.sources[leaf.source]
            view = record.restrided(
                self.sources[leaf.source], leaf.dtype, leaf.offset, leaf.shape, leaf.strides
            )
            return view if leaf.writable else record.read_only(view)
        if type(leaf) is not _Varying or leaf.list == len(_VECTORS):
            return leaf
        if (key := (leaf.list, leaf.position)) not in self._numbers:
            element = self._vectors[leaf.list][leaf.position]  # type: ignore[index]
            if isinstance(leaf.example, np.generic):
                self._numbers[key] = record.item(record.astype(element, leaf.example.dtype), False)
            else:
                self._numbers[key] = record.item(element, True)
        return self._numbers[key]

    def add(self, function: Any, args: Any, kwargs: Any, results: list[Any]) -> None:
        args, kwargs = map_leaves(self._traced, (args, kwargs))
        if function is files.write:
            self.saves.append((args[0].position, record.copy(args[1], "C")))
            if not isinstance(target := args[0].example.of(args[1].dtype, args[1].shape), str):
                self.needs = self.needs._replace(saves=(*self.needs.saves, target.chunk_bytes))
            return
        if function is files.read or function is files.read_now:
            file = args[1].example
            self.loads.append(args[1].position)
            if file.chunked is not None:
                self.needs = self.needs._replace(loads=(*self.needs.loads, file.chunked))
            value: Any = record.input(file.dtype, file.stored.shape)
            value = value if file.gaps is None else file.gaps.fill(value)
            value = value.T if file.is_fortran_order else value
        else:
            value = traced_call(function, args, kwargs)
        for source, (position, strides, is_selection) in results:
            if is_selection:
                self.sources[source] = value
                continue
            array = record.as_array(value[position] if isinstance(value, tuple | list) else value)
            ordered = record.transpose(array, memory_order(array.shape, strides))
            self.sources[source] = record.copy(record.squeeze(ordered, None), "C")


def _unpacked(selection: Selection) -> tuple[TracedArray, TracedArray, tuple[int, ...]]:
    full, mask = selection.full, selection._mask
    if selection.ndim > 2:
        raise errors.DataDependentShapeError("the layout of this selection is not known")
    return record.copy(full, "C"), record.copy(mask, "C"), full.shape[mask.ndim :]


class Lowered:
    """The graph for all segments with one key, and how it takes their arrays and gives them back.

    Its inputs are the windows, the numbers and the files. Its outputs are the results that the
    program holds, the masks of those that are selections, what is written to windows, and the
    files.
    """

    def __init__(self, segment: Segment, user: UserCode) -> None:
        windows, numbers = segment.windows(), segment.numbers()
        strides, steps, held = segment.describe(Operand, _Varying)
        with bare_trace(user):
            graph = _Graph(windows, strides, numbers)
            for function, args, kwargs, results, site in steps:
                relay_at(*site[:2])(functools.partial(graph.add, function, args, kwargs, results))
            outputs = [graph.sources[source] for source in held]
            #: For each `x[mask]` among the results: the mask's output, and the shape of a row.
            self.selections: dict[int, tuple[int, tuple[int, ...]]] = {}
            for at, selection in enumerate(outputs[:]):
                if type(selection) is Selection:
                    outputs[at], mask, inner = _unpacked(selection)
                    self.selections[at] = len(outputs), inner
                    outputs.append(mask)
            self._held = len(outputs)
            #: The bytes of each output that may stay on the ranks.
            self.staying = {
                at: output.size * output.dtype.itemsize for at, output in enumerate(outputs)
            }
            self._boxes: list[tuple[int, tuple[Any, ...] | None]] = []
            for at, whole in enumerate(graph.inputs):
                if (spans := record.written(whole)) is None:
                    continue
                if type(windows[at]) is np.ndarray:
                    box = (*(slice(*span) for span in spans), ...)
                    self._boxes.append((at, box))
                    outputs.append(whole[box])
                else:
                    self.staying[len(outputs)] = windows[at].nbytes
                    self._boxes.append((at, None))
                    outputs.append(whole)
            self.graph = record.finish([*outputs, *(array for _, array in graph.saves)])
        self.float_errors = FloatErrors(self.graph, globals_of.get(steps[0][-1][0], {}))
        self._loads = graph.loads
        self._saves = [(position, it.dtype, it.shape) for position, it in graph.saves]
        arrays = len(windows) + sum(bool(values) for values in numbers[: len(_VECTORS)])
        name = f"an operand from {named(steps[0][-1])} on"
        self.interface = Interface(
            name, arrays, len(self._loads), len(outputs), len(self._saves), graph.needs
        )

    def arguments(
        self, segment: Segment, windows: list[Any]
    ) -> tuple[list[Any], list[files.Loaded], list[str | Target]]:
        """The arrays, the files to read, and the paths and datasets to save to."""
        *numbers, parameters = segment.numbers()
        arrays = [np.asarray(it, order="C") if type(it) is np.ndarray else it for it in windows]
        arrays += [
            np.array(values, dtype)
            for values, dtype in zip(numbers, _VECTORS, strict=True)
            if values
        ]
        loads = [parameters[at] for at in self._loads]
        return arrays, loads, [parameters[at].of(*kind) for at, *kind in self._saves]

    def delivery(self, windows: list[Any], outputs: list[Any]) -> Delivery:
        changes = zip(self._boxes, outputs[self._held :], strict=True)
        writes = [
            (windows[at] if box is None else windows[at][box], new) for (at, box), new in changes
        ]
        return outputs[: self._held], writes


class Plan(Protocol):
    lowered: Lowered
    engine: _native.Function

    def run(self, segment: Segment) -> Delivery: ...


class WholePlan:
    """A plan whose every rank has all the arrays."""

    def __init__(
        self, lowered: Lowered, options: _native.Options, cluster: _native.Cluster
    ) -> None:
        self.lowered = lowered
        self._program = lowered.interface.program(lowered.graph, options, cluster, is_written=True)
        self.engine = self._program.engine

    def run(self, segment: Segment) -> Delivery:
        windows = segment.windows()
        arrays, loads, saves = self.lowered.arguments(segment, windows)
        outputs = self._program.run([*arrays, *(file.stored for file in loads)], [], saves)
        return self.lowered.delivery(windows, outputs)
