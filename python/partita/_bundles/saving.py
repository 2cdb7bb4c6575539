"""Saving a plan as a bundle."""

from __future__ import annotations

import collections
import inspect
import json
from pathlib import PurePath
from typing import Any

import numpy as np

from partita import _native
from partita._bundles.results import Output, describe, fresh_name, output_names, refusal
from partita._calls.argument_types import UNSUITED, leaves, map_leaves, named
from partita._calls.call import Args, Binding, Kwargs, Runner
from partita._clusters.cluster import Cluster
from partita._files.paths import is_path
from partita._files.traced import FileInput, _last_match, header_of, save_target
from partita._tracing import Spec, Traced, trace
from partita._tracing.inputs import ArrayInput, NumberInput


class _Probe(str):
    """Stands in for a path among the arguments. Whatever is derived from it is another object."""


class Saver(Runner):
    """Traces a function anew on specs, so that a bundle owes nothing to the examples' layout."""

    def _trace(
        self,
        cluster: Cluster,
        args: Args,
        kwargs: Kwargs,
        keep_layouts: bool,
        like: object,
        budget: object,
    ) -> Traced:
        options: dict[str, Any] = {"keep_layouts": False, "as_files": True, "standing": "peer"}
        traced = trace(
            self.__wrapped__, args, kwargs, self._static, policy=self._settings.policy, **options
        )
        # An argument that is returned is computed like any other result.
        traced.echoed_outputs = []
        return traced

    def save(self, folder: str, planned: Binding, args: Args, kwargs: Kwargs) -> None:
        """`args` and `kwargs` are outlines. The plan of `planned` is kept if it still suits."""
        assert self._cluster is not None
        parameters = named(self.__wrapped__, args, kwargs)
        _check_describable(parameters)
        for key, (name, value) in zip([*range(len(args)), *kwargs], parameters, strict=True):
            if key in self._static and any(isinstance(x, Spec) for _, x in leaves(value, name)):
                raise refusal(f"`{name}` is a static array: make it a global or a closure's")
        binding = self._new_binding(self._cluster, args, kwargs, None)
        traced, first = binding.traced, planned.traced
        _check_changes(traced)
        if traced.has_datasets:
            raise refusal("it loads or saves a dataset, and a bundle has only .npy files")
        parts = {id(leaf): name for name, leaf in reversed([*leaves(dict(parameters))])}
        files = _Files(traced, args, kwargs, parts)

        values, taken = traced._for_inputs(args, kwargs), list[str]()
        inputs: list[str | None] = []
        arrays, stored, loads = {}, [], iter(files.load_names)
        for source in traced._sources:
            if isinstance(source, FileInput):
                inputs.append(fresh_name(next(loads), taken))
            elif isinstance(source, ArrayInput) and id(values[source.slot]) in parts:
                key = id(values[source.slot])
                arrays[key] = fresh_name(parts[key], taken)
                inputs.append(arrays[key])
            else:
                stored.append(_elements(source, values))
                inputs.append(None)

        keys: dict[int, str] = {}
        stand_ins: list[Any] = [
            *map(Output, range(traced.returned)),
            *(None for _ in traced._writes),
        ]
        built = traced.finish(stand_ins, args, kwargs)
        result = describe(built, keys)
        outputs = output_names(keys, traced.returned)
        changed = {index: traced._sources.index(source) for index, source, _ in traced._writes}
        written = {inputs[at]: index for index, at in changed.items() if inputs[at] is not None}
        taken = list(outputs)
        outputs += [
            fresh_name(inputs[at] or traced.input_names[at], taken) for at in changed.values()
        ]
        saves = [fresh_name(name, taken) for name in files.save_names]

        def describe_leaf(leaf: Any) -> list[Any]:
            if isinstance(leaf, Spec):
                return ["array", arrays.get(id(leaf))]
            if id(leaf) in files.uses:
                return ["path", *files.uses[id(leaf)]]
            return ["fixed", repr(leaf)]

        described = [(name, map_leaves(describe_leaf, x, tagged=True)) for name, x in parameters]
        suits = (
            planned.engine.computes(traced.graph)
            and not first.echoed_outputs
            and first.loaded_inputs == traced.loaded_inputs
        )
        _native.Bundle.write(
            planned.engine if suits else binding.engine,
            folder,
            inputs,
            stored,
            outputs,
            [(path, it.transposed) for path, it in zip(files.loads, files.sources, strict=True)],
            list(zip(saves, files.saves, strict=True)),
            [(index, at) for index, at in changed.items() if inputs[at] is None],
            self._sharing(
                args,
                kwargs,
                {key: inputs.index(name) for key, name in arrays.items()},
                built,
                changed,
            ),
            json.dumps([described, result, written]),
        )

    def _sharing(
        self,
        args: Args,
        kwargs: Kwargs,
        inputs: dict[int, int],
        result: Any,
        changed: dict[int, int],
    ) -> tuple[dict[int, int], dict[int, int]]:
        """For `spmd`, the rank on which alone an input starts or an output ends, by position.

        `inputs` has the position of each array by its id, and `changed` the input that an output
        replaces.
        """
        if (sharing := self._settings.sharing) is None:
            return {}, {}
        bound = inspect.signature(self.__wrapped__).bind(*args, **kwargs).arguments
        starts = {
            inputs[id(leaf)]: rank
            for name, rank in sharing.starts(bound).items()
            for _, leaf in leaves(bound[name])
            if id(leaf) in inputs
        }
        arrays = [x for _, x in leaves(result) if isinstance(x, Output) and x.form != "number"]
        ends = {arrays[at].index: rank for at, rank in sharing.ends(len(arrays)).items()}
        # The other ranks change only their copies.
        return starts, ends | {index: starts[at] for index, at in changed.items() if at in starts}


