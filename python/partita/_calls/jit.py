"""`jit`: a call is one whole plan where that is proved right and pays, and is else recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np

from partita._calls import portability
from partita._calls.call import Args, Kwargs
from partita._calls.engine_errors import is_of_data
from partita._calls.float_errors import is_trapping
from partita._calls.options import Options
from partita._calls.plan import Plan
from partita._calls.planned import Entry, Planned, strict
from partita._calls.switches import switches
from partita._calls.tracebacks import shorten
from partita._clusters.cluster import Cluster, default_cluster
from partita._factories import make
from partita._native import layouts
from partita._recording import economy
from partita._recording.economy import Budget, TooCostly
from partita._recording.explanation import Explanation
from partita._recording.placement import holds_specs
from partita._recording.recorder import Recorder
from partita._tracing import Op, Spec, inline, is_tracing, signature
from partita._tracing.name_uses import has_loops
from partita._tracing.origins import UserCode
from partita._tracing.traced import definition
from partita.errors import TraceError

Key = tuple[Cluster, Hashable]

#: After this many calls in a row with nothing to record, most alike ones are plain Python.
_IDLE_CALLS = 32
#: After this many, a function whose loops are compiled may be tried as one plan, on all cores.
_CALLS_OF_COMPILED_LOOPS = 8
#: An argument with more items than this would cost more to compare than a plan saves.
_MOST_ITEMS = 256
#: With arguments of this size, an attempt to unroll loops is cheap beside the work.
_LARGE_BYTES = 32 << 20
_TOO_COSTLY = "planning all of it would cost more than it has saved so far."
_UNEARNED = "calls with these arguments have not repaid one yet."
_TOO_SMALL = "its arrays are too small for a plan to save time."
_COPIES_TOO_MUCH = "copying its arrays that have gaps would cost more than a plan saves."


class _NotWhole(Exception):
    """Tells the ranks that have a whole plan that another rank has none."""


class Jitted(Planned):
    """A function that runs as Python would, with its large array operations planned.

    `plan(*args, **kwargs)` gives all of it as one `Plan`, which later calls then use.
    """

    _is_recorded = True

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        self._recorder = Recorder(function, UserCode(definition(function)), self._settings, strict)
        self._has_loops = has_loops(getattr(definition(function), "__code__", None))
        given = self._settings.given
        self._is_wanted = self._recorder.limits.planned_work < float("inf")
        self._is_needed = given.get("outputs", "all") != "all" or given.get("inputs") == "root"
        self._is_needed |= bool(given.get("starts")) or given.get("ends") is not None
        self._start_counting()
        portability.offer_to_autoreload(function)

    def _start_counting(self) -> None:
        #: The calls that have found no trace since one was last chosen, and whether one failed.
        self._misses, self._has_failed = 0, False
        self._layouts: set[Hashable] = set()
        self._idle_key: Key | None = None
        self._why_not_whole = _UNEARNED
        self._last: Entry | Explanation | str = "has not been called yet."

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return inline(self.__wrapped__, args, kwargs)
        if switches.disabled:
            return self.__wrapped__(*args, **kwargs)
        cluster = self._cluster or default_cluster()
        key = self._key(cluster, args, kwargs)
        if key is None:
            return self._record(cluster, args, kwargs)
        if key == self._idle_key and self._recorder.idle_calls % (2 * _IDLE_CALLS):
            self._recorder.idle_calls += 1
            self._last = f"ran as plain NumPy, because {_TOO_SMALL}"
            return self.__wrapped__(*args, **kwargs)
        entry = self._current(key, args, kwargs) or self._attempt(key, args, kwargs)
        budget = entry and entry.budget
        if budget and budget.copies_too_much and cluster.ranks == 1 and not any(cluster.devices):
            self._last = f"ran as plain NumPy, because {_COPIES_TOO_MUCH}"
            return self.__wrapped__(*args, **kwargs)
        if entry is None or not self._is_worth_running(entry, cluster, args, kwargs):
            value = self._record(cluster, args, kwargs)
            is_idle = self._recorder.idle_calls >= _IDLE_CALLS and not cluster._native.is_collective
            self._idle_key = key if is_idle else None
            return value
        if not (self._is_needed or self._is_wanted or cluster.ranks > 1) and is_trapping():
            # A plan leaves out what no result depends on, and so would miss its errors.
            self._why_not_whole = "np.errstate makes errors raise."
            return self._record(cluster, args, kwargs)
        self._last = entry
        try:
            prepared = self._prepare(entry.binding, cluster, args, kwargs)
            outputs = entry.binding.run(*prepared)
        except _NotWhole:
            self._why_not_whole = "another rank has none."
            return self._record(cluster, args, kwargs, is_announced=True)
        except Exception as error:
            traced = entry.binding.traced
            is_own = is_of_data(error) or (isinstance(error, OSError) and traced.has_effects)
            if not is_own or traced.has_ops or traced.resident_inputs:
                raise
            failure = error
        else:
            return self._finish(entry.binding, cluster, prepared, outputs, args, kwargs)
        return self._record_failure(failure, cluster, args, kwargs)

    def _record_failure(
        self, failure: Exception, cluster: Cluster, args: Args, kwargs: Kwargs
    ) -> Any:
        """The plan has changed nothing. Python now does all that comes before the error."""
        self._why_not_whole = f"that plan failed: {failure}."
        try:
            return self._record(cluster, args, kwargs, is_announced=True)
        except type(failure) as error:
            if str(error) != str(failure):
                error.add_note(f"The plan stopped with: {failure}")
            raise

    def _record(
        self, cluster: Cluster, args: Args, kwargs: Kwargs, is_announced: bool = False
    ) -> Any:
        if not is_announced and cluster._native.is_collective:
            cluster._native.abstain(_NotWhole())
        name = getattr(self, "__name__", "The function")
        explanation = self._last = Explanation(name, self._why_not_whole)
        try:
            return self._recorder.call(cluster, args, kwargs, explanation)
        except Exception as error:
            shorten(error)
            raise

    def _key(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Key | None:
        """What selects a trace, unless these arguments can have none."""
        if not kwargs and not self._static and (arrays := layouts(args, Spec)) is not None:
            return cluster, arrays
        for value in (*args, *kwargs.values()):
            if (
                type(value) in (list, tuple, dict)
                and len(value) > _MOST_ITEMS
                and not self._is_needed
            ):
                self._why_not_whole = "one of its arguments has very many items."
                return None
        try:
            return cluster, signature(args, kwargs, self._static)
        except (TraceError, RecursionError) as error:
            self._why_not_whole = f"{error}."
            return None

    def _attempt(self, key: Key, args: Args, kwargs: Kwargs) -> Entry | None:
        """Traces the whole function, if that is due. An attempt that fails has had no effect."""
        cluster, arrays = key[0], key[1][-1] if type(key[1]) is tuple else key[1]
        is_needed = self._is_needed or self._recorder.has_fetched or holds_specs((args, kwargs))
        is_spread = cluster.ranks > 1 or any(cluster.devices)
        is_first = not self._layouts or (
            (self._is_wanted or is_spread) and arrays not in self._layouts
        )
        self._misses += 1
        if not (is_needed or is_spread or self._is_wanted or self._may_pay(args, kwargs)):
            self._why_not_whole = _TOO_COSTLY
            return None
        is_due = self._misses & (self._misses - 1) == 0
        if not (is_due or ((is_needed or is_first) and not self._has_failed)):
            return None
        budget = Budget(self._misses, self._is_wanted, self._recorder.has_hot_loops)
        if is_needed:
            budget.needs_plan()
        self._has_failed = True
        try:
            entry = self._new_entry(key, args, kwargs, budget)
        except TooCostly:
            self._why_not_whole = _TOO_COSTLY
            return None
        except TraceError as error:
            self._why_not_whole = f"of {error}."
            return None
        except Exception as error:
            if budget.is_traced:  # The options are at fault, and not the function.
                cluster._native.abstain(error)
                raise
            self._has_failed = False
            self._why_not_whole = f"tracing it raised {error!r}."
            return None
        self._has_failed, self._is_needed = False, self._is_needed or budget.is_needed
        self._layouts.add(arrays)
        # Later traces wait for a second call, since a changing integer would never give them one.
        pays = budget.cost() <= economy.ALLOWANCE + budget.saving
        is_asked = self._is_wanted or is_spread
        if budget.is_needed or (is_first and (pays or is_asked)):
            self._choose(entry, args, kwargs)
        return entry

    def _may_pay(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether to try unrolling. Loops record well, so they first show what they are worth."""
        if not self._has_loops or Op._has_instances:
            return True
        if self._recorder.has_hot_loops:
            return self._misses >= _CALLS_OF_COMPILED_LOOPS
        if self._misses > 1:
            nodes, work, saving = self._recorder.effort
            return self._misses * saving + economy.ALLOWANCE > 2 * economy.planning_cost(
                nodes, work
            )
        arrays = (value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray))
        return sum(array.nbytes for array in arrays) >= _LARGE_BYTES

    def _is_worth_running(self, entry: Entry, cluster: Cluster, args: Args, kwargs: Kwargs) -> bool:
        budget = entry.budget
        if budget is None:
            return False
        if not entry.is_chosen:
            entry.calls += 1
            is_asked = self._is_wanted or cluster.ranks > 1
            if budget.work <= economy.CALL and not is_asked:
                self._why_not_whole = _TOO_SMALL
            elif entry.calls < 2 or (entry.calls * budget.saving < budget.cost() and not is_asked):
                self._why_not_whole = _UNEARNED
            else:
                self._choose(entry, args, kwargs)
        elif budget.work <= economy.CALL and not (
            budget.is_needed or self._is_wanted or cluster.ranks > 1
        ):
            # Its first calls use the plan, so that `last_run` and `report` have something to show.
            entry.calls += 1
            self._why_not_whole = _TOO_SMALL
            return entry.calls <= _IDLE_CALLS
        return entry.is_chosen

    def _choose(self, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        self._misses, self._idle_key = 0, None
        super()._choose(entry, args, kwargs)

    def _entry(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Entry:
        """For `plan`. Later calls use the plan too, if it means just what Python means."""
        key = cluster, signature(args, kwargs, self._static)
        if self._current(key, args, kwargs) is None:
            budget = Budget(1, is_wanted=True)
            budget.needs_plan()
            try:
                self._new_entry(key, args, kwargs, budget)
            except TraceError:
                self._why_not_whole = "its plan could differ from Python."
        entry = super()._entry(cluster, args, kwargs)
        if entry.budget is not None:
            entry.budget.needs_plan()
        return entry

    def clear_cache(self) -> None:
        """Forgets every plan."""
        super().clear_cache()
        self._recorder.clear()
        self._start_counting()

    def explain(self) -> str:
        """How the last call ran: what was planned, what was left to NumPy, and what would help."""
        name, last = getattr(self, "__name__", "The function"), self._last
        if isinstance(last, Entry):
            return f"{name} ran as one plan, with no flush.\n\n{last.plan.explain()}"
        return f"{name} {last}" if isinstance(last, str) else str(last)

    if not TYPE_CHECKING:  # A type checker would take it to give every attribute.

        def __getattr__(self, name):
            is_plans = not name.startswith("_") and name in vars(Plan)
            hint = f"; each of its plans has one: use .plan(*args).{name}" * is_plans
            raise AttributeError(f"a jitted function has no attribute {name!r}{hint}")

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> JittedMethod: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | JittedMethod:
        return self if instance is None else JittedMethod(self, instance)

    @functools.cached_property
    def _portable(self) -> FunctionType:
        return portability.renamed(self.__wrapped__)

    def _options(self) -> Any:
        return self._settings.given

    def __reduce__(self) -> str | tuple[Any, ...]:
        return portability.reduced(self, self._options())


class JittedMethod:
    """A jitted function bound to an instance. As a method does, it shows the function's name."""

    __slots__ = ("__func__", "__self__")
    _joins_traces = True

    def __init__(self, function: Jitted, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return MethodType(self.__func__.__wrapped__, self.__self__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan of this call. All instances may share it, so it takes one as first argument."""
        return self.__func__.plan(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JittedMethod):
            return NotImplemented
        return self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> tuple[type[JittedMethod], tuple[Jitted, object]]:
        return JittedMethod, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        return f"<{self.__func__!r} of {self.__self__!r}>"


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[Options]) -> Jitted: ...
@overload
def jit(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None, /, **options: Unpack[Options]
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Makes a NumPy function run on every core, or on every rank under `mpiexec`.

    It gives the same values, side effects and exceptions as the function itself. Large array
    operations are fused, loops are compiled, and all else runs as ever. Use it as `@jit`,
    `@jit(option=...)` or `jit(function, option=...)`. `Options` has them all; the most used are:

    - `cluster`: where it runs, such as `Cluster.local(cores=4)`
    - `memory`: the most that each rank may allocate, such as "8 GiB"
    - `rewrites`: "exact" forbids the rewrites that may round differently
    - `outputs`: "resident" leaves results on their ranks, and "root" gives them to rank 0
    """
    if function is None:
        return lambda function: make(Jitted, function, options)
    return make(Jitted, function, options)
