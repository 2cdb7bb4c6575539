"""What a pending array does when code that was not rewritten comes across it.

That can be another thread, a signal's handler, a destructor or a debugger, and for an array that is
spread over a cluster any library. Each method has the array computed or fetched,
 which turns the very same object into a plain `ndarray`, and then tries again.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._native import Pending, filled, spread_view
from partita._tracing.containers import map_leaves

_FORWARDED = (
    "abs add and array array_interface contains copy deepcopy delitem dir divmod eq floordiv ge gt "
    "iadd iand ifloordiv ilshift imatmul imod imul invert ior ipow irshift isub iter itruediv ixor "
    "le lshift lt matmul mod mul ne neg or pos pow radd rand rdivmod reduce reduce_ex rfloordiv "
    "rlshift rmatmul rmod rmul ror rpow rrshift rshift rsub rtruediv rxor setattr setitem sub "
    "truediv xor"
)
#: For one of NumPy's functions that give nothing: one that may do its work, and says if it has.
for_spread_arrays: dict[Callable[..., Any], Callable[..., bool]] = {}
_READING = "bool complex float format index int repr str"
_OUTLINED = ("dtype", "itemsize", "nbytes", "ndim", "shape", "size")


def _forward(name: str) -> Any:
    if not callable(getattr(np.ndarray, name)):
        return property(lambda self: getattr(filled(self), name))
    return lambda self, *args, **kwargs: getattr(filled(self), name)(*args, **kwargs)


def filled_or_copied(value: Any) -> Any:
    """The value as real, but a small view of a spread array as a copy, which refuses writes."""
    found = spread_view(value)
    if found is None or not found[0].is_small_part(found[1][2]):
        return filled(value)
    part = found[0].part(*found[1])
    part.flags.writeable = False
    return part


def _reading(name: str) -> Any:
    """A method that neither writes nor keeps the array, and so may be given a copy."""

    def method(self: Any, *args: Any) -> Any:
        return getattr(filled_or_copied(self), name)(*args)

    return method


def _outline(self: Any) -> Any:
    """An array of the same shape and dtype, for which a spread one need not be fetched."""
    if (found := spread_view(self)) is None:
        return filled(self)
    _, dtype, shape, _ = found[1]
    return np.broadcast_to(np.zeros((), dtype), shape)


def _outlined(name: str) -> property:
    return property(lambda self: getattr(_outline(self), name))


def _item(self: Any, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    are_positions = all(type(it) is int or isinstance(it, np.integer) for it in entries)
    if are_positions and (found := spread_view(self)) is not None:
        values, (offset, dtype, shape, strides) = found
        if len(entries) == len(shape) and not values.is_read_often:
            _outline(self)[key]  # Raises what NumPy would.
            offset += sum(
                int(at) % n * by for at, n, by in zip(entries, shape, strides, strict=True)
            )
            return values.part(offset, dtype, (), ())[()]
    return filled(self)[key]


def _attribute(self: Any, name: str) -> Any:
    """`isinstance` asks for `__class__`, and so takes the array for what it will be."""
    return np.ndarray if name == "__class__" else object.__getattribute__(self, name)


def _retry(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if function in for_spread_arrays and for_spread_arrays[function](*args, **kwargs):
        return None
    map_leaves(filled, (args, kwargs))
    return function(*args, **kwargs)


@functools.cache
def install() -> None:
    members = {
        **{f"__{name}__": _forward(f"__{name}__") for name in _FORWARDED.split()},
        **{f"__{name}__": _reading(f"__{name}__") for name in _READING.split()},
        **{name: _outlined(name) for name in _OUTLINED},
        "__len__": lambda self: len(_outline(self)),
        "__getitem__": _item,
        "__getattribute__": _attribute,
        "__getattr__": lambda self, name: operator.attrgetter(name)(filled(self)),
        "__array_ufunc__": lambda self, ufunc, how, *args, **kwargs: _retry(
            getattr(ufunc, how), args, kwargs
        ),
        "__array_function__": lambda self, function, types, args, kwargs: _retry(
            function, args, kwargs
        ),
        "__hash__": None,
    }
    for name, member in members.items():
        setattr(Pending, name, member)
