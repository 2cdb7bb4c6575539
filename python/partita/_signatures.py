"""How a bundle remembers a function's arguments and result, as plain JSON."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from partita._trace import Spec, spec

Outlines = tuple[tuple[Any, ...], dict[str, Any]]

#: Stands for an argument that a bundle cannot describe.
_UNSUITED = object()
_DEEPEST = 32
_CONSTANTS = (type(None), bool, int, float, str)


def refusal(reason: str) -> ValueError:
    return ValueError(f"this plan cannot be saved: {reason}")


def outline(argument: Any, around: tuple[int, ...] = ()) -> Any:
    """What saving needs to know of an argument. It keeps no array alive."""
    if isinstance(argument, np.ndarray | Spec):
        resident = isinstance(argument, Spec) and argument.resident
        return spec(argument.shape, argument.dtype.newbyteorder("="), resident=resident)
    kind, inner = type(argument), (*around, id(argument))
    if id(argument) in around or len(around) > _DEEPEST:
        return _UNSUITED
    if kind in (tuple, list):
        return kind([outline(item, inner) for item in argument])
    if kind is dict and all(type(key) is str for key in argument):
        return {key: outline(item, inner) for key, item in argument.items()}
    is_fixed = kind in (*_CONSTANTS, complex) or isinstance(argument, np.generic | PurePath)
    return argument if is_fixed else _UNSUITED


def outlines(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outlines:
    return tuple(map(outline, args)), {key: outline(value) for key, value in kwargs.items()}


def changed_array(function: Callable[..., Any], planned: Outlines, given: Outlines) -> str | None:
    """Names an array whose shape or dtype is not the planned one."""
    before = dict(leaves(dict(_named(function, *planned))))
    for name, new in leaves(dict(_named(function, *given))):
        old = before.get(name)
        if isinstance(old, Spec) and isinstance(new, Spec):
            was, now = (f"{it.dtype}{list(it.shape)}" for it in (old, new))
            if was != now:
                return f"`{name}` was planned as {was}, but is {now}"
    return None


def _named(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    try:
        known = inspect.signature(function).parameters.values()
        names = [it.name for it in known if it.kind <= it.POSITIONAL_OR_KEYWORD][: len(args)]
    except (TypeError, ValueError):
        names = []
    names += [f"input{index}" for index in range(len(names), len(args))]
    return [*zip(names, args, strict=True), *kwargs.items()]


def parameters(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Each outlined argument, with its name."""
    named = _named(function, args, kwargs)
    for name, leaf in leaves(dict(named)):
        if leaf is _UNSUITED:
            raise refusal(
                f"`{name}` is not an array, a number, a string or a path, nor a tuple, a list or a "
                "dict of them with strings for keys: pass its parts singly"
            )
    return named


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


def fresh_name(wanted: str, taken: list[str]) -> str:
    """A name that can be a file's and differs from those `taken`, which it joins."""
    stem = name = re.sub(r"\W", "_", wanted)[:40] or "_"
    lower, number = {other.lower() for other in taken}, 1
    while name.lower() in lower:
        number += 1
        name = f"{stem}_{number}"
    taken.append(name)
    return name


class Output:
    """Takes the place of an output while a result is built, and notes what is made of it."""

    def __init__(self, index: int, form: str = "array") -> None:
        self.index, self.form = index, form

    def __getitem__(self, key: tuple[()]) -> Output:
        return Output(self.index, "scalar")

    def item(self) -> Output:
        return Output(self.index, "number")


def output_names(keys: dict[int, str], count: int) -> list[str]:
    """Each output's key, or else its number. Keys go first, since one may look like a number."""
    taken = list(keys.values())
    return [keys.get(index) or fresh_name(f"output{index}", taken) for index in range(count)]


def describe(result: Any, keys: dict[int, str], key: str = "") -> list[Any]:
    """A result as JSON. An output under a key that can name a file takes it, in `keys`."""
    if isinstance(result, Output):
        if key.isidentifier() and key.lower() not in map(str.lower, keys.values()):
            keys[result.index] = key
        return [result.form, result.index]
    if type(result) in _CONSTANTS:
        return ["constant", result]
    if type(result) in (tuple, list):
        return [type(result).__name__, [describe(item, keys) for item in result]]
    if type(result) is dict and all(type(key) is str for key in result):
        return ["dict", {key: describe(item, keys, key) for key, item in result.items()}]
    raise refusal(
        f"it returns a {type(result).__name__} that Python builds; return computed arrays, alone "
        "or in a tuple, a list or a dict with strings for keys"
    )


def build(description: list[Any], outputs: list[Any]) -> Any:
    """The result that `describe` was given, with real outputs."""
    match description:
        case ["constant", value]:
            return value
        case ["tuple", items]:
            return tuple(build(item, outputs) for item in items)
        case ["list", items]:
            return [build(item, outputs) for item in items]
        case ["dict", items]:
            return {key: build(item, outputs) for key, item in items.items()}
        case [form, index] if form == "array" or outputs[index] is None:
            return outputs[index]
        case ["scalar", index]:
            return outputs[index][()]
        case ["number", index]:
            return outputs[index].item()
    raise ValueError(f"the bundle is damaged: {description!r} describes no result")
