"""What a pending array does when code that was not rewritten comes across it.

That can be another thread, a signal's handler, a destructor or a debugger. Each method has the
array computed, which turns the very same object into a plain `ndarray`, and then tries again.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._native import Pending, filled
from partita._tracing.containers import map_leaves

_FORWARDED = (
    "abs add and array array_interface bool complex contains copy deepcopy delitem dir divmod eq "
    "float floordiv format ge getitem gt iadd iand ifloordiv ilshift imatmul imod imul index int "
    "invert ior ipow irshift isub iter itruediv ixor le len lshift lt matmul mod mul ne neg or pos "
    "pow radd rand rdivmod reduce reduce_ex repr rfloordiv rlshift rmatmul rmod rmul ror rpow "
    "rrshift rshift rsub rtruediv rxor setattr setitem str sub truediv xor"
)


def _forward(name: str) -> Any:
    if not callable(getattr(np.ndarray, name)):
        return property(lambda self: getattr(filled(self), name))
    return lambda self, *args, **kwargs: getattr(filled(self), name)(*args, **kwargs)


def _retry(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    map_leaves(filled, (args, kwargs))
    return function(*args, **kwargs)


@functools.cache
def install() -> None:
    members = {
        **{f"__{name}__": _forward(f"__{name}__") for name in _FORWARDED.split()},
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
