"""The decisions of a script's recording: on this process's cores, or as rank 0 of a job."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from partita._calls.switches import switches
from partita._native import Pending, Segment, Trust, filled, spread_view
from partita._recording.driver import Driver, Known
from partita._recording.lowering import Delivery, Lowered, Plan
from partita._recording.pending import filled_or_copied
from partita._recording.sites import Site
from partita._recording.twins import globals_of
from partita._scripts import numpy_files
from partita._scripts.holders import count_holders
from partita._scripts.spread import SPREAD_BYTES, Mover, SpreadArray, Traffic
from partita._scripts.summons import SharedArray, SharedFunction

_FILES: dict[int, Callable[..., Any]] = {
    id(np.load): numpy_files.load,
    id(np.save): numpy_files.save,
}
#: The nanoseconds in NumPy below which a flush of real arrays stays on rank 0.
_SHARED_WORK = 2e6
#: A plan on one rank takes about this share of NumPy's time.
_PLANNED_SHARE = 0.3
#: Spreading a kind of flush is judged after this many runs.
_TRIAL_RUNS = 4
#: Longer lists of arguments are left for the function to come across.
_MOST_ITEMS = 10_000
#: With these, C code may remember an array's address.
_POINTER_MAKERS = ("ctypes", "cffi", "numpy.ctypeslib")


class ScriptDriver(Driver):
    def trust(self, function: Any) -> tuple[Trust, Any, bool]:
        if (own := _FILES.get(id(function))) is not None:
            return Trust.FREE, own, False
        return super().trust(function)


class SpreadPlan:
    """A plan that all ranks run for rank 0, and whose large results stay on them."""

    def __init__(self, lowered: Lowered, mover: Mover, traffic: Traffic) -> None:
        self.lowered, self._mover, self._traffic = lowered, mover, traffic
        # NumPy checks the results, so all must come to rank 0.
        least = sys.maxsize if switches.verifying else SPREAD_BYTES
        staying = [at for at, size in lowered.staying.items() if size >= least]
        self._function = SharedFunction(mover.leader, lowered.graph, lowered.interface, staying)
        self.engine = self._function.engine

    def run(self, segment: Segment) -> Delivery:
        windows = segment.windows()
        arrays, loads, saves = self.lowered.arguments(segment, windows)
        arrays = [it.shared if type(it) is SpreadArray else it for it in arrays]
        outputs = [
            SpreadArray(self._mover, it, self._traffic) if type(it) is SharedArray else it
            for it in self._function.call(arrays, loads, saves)
        ]
        moved = sum(it.nbytes for it in (*arrays, *outputs) if type(it) is np.ndarray)
        self._traffic.moving += moved * self._mover.nanoseconds
        return self.lowered.delivery(windows, outputs)


def _may_keep_addresses() -> bool:
    for variables in globals_of.values():
        for value in variables.values():
            is_module = type(value) is ModuleType
            home = value.__name__ if is_module else type(value).__module__
            if type(home) is str and home.startswith(_POINTER_MAKERS):
                return True
    return False


def _fetch_parts(value: Any, depth: int) -> None:
    """Fetches the arrays that fit, in containers and in objects' attributes."""
    kind = type(value)
    if kind is Pending:
        if (found := spread_view(value)) is not None and found[0].fits:
            filled(value)
    elif depth > 0 and not issubclass(kind, type | ModuleType | FunctionType):
        is_container = kind in (list, tuple, dict)
        if not is_container or len(value) <= _MOST_ITEMS:
            for part in filter(_may_hold_arrays, gc.get_referents(value)):
                _fetch_parts(part, depth - 1)


def _may_hold_arrays(value: Any) -> bool:
    return type(value) in (Pending, tuple, dict) or gc.is_tracked(value)


