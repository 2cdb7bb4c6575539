"""The options by which the ranks of an `spmd` call share arguments, or go without results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from partita._calls.call import Args, Kwargs
from partita._calls.options import Settings
from partita._calls.planned import strict
from partita._clusters.cluster import Cluster
from partita._tracing import Spec
from partita._tracing.containers import leaves, map_leaves

#: They say where one computation starts and ends, so each rank's own plan knows nothing of them.
NAMES = ("inputs", "starts", "ends")


def _copies(arrays: list[Any]) -> list[Any]:
    return [np.copy(array, order="C") for array in arrays]


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | Spec)


def _is_float(value: object) -> bool:
    return type(value) in (float, complex)


def _is_sent(value: object) -> bool:
    """Integers are no inputs of a plan, so each rank keeps its own."""
    return _is_array(value) or _is_float(value)


class Sharing:
    """`inputs="root"` and `starts` send one rank's arrays to the others before a call.
    `outputs="root"` and `ends` drop the other ranks' results after it."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self._places = function, settings.places
        self._usual_start = 0 if settings.given.get("inputs") == "root" else None
        self._usual_end = 0 if settings.given.get("outputs") == "root" else None
        self._sends = self._usual_start is not None or bool(self._places.starts)
        self._drops = self._usual_end is not None or settings.given.get("ends") is not None

    def __bool__(self) -> bool:
        return self._sends or self._drops

    def starts(self, names: Collection[str]) -> dict[str, int]:
        """Of a call's arguments, those that one rank sends to the others, and that rank."""
        if unknown := self._places.starts.keys() - names:
            raise ValueError(f"starts names `{min(unknown)}`, which is no argument of the call")
        homes = {name: self._places.starts.get(name, self._usual_start) for name in names}
        return {name: home for name, home in homes.items() if home is not None}

    def ends(self, count: int) -> dict[int, int]:
        """Of so many returned arrays, those that only one rank keeps, and that rank."""
        usual = {} if self._usual_end is None else dict.fromkeys(range(count), self._usual_end)
        return usual | self._places.of_outputs(list(range(count)))

    def arguments(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        if not self._sends:
            return args, kwargs
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        for name, home in self.starts(bound.arguments).items():
            value = bound.arguments[name]
            if arrays := [np.array(x) if _is_float(x) else x for x in leaves(value) if _is_sent(x)]:
                sent = strict(_copies, {"cluster": cluster, "starts": {"arrays": home}})(arrays)
                if cluster._native.rank != home:
                    bound.arguments[name] = _replaced(value, sent, _is_sent)
        return bound.args, bound.kwargs

    def result(self, cluster: Cluster, result: Any) -> Any:
        if not self._drops:
            return result
        arrays = [x for x in leaves(result) if _is_array(x)]
        ends = self.ends(len(arrays))
        if any(rank >= cluster.ranks for rank in ends.values()):
            raise ValueError(f"ends names a rank, but the cluster's last is {cluster.ranks - 1}")
        own = None, cluster._native.rank
        kept = [x if ends.get(at) in own else None for at, x in enumerate(arrays)]
        return _replaced(result, kept, _is_array)


def _replaced(value: Any, arrays: list[Any], is_replaced: Callable[[object], bool]) -> Any:
    new = iter(arrays)

    def replace(old: Any) -> Any:
        if not is_replaced(old):
            return old
        array = next(new)
        if _is_float(old):
            return array.item()
        return array[()] if isinstance(old, np.generic) and array is not None else array

    return map_leaves(replace, value)