def _check_changes(traced: Traced) -> None:
    if traced._changes:
        raise refusal("it changes a Python object that is not an array; return the new value")
    fixed = {guard.slot for guard in traced._guards if isinstance(guard.expected, np.ndarray)}
    for _, source, _ in traced._writes:
        if source.slot in fixed:
            raise refusal(
                f"it changes `{source.name}`, and Python decides what to do by its values; use "
                "partita.cond or np.where"
            )


def _check_describable(parameters: list[tuple[str, Any]]) -> None:
    for name, leaf in leaves(dict(parameters)):
        if leaf is UNSUITED:
            raise refusal(
                f"`{name}` is not an array, a number, a string or a path, nor a tuple, a list or a "
                "dict of them with strings for keys: pass its parts singly"
            )


def _elements(source: ArrayInput | NumberInput, values: list[Any]) -> np.ndarray[Any, Any]:
    """The values of an input that the bundle holds itself."""
    found = source.fetch(values)
    if not isinstance(found, np.ndarray):
        raise refusal(
            "it uses handles, mapped files or specs that it captured; take each as an argument"
        )
    return found


class _Files:
    """The files of a trace, and the arguments that name them."""

    def __init__(self, traced: Traced, args: Args, kwargs: Kwargs, names: dict[int, str]) -> None:
        self._traced = traced
        self.sources = [source for source in traced._sources if isinstance(source, FileInput)]
        self.loads, self.saves = self._paths(args, kwargs)
        self.load_names = [PurePath(path).stem for path in self.loads]
        self.save_names = [PurePath(path).stem for path in self.saves]
        #: For each argument that a call may change: the loads and the saves whose path it is.
        self.uses: dict[int, tuple[list[int], list[int]]] = {}
        paths = [leaf for _, leaf in leaves({"args": args, "kwargs": kwargs}) if is_path(leaf)]
        # Which path is which matters to a load that follows a save.
        is_entangled = bool(traced._for_guards.operands_of(_last_match))
        counts = collections.Counter(map(id, paths))
        for path in paths:
            if (uses := self._uses(path, args, kwargs)) is None:
                continue
            for labels, positions in zip((self.load_names, self.save_names), uses, strict=True):
                for position in positions:
                    labels[position] = names[id(path)]
            # One object in two places does not tell which of them a file takes its path from.
            if not is_entangled and counts[id(path)] == 1:
                self.uses[id(path)] = uses

    def _paths(self, args: Args, kwargs: Kwargs) -> tuple[list[str], list[str]]:
        for_saves = self._traced._for_saves
        loads, saves = self._traced._for_inputs(args, kwargs), for_saves(args, kwargs)
        # A save's own slot has the links of this machine followed.
        given = [saves[slot] for (slot,) in for_saves.operands_of(save_target)]
        return [loads[source.slot] for source in self.sources], given

    def _uses(self, path: Any, args: Args, kwargs: Kwargs) -> tuple[list[int], list[int]] | None:
        """`None` if the function does more with the path than to load it or to save to it."""
        probe = _Probe("/nonexistent/probe.npy")
        args, kwargs = map_leaves(lambda leaf: probe if leaf is path else leaf, (args, kwargs))
        try:
            values, found = self._traced._for_guards(args, kwargs), self._paths(args, kwargs)
        except (AttributeError, OSError, TypeError, ValueError):
            return None
        headers = {header_of(source.name) for source in self.sources}
        guards = (guard for guard in self._traced._guards if guard.name not in headers)
        if not all(guard.test(values[guard.slot], guard.expected) for guard in guards):
            return None
        loads, saves = (
            [index for index, pair in enumerate(zip(new, old, strict=True)) if pair[0] != pair[1]]
            for new, old in zip(found, (self.loads, self.saves), strict=True)
        )
        changed = [*(found[0][index] for index in loads), *(found[1][index] for index in saves)]
        return (loads, saves) if changed and all(new is probe for new in changed) else None
