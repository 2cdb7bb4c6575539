"""Saving a plan as a bundle."""

from __future__ import annotations

import json

import numpy as np

from partita import _native
from partita._call import Args, Binding, Kwargs, Runner
from partita._cluster import Cluster
from partita._signatures import Output, describe, parameters, refusal
from partita._trace import Traced, trace


class Saver(Runner):
    """Traces a function anew on specs, so that a bundle owes nothing to the examples' layout."""

    def _trace(self, cluster: Cluster, args: Args, kwargs: Kwargs, keep_layouts: bool) -> Traced:
        traced = trace(
            self.__wrapped__, args, kwargs, self._static, keep_layouts=False, standing="peer"
        )
        # An argument that is returned is computed like any other result.
        traced.echoed_outputs = []
        return traced

    def save(self, folder: str, planned: Binding, args: Args, kwargs: Kwargs) -> None:
        """`args` and `kwargs` are outlines. The plan of `planned` is kept if it still suits."""
        assert self._cluster is not None
        named = parameters(self.__wrapped__, args, kwargs)
        arrays = [name for name, fixed in named if fixed is None]
        keys = [*range(len(args)), *kwargs]
        for key, (name, fixed) in zip(keys, named, strict=True):
            if fixed is None and key in self._static:
                raise refusal(f"`{name}` is a static array: make it a global or a closure's")
        binding = self._new_binding(self._cluster, args, kwargs)
        traced, first = binding.traced, planned.traced
        if traced.written_outputs or traced._changes:
            raise refusal("it changes an argument or another object; change and return a copy")
        if traced.saved or traced.loaded_inputs:
            raise refusal("it loads or saves files; take and return arrays instead")
        values = traced.inputs(args, kwargs)
        stored = [value for value in values if isinstance(value, np.ndarray)]
        if not len(arrays) == sum(value is None for value in values) == len(values) - len(stored):
            raise refusal(
                "it uses handles or captured specs; take each array as an argument instead"
            )
        names = iter(arrays)
        inputs = [next(names) if value is None else None for value in values]

        outputs = [f"output{index}" for index in range(traced.returned)]
        stand_ins = [Output(index) for index in range(len(outputs))]
        result = describe(traced.finish(stand_ins, args, kwargs), outputs)  # type: ignore[arg-type]
        suits = planned.engine.computes(traced.graph) and not (
            first.echoed_outputs or first.loaded_inputs
        )
        engine = planned.engine if suits else binding.engine
        _native.Bundle.write(engine, folder, inputs, stored, outputs, json.dumps([named, result]))
