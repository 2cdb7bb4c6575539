"""`repeat`, `while_loop`, `cond` and `put`: part of the trace inside a jitted function."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from partita._calls.options import Options
from partita._calls.planned import Planned, strict
from partita._calls.resident import Resident
from partita._calls.switches import switches
from partita._native import Recording
from partita._tracing import Spec, is_tracing, loops
from partita._tracing.containers import leaves, map_leaves


def repeat(n: Any, body: Callable[[Any], Any], state: Any, **options: Unpack[Options]) -> Any:
    """The state after `n` rounds of `state = body(state)`. The body is traced and planned once.

    The state is an array, a number, or a tuple, list or dict of them, and each keeps its shape and
    dtype. The body may write to its state, which is its own copy, and to nothing else. `options`
    are those of `jit`, and count only outside a jitted function.
    """
    if callable(n):
        raise TypeError("the number of rounds comes first: repeat(n, body, state)")
    if is_tracing():
        return loops.repeat(n, body, state)
    rounds = n if isinstance(n, Resident) else np.array(operator.index(n), np.int64)
    if switches.disabled:
        state = _own(state)
        for _ in range(int(rounds)):
            state = _own(body(state))
        return state
    return _jit(_repeat, options, state)(rounds, body, map_leaves(_as_input, state))


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    state: Any,
    **options: Unpack[Options],
) -> Any:
    """The state after `while condition(state): state = body(state)`. Otherwise as `repeat`."""
    if is_tracing():
        return loops.while_loop(condition, body, state)
    if switches.disabled:
        state = _own(state)
        while condition(state):
            state = _own(body(state))
        return state
    return _jit(_while_loop, options, state)(condition, body, map_leaves(_as_input, state))


def cond(
    condition: Any, then: Callable[..., Any], otherwise: Callable[..., Any], *operands: Any
) -> Any:
    """`then(*operands) if condition else otherwise(*operands)`, as a branch inside one whole plan.

    Both functions are traced, and only one runs. They must return arrays of the same shapes and
    dtypes. Each may write to its operands, which are its own copies, and to nothing else.
    """
    if is_tracing():
        return loops.cond(condition, then, otherwise, operands)
    result = (then if condition else otherwise)(*_own(operands))
    return None if result is None else _own(result)


def put(array: Any, **options: Unpack[Options]) -> Any:
    """A `Resident` copy of `array`, which calls then take without hashing or moving it.

    Under MPI every rank calls this, and those other than 0 may pass a `spec`. `options` are those
    of `jit`. Inside a jitted function it only copies.
    """
    if is_tracing() or switches.disabled or Recording.driver() is not None:
        return _copy(array)
    array = array if isinstance(array, Spec) else np.asanyarray(array)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"put takes one array of numbers, not of {array.dtype}; to place a file, return its "
            'partita.load from a function with outputs="resident"'
        )
    return _jit(_copy, {**options, "outputs": "resident"}, array)(array)


def _copy(array: Any) -> Any:
    return np.copy(array, order="C")


def _repeat(n: Any, body: Callable[[Any], Any], state: Any) -> Any:
    return repeat(n, body, state)


def _while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    return while_loop(condition, body, state)


def _as_input(leaf: Any) -> Any:
    """Keeps the value of an integer out of the signature."""
    return loops.Number(np.array(leaf)) if isinstance(leaf, int | np.integer | np.bool) else leaf


def _own(state: Any) -> Any:
    return map_leaves(lambda x: x.copy() if type(x) is np.ndarray else np.array(x)[()], state)


def _jit(function: Callable[..., Any], options: Options, state: Any) -> Planned:
    """`function` with these options, by default on the cluster where the state is."""
    if (driver := Recording.driver()) is not None:
        return strict(function, {**driver.settings.of_parts, "cluster": driver.cluster})
    homes = (leaf.cluster for leaf in leaves(state) if isinstance(leaf, Resident))
    return strict(function, {**options, "cluster": options.get("cluster") or next(homes, None)})
