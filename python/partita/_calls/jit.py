"""Functions that plan themselves on their first call."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import warnings
from collections.abc import Callable, Hashable
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from partita._calls.call import Args, Binding, Kwargs, Runner
from partita._calls.options import Options, Settings
from partita._calls.plan import Plan
from partita._calls.tracebacks import shorten
from partita._clusters.cluster import Cluster, default_cluster
from partita._factories import Made, make
from partita._tracing import signature
from partita._tracing.signature import positional_names
from partita.errors import PerformanceWarning

#: How many plans one function keeps.
CACHED_PLANS = 64
#: A function warns, once, when it makes this many.
SUSPICIOUS_PLANS = 16

_clock = itertools.count()


class _Entry:
    __slots__ = ("binding", "key", "plan", "used")

    def __init__(self, key: Hashable, plan: Plan) -> None:
        self.key, self.plan, self.binding, self.used = key, plan, plan._first, next(_clock)


class Jitted(Runner, metaclass=Made):
    """A function that is planned once for each signature that it is called with."""

    _made_by = "partita.jit(function)"

    _plan_type = Plan

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        settings = Settings(options)
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, settings, settings.cluster)
        # Several traces may share a signature. Readers take no lock, so values are never changed.
        self._entries: dict[Hashable, tuple[_Entry, ...]] = {}
        self._changing = threading.Lock()
        self._plans_made = 0
        self._last_arguments: dict[int | str, Hashable] = {}

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan that a call with these arguments uses. Other ranks take no part."""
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

    if not TYPE_CHECKING:  # A type checker would take it to give every attribute.

        def __getattr__(self, name):
            is_plans = not name.startswith("_") and name in vars(Plan)
            hint = f"; each of its plans has one: use .plan(*args).{name}" * is_plans
            raise AttributeError(f"a jitted function has no attribute {name!r}{hint}")

    def _bind(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> Binding:
        return self._entry(cluster, args, kwargs).binding

    def _entry(self, cluster: Cluster, args: Args, kwargs: Kwargs) -> _Entry:
        key = cluster, signature(args, kwargs, self._static)
        stale = self._entries.get(key, ())
        for entry in stale:
            if entry.binding.traced.is_current(args, kwargs):
                entry.used = next(_clock)
                return entry
        entry = _Entry(
            key, make(self._plan_type, self.__wrapped__, self._settings, cluster, args, kwargs)
        )
        self._remember(entry)
        self._count_plan(stale, args, kwargs)
        return entry

    def _remember(self, new: _Entry) -> None:
        with self._changing:
            self._entries[new.key] = (new, *self._entries.get(new.key, ()))
            entries = [entry for shared in self._entries.values() for entry in shared]
            if len(entries) > CACHED_PLANS:
                oldest = min(entries, key=lambda entry: entry.used)
                if kept := tuple(e for e in self._entries.pop(oldest.key) if e is not oldest):
                    self._entries[oldest.key] = kept

    def _count_plan(self, stale: tuple[_Entry, ...], args: Args, kwargs: Kwargs) -> None:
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
            if stale:
                cause = stale[0].binding.traced.stale_because(args, kwargs) or cause
            warnings.warn(
                f"{self!r} has been planned {SUSPICIOUS_PLANS} times, this time because {cause} "
                "changed. A plan is reused only while arrays keep their shapes, and while Python "
                "integers, and floats that the function branches on, keep their values",
                PerformanceWarning,
                stacklevel=_frames_to_user(),
            )

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> JittedMethod: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | JittedMethod:
        return self if instance is None else JittedMethod(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if a decorator has put it in its function's place; plans never travel."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (make, (Jitted, self.__wrapped__, self._settings.given))

    def __repr__(self) -> str:
        return f"jit({getattr(self, '__qualname__', self.__wrapped__)})"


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


def _frames_to_user() -> int:
    """The `stacklevel` at which the caller's warning points outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__package__")).partition(".")[0] == "partita":
        level, frame = level + 1, frame.f_back
    return level


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[Options]) -> Jitted: ...
@overload
def jit(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None, /, **options: Unpack[Options]
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Makes a NumPy function run on every core, or on every rank under `mpiexec`.

    It is traced and planned on its first call, and again for each new signature. Use it as
    `@jit`, `@jit(option=...)` or `jit(function, option=...)`. `Options` has them all; the
    most used are:

        cluster   where it runs, such as `Cluster.local(cores=4)`
        memory    the budget of each rank, such as "8 GiB"
        static    the names of arguments whose values are fixed while tracing
        rewrites  "exact" forbids the rewrites that may round differently
        outputs   "resident" leaves results on their ranks, and "root" gives them to rank 0
    """
    if function is None:
        return lambda function: make(Jitted, function, options)
    return make(Jitted, function, options)
