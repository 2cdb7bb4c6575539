"""What one trace has read from installed modules."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from partita._tracing import foreign, stand_ins, trust
from partita._tracing.namespaces import MISSING
from partita._tracing.refusals import impure_refusal

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def _still_holds(variables: dict[str, Any], read: dict[str, Any]) -> bool:
    return all(map(operator.is_, map(variables.get, read), read.values()))


def _is_place(function: Any) -> bool:
    is_function = type(function) is FunctionType
    return is_function and (function.__module__, function.__name__) == ("partita", "world")


class Library:
    """The stand-ins for installed code. Each has one, so that `f is np.mean` holds."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._tape = capture, capture.tape
        self._listed: dict[int, Any] = {}
        self._attributes: dict[tuple[ModuleType, str], Any] = {}
        self._guarded: dict[ModuleType, dict[str, Any]] = {}

    def listed(self, value: Any) -> Any:
        """The stand-in for a value that a trace may use, or `None`."""
        if id(value) not in self._listed:
            capture = self._capture
            if value is os.getenv or _is_place(value):
                stand_in = foreign.read_again(capture, value, f"{value.__name__}()")
            else:
                stand_in = stand_ins.for_library(value, capture.session.limit is not None)
            slot, self._listed[id(value)] = self._tape.constant(value), stand_in
            if stand_in is not None:
                capture.origins[id(stand_in)] = slot
        return self._listed[id(value)]

    def rebuilt(self, slot: int, name: str) -> Any:
        """A library's wrapper around the user's functions, made anew around clones; or `None`."""
        capture, tape, value = self._capture, self._tape, self._tape.values[slot]
        if type(value) is np.vectorize:
            tape.pin(slot, name)
            parts = ("pyfunc", "otypes", "excluded", "cache", "signature")
            return np.vectorize(**{p: capture.value(tape.attribute(slot, p), name) for p in parts})
        if type(value) is not FunctionType or value.__code__ is not _DISPATCHER:
            return None
        tape.pin(slot, name)

        def dispatch(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            kind = tape.constant(capture.class_of(first))
            chosen = capture.value(tape.call(vars(value)["dispatch"], kind), name)
            return chosen(first, *args, **kwargs)

        return dispatch

    def attribute(self, module: ModuleType, name: str) -> Any:
        if (module, name) not in self._attributes:
            self._attributes[module, name] = self._read(module, name)
        if (stand_in := self._attributes[module, name]) is MISSING:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return stand_in

    def attributes(self) -> Iterator[tuple[str, Any]]:
        return (
            (f"{module.__name__}.{name}", it) for (module, name), it in self._attributes.items()
        )

    def _read(self, module: ModuleType, name: str) -> Any:
        tape, variables, label = self._tape, vars(module), f"{module.__name__}.{name}"
        is_lazy = module.__name__.partition(".")[0] in stand_ins.LAZY_PACKAGES
        value = variables.get(name, MISSING)
        if value is MISSING and is_lazy:
            value = getattr(module, name, MISSING)
        elif value is MISSING and ("__getattr__" in variables or hasattr(type(module), name)):
            raise impure_refusal(f"`{label}`")
        is_users = self._capture.is_users(value)
        stand_in = value if value is MISSING or trust.is_immutable(value) else None
        if not is_users and value is not MISSING:
            listed = self.listed(value)
            stand_in = stand_in if listed is None else listed
        if stand_in is None and name in variables:
            return self._capture.value(tape.item(tape.constant(variables), name), label)
        self._guard(module, name)
        return self._capture.value(tape.constant(value), label) if stand_in is None else stand_in

    def _guard(self, module: ModuleType, name: str) -> None:
        """One guard serves all that is read from a module, since every call must test it."""
        if module not in self._guarded:
            read = self._guarded[module] = {}
            slot = self._tape.constant(vars(module))
            self._tape.guard(slot, _still_holds, read, f"an attribute of {module.__name__}")
        self._guarded[module][name] = vars(module).get(name)
