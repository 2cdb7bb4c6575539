"""NumPy's ufuncs, their methods and their keywords."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from partita import errors
from partita._array import installed, table, windows
from partita._array.casts import checked, kind_of, note_cast
from partita._native import UFUNCS, Value, record
from partita._tracing import python_numbers
from partita._tracing.refusals import current, refusal, unsupported

ARITHMETIC: dict[str, str] = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "divmod": "divmod",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
UNARY: dict[str, str] = {
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "invert",
}

#: Ufuncs with two results, each of which is an elementwise function of its own.
PAIRS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("modf_fraction", "modf_whole"),
    "frexp": ("frexp_mantissa", "frexp_exponent"),
}
_ELEMENTWISE = frozenset(UFUNCS)
_of_numpy = frozenset(value for value in vars(np).values() if isinstance(value, np.ufunc))

# Ufuncs whose reduction is one operation of the graph, and the type that they force on it.
_FOLDS: dict[str, tuple[str, type | None]] = {
    **{name: (name, None) for name in ("add", "multiply", "minimum", "maximum", "fmin", "fmax")},
    **{f"bitwise_{name}": (name, None) for name in ("and", "or", "xor")},
    **{f"logical_{name}": (name, bool) for name in ("and", "or", "xor")},
}


def _recorded_as(name: str, operands: Sequence[Any]) -> str:
    """The graph has no `positive` of bools. Where NumPy has, it is their `absolute`."""
    if name == "positive" and installed.POSITIVE_TAKES_BOOLS:
        return "absolute" if record.result_type(operands).kind == "b" else name
    return name


def _complex_reciprocal(z: Any) -> Any:
    """NumPy's differs from `1 / z` in the signs of zero parts, and in older releases at zero."""
    is_flat = abs(z.imag) <= abs(z.real)
    large, small = record.select(is_flat, z.real, z.imag), record.select(is_flat, z.imag, z.real)
    ratio: Any = np.divide(small, large)
    divisor = large + small * ratio
    parts: Any = record.select(is_flat, 1, ratio), record.select(is_flat, -ratio, -1)
    of_real = divisor
    if installed.RECIPROCAL_OF_ZERO_IS_INFINITE:
        of_real = record.select(large == 0, 0, divisor)
    return record.ufunc("complex", [parts[0] / of_real, parts[1] / divisor], None)


def _elementwise(name: str, inputs: Sequence[Any], dtype: Any) -> Any:
    result = record.ufunc(_recorded_as(name, inputs), inputs, dtype)
    if name == "reciprocal" and result.dtype.kind == "c":
        return _complex_reciprocal(current().as_array(inputs[0]).astype(result.dtype))
    if name in ("logaddexp", "logaddexp2") and installed.LOGADDEXP_IS_QUIET_ON_NAN:
        # The graph's own reports an invalid value, as older NumPys do.
        a, b = (record.astype(operand, result.dtype) for operand in inputs)
        is_nan = np.isnan(a) | np.isnan(b)
        numbers = [record.select(is_nan, 0, operand) for operand in (a, b)]
        return record.select(is_nan, np.nan, record.ufunc(name, numbers, None))[()]
    return result


def operate(name: str, operands: Sequence[Any]) -> Any:
    """Applies an operator of Python."""
    if name == "matmul":
        return record.matmul(*operands)
    if name in PAIRS:
        return tuple(operate(part, operands) for part in PAIRS[name])
    is_inversion = name == "power" and type(operands[1]) is int and operands[1] == -1
    if is_inversion and operands[0]._form == "array" and operands[0].dtype.kind == "c":
        return _complex_reciprocal(operands[0])
    result = record.operator(_recorded_as(name, operands), python_numbers.promoted(name, operands))
    if result._form == "weak":
        if (flow := current().flow) is not None:
            flow.note_arithmetic(name, operands, result)
        python_numbers.check(name, operands, result)
    return result


