"""The types of the values that a loop carries or a branch gives, and how two become one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from partita._array.array import TracedArray
from partita._array.number import TracedNumber
from partita._control.variables import DEAD
from partita._native import record
from partita._tracing.namespaces import MISSING
from partita._tracing.refusals import current
from partita._tracing.spec import is_supported

_PYTHONS = (bool, int, float, complex)


class Kind(NamedTuple):
    #: "array", "scalar" for NumPy's, or "weak" for Python's numbers.
    form: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    #: Zero for axes that have no second element.
    strides: tuple[int, ...] = ()
    writable: bool = False
    #: Whether the strides are certain. If not, only the order of the axes is.
    is_certain: bool = True

    def order(self) -> list[int]:
        long = (axis for axis, length in enumerate(self.shape) if length > 1)
        return sorted(long, key=lambda axis: -abs(self.strides[axis]))

    def packed(self) -> tuple[int, ...]:
        strides, step = [0] * len(self.shape), self.dtype.itemsize
        for axis in reversed(self.order()):
            strides[axis], step = step, step * self.shape[axis]
        return tuple(strides)


def is_array(value: Any) -> bool:
    return type(value) is TracedArray and value._form == "array"


def kind_of(value: Any) -> Kind | None:
    """`None` for what a graph cannot hold."""
    if is_array(value):
        axes = zip(value.shape, value.strides, strict=True)
        strides = tuple(stride if length > 1 else 0 for length, stride in axes)
        flow = current().flow
        is_certain = flow is None or record.address(value)[0] not in flow.sharing.uncertain
        return Kind("array", value.dtype, value.shape, strides, value._writable, is_certain)
    if type(value) is TracedArray:
        return Kind(value._form, value.dtype)
    kind = value.stands_for if type(value) is TracedNumber else type(value)
    if kind in _PYTHONS:
        return None if kind is int and abs(value) >= 2**63 else Kind("weak", np.dtype(kind))
    is_scalar = issubclass(kind, np.number | np.bool) and is_supported(np.dtype(kind))
    return Kind("scalar", np.dtype(kind)) if is_scalar else None


def fits(value: Any, kind: Kind) -> bool:
    """Whether it keeps its value as one of that kind."""
    own = kind_of(value)
    if value is DEAD or own == kind:
        return True
    if own is None or (own.form == "array") != (kind.form == "array"):
        return False
    if own.form == "array":
        has_strides = not kind.is_certain or (own.is_certain and own.strides == kind.strides)
        is_alike = (own.dtype, own.shape, own.order()) == (kind.dtype, kind.shape, kind.order())
        return is_alike and has_strides and kind.writable >= own.writable
    if own.form != "weak" or own.dtype == kind.dtype:
        return own.form == "weak"
    if type(value) not in (int, float) or kind.dtype.kind not in "fc":
        return False
    with np.errstate(all="ignore"):
        return bool(kind.dtype.type(value).item() == value or value != value)


def common(values: Sequence[Any]) -> Kind | None:
    """The kind that all of them fit, if there is one."""
    kinds = [kind for value in values if (kind := kind_of(value)) is not None]
    writable = any(kind.writable for kind in kinds)
    kinds = [kind._replace(writable=writable) for kind in kinds]
    kinds += [kind._replace(strides=kind.packed(), is_certain=False) for kind in kinds[:1]]
    return next((kind for kind in kinds if all(fits(it, kind) for it in values)), None)


def is_exact(value: Any, kind: Kind) -> bool:
    """Whether a value that fits a kind has its type too."""
    return value is DEAD or kind.form == "array" or kind_of(value) == kind


def operand(value: Any, kind: Kind) -> Any:
    """A value that fits the kind, for a mark of the graph. For any other, a placeholder."""
    if value is DEAD or not fits(value, kind):
        return record.full(kind.dtype, kind.shape, 0)
    if type(value) in _PYTHONS:
        return record.full(kind.dtype, (), value)
    return current().lift(value)


def received(result: Any, kind: Kind) -> Any:
    """What a mark gave, as a value of that kind."""
    if kind.form != "array":
        return record.item(result, kind.form == "weak")
    axes = zip(kind.shape, kind.strides, result.strides, strict=True)
    array = record.with_strides(result, [stride if n > 1 else own for n, stride, own in axes])
    if not kind.is_certain and (flow := current().flow) is not None:
        flow.sharing.uncertain.add(record.address(array)[0])
    return array if kind.writable else record.read_only(array)


def described(value: Any) -> str:
    kind = kind_of(value)
    if kind is None:
        name = getattr(value, "stands_for", type(value)).__name__
        return "unassigned" if value is MISSING else "None" if value is None else f"a {name}"
    if kind.form == "array":
        order = "" if kind.order() == sorted(kind.order()) else ", not in C order"
        return f"an array of {kind.dtype} with shape {kind.shape}{order}"
    if kind.form == "scalar":
        return f"a NumPy {kind.dtype}"
    return f"a Python {type(kind.dtype.type(0).item()).__name__}"
