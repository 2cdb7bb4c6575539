"""Python's builtins, as cloned functions see them."""

import functools
import operator
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from partita._array.array import TracedArray, to_python
from partita._array.number import TracedNumber, is_host_number, on_host
from partita._native import record
from partita._tracing import proxies
from partita._tracing.length import watched_range
from partita._tracing.refusals import active, reading_refusal
from partita._tracing.session import is_traced


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, TracedNumber) for x in args) and all(map(is_host_number, args)):
            return on_host(kind, *args)
        if len(args) == 1 and isinstance(args[0], TracedArray):
            return to_python(kind, args[0])
        if kind is complex and any(isinstance(x, TracedArray) for x in args):
            parts = [record.astype(part, float) for part in args]
            return record.item(record.ufunc("complex", parts, None), True)
        return kind(*args, **kwargs)

    return convert


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    if is_traced(args[0]):
        return args[0].stands_for
    state = proxies.state_of(args[0])
    return type(args[0]) if state is None else state.class_stand_in()


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if is_traced(value):
        return issubclass(value.stands_for, kinds)
    return isinstance(value, kinds)


def _hasattr(value: Any, name: str, /) -> bool:
    return hasattr(value.stands_for if is_traced(value) else value, name)


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if "r" in mode and active.session is not None:
        raise reading_refusal()
    return open(file, mode, *args, **kwargs)


def _extreme(pick: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        weak = all(getattr(x, "_form", "weak") == "weak" for x in (best, other))
        return record.item(record.select(beats(other, best), other, best), weak)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return pick(*args, **kwargs)
        items = list(args[0]) if len(args) == 1 else args
        scalars = [x for x in items if isinstance(x, TracedArray) and x.ndim == 0]
        if not all(record.is_constant(x) for x in scalars):
            return functools.reduce(better, items)
        if any(isinstance(x, TracedNumber) for x in items) and all(map(is_host_number, items)):
            return on_host(lambda *numbers: pick(numbers), *items)
        return pick(items)

    return extreme


class _Super:
    """As `super`, but the methods that it finds are cloned too."""

    def __init__(self, *args: Any) -> None:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        self.args = args

    def __getattribute__(self, name: str) -> Any:
        start, owner = object.__getattribute__(self, "args")
        state = proxies.state_of(owner)
        if state is None or active.session is None:
            return getattr(super(start, owner), name)
        found = getattr(super(proxies.real_class(start), proxies.real_class(owner)), name)
        if isinstance(found, MethodType):
            return MethodType(state.capture.function(found.__func__), owner)
        return found


#: Classes, which are replaced only where they are called, since code may compare them by identity.
CALLED: dict[str, Callable[..., Any]] = {
    "float": _conversion(float),
    "int": _conversion(int),
    "complex": _conversion(complex),
    "type": _type,
    "range": watched_range,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "hasattr": _hasattr,
    "isinstance": _isinstance,
    "open": _open,
    "super": _Super,
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
}
