"""Records loops and branches, whose bodies are traced once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import IOBase
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from partita import errors
from partita._native import record
from partita._tracing.capture import cell_value
from partita._tracing.containers import builder, entries, is_container, leaves, map_leaves
from partita._tracing.proxies import is_users_class, state_of
from partita._tracing.refusals import current, refusal

Body = Callable[[Any], Any]
Side = Callable[..., Any]


class _Words(NamedTuple):
    structure: str
    types: str
    giver: str


_LOOP = _Words(
    "a loop's body must return its state", "a loop's state keeps its dtypes and shapes", "the body"
)
_BRANCH = _Words(
    "both branches must return the same structure",
    "both branches must return the same dtypes and shapes",
    "the second",
)


class Number(NamedTuple):
    """A scalar of a first state that is passed as an array with no axes."""

    array: Any


def repeat(n: Any, body: Body, state: Any) -> Any:
    rounds = current().as_array(n)
    if rounds.dtype.kind not in "iu":
        raise TypeError(f"the number of rounds must be an integer, not {rounds.dtype}")
    return _loop(lambda state: rounds, body, state, (body,))


def while_loop(condition: Body, body: Body, state: Any) -> Any:
    def goes_on(state: Any) -> Any:
        own = map_leaves(lambda x: record.read_only(x), state)
        return record.astype(current().as_array(condition(own)), bool)

    return _loop(goes_on, body, state, (condition, body))


def cond(condition: Any, then: Side, otherwise: Side, operands: tuple[Any, ...]) -> Any:
    for function in (then, otherwise):
        if not callable(function):
            raise TypeError(f"cond needs a function for each case, not {function!r}")
    given = _first(operands)
    if type(condition) in (bool, int, np.bool):
        # The other side may well raise, as `1 / t` does under `t == 0`.
        result = (then if condition else otherwise)(*map_leaves(_copy, given))
        return None if result is None else map_leaves(_copy, _first(result))
    current().needs_plan()
    record.enter_branch(current().as_array(condition))
    with _body((then,), is_loop=False):
        first = then(*map_leaves(_copy, given))
        first = None if first is None else _first(first)
        record.switch_branch([] if first is None else list(leaves(first)))
    with _body((otherwise,), is_loop=False):
        second = otherwise(*map_leaves(_copy, given))
        found = [] if first is second is None else _matched(first, second, "the result", _BRANCH)
        results = record.leave_branch(list(found))
    return None if first is None else _filled(first, results)


def _loop(control: Body, body: Body, state: Any, functions: tuple[Body, ...]) -> Any:
    for function in functions:
        if not callable(function):
            raise TypeError(f"a loop needs a function of its state, not {function!r}")
    current().needs_plan()
    state = _first(state)
    with _body(functions, is_loop=True):
        first = control(state)
        current().stretch += 1
        inside = record.enter_loop(first, list(leaves(state)))
        found = list(_matched(state, body(_filled(state, inside)), "the state", _LOOP))
        last = record.leave_loop(control(_filled(state, found)), found)
    return _filled(state, last)


@contextlib.contextmanager
def _body(functions: tuple[Side, ...], *, is_loop: bool) -> Iterator[None]:
    """Refuses what `functions` do once, while they are traced, but a call might do more or less."""
    session, before = current(), list(_bindings(functions))
    session.stretch += 1
    with session.files.body(is_loop):
        yield
    session.stretch += 1
    after = list(_bindings(functions))
    if len(after) != len(before) or any(a is not b for a, b in zip(after, before, strict=True)):
        raise refusal(
            errors.UnsupportedOperationError,
            "a loop's body or condition changes a variable or an object from outside it, which "
            "would happen once and not in every round; make that value part of the state"
            if is_loop
            else "a branch changes a variable or an object from outside it, which would happen "
            "whatever the condition is; return that value",
        )


def _copy(array: Any) -> Any:
    return record.copy(array, "C") if array._form == "array" else array


def _first(state: Any) -> Any:
    """The state with traced arrays, and NumPy's scalars for Python's numbers."""
    if type(state) is Number:
        return state.array[()]
    if is_container(state):
        return builder(state)([_first(item) for _, item in entries(state)])
    if state is None:
        raise TypeError("a loop's state holds arrays and numbers, not None, and so does a branch's")
    array = current().lift(state)
    return array if array._form == "array" else record.item(array, False)


def _filled(structure: Any, arrays: Iterable[Any]) -> Any:
    items = iter(arrays)
    return map_leaves(lambda _: next(items), structure)


def _is_alike(expected: Any, found: Any) -> bool:
    """A plain tuple or list may stand for any sequence, since it has no names to mix up."""
    is_plain = type(found) in (tuple, list) and isinstance(expected, tuple | list)
    return is_plain or type(found) is type(expected)


def _matched(expected: Any, found: Any, place: str, words: _Words) -> Iterator[Any]:
    """The arrays that a body returned, in the order of those that it should match."""
    are_alike = found is not None and expected is not None
    if is_container(expected):
        keys = [key for key, _ in entries(expected)]
        if _is_alike(expected, found) and {key for key, _ in entries(found)} == set(keys):
            for key in keys:
                yield from _matched(expected[key], found[key], f"{place}[{key!r}]", words)
            return
        are_alike = False
    if not are_alike or is_container(found):
        raise TypeError(
            f"{words.structure}: {place} is {_described(expected)}, but {words.giver} gives "
            f"{_described(found)}"
        )
    array = current().lift(found)
    is_weak = array._form == "weak" or type(found) in (bool, int, float, complex)
    # Outside a plan, a branch gives a number its own dtype.
    if is_weak and words is _BRANCH:
        array = _first(found)
    elif is_weak and np.result_type(expected.dtype, array.dtype.type(0).item()) == expected.dtype:
        array = record.full(expected.dtype, (), found)[()]
    if (array.shape, array.dtype) != (expected.shape, expected.dtype):
        raise TypeError(
            f"{words.types}: {place} is {expected.dtype} with shape {expected.shape}, but "
            f"{words.giver} gives {array.dtype} with shape {array.shape}"
        )
    yield array


def _described(value: Any) -> str:
    if is_container(value):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else "an array"


def _slots(value: Any) -> list[Any]:
    members = (it for base in type(value).__mro__ for it in vars(base).values())
    names = (it.__name__ for it in members if type(it) is MemberDescriptorType)
    return [getattr(value, name, None) for name in names if not name.startswith("__")]


def _bindings(functions: tuple[Side, ...]) -> Iterator[Any]:
    """What the variables, containers and objects that outlive a round refer to now."""
    capture = current().capture
    pending: list[Any] = list(functions)
    for change in capture.all_changes():
        yield from leaves(change.value)
        pending.append(change.value)
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        kind = type(value)
        if isinstance(value, FunctionType):
            if not capture.session.user.wrote(value.__code__):
                continue
            items = [cell_value(cell) for cell in value.__closure__ or ()]
            items += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            items += vars(value).values()
        elif kind is MethodType:
            items = [value.__self__, value.__func__]
        elif kind is BuiltinMethodType:
            items = [value.__self__]
        elif kind is partial:
            items = [value.func, *value.args, *value.keywords.values()]
        elif kind in (set, bytearray):
            items = list(value)
        elif is_container(value):
            items = [item for _, item in entries(value)]
            items += value.keys() if isinstance(value, dict) else ()
        elif state_of(value) is not None:
            continue
        elif kind is SimpleNamespace or is_users_class(capture, kind):
            items = [*getattr(value, "__dict__", {}).values(), *_slots(value), kind]
        elif isinstance(value, type) and is_users_class(capture, value):
            items = [*vars(value).values(), *value.__bases__]
        elif issubclass(kind, Iterator) and not issubclass(kind, IOBase):
            # There is no general way to see whether an iterator has moved.
            raise refusal(
                errors.UnsupportedOperationError,
                f"a loop's body or condition refers to an iterator ({kind.__name__}), which would "
                "advance once and not in every round; put its items in an array, and make the "
                "index part of the state",
            )
        else:
            continue
        yield from items
        pending += items
