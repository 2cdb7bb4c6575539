"""Functions that are always one whole plan, which is made for each signature."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from partita._calls.call import Args, Binding, Kwargs, Runner
from partita._calls.options import Options, Settings
from partita._calls.plan import Plan
from partita._calls.tracebacks import shorten
from partita._clusters.cluster import Cluster, default_cluster
from partita._factories import Made, make
from partita._recording.economy import Budget
from partita._tracing import signature
from partita._tracing.signature import positional_names
from partita.errors import PerformanceWarning

#: How many plans one function keeps.
CACHED_PLANS = 64
#: A function warns, once, when it makes this many.
SUSPICIOUS_PLANS = 16
#: For how many sets of options the functions of `strict` are kept.
_KEPT = 32
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_clock = itertools.count()
_strict: list[tuple[Callable[..., Any], Options, Planned]] = []
_changing = threading.Lock()


class Entry:
    """A trace, whose plan is made when it is first needed."""

    __slots__ = ("binding", "budget", "calls", "is_chosen", "key", "plan", "used")

    def __init__(self, key: Hashable, plan: Plan, budget: Budget | None) -> None:
        self.key, self.plan, self.binding, self.used = key, plan, plan._first, next(_clock)
        #: What `jit` counted while it traced. Without it the trace may differ from Python.
        self.budget = budget
        #: Whether `jit` runs the plan, and until then how many calls it would have served.
        self.is_chosen, self.calls = False, 0


class Planned(Runner, metaclass=Made):
    _made_by = "partita.jit(function)"

    _plan_type = Plan

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        settings = Settings(options)
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, settings, settings.cluster)
        # Several traces may share a signature. Readers take no lock, so values are never changed.
        self._entries: dict[Hashable, tuple[Entry, ...]] = {}
        self._changing = threading.Lock()
        self._plans_made = 0
        self._last_arguments: dict[int | str, Hashable] = {}

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The whole function as one plan for these arguments. Other ranks take no part."""
        try:
            plan = self._entry(self._cluster or default_cluster(), args, kwargs).plan
        except Exception as error:
            shorten(error)
            raise
        plan._native.compiled()
        return plan

    def clear_cache(self) -> None:
        """Forgets every plan."""
        with self._changing:
            self._entries.clear()
            self._plans_made = 0

    def _bind(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Binding:
        return self._entry(cluster, args, kwargs).binding

    def _entry(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Entry:
        key = cluster, signature(args, kwargs, self._static)
        entry = self._current(key, args, kwargs) or self._new_entry(key, args, kwargs, None)
        self._choose(entry, args, kwargs)
        return entry

    def _current(self, key: Hashable, args: Args, kwargs: Kwargs) -> Entry | None:
        for entry in self._entries.get(key, ()):
            if entry.binding.traced.is_current(args, kwargs):
                entry.used = next(_clock)
                return entry
        return None

    def _new_entry(
        self, key: tuple[Cluster, Hashable], args: Args, kwargs: Kwargs, budget: Budget | None
    ) -> Entry:
        plan = make(self._plan_type, self.__wrapped__, self._settings, key[0], args, kwargs, budget)
        new = Entry(key, plan, budget)
        with self._changing:
            self._entries[key] = (new, *self._entries.get(key, ()))
            entries = [entry for shared in self._entries.values() for entry in shared]
            if len(entries) > CACHED_PLANS:
                oldest = min(entries, key=lambda entry: entry.used)
                if kept := tuple(e for e in self._entries.pop(oldest.key) if e is not oldest):
                    self._entries[oldest.key] = kept
        return new

    def _choose(self, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        """Notes that a trace is to be planned, and warns if many have been."""
        if entry.is_chosen:
            return
        entry.is_chosen = True
        self._plans_made += 1
        if self._plans_made not in (SUSPICIOUS_PLANS - 1, SUSPICIOUS_PLANS):
            return
        before = self._last_arguments
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        now = self._last_arguments = {
            key: signature((value,), {}, (0,) if key in self._static else ())
            for key, value in given
        }
        if self._plans_made == SUSPICIOUS_PLANS:
            names = [*positional_names(self.__wrapped__, len(args)), *kwargs]
            pairs = zip(names, now, strict=True)
            changed = [f"`{name}`" for name, key in pairs if now[key] != before.get(key)]
            cause = f"the shape, dtype or fixed value of {' and '.join(changed) or 'an argument'}"
            if stale := [other for other in self._entries.get(entry.key, ()) if other is not entry]:
                cause = stale[0].binding.traced.stale_because(args, kwargs) or cause
            warnings.warn(
                f"{self!r} has been planned {SUSPICIOUS_PLANS} times, this time because {cause} "
                "changed. A whole plan is reused only while arrays keep their shapes, and while "
                "Python integers, and floats that the function branches on, keep their values",
                PerformanceWarning,
                stacklevel=_frames_to_user(),
            )

    def __repr__(self) -> str:
        return f"jit({getattr(self, '__qualname__', self.__wrapped__)})"


def _frames_to_user() -> int:
    """The `stacklevel` at which the caller's warning points outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level


def strict(function: Callable[..., Any], options: Options) -> Planned:
    """One of Partita's own functions, planned with these options."""
    cluster = options.get("cluster")
    # A plan keeps its cluster's threads and memory, so it must not outlive the user's interest. But
    # the ranks of an MPI cluster let go of it together, which the garbage collector would not do.
    kept = cluster._strict if isinstance(cluster, Cluster) and cluster._is_in_process else _strict
    with _changing:
        for known, given, planned in kept:
            if known is function and given == options:
                return planned
        planned = make(Planned, function, options)
        # It serves the whole program, so many plans are no sign of a mistake.
        planned._plans_made = -(2**63)
        kept[:] = [(function, options, planned), *kept[: _KEPT - 1]]
        return planned
