"""Python's builtins, as cloned functions see them."""

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, WrapperDescriptorType
from typing import Any, NoReturn

import numpy as np

from partita import errors
from partita._array.array import TracedArray, to_python
from partita._array.number import TracedNumber, is_host_number, on_host
from partita._files.paths import TracedPath
from partita._native import record
from partita._tracing import proxies, trust
from partita._tracing.length import LONG_LOOP, range_length
from partita._tracing.limit import charge_range
from partita._tracing.refusals import (
    active,
    current,
    impure_refusal,
    inexact_refusal,
    refusal,
    text_refusal,
)
from partita._tracing.session import is_traced

#: What these functions call, they call for the user.
_RELAYS_CALLS = True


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
    if type(args[0]) is TracedPath:
        return args[0].__class__
    state = proxies.state_of(args[0])
    return type(args[0]) if state is None else state.class_stand_in()


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if is_traced(value):
        return issubclass(value.stands_for, kinds)
    state = proxies.state_of(value)
    return isinstance(value, kinds) if state is None else issubclass(type(state.real), kinds)


def _issubclass(kind: Any, kinds: Any, /) -> bool:
    return issubclass(proxies.real_class(kind), kinds)


def _hasattr(value: Any, name: str, /) -> bool:
    return hasattr(value.stands_for if is_traced(value) else value, name)


def _range(*args: Any) -> range:
    if (session := active.session) is None:
        return range(*args)
    if any(type(end) is TracedArray and not session.is_known(end) for end in args):
        session.note_control()
    rounds = range(*args)
    if range_length(rounds) >= LONG_LOOP:
        session.note_control()
    charge_range(session.spend, rounds)
    return rounds


class _Identity:
    """What `id` gives: it can be compared, but is no number, since the next call's would differ."""

    def __init__(self, value: Any, /) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return self._value is other._value if type(other) is _Identity else self._refuse()

    def __hash__(self) -> int:
        return id(self._value)

    def __repr__(self) -> str:
        raise text_refusal()

    def _refuse(self, *args: Any) -> NoReturn:
        raise impure_refusal("`id` as a number")

    __index__ = __lt__ = __gt__ = __add__ = __sub__ = __mod__ = __and__ = _refuse


def _hash(value: Any, /) -> int:
    if not (is_traced(value) or proxies.state_of(value) or trust.is_immutable(value)):
        hash(value)
        raise impure_refusal("`hash` of this object")
    return hash(value)


def _better(beats: Callable[[Any, Any], Any], best: Any, other: Any) -> Any:
    if type(best) is not TracedArray and type(other) is not TracedArray:
        return other if beats(other, best) else best
    kinds = {x.stands_for if is_traced(x) else type(x) for x in (best, other)}
    if len(kinds) > 1 and current().limit is not None:
        raise inexact_refusal("min or max of numbers of different types")
    flow, is_pythons = current().flow, kinds <= {bool, int, float}
    is_by_choice = flow is not None and flow.is_traced_by_choice()
    if len(kinds) > 1 and (is_pythons or is_by_choice):
        raise refusal(
            errors.UnsupportedOperationError,
            "the type of this min or max would depend on the data or on a loop; give it numbers "
            "of one type, such as 0.0 for 0",
        )
    if flow is not None:
        flow.note_constants((best, other))
    winner = record.select(beats(other, best), other, best)
    if not (_fits(best, winner.dtype) and _fits(other, winner.dtype)):
        raise refusal(
            errors.UnsupportedOperationError,
            "the type of this min or max would depend on the data; convert one of the numbers "
            "first, or use np.minimum or np.maximum",
        )
    result = record.item(winner, is_pythons)
    if flow is not None and flow.optional:
        ends = zip(flow.ranges.of(best), flow.ranges.of(other), strict=True)
        flow.ranges.limit(result, *map(min if beats is operator.lt else max, ends))
    return result


def _fits(number: Any, dtype: np.dtype[Any]) -> bool:
    """Whether it has this dtype, or is a constant of Python's that keeps its value in it."""
    if type(number) not in (bool, int, float):
        return bool(current().lift(number).dtype == dtype)
    with np.errstate(over="ignore"):
        return bool(dtype.type(number).item() == number or number != number)


def _extreme(pick: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    better = functools.partial(_better, beats)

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
        start = proxies.real_class(start)
        if state is None:
            return getattr(super(start, owner), name)
        capture, is_class = state.capture, isinstance(state.real, type)
        tape, kind = capture.tape, state.real if is_class else type(state.real)
        slot = tape.call(_inherited, *map(tape.constant, (kind, start, name)))
        found = tape.values[slot]
        if type(found) is FunctionType:
            function = capture.value(slot, name)
            return function if is_class else MethodType(function, owner)
        if found is not proxies.ABSENT and not hasattr(type(found), "__get__"):
            return capture.value(slot, name)
        tape.pin(slot, name)
        if found is proxies.ABSENT:
            raise AttributeError(f"'super' object has no attribute '{name}'")
        if type(found) is WrapperDescriptorType and found.__objclass__ is object:
            return found.__get__(owner)
        if type(found) is property and found.fget is not None and not is_class:
            return capture.function(found.fget)(owner)
        function = getattr(found, "__func__", found)
        if type(found) is classmethod:
            owner = owner if is_class else state.class_stand_in()
        function = capture.function(function)
        return function if type(found) is staticmethod else MethodType(function, owner)


def _inherited(kind: type, start: type, name: str) -> Any:
    later = kind.__mro__[kind.__mro__.index(start) + 1 :]
    return next((vars(base)[name] for base in later if name in vars(base)), proxies.ABSENT)


#: Classes, which are replaced only where they are called, since code may compare them by identity.
CALLED: dict[str, Callable[..., Any]] = {
    "float": _conversion(float),
    "int": _conversion(int),
    "complex": _conversion(complex),
    "type": _type,
    "range": _range,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "hasattr": _hasattr,
    "isinstance": _isinstance,
    "issubclass": _issubclass,
    "id": _Identity,
    "hash": _hash,
    "super": _Super,
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
}
