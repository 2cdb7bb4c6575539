"""What a caller can choose."""

from __future__ import annotations

import difflib
import functools
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from partita import _native, order
from partita._calls.costs import CommTime, CompTime, native_commtime, native_comptime
from partita._calls.places import Places
from partita._checks import positive
from partita._clusters.cluster import Cluster, check_cluster
from partita._control.lessons import Policy

if TYPE_CHECKING:
    from partita._mpi.sharing import Sharing


class Options(TypedDict, total=False):
    """The keywords of `jit`, `compile`, `spmd`, `put`, `repeat` and `while_loop`."""

    cluster: Cluster | None
    """Where it runs. By default `Cluster.mpi()` under a launcher. Without one, and inside a pool's
    task or an `op`, `Cluster.local()`."""
    memory: int | str | None
    """The most that each rank may allocate, in bytes or as `"8 GiB"`. By default, all there is."""
    rewrites: str
    """`"fast"`, the default, may round differently. `"exact"` changes no bit of an operation's
    result, and `"none"` also fuses nothing."""
    inputs: str
    """Whose arguments count. `"auto"`, the default, compares the ranks' values, `"replicated"`
    trusts them to be equal, and `"root"` takes rank 0's."""
    outputs: str
    """Who gets the results. `"all"`, the default, is every rank. With `"root"` the ranks other than
    0 get `None`, and `"resident"` leaves each result spread over the ranks."""
    starts: Mapping[str, int] | None
    """For arguments by name, the rank whose values count. The other ranks may pass a spec."""
    ends: int | Sequence[int | None] | None
    """The rank that alone gets the results, or a rank or `None` for each returned array."""
    static: int | str | Iterable[int | str] | None
    """The names or positions of arguments whose values a whole plan takes as constants."""
    max_makespan: float | None
    """Raises `InfeasibleError` for a plan that is predicted to take more seconds."""
    tile: int | None
    """The longest side of a tile, in elements. By default it is chosen by cost."""
    scheduler: str
    """`"auto"`, the default, or `"heft"`, `"peft"`, `"cpop"`, `"exact"`, `"in-order"` or
    `"round-robin"`."""
    order: Iterable[order.Rule] | None
    """Keys or comparators that order each rank's instructions; see `partita.order`."""
    comptime: CompTime | None
    """`comptime(task, machine)` gives the seconds, or `math.inf` if the task cannot run there."""
    commtime: CommTime | None
    """`commtime(value, source, target)` gives the seconds, or `math.inf` if the value cannot go."""


class Settings:
    """Options that have been checked."""

    def __init__(self, options: Options) -> None:
        _check(options)
        self.cluster = options.get("cluster")
        static = () if (given := options.get("static")) is None else given
        self.static = (static,) if isinstance(static, int | str) else tuple(static)
        self.given: Options = {**options, "static": self.static}
        tile, memory = options.get("tile"), options.get("memory")
        if isinstance(memory, str | float):
            memory = _native.parse_bytes(str(memory))
        self.is_resident = options.get("outputs") == "resident"
        #: For `spmd`, what replaces `places`.
        self.sharing: Sharing | None = None
        self.places = Places(options.get("starts"), options.get("ends"))
        self.memory = None if memory is None else min(positive("memory", memory), sys.maxsize)
        keeps_results = options.get("outputs", "all") != "all" or options.get("ends") is not None
        self.policy = Policy(self.memory is not None, keeps_results)
        self._tile = None if tile is None else positive("tile", tile)
        if (rules := options.get("order")) is not None:
            if not isinstance(rules, Iterable):
                raise TypeError(f"order must be a list of rules, not {rules!r}")
            self.given["order"] = tuple(rules)
        self.native = self._for_engine(options.get("inputs", "auto"), options.get("outputs", "all"))

    @functools.cached_property
    def of_flushes(self) -> _native.Options:
        """For the plans of a recorded call, whose Python needs every value on every rank."""
        return self._for_engine(self.given.get("inputs", "auto"), "all")

    @property
    def of_parts(self) -> Options:
        """For the loops and ops that a recorded call makes as calls of their own."""
        own = ("static", "outputs", "starts", "ends")
        return {name: value for name, value in self.given.items() if name not in own}  # type: ignore[return-value]

    def _for_engine(self, inputs: str, outputs: str) -> _native.Options:
        options = self.given
        native = _native.Options(
            scheduler=options.get("scheduler", "auto"),
            tile=self._tile,
            memory=self.memory,
            rewrites=options.get("rewrites", "fast"),
            inputs=inputs,
            outputs=outputs,
        )
        native = native.with_pricing(
            native_comptime(options.get("comptime")),
            native_commtime(options.get("commtime")),
            options.get("max_makespan"),
        )
        if (rules := options.get("order")) is None:
            return native
        return _native.with_order(native, list(map(order._for_engine, rules)))


def _check(options: Mapping[str, object]) -> None:
    """Refuses unknown names and wrong types. The engine knows which values each may have."""
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option {name!r}; {_instead_of(name)}")
        if name in ("scheduler", "rewrites", "inputs", "outputs") and not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {value!r}")
        if name == "max_makespan" and not isinstance(value, numbers.Real | None):
            raise TypeError(f"max_makespan must be a number of seconds, not {value!r}")
        if name == "cluster":
            check_cluster(value)


def _instead_of(name: str) -> str:
    if name in ("cores", "devices"):
        return f"use cluster=partita.Cluster.local({name}=...)"
    if similar := difflib.get_close_matches(
        name.partition("_arg")[0], Options.__annotations__, 1, 0.8
    ):
        return f"did you mean {similar[0]!r}?"
    return (
        f"the options are {', '.join(Options.__annotations__)}. To plan a call that has keyword "
        "arguments, use jit(function).plan(...)"
    )
