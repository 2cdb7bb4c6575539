"""Where the arguments of a recorded call start and its results end.

Python runs on every rank, so each needs all the values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from partita._calls.options import Options, Settings
from partita._calls.resident import Resident, fetched
from partita._clusters.cluster import Cluster
from partita._tracing import Spec
from partita._tracing.containers import is_container, leaves, map_leaves
from partita._tracing.signature import positional_names
from partita.errors import ArgumentError, DisagreementError

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
#: Gives a function that is always run as one plan.
Strict = Callable[[Callable[..., Any], Options], Callable[..., Any]]

_SEARCHED_ITEMS = 1000


def _echo(**arguments: Any) -> Any:
    return arguments


def _copies(*arrays: Any) -> Any:
    return [array.copy() for array in arrays]


def holds_specs(value: Any) -> bool:
    if not is_container(value):
        return isinstance(value, Spec)
    items = value.values() if isinstance(value, dict) else value
    return len(value) <= _SEARCHED_ITEMS and any(map(holds_specs, items))


class Placement:
    """The arguments with their values on this rank."""

    def __init__(
        self,
        function: Any,
        args: Args,
        kwargs: Kwargs,
        settings: Settings,
        cluster: Cluster,
        strict: Strict,
    ) -> None:
        self._settings, self._cluster, self._strict = settings, cluster, strict
        self.args, self.kwargs = args, kwargs
        #: Each array that stands in for one of this rank's, that one, and the values it came with.
        self._stand_ins: list[tuple[Any, Any, Any]] = []
        self._given = {id(value): value for value in self._values()}
        lacks_values = holds_specs((args, kwargs))
        if lacks_values:
            self._replace([map_leaves(fetched, x) if holds_specs(x) else x for x in self._values()])
            lacks_values = holds_specs((self.args, self.kwargs))
        if cluster._native.is_collective:
            self._share(function, lacks_values)
        elif lacks_values:
            raise ArgumentError(
                "a spec has no values; it serves to plan, or on a rank other than 0"
            )

    def _values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def _replace(self, values: list[Any]) -> None:
        for old, new in zip(self._values(), values, strict=True):
            self._given[id(new)] = old if isinstance(old, Resident) else new
        count = len(self.args)
        self.args, self.kwargs = (
            tuple(values[:count]),
            dict(zip(self.kwargs, values[count:], strict=True)),
        )

    def _share(self, function: Any, lacks_values: bool) -> None:
        given = self._settings.given
        options: Any = {name: given[name] for name in ("inputs", "starts") if given.get(name)}
        if options.get("inputs") != "root" and "starts" not in options:
            try:
                self._cluster._native.meet(f"a call with{'' if lacks_values else 'out'} specs")
            except DisagreementError:
                lacks_values = True
            if not lacks_values:
                return
        names, own = [*positional_names(function, len(self.args)), *self.kwargs], self._values()
        options["cluster"] = self._cluster
        share = self._strict(_echo, options)
        shared = list(share(**dict(zip(names, own, strict=True))).values())
        for old, new in zip(leaves(own), leaves(shared), strict=True):
            if type(old) is np.ndarray and new is not old:
                self._stand_ins.append((new, old, new.copy()))
        self._replace(shared)

    def write_back(self) -> None:
        for stand_in, own, before in self._stand_ins:
            if stand_in.tobytes() != before.tobytes():
                own[...] = stand_in

    def results(self, value: Any) -> Any:
        """The function's value as `outputs` and `ends` ask for it."""
        outputs, ends = self._settings.given.get("outputs"), self._settings.given.get("ends")
        if outputs in (None, "all") and ends is None:
            return value
        arrays = (x for x in leaves(value) if isinstance(x, np.ndarray | np.number | np.bool))
        computed = list({id(x): x for x in arrays if id(x) not in self._given}.values())
        if outputs == "resident":
            put = self._strict(_copies, {"cluster": self._cluster, "outputs": "resident"})
            placed = put(*map(np.asarray, computed))
        elif self._cluster._native.is_collective:
            ranks = self._settings.places.of_outputs([*range(len(computed))])
            own = self._cluster._native.rank
            usual = 0 if outputs == "root" else own
            placed = [x if ranks.get(at, usual) == own else None for at, x in enumerate(computed)]
        else:
            placed = computed
        new = {**self._given, **dict(zip(map(id, computed), placed, strict=True))}
        return map_leaves(lambda leaf: new.get(id(leaf), leaf), value)
