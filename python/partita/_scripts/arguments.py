"""Gives a foreign function real arrays in place of the spread ones that its arguments lead to."""

from __future__ import annotations

import gc
import weakref
from types import FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from partita._native import Pending, filled, spread_view
from partita._recording.driver import Fetched
from partita._recording.pending import filled_or_copied
from partita._recording.placement import Args, Kwargs
from partita._scripts.spread import Mover, SpreadArray

#: The function comes across the items of longer lists by itself.
_MOST_ITEMS = 10_000


def _fetch_parts(value: Any, depth: int) -> None:
    """Fetches the arrays that fit, in containers and in objects' attributes."""
    kind = type(value)
    if kind is Pending:
        if (found := spread_view(value)) is not None and found[0].fits:
            filled(value)
    elif kind in (list, tuple, dict) and len(value) > _MOST_ITEMS:
        return
    elif depth > 0 and not issubclass(kind, type | ModuleType | FunctionType):
        for part in filter(_may_hold_arrays, gc.get_referents(value)):
            _fetch_parts(part, depth - 1)


def _may_hold_arrays(value: Any) -> bool:
    return type(value) in (Pending, tuple, dict) or gc.is_tracked(value)


def fetch_arguments(
    mover: Mover, function: Any, args: Args, kwargs: Kwargs | None, only_reads: bool
) -> Fetched:
    """A small view of an array that does not fit is a copy, which the function must not keep."""
    if not only_reads:
        _fetch_parts([args, kwargs, getattr(function, "__self__", None)], depth=4)
    copies: list[tuple[weakref.ref[Any], SpreadArray]] = []

    def real(value: Any) -> Any:
        found = spread_view(value)
        # One that only reads asks the array for what it needs.
        if only_reads and (found is None or found[0].fits):
            return value
        # An operator would write to a copy in vain.
        if found is None or getattr(function, "__module__", None) == "_operator":
            return filled(value)
        # The function may only store it. NumPy's own methods would not know it for an array.
        if not found[0].is_small_part(found[1][2]) and type(function) is not MethodDescriptorType:
            return value
        if (copy := filled_or_copied(value)) is not value:
            copies.append((weakref.ref(copy), found[0]))
        return copy

    def check() -> None:
        if any(copy() is not None for copy, _ in copies):
            gc.collect()
        for copy, whole in copies:
            if copy() is not None:
                advice = "It keeps a view, which must show later writes; pass a .copy() of the view"
                raise mover.shortage(whole.dtype, whole.shape, advice)

    args, kwargs = (
        tuple(map(real, args)),
        kwargs and {name: real(it) for name, it in kwargs.items()},
    )
    return args, kwargs, check if copies else None
