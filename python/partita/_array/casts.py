"""Casts of which NumPy warns, and those of Python's numbers, which it checks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._native import Value, record
from partita._tracing.containers import leaves, map_leaves
from partita._tracing.refusals import leave_to_numpy

_PYTHONS = (int, float, complex)


def kind_of(value: Any) -> type:
    return getattr(value, "stands_for", type(value))


def _is_complex(value: Any) -> bool:
    kind = kind_of(value)
    if issubclass(kind, np.ndarray):
        return bool(value.dtype.kind == "c")
    return issubclass(kind, complex | np.complexfloating)


def note_cast(value: Any, dtype: Any) -> None:
    """Leaves it to NumPy to discard imaginary parts, since a plan would not warn."""
    if dtype is not None and np.dtype(dtype).kind in "iuf" and any(map(_is_complex, leaves(value))):
        leave_to_numpy("a cast from complex to real")


def _is_traced_number(value: Any) -> bool:
    return type(value) not in _PYTHONS and kind_of(value) in _PYTHONS


def checked(value: Any, dtype: Any) -> Any:
    """A number or nested lists, with Python's numbers in `dtype`. Unlike a cast, this can raise."""
    if dtype is None or not any(map(_is_traced_number, leaves(value))):
        return value
    target = np.dtype(dtype).kind

    def convert(leaf: Any) -> Any:
        kind = kind_of(leaf)
        may_fail = kind in _PYTHONS if target in "iu" else target == "f" and kind is complex
        return record.item(record.full(dtype, (), leaf), False) if may_fail else leaf

    return map_leaves(convert, value)


def _as_element(value: Any, array: Any) -> Any:
    return checked(value, getattr(array, "dtype", None))


def _as_source(value: Any, array: Any) -> Any:
    """Only a lone int takes the array's type. The rest is cast."""
    return _as_element(value, array) if kind_of(value) is int else value


def _as_bound(pick: np.ufunc, value: Any, array: Any) -> Any:
    """NumPy ignores an int that no element could pass."""
    if not (isinstance(value, Value) and kind_of(value) is int and isinstance(array, Value)):
        return value
    if array.dtype.kind not in "iu" or array.dtype == np.int64:
        return value
    limits = np.iinfo(array.dtype)
    limit = limits.min if pick is np.maximum else min(limits.max, 2**63 - 1)
    return record.item(pick(value, limit), True)


_Rule = tuple[str, Callable[[Any, Any], Any], str]
_LOW, _HIGH = (functools.partial(_as_bound, pick) for pick in (np.maximum, np.minimum))

#: For each function: a parameter, how its Python numbers are converted, and what gives the type.
_RULES: dict[str, list[_Rule]] = {
    "numpy.array": [("object", checked, "dtype")],
    "numpy.asarray": [("a", checked, "dtype")],
    "numpy.ascontiguousarray": [("a", checked, "dtype")],
    "numpy.asfortranarray": [("a", checked, "dtype")],
    "numpy.copyto": [("src", _as_source, "dst")],
    "numpy.fill_diagonal": [("val", _as_element, "a")],
    "numpy.insert": [("values", _as_element, "arr")],
    "numpy.putmask": [("values", _as_element, "a")],
    "numpy.clip": [
        *((name, _LOW, "a") for name in ("a_min", "min")),
        *((name, _HIGH, "a") for name in ("a_max", "max")),
    ],
}


def with_checks(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The implementation of a function, made to treat traced Python numbers as NumPy does."""
    if name not in _RULES:
        return function
    parameters = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checking(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False))
        both = given | kwargs
        for parameter, convert, source in _RULES[name]:
            if parameter in both and source in both:
                holder = given if parameter in given else kwargs
                holder[parameter] = convert(both[parameter], both[source])
        return function(*given.values(), *args[len(given) :], **kwargs)

    return checking
