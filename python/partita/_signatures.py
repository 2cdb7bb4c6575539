"""How a bundle remembers a function's arguments and result, as plain JSON."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._trace import Spec, spec

#: Stands for an argument that a bundle cannot describe.
_UNSUITED = object()
_CONSTANTS = (type(None), bool, int, float, str)


def refusal(reason: str) -> ValueError:
    return ValueError(f"this plan cannot be saved: {reason}")


def outline(argument: Any) -> Any:
    """What saving needs to know of an argument. It keeps no array alive."""
    if isinstance(argument, np.ndarray | Spec):
        resident = isinstance(argument, Spec) and argument.resident
        return spec(argument.shape, argument.dtype.newbyteorder("="), resident=resident)
    items = argument if type(argument) is tuple else [argument]
    is_fixed = all(type(x) in (*_CONSTANTS, complex) or isinstance(x, np.generic) for x in items)
    return argument if is_fixed else _UNSUITED


def parameters(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, str | None]]:
    """Each outlined argument's name and, unless it is an array, the text of its fixed value."""
    try:
        known = inspect.signature(function).parameters.values()
        names = [it.name for it in known if it.kind <= it.POSITIONAL_OR_KEYWORD][: len(args)]
    except (TypeError, ValueError):
        names = []
    names += [f"input{index}" for index in range(len(names), len(args))]
    named = [*zip(names, args, strict=True), *kwargs.items()]
    for name, value in named:
        if value is _UNSUITED:
            raise refusal(f"`{name}` is not an array, a number or a string: pass its parts singly")
    return [(name, None if isinstance(value, Spec) else repr(value)) for name, value in named]


class Output:
    """Takes the place of an output while a result is built, and notes what is made of it."""

    def __init__(self, index: int, form: str = "array") -> None:
        self.index, self.form = index, form

    def __getitem__(self, key: tuple[()]) -> Output:
        return Output(self.index, "scalar")

    def item(self) -> Output:
        return Output(self.index, "number")


def describe(result: Any, names: list[str], key: str = "") -> list[Any]:
    """A result as JSON. An output under a key that can name a file takes it, in `names`."""
    if isinstance(result, Output):
        if key.isidentifier() and key.lower() not in map(str.lower, names):
            names[result.index] = key
        return [result.form, result.index]
    if type(result) in _CONSTANTS:
        return ["constant", result]
    if type(result) in (tuple, list):
        return [type(result).__name__, [describe(item, names) for item in result]]
    if type(result) is dict and all(type(key) is str for key in result):
        return ["dict", {key: describe(item, names, key) for key, item in result.items()}]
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
