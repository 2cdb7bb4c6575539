"""A plan's arguments without their data, which it keeps for its errors and for its bundle."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from partita._tracing import Spec, spec
from partita._tracing.signature import positional_names

Outlines = tuple[tuple[Any, ...], dict[str, Any]]

#: Stands for an argument that a bundle cannot describe.
UNSUITED = object()
_DEEPEST = 32
CONSTANTS = (type(None), bool, int, float, str)


def outline(argument: Any, around: tuple[int, ...] = ()) -> Any:
    """What saving needs to know of an argument. It keeps no array alive."""
    if isinstance(argument, np.ndarray | Spec):
        resident = isinstance(argument, Spec) and argument.resident
        return spec(argument.shape, argument.dtype.newbyteorder("="), resident=resident)
    kind, inner = type(argument), (*around, id(argument))
    if id(argument) in around or len(around) > _DEEPEST:
        return UNSUITED
    if kind in (tuple, list):
        return kind([outline(item, inner) for item in argument])
    if kind is dict and all(type(key) is str for key in argument):
        return {key: outline(item, inner) for key, item in argument.items()}
    is_fixed = kind in (*CONSTANTS, complex) or isinstance(argument, np.generic | PurePath)
    return argument if is_fixed else UNSUITED


def outlines(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outlines:
    return tuple(map(outline, args)), {key: outline(value) for key, value in kwargs.items()}


def changed_array(function: Callable[..., Any], planned: Outlines, given: Outlines) -> str | None:
    """Names an array whose shape or dtype is not the planned one."""
    before = dict(leaves(dict(named(function, *planned))))
    for name, new in leaves(dict(named(function, *given))):
        old = before.get(name)
        if isinstance(old, Spec) and isinstance(new, Spec):
            was, now = (f"{it.dtype}{list(it.shape)}" for it in (old, new))
            if was != now:
                return f"`{name}` was planned as {was}, but is {now}"
    return None


def named(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Each argument, with its name."""
    names = positional_names(function, len(args), "input{}")
    return [*zip(names, args, strict=True), *kwargs.items()]


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """What an outlined argument holds, with names that join the keys that lead there."""
    if type(value) not in (tuple, list, dict):
        yield name, value
        return
    for key, item in value.items() if type(value) is dict else enumerate(value):
        yield from leaves(item, f"{name}_{key}" if name else str(key))


def map_leaves(function: Callable[[Any], Any], value: Any, tagged: bool = False) -> Any:
    """A copy with other leaves. If it is `tagged`, each container follows the name of its type."""
    items: Any
    if type(value) is dict:
        items = {key: map_leaves(function, item, tagged) for key, item in value.items()}
    elif type(value) in (tuple, list):
        items = type(value)([map_leaves(function, item, tagged) for item in value])
    else:
        return function(value)
    return [type(value).__name__, items] if tagged else items
