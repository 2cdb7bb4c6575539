"""How a bundle names a function's outputs and remembers its result, as plain JSON."""

from __future__ import annotations

import re
from typing import Any

from partita._calls.argument_types import CONSTANTS
from partita._tracing import Spec


def refusal(reason: str) -> ValueError:
    return ValueError(f"this plan cannot be saved: {reason}")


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
    if type(result) in CONSTANTS:
        return ["constant", result]
    if type(result) in (tuple, list):
        return [type(result).__name__, [describe(item, keys) for item in result]]
    if type(result) is dict and all(type(key) is str for key in result):
        return ["dict", {key: describe(item, keys, key) for key, item in result.items()}]
    raise refusal(
        f"it returns a {type(result).__name__} that Python builds; return computed arrays, alone "
        "or in a tuple, a list or a dict with strings for keys"
    )


def build_result(description: list[Any], outputs: list[Any]) -> Any:
    """The result that `describe` was given, with real outputs."""
    match description:
        case ["constant", value]:
            return value
        case ["tuple", items]:
            return tuple(build_result(item, outputs) for item in items)
        case ["list", items]:
            return [build_result(item, outputs) for item in items]
        case ["dict", items]:
            return {key: build_result(item, outputs) for key, item in items.items()}
        case [form, index] if form == "array" or isinstance(outputs[index], Spec | None):
            return outputs[index]
        case ["scalar", index]:
            return outputs[index][()]
        case ["number", index]:
            return outputs[index].item()
    raise ValueError(f"the bundle is damaged: {description!r} describes no result")
