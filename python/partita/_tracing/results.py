"""Splits what a function returned into outputs of the graph and a recipe that rebuilds it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from partita._array.array import TracedArray
from partita._array.number import TracedNumber
from partita._array.selection import Selection
from partita._tracing import proxies, trust
from partita._tracing.capture import Capture
from partita._tracing.containers import builder, entries, is_container
from partita._tracing.refusals import impure_refusal, unsupported
from partita._tracing.spec import Spec

#: Whether other ranks make the call too, and if so whether this one's arguments count.
Standing = Literal["alone", "peer", "follower"]

#: Builds one object from a call's outputs, the tape's values and the objects built so far.
Recipe = Callable[[list[Any], list[Any], dict[int, Any]], Any]


def _output(index: int, form: str) -> Recipe:
    def build(outputs: list[Any], values: list[Any], built: dict[int, Any]) -> Any:
        array = outputs[index]
        if form == "array" or array is None or isinstance(array, Spec):
            return array
        return array[()] if form == "scalar" else array.item()

    return build


def _shared(key: int, recipe: Recipe) -> Recipe:
    """Builds once per call, so that one object returned twice stays one object."""

    def build(outputs: list[Any], values: list[Any], built: dict[int, Any]) -> Any:
        if key not in built:
            built[key] = recipe(outputs, values, built)
        return built[key]

    return build


def _instance(kind: type, names: list[str], items: list[Any]) -> Any:
    instance: Any = kind.__new__(kind)  # type: ignore[call-overload]
    for name, item in zip(names, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


class Results:
    """Collects the traced arrays in what the function returned or stored."""

    def __init__(self, capture: Capture, standing: Standing, repeats: bool) -> None:
        """With `repeats`, an array that is returned twice is two outputs."""
        self._repeats = repeats
        self.outputs: list[TracedArray] = []
        #: The outputs that only repeat an argument, for ranks that lack rank 0's.
        self.echoes: list[int] = []
        self._standing = standing
        #: The slots of the tape that the recipes read.
        self.slots: list[int] = []
        self._capture = capture
        self._recipes: dict[int, tuple[Any, Recipe | None]] = {}

    def recipe(self, value: Any) -> Recipe:
        key = id(value)
        if key not in self._recipes:
            self._recipes[key] = value, None
            new = self._new_recipe(value)
            if self._repeats:
                del self._recipes[key]
                return new
            self._recipes[key] = value, _shared(key, new)
        if (recipe := self._recipes[key][1]) is None:
            raise unsupported("a result that contains itself")
        return recipe

    def _new_recipe(self, value: Any) -> Recipe:
        slot = value._slot if type(value) is TracedNumber else self._capture.origins.get(id(value))
        if slot is not None:
            self.slots.append(slot)
            if self._standing != "alone" and type(value) in (TracedArray, TracedNumber):
                return self._echo(value.as_input() if type(value) is TracedNumber else value, slot)
            return lambda outputs, values, built: values[slot]
        if type(value) is TracedArray:
            self.outputs.append(value)
            return _output(len(self.outputs) - 1, value._form)
        if isinstance(value, Selection):
            return self.recipe(value.elements())
        kind, state, admits = type(value), proxies.state_of(value), self._is_constant
        if is_container(value):
            keys = (
                [*value, getattr(value, "default_factory", None)] if isinstance(value, dict) else []
            )
            if all(map(admits, keys)) and (
                kind is tuple or not isinstance(value, tuple) or admits(kind)
            ):
                return self._composite(builder(value), [item for _, item in entries(value)])
        elif state is not None or kind is SimpleNamespace:
            fields = vars(value) if state is None else state.written
            make = functools.partial(_instance, value.__class__, list(fields))
            return self._composite(make, [*fields.values()])
        elif admits(value):
            return lambda outputs, values, built: value
        elif (
            kind is bytearray
            or (kind is set and all(map(admits, value)))
            or (kind is np.ndarray and not value.dtype.hasobject)
        ):
            return lambda outputs, values, built: copy.copy(value)
        if callable(value) or hasattr(kind, "__next__"):
            raise unsupported("returning a function or an iterator")
        raise impure_refusal(f"keeping a {kind.__name__} that the function made")

    def _is_constant(self, value: Any) -> bool:
        """Whether all calls may share it."""
        return trust.is_immutable(value) or self._capture.real_classes.has_admitted(value)

    def _echo(self, value: TracedArray, slot: int) -> Recipe:
        """The caller's own object, unless only rank 0 has the values that it stands for."""
        index, follows = len(self.outputs), self._standing == "follower"
        self.outputs.append(value)
        self.echoes.append(index)
        received = _output(index, value._form)

        def build(outputs: list[Any], values: list[Any], built: dict[int, Any]) -> Any:
            is_overruled = follows and outputs[index] is not None
            own = values[slot]
            lacks = own._as_input() is None if isinstance(own, Spec) else is_overruled
            return received(outputs, values, built) if lacks else own

        return build

    def _composite(self, make: Callable[[list[Any]], Any], items: list[Any]) -> Recipe:
        parts = [self.recipe(item) for item in items]
        return lambda outputs, values, built: make([part(outputs, values, built) for part in parts])
