"""What the filters of `scipy.ndimage` share: their arguments, and the boundary modes."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from partita._array.operands import as_array
from partita._native import Value, record
from partita._tracing.refusals import current, unsupported

_PADDINGS = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    "nearest": "edge",
    "mirror": "reflect",
}
#: With more elements, in one pass of a separable filter and in any other, SciPy is quicker.
_MOST_IN_LINE, _MOST_IN_BOX = 256, 128


class Border(NamedTuple):
    """How an array goes on beyond its ends, and where a filter's centre lies."""

    mode: Any
    cval: Any
    origin: int = 0

    @property
    def padding(self) -> str:
        if not isinstance(self.mode, str) or self.mode not in _PADDINGS:
            raise RuntimeError("boundary mode not supported")
        return _PADDINGS[self.mode]

    def extend(self, x: Any, length: int, axis: int) -> Any:
        """`x` with the margins that a filter of `length` reads."""
        before = length // 2 + operator.index(self.origin)
        if not 0 <= before < length:
            raise ValueError("invalid origin")
        widths = before, length - 1 - before
        if max(widths) >= x.shape[axis]:
            raise unsupported("a filter that reaches beyond the far end of its input")
        is_constant = self.padding == "constant"
        return record.pad(x, axis, widths, (self.cval,) * 2 if is_constant else self.padding)


def operand(value: Any) -> Any:
    x = as_array(value)
    if x.dtype.kind not in "iuf" or x.size == 0 or x.ndim == 0:
        raise unsupported(f"a filter of {x.dtype} with shape {x.shape}")
    return x


def result_type(x: Any, output: Any) -> np.dtype[Any]:
    is_type = isinstance(output, type | np.dtype | str)
    if output is not None and not (is_type and np.dtype(output).char in "bhilBHILfd"):
        raise unsupported("a filter whose output= is no real dtype")
    dtype: np.dtype[Any] = x.dtype if output is None else np.dtype(output)
    return dtype


def number(value: Any) -> float:
    """The trace then holds only for this value."""
    if np.iscomplexobj(value):
        raise unsupported("a filter with a complex parameter")
    return float(value)


def per_axis(value: Any, count: int) -> list[Any]:
    if isinstance(value, Value):
        value = current().concrete(value) if current().is_known(value) else value
    if isinstance(value, str) or not np.iterable(value):
        return [value] * count
    if len(listed := list(value)) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return listed


def filtered_axes(x: Any, axes: Any) -> list[int]:
    if axes is None:
        return list(range(x.ndim))
    listed = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    if not all(-x.ndim <= axis < x.ndim for axis in listed):
        raise ValueError(f"specified axis: {axes} is out of range")
    if len({axis % x.ndim for axis in listed}) < len(listed):
        raise ValueError("axes must be unique")
    if not listed:
        raise unsupported("a filter along no axis")
    # SciPy leaves a lone axis negative, which only its separable filters can bear.
    return [axis % x.ndim for axis in listed] if np.iterable(axes) else listed


def shifted(extended: Any, shape: Sequence[int]) -> list[Any]:
    """For each position in a filter of this shape, in C order, what lies under it."""
    if np.prod(shape) > _MOST_IN_LINE:
        raise unsupported(f"a filter of over {_MOST_IN_LINE} elements")
    counts = [whole - length + 1 for whole, length in zip(extended.shape, shape, strict=True)]
    return [
        extended[tuple(slice(start, start + n) for start, n in zip(at, counts, strict=True))]
        for at in np.ndindex(*shape)
    ]


def neighbours(
    x: Any, shape: Sequence[int], axes: list[int], mode: Any, cval: Any, origins: Sequence[int]
) -> list[Any]:
    """`shifted`, for a filter over `axes` that gives a result of the input's shape."""
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(f"the filter has shape {tuple(shape)}, for {len(axes)} axes")
    if axes != sorted(axes) or axes[0] < 0 or not isinstance(mode, str):
        raise unsupported("this filter with negative or unsorted axes, or several modes")
    if mode in ("grid-wrap", "grid-constant"):
        raise unsupported(f"this filter with mode={mode!r}")
    if np.prod(shape) > _MOST_IN_BOX:
        raise unsupported(f"this filter with over {_MOST_IN_BOX} elements")
    whole = [1] * x.ndim
    for axis, length, origin in zip(axes, shape, origins, strict=True):
        x, whole[axis] = Border(mode, cval, origin).extend(x, length, axis), length
    return shifted(x, whole)
