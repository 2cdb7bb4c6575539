"""The steps of a call, which jitted functions and plans share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._calls.float_errors import OUT_OF_RANGE, FloatErrors
from partita._calls.options import Settings
from partita._calls.resident import Resident
from partita._calls.switches import switches
from partita._calls.tracebacks import shorten
from partita._calls.verifying import verified
from partita._clusters.cluster import Cluster, default_cluster, working_alone
from partita._factories import make
from partita._files.datasets.allowance import Allowance, Program
from partita._files.datasets.dataset import Target
from partita._recording.economy import Budget
from partita._tracing import Traced, inline, is_tracing, static_keys, trace
from partita._tracing.traced import definition

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
#: The inputs of a call, and the paths and datasets that it saves to.
Prepared = tuple[list[Any], Sequence[str | Target]]


class Binding:
    """A trace, joined to the engine's function that computes its graph."""

    __slots__ = ("engine", "float_errors", "ops", "program", "traced")

    def __init__(self, traced: Traced, program: Program, function: Any) -> None:
        variables = getattr(definition(function), "__globals__", {})
        self.float_errors = FloatErrors(traced.graph, variables, traced.ignored_float_errors)
        self.traced, self.program, self.engine = traced, program, program.engine
        self.ops = [_as_task(function) for function in traced.host_functions]

    def run(self, inputs: list[Any], saves: Sequence[str | Target]) -> list[Any]:
        return self.program.run(inputs, self.ops, saves)


def _as_task(function: Callable[..., Any]) -> Callable[..., list[NDArray[Any]]]:
    def task(*inputs: NDArray[Any]) -> list[NDArray[Any]]:
        with working_alone():
            return [np.asarray(result, order="C") for result in function(*inputs)]

    return task


class Runner:
    """Calls a function through the binding that a subclass finds for the arguments."""

    #: Tells the tracer that a call from a traced function is one of `__wrapped__`.
    _joins_traces = True
    #: Tells a recording the same.
    _is_recorded = False

    def __init__(
        self, function: Callable[..., Any], settings: Settings, cluster: Cluster | None
    ) -> None:
        if not callable(function):
            raise TypeError(f"Partita needs a function to trace, not {function!r}")
        self.__wrapped__ = function
        self._settings, self._cluster = settings, cluster
        self._static = static_keys(function, settings.static)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return inline(self.__wrapped__, args, kwargs)
        if switches.disabled:
            return self.__wrapped__(*args, **kwargs)
        cluster = self._cluster or default_cluster()
        try:
            binding = self._bind(cluster, args, kwargs)
        except Exception as error:
            shorten(error)
            cluster._native.abstain(error)
            raise
        prepared = self._prepare(binding, cluster, args, kwargs)
        return self._finish(binding, cluster, prepared, binding.run(*prepared), args, kwargs)

    def _prepare(self, binding: Binding, cluster: Cluster, args: Args, kwargs: Kwargs) -> Prepared:
        traced = binding.traced
        try:
            saves = traced.save_paths(args, kwargs) if traced.saved else ()
            return traced.inputs(args, kwargs), saves
        except Exception as error:
            shorten(error)
            cluster._native.abstain(error)
            raise

    def _finish(
        self,
        binding: Binding,
        cluster: Cluster,
        prepared: Prepared,
        outputs: list[Any],
        args: Args,
        kwargs: Kwargs,
    ) -> Any:
        if self._settings.is_resident:
            outputs = [
                make(Resident, x, cluster) if type(x) is _native.Resident else x for x in outputs
            ]
        inputs, saves = prepared
        if flags := binding.float_errors.watched(binding.engine.float_flags()):
            errors, effects = binding.float_errors, binding.traced.has_effects
            if self._can_run_in_numpy(binding, cluster, inputs) and errors.needs_numpy(flags):
                value = errors.find(flags, functools.partial(self._in_numpy, args, kwargs))
                is_spread = cluster._native.is_collective or self._settings.is_resident
                if effects or (flags & OUT_OF_RANGE and not is_spread):
                    return value
            else:
                errors.report(flags)
        # Running the function again would change its files again.
        if switches.verifying and not saves:
            return self._verified(binding.traced, inputs, outputs, args, kwargs)
        return binding.traced.finish(outputs, args, kwargs)

    def _verified(
        self, traced: Traced, inputs: list[Any], outputs: list[Any], args: Args, kwargs: Kwargs
    ) -> Any:
        return verified(self.__wrapped__, traced, inputs, outputs, args, kwargs)

    def _can_run_in_numpy(self, binding: Binding, cluster: Cluster, inputs: list[Any]) -> bool:
        traced = binding.traced
        # Other ranks may lack values, and so keep the plan's, which could round differently.
        is_spread = cluster._native.is_collective or self._settings.is_resident
        is_alone = not (is_spread and traced.has_effects)
        is_plain = not (traced.has_ops or traced.saved or traced.standing == "follower")
        has_values = all(type(array) is np.ndarray for array in inputs)
        return is_alone and is_plain and has_values and self._settings.memory is None

    def _in_numpy(self, args: Args, kwargs: Kwargs) -> Any:
        switches.disabled = True
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            switches.disabled = False

    def _bind(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Binding:
        raise NotImplementedError

    def _trace(
        self,
        cluster: Cluster,
        args: Args,
        kwargs: Kwargs,
        keep_layouts: bool,
        like: Traced | None,
        budget: Budget | None,
    ) -> Traced:
        """Its results lie in memory as NumPy's do, or as those of the trace that it is `like`."""
        numpy_order = like or not self._settings.is_resident
        run = functools.partial(
            trace,
            self.__wrapped__,
            args,
            kwargs,
            self._static,
            keep_views=True,
            numpy_order=numpy_order,
            limit=budget,
            policy=self._settings.policy,
        )
        if not cluster._native.is_collective:
            return run(keep_layouts=keep_layouts)
        follows = cluster._native.rank > 0 and self._settings.given.get("inputs") == "root"
        follows = follows or bool(self._settings.places.starts)
        # Ranks must reach one graph, though some pass specs, which are in C order.
        return run(keep_layouts=False, standing="follower" if follows else "peer")

    def _new_binding(
        self, cluster: Cluster, args: Args, kwargs: Kwargs, budget: Budget | None
    ) -> Binding:
        traced = self._trace(cluster, args, kwargs, True, None, budget)
        if budget is not None:
            budget.is_traced = True
        captured = set(traced.replicated_inputs)
        options = self._settings.native.with_places(*self._settings.places.of(traced))
        allowance = Allowance.of(traced.needs, options, cluster._native)
        engine = _native.Function(
            traced.graph,
            options if allowance is None else allowance.options,
            cluster._native,
            names=[f"`{name}`" for name in traced.input_names],
            captured=[index in captured for index in range(len(traced.input_names))],
            written=traced.written_outputs,
            echoes=traced.echoed_outputs,
            resident=traced.resident_inputs,
            files=(traced.loaded_inputs, traced.saved),
        )
        return Binding(traced, Program(engine, allowance), self.__wrapped__)
