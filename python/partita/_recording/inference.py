"""Finds what a call of NumPy gives and changes, by tracing it alone."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from partita._array.array import TracedArray
from partita._array.selection import Selection
from partita._native import record
from partita._recording import files, masks, sparse
from partita._recording.tracing import Operand, bare_trace, memory_order, traced_call
from partita._tracing.containers import builder, leaves, map_leaves
from partita._tracing.origins import UserCode

#: No machine has room for this many elements, so NumPy raises `MemoryError` at their line.
_IMPOSSIBLE = 1 << 41
_CONSTANTS = (type(None), bool, int, np.dtype)


class New(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: list[int]
    is_scalar: bool = False
    is_selection: bool = False


class View(NamedTuple):
    operand: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool


class Same(NamedTuple):
    operand: int


class Constant(NamedTuple):
    value: Any


class Outcome(NamedTuple):
    """The native recorder reads these fields, and tells the kinds of results by their names."""

    results: list[New | View | Same | Constant]
    container: Callable[[list[Any]], Any] | None
    written: list[int]
    is_urgent: bool
    nodes: int
    work: float
    saving: float


class _NotRecordable(Exception):
    pass


def _new(array: TracedArray) -> New:
    strides, step = [0] * array.ndim, array.dtype.itemsize
    for axis in reversed(memory_order(array.shape, array.strides)):
        strides[axis], step = step, step * array.shape[axis]
    return New(array.dtype, array.shape, strides, array._form == "scalar")


def _selected(value: Selection, given: list[Any]) -> New | Same:
    if same := [at for at, operand in enumerate(given) if operand is value]:
        return Same(same[0])
    # What is not a subscript's own result must be new, since no view of a selection is followed.
    if value._axis != 0 or value._elements is not None or not value.full._writable:
        raise _NotRecordable
    if value.full.size == 0:
        raise _NotRecordable
    return _new(record.copy(value.full, "C"))._replace(is_selection=True)


def _results(
    values: list[Any], operands: list[TracedArray], given: list[Any]
) -> list[New | View | Same | Constant]:
    origins = {record.address(operand)[0]: at for at, operand in enumerate(operands)}
    results: list[New | View | Same | Constant] = []
    made: set[int] = set()
    for value in values:
        if type(value) is Selection:
            results.append(_selected(value, given))
            continue
        if type(value) is not TracedArray:
            if not isinstance(value, _CONSTANTS):
                raise _NotRecordable
            results.append(Constant(value))
            continue
        origin, offset, picks = record.address(value)
        at = origins.get(origin)
        if value._form == "weak" or value.size == 0 or picks or origin in made:
            raise _NotRecordable
        if at is None and (value._writable or value._form == "scalar"):
            made.add(origin)
            results.append(_new(value))
        elif at is None or value._form != "array" or type(given[at]) is Selection:
            raise _NotRecordable
        elif value is operands[at]:
            results.append(Same(at))
        else:
            results.append(
                View(at, offset, value.dtype, value.shape, value.strides, value._writable)
            )
    return results


def _is_better_in_numpy(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether an assignment would warn, or hands out values one by one under a mask."""
    if function is not operator.setitem or type(args[2]) is not Operand:
        return False
    target, key, value = args
    is_masked = any(type(entry) is Operand and entry.dtype == bool for entry in leaves(key))
    return (is_masked and value.shape != () and not value.mask_axes) or (
        value.dtype.kind == "c" != target.dtype.kind
    )


def infer(function: Any, args: Any, kwargs: Any, user: UserCode) -> Outcome | None:
    """The outcome, unless a graph cannot do what the call does. NumPy then raises any error."""
    if function is files.read or function is files.read_now:
        file, is_urgent = args[1], function is files.read_now
        new = New(file.dtype, file.shape, file.strides)
        return Outcome([new], None, [], is_urgent, 1, file.bytes, file.bytes)
    if function is files.write:
        work = 2.0 * np.prod(args[1].shape, dtype=float)
        return Outcome([Constant(None)], None, [], True, 1, work, work)
    if _is_better_in_numpy(function, args):
        return None
    operands: list[TracedArray] = []
    given: list[Any] = []
    selectors: list[TracedArray] = []

    def stand_in(leaf: Any) -> Any:
        if type(leaf) is not Operand:
            return leaf
        array = record.with_strides(record.input(leaf.dtype, leaf.shape), leaf.strides)
        operands.append(array if leaf.writable else record.read_only(array))
        given.append(operands[-1])
        if leaf.mask_axes:
            selectors.append(
                selectors[0] if selectors else record.input(bool, leaf.shape[: leaf.mask_axes])
            )
            given[-1] = Selection(operands[-1], selectors[0], len(leaf.shape) - leaf.mask_axes)
        elif function is operator.setitem and leaf.source == 1 and leaf.dtype == bool:
            selectors.append(operands[-1])
        return given[-1]

    try:
        with bare_trace(user) as session, np.errstate(all="raise"):
            args, kwargs = map_leaves(stand_in, (args, kwargs))
            value = traced_call(function, args, kwargs)
            is_group = isinstance(value, tuple | list)
            results = _results(list(value) if is_group else [value], operands, given)
            written = [at for at, it in enumerate(operands) if record.written(it) is not None]
            nodes, work, saving = record.effort_since(len(operands))
    except Exception:
        return None
    if session.refusal is not None:
        return None
    makes_selection = any(type(result) is New and result.is_selection for result in results)
    is_masking = function is operator.getitem and any(it.dtype == bool for it in operands[1:])
    if makes_selection and (is_group or not (selectors or is_masking)):
        return None
    if makes_selection or selectors:
        # NumPy packs and unpacks the selected elements, and takes several times longer over it.
        extra = 2.0 * max(operand.size for operand in operands)
        work, saving = work + extra, saving + extra
    if any(type(it) is New and math.prod(it.shape) > _IMPOSSIBLE for it in results):
        return None
    gives_scalar = any(type(result) is New and result.is_scalar for result in results)
    may_raise = session.may_raise and function not in (masks.take_at, masks.put_at)
    if isinstance(function, sparse.Step):
        # It fails only at a stale outline, and then SciPy gives the value.
        may_raise, work, saving = False, work * function.rounds, saving * function.rounds
    container = builder(value) if is_group else None
    return Outcome(results, container, written, gives_scalar or may_raise, nodes, work, saving)
