"""Floats passed to the function. Arithmetic on them alone is replayed in Python on each call."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._array import table
from partita._array.classes import APPARENT_CLASS
from partita._array.selection import Selection
from partita._tracing.refusals import current, exception, is_users_request
from partita._tracing.signature import RUNTIME_NUMBERS
from partita._tracing.tape import Tape, has_type

_INFALLIBLE = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos)


def is_host_number(value: object) -> bool:
    return isinstance(value, TracedNumber | int | float | complex | np.number | np.bool)


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies `function` to numbers, of which some are traced.

    A float stays traced. Any other result is concrete, and the trace serves calls that give the
    same one: so `if dt > 0` plans again only when it goes the other way.
    """
    session = current()
    tape = session.tape
    traced = [operand for operand in operands if isinstance(operand, TracedNumber)]
    for operand in traced:
        operand._ensure_current()
    slots = [x._slot if isinstance(x, TracedNumber) else tape.constant(x) for x in operands]
    slot, name = tape.call(function, *slots), traced[0]._name
    # A negative base may give a complex number. A guard also meets an error before the call does.
    if function is pow or (function not in _INFALLIBLE and session.must_foresee_errors()):
        tape.guard(slot, has_type, type(tape.values[slot]), name)
    if type(tape.values[slot]) is tuple:
        return tuple(_wrap(tape, tape.item(slot, i), name) for i in range(len(tape.values[slot])))
    return _wrap(tape, slot, name)


def _wrap(tape: Tape, slot: int, name: str) -> Any:
    if type(tape.values[slot]) in RUNTIME_NUMBERS:
        return TracedNumber(tape, slot, name)
    return tape.pin(slot, name)


class TracedNumber:
    """A float or complex number whose value may change from call to call."""

    __slots__ = ("_input", "_name", "_slot", "_tape")
    __class__ = APPARENT_CLASS

    def __init__(self, tape: Tape, slot: int, name: str) -> None:
        self._tape, self._slot, self._name = tape, slot, name
        self._input: Any = None

    @property
    def stands_for(self) -> type:
        return type(self._tape.values[self._slot])

    def _ensure_current(self) -> None:
        if self._tape is not current().tape:
            raise exception("Escaped", "this number belongs to another trace")

    def as_input(self) -> Any:
        """The number as a scalar of the graph."""
        self._ensure_current()
        if self._input is None:
            self._input = current().inputs.number(self._slot, self._name)
        return self._input

    def specialise(self) -> Any:
        """The value. The trace then serves only calls that have it."""
        self._ensure_current()
        return self._tape.pin(self._slot, self._name)

    def __float__(self) -> float:
        return float(self.specialise())

    def __complex__(self) -> complex:
        return complex(self.specialise())

    def __hash__(self) -> int:
        return hash(self.specialise())

    def __format__(self, format_spec: str) -> str:
        return format(self.specialise(), format_spec)

    def __str__(self) -> str:
        return str(self.specialise())

    def __repr__(self) -> str:
        if is_users_request(sys._getframe(1)):
            return repr(self.specialise())
        return f"TracedNumber({self._name})"

    def __copy__(self) -> TracedNumber:
        return self

    def __deepcopy__(self, memo: object) -> TracedNumber:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.specialise(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and all(map(is_host_number, inputs)):
            return on_host(ufunc, *inputs)
        return self.as_input().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Selection) for kind in types):
            return NotImplemented
        return table.dispatch(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(self._tape.values[self._slot], name)):
            return lambda *args: on_host(lambda x, *rest: getattr(x, name)(*rest), self, *args)
        return on_host(operator.attrgetter(name), self)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: on_host(function, self, *options)


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[..., Any]:
    def method(self: TracedNumber, other: Any) -> Any:
        if is_host_number(other):
            return on_host(function, *((other, self) if reflected else (self, other)))
        if isinstance(other, list | tuple) and issubclass(self.stands_for, np.generic):
            return (
                function(other, self.as_input()) if reflected else function(self.as_input(), other)
            )
        return NotImplemented

    return method


def _add_operators() -> None:
    unary: list[Callable[..., Any]] = [operator.neg, operator.pos, abs, bool, int, round]
    unary += [math.floor, math.ceil, math.trunc]
    for function in unary:
        setattr(TracedNumber, f"__{function.__name__}__", _unary(function))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(TracedNumber, f"__{name}__", _binary(getattr(operator, name), False))
    arithmetic = [getattr(operator, n) for n in ("add", "sub", "mul", "truediv", "floordiv", "mod")]
    for function in (*arithmetic, pow, divmod):
        setattr(TracedNumber, f"__{function.__name__}__", _binary(function, False))
        setattr(TracedNumber, f"__r{function.__name__}__", _binary(function, True))


_add_operators()