def store(out: Any, result: Any, where: Any = True, casting: str = "same_kind") -> Any:
    """`result`, or with NumPy's `out=` that array after the result has been written to it."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    if isinstance(out, np.ndarray):
        raise refusal(
            errors.TracedValueError,
            "this writes traced values into an array that a library made; "
            "write `a = a + b`, or copy the array with np.array first",
        )
    if not isinstance(out, Value) or out._form != "array":
        raise TypeError("return arrays must be of ArrayType")
    if casting == "unsafe":
        note_cast(result, out.dtype)
    record.store(out, result, None if where is True else where, casting)
    current().wrote(out)
    return out


def store_exact(out: Any, result: Any, casting: str = "unsafe") -> Any:
    """As `store`, for functions whose `out=` must have the result's shape."""
    target = out[0] if isinstance(out, tuple) else out
    if target is not None and target.shape != result.shape:
        raise ValueError(f"output array has shape {target.shape}, but the result {result.shape}")
    return store(target, result, casting=casting)


def dispatch(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "__call__" and (name not in _ELEMENTWISE and name not in PAIRS):
        return table.dispatch(ufunc, inputs, kwargs)
    if method == "__call__" and not kwargs and name in _ELEMENTWISE and ufunc in _of_numpy:
        return _elementwise(name, inputs, None)
    original = ufunc if method == "__call__" else getattr(ufunc, method)
    implementation = _METHODS.get(method) if is_supported(ufunc) else None
    bound = None if implementation is None else _bound(implementation, ufunc)
    return table.call(bound, original, inputs, kwargs)


def is_supported(ufunc: np.ufunc) -> bool:
    """Whether the tracer knows the ufunc. Another library's may share a name with one it knows."""
    name = ufunc.__name__
    is_known = ufunc in _of_numpy or getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return is_known and (name in _ELEMENTWISE or name in PAIRS)


@functools.cache
def _bound(implementation: Any, ufunc: np.ufunc) -> Any:
    return functools.partial(implementation, ufunc)


def _call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    names = PAIRS.get(ufunc.__name__, (ufunc.__name__,))
    if dtype is None and ufunc not in _of_numpy and ufunc.nin == 1:
        # Which float SciPy picks for a small integer depends on its release.
        given = record.result_type(inputs)
        dtype = ufunc.resolve_dtypes((given, None))[1] if given.itemsize <= 2 else None
    if casting == "unsafe" and dtype is not None and np.dtype(dtype) != bool:
        note_cast(inputs, dtype)
        inputs = tuple(checked(x, dtype) if kind_of(x) is int else x for x in inputs)
        inputs = tuple(record.astype(operand, dtype) for operand in inputs)
    elif casting not in ("same_kind", "unsafe"):
        raise unsupported(f"casting={casting!r}")
    if where is not True and ufunc is np.power and record.result_type(inputs).kind in "iu":
        inputs = (inputs[0], record.select(where, inputs[1], 1))
    results = [_elementwise(name, inputs, dtype) for name in names]
    if where is not True:
        shape = np.broadcast_shapes(results[0].shape, current().as_array(where).shape)
        results = [record.copy(record.broadcast_to(r, shape), "K")[()] for r in results]
    if order != "K":
        results = [record.copy(result, order)[()] for result in results]
    targets = out or (None,) * len(names)
    stored = [store(target, r, where, casting) for target, r in zip(targets, results, strict=True)]
    return stored[0] if len(stored) == 1 else tuple(stored)


def _outer(ufunc: np.ufunc, first: Any, second: Any, **kwargs: Any) -> Any:
    first, second = current().as_array(first), current().as_array(second)
    return ufunc(first[(..., *[None] * second.ndim)], second, **kwargs)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """NumPy's `ufunc.reduce`."""
    array = current().as_array(array)
    if initial is getattr(np, "_NoValue", None):
        initial = None
    if dtype is None and (target := out[0] if isinstance(out, tuple) else out) is not None:
        dtype = np.result_type(target.dtype, array.dtype)
    note_cast(array, dtype)
    if ufunc.__name__ not in _FOLDS:
        if where is not True:
            raise unsupported(f"{ufunc.__name__}.reduce with where=")
        return store_exact(out, _reduce_in_steps(ufunc, array, axis, dtype, keepdims, initial))
    op, forced = _FOLDS[ufunc.__name__]
    dtype = forced or dtype
    if where is not True:
        if ufunc.identity is None and initial is None:
            raise ValueError(
                f"reduction operation '{ufunc.__name__}' does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        neutral = record.astype(initial if ufunc.identity is None else ufunc.identity, array.dtype)
        array = record.select(record.broadcast_to(where, array.shape), array, neutral)
    if initial is not None and ufunc.identity is None and array.size == 0:
        shape = record.reduce("sum", array, (axis, keepdims), None).shape
        return store_exact(out, record.full(dtype or array.dtype, shape, initial)[()])
    is_rounded = np.dtype(dtype or array.dtype).kind in "fc"
    if initial is not None and ufunc is np.multiply and is_rounded and array.size and array.ndim:
        array, initial = _starting_from(initial, array.astype(dtype or array.dtype), axis), None
    result = record.reduce(op, array, (axis, keepdims), dtype)
    if (long := windows.long_windows(array, axis)) is not None:
        result = long.reduced(op, result)
    return store_exact(out, result if initial is None else record.combine(op, result, initial))


def _starting_from(initial: Any, factors: Any, axis: Any) -> Any:
    """Multiplies the first factors in place, since `initial` may keep a product within range."""
    axes = np.lib.array_utils.normalize_axis_tuple(
        range(factors.ndim) if axis is None else axis, factors.ndim
    )
    first = factors[tuple(slice(1 if i in axes else None) for i in range(factors.ndim))]
    first *= record.astype(initial, factors.dtype)
    return factors


def _reduce_in_steps(
    ufunc: np.ufunc, array: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any
) -> Any:
    """A reduction as one operation per row, or per level of a tree where the order is free."""
    # NumPy checks the axes and types, and gives the identity, on an array of no more than two rows.
    sample = np.ones([min(length, 2) for length in array.shape], array.dtype)
    options: dict[str, Any] = {} if initial is None else {"initial": 1}
    with np.errstate(all="ignore"):
        dtype = np.asarray(ufunc.reduce(sample, axis, dtype, **options)).dtype
    axes = np.lib.array_utils.normalize_axis_tuple(
        range(array.ndim) if axis is None or array.ndim == 0 else axis, array.ndim
    )
    rows = record.moveaxis(array.astype(dtype), axes, range(len(axes)))
    rows = rows.reshape(int(np.prod(rows.shape[: len(axes)])), *rows.shape[len(axes) :])
    if initial is not None or len(rows) == 0:
        first = ufunc.identity if initial is None else initial
        rows = record.concatenate(
            [record.full(dtype, (1, *rows.shape[1:]), 0 if first is None else first), rows],
            0,
        )
    while ufunc.identity is not None and len(rows) > 2:
        half = len(rows) // 2
        rows = record.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]], 0)
    result = functools.reduce(ufunc, (rows[i, ...] for i in range(len(rows))))
    return (record.expand_dims(result, axes) if keepdims else result)[()]


def _accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    if ufunc.__name__ not in _FOLDS:
        raise unsupported(f"{ufunc.__name__}.accumulate")
    if current().as_array(array).ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    op, forced = _FOLDS[ufunc.__name__]
    note_cast(array, dtype)
    return store_exact(out, record.accumulate(op, array, axis, forced or dtype))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    op, forced = _FOLDS.get(ufunc.__name__, (None, None))
    dtype = current().as_array(a).dtype
    if ufunc is np.subtract:
        op, b = "add", -record.astype(b, record.result_type((a, b)))
    # Narrowing each value before it is folded in only rounds, unless that also changes its kind.
    if (
        op is None
        or forced not in (None, dtype)
        or not np.can_cast(record.result_type((a, b)), dtype, "same_kind")
    ):
        raise unsupported(f"{ufunc.__name__}.at on these types")
    key = indices if isinstance(indices, tuple) else (indices,)
    record.scatter(a, key, b, op)
    current().wrote(a)


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": reduce,
    "accumulate": _accumulate,
    "at": _at,
}
