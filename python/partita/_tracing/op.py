"""Python functions that the compiler does not see into, as single tasks of the graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, overload

import numpy as np

from partita._checks import check_number, unsigned
from partita._factories import Made, make
from partita._native import Recording, record
from partita._tracing.containers import leaves, map_leaves
from partita._tracing.isolation import is_isolated
from partita._tracing.refusals import current, inexact_refusal, is_tracing
from partita._tracing.session import is_traced
from partita._tracing.spec import Spec
from partita._tracing.trust import is_immutable


class _Operand:
    """Marks the place of a traced value among an op's arguments."""

    def __init__(self, value: Any) -> None:
        self.spec, self.form = make(Spec, value.shape, value.dtype), value._form

    def receive(self, array: np.ndarray[Any, Any]) -> Any:
        array.flags.writeable = False  # The task has a copy, so a write would be lost.
        return (
            array if self.form == "array" else array[()] if self.form == "scalar" else array.item()
        )


class Op(metaclass=Made):
    """A function that a plan runs as one task. Outside a plan it is the function itself."""

    _made_by = "partita.op(function, result)"
    _has_instances = False

    def __init__(
        self,
        function: Callable[..., Any],
        result: Any,
        cost: float | Callable[..., float] | None,
        ranks: int | Iterable[int] | None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"partita.op needs a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._cost = function, cost
        Op._has_instances = True
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._result = result if callable(result) else self._checked(result)
        if not callable(cost):
            check_number("cost", cost)
        self._ranks = None
        if ranks is not None:
            listed = ranks if isinstance(ranks, Iterable) else [ranks]
            self._ranks = sorted({unsigned("a rank in ranks=", rank) for rank in listed})
            if not self._ranks:
                raise ValueError("ranks= must name at least one rank")

    def _checked(self, result: Any) -> Any:
        if not all(leaf is None or type(leaf) is Spec for leaf in leaves(result)):
            raise TypeError(
                f"the result of op {self._name} must be a partita.spec, None, or a tuple, list or "
                f"dict of them, not {result!r}"
            )
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"op({self._name})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            driver = Recording.driver()
            if driver is None or driver.cluster.ranks == 1 or driver.is_in_op:
                return self._function(*args, **kwargs)
            return driver.run_op(self, args, kwargs)
        session, operands = current(), []

        def mark(leaf: Any) -> Any:
            if not is_traced(leaf):
                return session.capture.original(leaf)
            operands.append(session.lift(leaf))
            return _Operand(operands[-1])

        if session.limit is not None and session.capture.holds_copy((args, kwargs)):
            raise inexact_refusal("giving an op one of the caller's lists or dicts")
        marked = map_leaves(mark, (args, kwargs))
        args, kwargs = map_leaves(lambda x: x.spec if type(x) is _Operand else x, marked)
        result, cost = self._result, self._cost
        if callable(result):
            result = self._checked(session.capture.function(result)(*args, **kwargs))
        if callable(cost):
            cost = session.capture.function(cost)(*args, **kwargs)
        if cost is not None and not 0 <= cost < math.inf:
            raise ValueError(f"the cost of op {self._name} must be seconds, not {cost!r}")
        specs = [leaf for leaf in leaves(result) if leaf is not None]
        nanoseconds = None if cost is None else min(round(cost * 1e9), 2**63)
        call = len(session.host_functions), self._name, specs, nanoseconds, self._ranks
        function = session.capture.original(self._function)
        if session.limit is not None:
            session.note_op(
                is_isolated(function, session.user)
                and all(type(x) is _Operand or is_immutable(x) for x in leaves(marked))
            )
        session.host_functions.append(_task(function, self._name, marked, result))
        outputs = iter(record.host(call, operands))

        def output(leaf: Spec | None) -> Any:
            return None if leaf is None else next(outputs) if leaf.shape else next(outputs)[()]

        return map_leaves(output, result)


def _task(function: Callable[..., Any], name: str, marked: Any, result: Any) -> Callable[..., Any]:
    """The function of arrays that the runtime calls."""

    def task(*arrays: np.ndarray[Any, Any]) -> list[Any]:
        given = iter(arrays)
        args, kwargs = map_leaves(
            lambda x: x.receive(next(given)) if type(x) is _Operand else x, marked
        )
        return list(_matched(name, result, function(*args, **kwargs)))

    return task


def _matched(name: str, expected: Any, found: Any) -> Iterable[np.ndarray[Any, Any]]:
    """The arrays in `found`, which must be as the op declared."""
    if expected is None:
        return
    if type(expected) is Spec:
        array = np.asarray(found)
        if array.shape != expected.shape or not np.can_cast(array.dtype, expected.dtype, "equiv"):
            raise ValueError(
                f"op {name} returned {array.dtype} with shape {array.shape}, "
                f"but declares {expected.dtype} with shape {expected.shape}"
            )
        yield array.astype(expected.dtype.newbyteorder("="), copy=False)
    elif not hasattr(found, "__len__") or len(found) != len(expected):
        raise ValueError(f"op {name} declares {len(expected)} results, but returned {found!r}")
    else:
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            yield from _matched(name, expected[key], found[key])


@overload
def op(
    function: Callable[..., Any],
    /,
    result: Any,
    *,
    cost: float | Callable[..., float] | None = None,
    ranks: int | Iterable[int] | None = None,
) -> Op: ...
@overload
def op(
    *,
    result: Any,
    cost: float | Callable[..., float] | None = None,
    ranks: int | Iterable[int] | None = None,
) -> Callable[[Callable[..., Any]], Op]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    result: Any = ...,
    *,
    cost: float | Callable[..., float] | None = None,
    ranks: int | Iterable[int] | None = None,
) -> Op | Callable[[Callable[..., Any]], Op]:
    """Makes any Python function one task of a plan, which runs on every call with real arrays.

    Use it as `op(function, result)` or `@op(result=...)`. Its array arguments are read-only.

    `result` is a `spec`, `None`, or a tuple, list or dict of them. `cost` is the seconds that one
    call takes. Either may be a function, which gets the op's arguments with specs for arrays.
    `ranks` are the ranks that may run it; by default, all.
    """
    if result is ...:
        raise TypeError("partita.op needs the spec of its result, as in op(function, result=spec)")
    if function is None:
        return lambda function: make(Op, function, result, cost, ranks)
    return make(Op, function, result, cost, ranks)
