"""Functions of which each rank traces and runs its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack, overload

from partita import _native
from partita._calls.call import Args, Binding, Kwargs, Prepared, Runner
from partita._calls.jit import Jitted
from partita._calls.options import Options
from partita._calls.plan import Plan
from partita._calls.planned import Planned
from partita._calls.switches import switches
from partita._clusters.cluster import Cluster, default_cluster, handle_of, own_end
from partita._factories import make
from partita._mpi.sharing import NAMES, Sharing
from partita._mpi.transcript import replay, take_notes
from partita._recording.economy import Budget
from partita._tracing import Traced, inline, is_tracing, trace


class SpmdOptions(Options, total=False):
    """The keywords of `spmd`: those of `jit`, and these."""

    peers: str
    """By default `"checked"`. `"external"` sends plain MPI messages, to any program."""
    comm: Any
    """The mpi4py communicator of external peers. By default the cluster's, or the whole job's."""


class _OwnRunner(Runner):
    """Calls a function that has no meaning in NumPy, and whose graph no other rank shares."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before, switches.disabled = switches.disabled, False
        try:
            if (sharing := self._settings.sharing) is None:
                return super().__call__(*args, **kwargs)
            cluster = self._cluster or default_cluster()
            args, kwargs = sharing.arguments(cluster, args, kwargs)
            return sharing.result(cluster, super().__call__(*args, **kwargs))
        finally:
            switches.disabled = before

    def _prepare(self, binding: Binding, cluster: Cluster, args: Args, kwargs: Kwargs) -> Prepared:
        if switches.verifying:
            take_notes(binding.traced.host_functions)  # Those of a call that failed.
        return super()._prepare(binding, cluster, args, kwargs)

    def _verified(
        self, traced: Traced, inputs: list[Any], outputs: list[Any], args: Args, kwargs: Kwargs
    ) -> Any:
        with replay.of(take_notes(traced.host_functions)):
            return super()._verified(traced, inputs, outputs, args, kwargs)

    def _can_run_in_numpy(self, binding: Binding, cluster: Cluster, inputs: list[Any]) -> bool:
        return False

    def _trace(
        self,
        cluster: Cluster,
        args: Args,
        kwargs: Kwargs,
        keep_layouts: bool,
        like: Traced | None,
        budget: Budget | None,
    ) -> Traced:
        return trace(
            self.__wrapped__,
            args,
            kwargs,
            self._static,
            keep_layouts=keep_layouts,
            keep_views=True,
            numpy_order=like or True,
            policy=self._settings.policy,
        )


class _OwnPlan(_OwnRunner, Plan):
    pass


class _OwnFunction(_OwnRunner, Planned):
    _plan_type = _OwnPlan


class Spmd(Jitted):
    """A function that this rank plans for its own cores, once for each kind of arguments."""

    _made_by = "partita.spmd(function)"
    _is_recorded = False

    def __init__(self, function: Callable[..., Any], options: SpmdOptions) -> None:
        shared: Any = {key: value for key, value in options.items() if key not in ("peers", "comm")}
        super().__init__(function, shared)
        self._given, peers = options, options.get("peers", "checked")
        if peers not in ("checked", "external"):
            raise ValueError(f'peers must be "checked" or "external", not {peers!r}')
        self._external, self._comm = peers == "external", options.get("comm")
        if self._comm is not None and not self._external:
            raise TypeError('comm is for peers="external"; otherwise use cluster=Cluster.mpi(comm)')
        self._sharing = Sharing(function, self._settings)
        if self._sharing and self._external:
            raise TypeError(
                "external peers take no part in a call, so inputs, outputs, starts and ends cannot "
                "name a rank: send the arrays"
            )
        self._in_process: dict[Any, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return inline(self.__wrapped__, args, kwargs)
        if replay.messages is not None:
            return self.__wrapped__(*args, **kwargs)
        return self._own()(*args, **kwargs)

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """This rank's plan for these arguments. Other ranks take no part until it is called."""
        return self._own().plan(*args, **kwargs)

    def clear_cache(self) -> None:
        """Forgets every plan of this rank."""
        self._own().clear_cache()

    def _own(self) -> Planned:
        """This rank's function. Those of simulated ranks go when their threads do."""
        end = own_end(self._cluster)
        functions = self._in_process if end is None else end._functions
        if self not in functions:
            functions[self] = self._make_own(end)
        own: Planned = functions[self]
        return own

    def _make_own(self, end: Cluster | None) -> Planned:
        given: Any = {key: it for key, it in self._settings.given.items() if key not in NAMES}
        if given.get("outputs") == "root":
            del given["outputs"]
        own = make(_OwnFunction, self.__wrapped__, given)
        own._settings.sharing = self._sharing or None
        cluster, settings = end or self._cluster, own._settings
        if self._external and (end or cluster is None or not cluster._is_simulated):
            comm = self._comm if self._comm is not None or cluster is None else cluster._comm
            handle = None if comm is None else handle_of(comm)
            simulated = end._native if end and comm is None else None
            settings.native = _native.with_external_peers(settings.native, simulated, handle)
            # External peers make no collective step, not even the one that joins a cluster.
            cluster = Cluster.local(cluster.cores[cluster._native.rank] if cluster else None)
        else:
            settings.native = _native.with_checked_peers(settings.native)
        own._cluster = cluster
        return own

    def _options(self) -> SpmdOptions:
        return self._given

    def explain(self) -> str:
        """Says where to look, since each call is one plan of this rank's own."""
        return f"{self!r} is always one plan on each rank: use .plan(*args).explain()"

    def __repr__(self) -> str:
        return f"spmd({getattr(self, '__qualname__', self.__wrapped__)})"


@overload
def spmd(function: Callable[..., Any], /, **options: Unpack[SpmdOptions]) -> Spmd: ...
@overload
def spmd(**options: Unpack[SpmdOptions]) -> Callable[[Callable[..., Any]], Spmd]: ...
def spmd(
    function: Callable[..., Any] | None = None, /, **options: Unpack[SpmdOptions]
) -> Spmd | Callable[[Callable[..., Any]], Spmd]:
    """As `jit`, but each rank runs its own function, which may `send` and `recv`.

    Every rank of the cluster makes each call, with a function and arguments of its own. Before
    they first run together, their messages are checked. `SpmdOptions` lists the options.
    """
    if function is None:
        return lambda function: make(Spmd, function, options)
    return make(Spmd, function, options)
