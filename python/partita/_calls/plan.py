"""A function as it will run on a cluster."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn, Self, Unpack

from partita import _native
from partita._bundles.saving import Saver
from partita._calls.argument_types import changed_array, outlines
from partita._calls.call import Args, Binding, Kwargs, Runner
from partita._calls.options import Options, Settings
from partita._calls.tracebacks import shorten
from partita._clusters.cluster import Cluster, default_cluster
from partita._factories import Made, make
from partita._recording.economy import Budget
from partita._reports.report import Report
from partita._tracing import signature
from partita.errors import ArgumentError

#: How many signatures a plan remembers as suiting it.
_SIGNATURES = 16


class ScheduledTask(NamedTuple):
    """Where and when one task is planned to run. Times are seconds from the start of a call."""

    task: int
    """Its number."""
    operations: tuple[str, ...]
    """The names of what it computes."""
    line: str
    """Your line, as `file:line`."""
    rank: int
    """The rank that runs it."""
    core: int
    """The core of that rank."""
    start: float
    """When it starts."""
    end: float
    """When it ends."""
    device: int | None = None
    """Which of the rank's devices runs it, if no core does."""


class Run(NamedTuple):
    """What was measured in one call."""

    seconds: float
    """From the first instruction until every rank had finished."""
    bytes_sent: int
    """By all ranks together."""
    peak_memory: tuple[int, ...]
    """For each rank, the bytes of temporaries and results that it held."""
    device_tasks: int
    """How many tasks ran on devices, on all ranks together."""
    bytes_uploaded: int
    """From hosts to their devices, on all ranks together."""
    bytes_downloaded: int
    """From devices to their hosts."""


class Plan(Runner, metaclass=Made):
    """A schedule of a whole function, with its predicted time and memory. Call it to run it."""

    _made_by = "partita.compile(function, *args) or partita.load_plan(folder)"

    _cluster: Cluster
    #: The bytes that each rank leaves to the libraries of its datasets.
    _reserved = 0

    def __init__(
        self,
        function: Callable[..., Any],
        settings: Settings,
        cluster: Cluster,
        args: Args,
        kwargs: Kwargs,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(function, settings, cluster)
        self._signature = signature(args, kwargs, self._static)
        self._first = self._new_binding(cluster, args, kwargs, budget)
        self._native = self._first.engine
        if (allowance := self._first.program.allowance) is not None:
            self._reserved = allowance.bytes
        self._bindings: dict[Hashable, Binding] = {self._signature: self._first}
        self._outlines = outlines(args, kwargs)

    def _bind(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Binding:
        """Other arguments suit the plan if tracing them gives the same graph."""
        key = signature(args, kwargs, self._static)
        known = self._bindings.get(key)
        if known is not None and known.traced.is_current(args, kwargs):
            return known
        first = self._first.traced
        traced = self._trace(cluster, args, kwargs, key == self._signature, first, None)
        if not (
            self._native.computes(traced.graph)
            and traced.replicated_inputs == first.replicated_inputs
            and traced.written_outputs == first.written_outputs
            and traced.echoed_outputs == first.echoed_outputs
            and traced.saved == first.saved
            and self._settings.places.of(traced) == self._settings.places.of(first)
        ):
            change = first.stale_because(args, kwargs) if key == self._signature else None
            cause = changed_array(self.__wrapped__, self._outlines, outlines(args, kwargs)) or (
                f"{change or 'the shape, dtype, layout or fixed value of one of them'} has changed "
                "since it was made"
            )
            raise ArgumentError(
                f"the arguments do not suit this plan: {cause}. Compile again, or use partita.jit, "
                "which does so when needed"
            )
        program = self._first.program
        if not program.has_room_for(traced.needs):
            raise ArgumentError(
                "the files do not suit this plan, which leaves no room for chunks such as theirs. "
                "Compile again, or use partita.jit, which does so when needed"
            )
        if len(self._bindings) >= _SIGNATURES:
            self._bindings = {self._signature: self._first}
        binding = self._bindings[key] = Binding(traced, program, self.__wrapped__)
        return binding

    @property
    def makespan(self) -> float:
        """The predicted seconds of one call, with one round of each loop."""
        return self._native.forecast()[0]

    @property
    def lower_bound(self) -> float:
        """Seconds that no schedule of these tasks on this cluster can beat."""
        return self._native.forecast()[1]

    @property
    def peak_memory(self) -> tuple[int, ...]:
        """The most bytes that each rank allocates."""
        return tuple(peak + self._reserved for peak in self._native.peak_memory())

    @property
    def ranks(self) -> int:
        """How many ranks the cluster has."""
        return self._cluster.ranks

    @property
    def schedule(self) -> list[ScheduledTask]:
        """Every task, by planned start. With loops, those of the longest body."""
        tasks = enumerate(self._native.schedule())
        entries = (ScheduledTask(task, tuple(entry[0]), *entry[1:]) for task, entry in tasks)
        return sorted(entries, key=lambda entry: entry.start)

    @property
    def programs(self) -> list[str]:
        """Each rank's buffers and instructions, as text."""
        return self._native.compiled().programs()

    @property
    def instructions(self) -> list[list[_native.Instruction]]:
        """The instructions of each program, in order."""
        return _native.listings(self._native.compiled())

    @property
    def last_run(self) -> Run | None:
        """The latest call that succeeded, if there has been one."""
        run = self._native.last_run()
        return None if run is None else Run(run[0], run[1], tuple(run[2]), *run[3:])

    def explain(self) -> str:
        """The plan and the reasons for it, in words."""
        return self._native.explain()

    def report(
        self, path: str | os.PathLike[str] | None = None, *, all_ranks: bool = True
    ) -> Report:
        """The plan beside its latest call. It shows in a notebook, and is saved to `path` if given.

        After a call under MPI every rank must ask for it, and rank 0 saves it. Without `all_ranks`
        no other rank takes part, and only this one's times are shown.
        """
        native = self._native.report(all_ranks)
        native.annotate(self._title, self._source_line)
        if path is not None and native.leads:
            native.save(os.fspath(path))
        return make(Report, native)

    @property
    def _title(self) -> str:
        return str(getattr(self.__wrapped__, "__name__", "Plan"))

    def _source_line(self, file: str, line: int) -> str:
        return linecache.getline(file, line)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a bundle, which `load_plan` and `partita run` can run without the function."""
        saver = Saver(self.__wrapped__, self._settings, self._cluster)
        saver.save(os.fspath(folder), self._first, *self._outlines)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a plan cannot be pickled: use plan.save, or pickle the jitted function")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        name = getattr(self.__wrapped__, "__qualname__", self.__wrapped__)
        return f"<Plan of {name} on {self._cluster!r}>"


def compile(function: Callable[..., Any], /, *args: Any, **options: Unpack[Options]) -> Plan:
    """Plans `function` for example arguments, any of which may be a `spec`.

    Other ranks take no part until the plan is called. The function's own arguments go by position;
    `jit(function).plan(...)` takes its keywords too.
    """
    settings = Settings(options)
    try:
        plan = make(Plan, function, settings, settings.cluster or default_cluster(), args, {})
    except Exception as error:
        shorten(error)
        raise
    plan._native.compiled()
    return plan
