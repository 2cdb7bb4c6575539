"""Counts the references to arrays that the script's own variables explain.

An array with no other references has no view and no buffer that we do not know of, so its memory
may be taken away. Counting too few only keeps an array on rank 0; none may be counted twice.
"""

from __future__ import annotations

import functools
import gc
import inspect
import linecache
import re
import sys
from collections import Counter, defaultdict, deque
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from partita._native import Dropped
from partita._recording.liveness import is_introspective
from partita._recording.sites import globals_of
from partita._sparse.matrices import is_sparse_class
from partita._tracing.origins import UserCode

_CONTAINERS = frozenset({dict, list, tuple, deque, SimpleNamespace})
_PLAIN = frozenset({int, float, str, bool, type(None)})
#: Longer containers are not looked into, and the search ends after this many objects.
_MOST_ITEMS, _MOST_OBJECTS = 2_000, 20_000
_ADDRESSES = re.compile(r"ctypes|cffi|__array_interface__")


@functools.cache
def _tells_addresses(file: str) -> bool:
    return any(map(_ADDRESSES.search, linecache.getlines(file)))


def may_keep_addresses() -> bool:
    """Whether C code may remember where an array lies, which no reference would show."""
    return any(map(_tells_addresses, list(globals_of)))


class Holders(NamedTuple):
    #: By the identity of each array.
    references: Counter[int]
    #: By the identity of their base.
    views: dict[int, list[Any]]


def _variables(frame: FrameType) -> list[Any]:
    """The frame's own. Those of an enclosing function count there."""
    code, variables = frame.f_code, frame.f_locals
    values = [
        variables[name] for name in {*code.co_varnames, *code.co_cellvars} if name in variables
    ]
    if type(variables) is dict:
        variables.clear()  # Before Python 3.13 it is a copy, which would hold them too.
    return values


def count_holders(user: UserCode) -> Holders:
    found = Holders(Counter(), defaultdict(list))
    pending: list[Any] = list(globals_of.values())
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if user.wrote(code):
            pending.append(frame.f_globals)
            if code.co_flags & inspect.CO_OPTIMIZED and not is_introspective(code):
                pending += _variables(frame)
        frame = frame.f_back
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        kind = type(value := pending.pop())
        if kind is np.ndarray:
            found.references[id(value)] += 1
            if id(value) not in seen and value.base is not None:
                found.views[id(value.base)].append(value)
            seen.add(id(value))
        elif kind not in _PLAIN and id(value) not in seen:
            seen.add(id(value))
            if kind is Dropped:
                pending += value.arrays()
            elif (
                len(value) <= _MOST_ITEMS if kind in (dict, list, tuple) else _is_record(kind, user)
            ):
                pending += gc.get_referents(value)
    return found


def _is_record(kind: type, user: UserCode) -> bool:
    return (
        kind in _CONTAINERS
        or is_sparse_class(kind)
        or (not issubclass(kind, type) and user.owns_class(kind))
    )
