"""What a `for` loop runs over."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from partita._array.array import TracedArray, to_python
from partita._tracing.python_builtins import CALLED
from partita._tracing.refusals import active

#: What this module calls, it calls for the user.
_RELAYS_CALLS = True
_COLLECTIONS = (range, list, tuple, str, dict, np.ndarray, TracedArray)
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())


class TracedRange(NamedTuple):
    """A range whose ends are known only when the program runs."""

    start: Any
    stop: Any
    step: int


class _Private:
    """An iterator over collections, which nothing but its loop holds."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> Iterator[Any]:
        return self._iterator


def is_private(items: Any) -> bool:
    """Whether nothing can tell that the loop took items after it should have ended."""
    return type(items) in (*_COLLECTIONS, *_VIEWS, _Private)


def is_unknown(value: Any) -> bool:
    session = active.session
    return type(value) is TracedArray and session is not None and not session.is_known(value)


def _end(value: Any) -> Any:
    is_integer = is_unknown(value) and value.ndim == 0 and value.dtype.kind in "iu"
    return to_python(int, value) if is_integer else operator.index(value)


def made(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The call of `range`, `enumerate`, `zip` or `reversed` in the head of a loop."""
    if function is range and not kwargs:
        if len(args) > 3 or not any(map(is_unknown, args[:2])):
            return CALLED["range"](*args)
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return TracedRange(_end(start), _end(stop), range(0, 0, step).step)
    found = function(*args, **kwargs)
    given = args[:1] if function is enumerate else args
    is_builtin = function is enumerate or function is zip or function is reversed
    return _Private(found) if is_builtin and given and all(map(is_private, given)) else found