class LeadingDriver(ScriptDriver):
    """`cluster` is rank 0's own cores, for small work. `mover` has the whole job."""

    def __init__(self, mover: Mover, traffic: dict[int, Traffic], *args: Any) -> None:
        super().__init__(*args)
        self._mover, self._traffic = mover, traffic

    def flush(
        self, segment: Segment, cause: str, subject: Any, site: Site | None, horizon: float
    ) -> tuple[bool, bool]:
        try:
            return super().flush(segment, cause, subject, site, horizon)
        except (KeyboardInterrupt, SystemExit):
            # NumPy would finish the flush, so that the script can still save its arrays.
            if not segment.is_done and not self._fits_here(segment):
                super().flush(segment, cause, subject, site, horizon)
            raise

    def fetch_arguments(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> Any:
        if isinstance(function, type) and self._user.owns_class(function):
            return args, kwargs
        _fetch_parts([args, kwargs, getattr(function, "__self__", None)], depth=4)
        # An operator would write to a copy in vain.
        real = filled if getattr(function, "__module__", None) == "_operator" else filled_or_copied
        return tuple(map(real, args)), kwargs and {name: real(it) for name, it in kwargs.items()}

    def _stakes(self, segment: Segment) -> tuple[float, bool]:
        if not self._mover.leader.can_call:
            return super()._stakes(segment)
        fetched = sum(it.nbytes for it in segment.needed_whole() if it.home is None)
        is_wanted = super()._stakes(segment)[1] or not self._fits_here(segment)
        # What is fetched would be spread again too.
        return 2 * fetched * self._mover.nanoseconds, is_wanted

    def _fits_here(self, segment: Segment) -> bool:
        if segment.largest_bytes <= self._mover.room // 8:
            return True
        # What is read only in part need not fit.
        spread = [it for it in segment.windows() if type(it) is SpreadArray]
        is_of_parts = segment.effort[1] < self._limits.planned_work and spread
        return bool(is_of_parts) and all(it.fits for it in segment.needed_whole())

    def _plan(self, segment: Segment, known: Known) -> Plan:
        traffic = self._traffic_of(segment)
        if not self._is_shared(segment, traffic):
            segment.bring_home()
            return super()._plan(segment, known)
        if not switches.verifying:
            self._spread_windows(segment, traffic)
        places = tuple(type(window) is SpreadArray for window in segment.windows())
        if places not in known.plans:
            with self._planning():
                known.plans[places] = SpreadPlan(Lowered(segment, self._user), self._mover, traffic)
        traffic.runs += 1
        traffic.gained += (
            segment.effort[1] * _PLANNED_SHARE * (1 - 1 / self._mover.leader.cluster.ranks)
        )
        return known.plans[places]

    def _traffic_of(self, segment: Segment) -> Traffic:
        if len(self._traffic) > _MOST_ITEMS:
            self._traffic.clear()
        return self._traffic.setdefault(segment.key, Traffic())

    def _is_shared(self, segment: Segment, traffic: Traffic) -> bool:
        """Arrays that keep coming back to rank 0 had better stay there, for ever longer."""
        if not self._mover.leader.can_call:
            return False
        if not self._fits_here(segment):
            return True
        if traffic.runs >= _TRIAL_RUNS:
            if traffic.moving > traffic.gained:
                traffic.at_home = traffic.last_stay = 4 * max(traffic.last_stay, _TRIAL_RUNS)
            traffic.runs, traffic.gained, traffic.moving = (
                0,
                max(traffic.gained - traffic.moving, 0),
                0,
            )
        is_away = any(it.home is None for it in segment.needed_whole())
        if traffic.at_home > 0:
            traffic.at_home -= 1
            return False
        is_partly_read = not is_away and any(type(it) is SpreadArray for it in segment.windows())
        return is_away or is_partly_read or segment.effort[1] >= _SHARED_WORK

    def _spread_windows(self, segment: Segment, traffic: Traffic) -> None:
        """Large real arrays would otherwise be sent, and come back, in every flush."""
        large = [it for it in segment.whole_windows() if it[1] >= SPREAD_BYTES]
        if not large or _may_keep_addresses():
            return
        references, views = count_holders(self._user)
        for at, size, identity in large:
            is_given = segment.give_away(
                at, views.get(identity, []), references, lambda it: self._mover.put(it, traffic)
            )
            # The first time is an investment.
            if is_given and traffic.gained > 0:
                traffic.moving += size * self._mover.nanoseconds
