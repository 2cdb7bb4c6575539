"""The decisions of a script's recording: on this process's cores, or as rank 0 of a job."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from partita._calls.engine_errors import is_of_data
from partita._calls.switches import switches
from partita._loops.team import Team
from partita._native import Segment, Trust, spread_view
from partita._packing import bands
from partita._packing.calls import Place, Shape
from partita._packing.ranks import Ranks
from partita._recording.driver import Driver, Fetched, Known
from partita._recording.lowering import Delivery, Lowered, Plan
from partita._recording.pending import for_spread_arrays
from partita._recording.placement import Args, Kwargs
from partita._recording.signals import signals_deferred
from partita._recording.sites import Site
from partita._recording.sparse import Step
from partita._scripts import numpy_files, sparse
from partita._scripts.arguments import fetch_arguments
from partita._scripts.holders import count_holders, may_keep_addresses
from partita._scripts.spread import SPREAD_BYTES, Mover, SpreadArray, Traffic
from partita._scripts.summons import SharedArray, SharedFunction

#: The nanoseconds in NumPy below which a flush of real arrays stays on rank 0.
_SHARED_WORK = 2e6
#: With this much, the ranks are worth a plan even for a flush that ends with `x[mask]`.
_SELECTING_WORK = 2e7
#: A plan on one rank takes about this share of NumPy's time.
_PLANNED_SHARE = 0.3
#: Spreading a kind of flush is judged after this many runs.
_TRIAL_RUNS = 4
#: The table of traffic is emptied at this size.
_MOST_KINDS = 10_000


class ScriptDriver(Driver):
    def trust(self, function: Any) -> tuple[Trust, Any, bool]:
        if function is np.load:
            return Trust.FREE, numpy_files.load, False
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


class LeadingDriver(ScriptDriver):
    """`cluster` is rank 0's own cores, for small work. `mover` has the whole job."""

    def __init__(self, mover: Mover, traffic: dict[int, Traffic], *args: Any) -> None:
        super().__init__(*args)
        self._mover, self._traffic = mover, traffic

    def flush(
        self, segment: Segment, cause: str, subject: Any, site: Site | None, horizon: float
    ) -> tuple[bool, bool]:
        with signals_deferred():
            return super().flush(segment, cause, subject, site, horizon)

    def fetch_arguments(
        self, function: Any, args: Args, kwargs: Kwargs | None, only_reads: bool
    ) -> Fetched:
        is_own = isinstance(function, type) and self.user.owns_class(function)
        if is_own or function in for_spread_arrays:
            return args, kwargs, None
        return fetch_arguments(self._mover, function, args, kwargs, only_reads)

    def prepare_sparse(self, matrix: Any) -> None:
        sparse.trim(matrix)

    @property
    def _has_crew(self) -> bool:
        return self._mover.leader.cluster.ranks > 1 and self._mover.leader.can_call

    def _place(self, args: Args, kwargs: Kwargs, site: Site) -> Place:
        given = (*args, *kwargs.values())
        arrays = (it for arg in given for it in (arg if type(arg) is tuple else (arg,)))
        found = next(filter(None, map(spread_view, arrays)), None) if self._has_crew else None
        if found is None:
            return super()._place(args, kwargs, site)
        return Ranks(self._mover, found[0].traffic, site, SPREAD_BYTES)

    def _plans_any_selection(self, segment: Segment) -> bool:
        if not self._has_crew or switches.verifying:
            return False
        is_away = any(it.home is None for it in segment.needed_whole())
        return is_away or segment.effort[1] >= _SELECTING_WORK or not self._fits_here(segment)

    def _compressed(self, full: Any, mask: Any, inner: Shape) -> Any:
        if type(full) is not SpreadArray:
            mask = mask.fetch() if type(mask) is SpreadArray else mask
            return super()._compressed(full, mask, inner)
        ranks = Ranks(self._mover, full.traffic, ("", 0, 0, False), SPREAD_BYTES)
        return ranks.run(bands.compress, [full, mask], inner)[0][0]

    def may_plan_loops(self) -> bool:
        """Its flushes keep their arrays on the ranks, which a batch would not."""
        return False

    def team(self) -> Team | None:
        mover, leader = self._mover, self._mover.leader
        native = leader.cluster._native
        return Team(
            native, False, mover.nanoseconds, mover.room, leader.convene, leader.calling.release
        )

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

    def _may_repeat_in_numpy(self, error: Exception, segment: Segment) -> bool:
        """An outline may be a wrong guess, and then only SciPy can give the value."""
        has_guess = any(isinstance(function, Step) for function, _ in segment.remaining())
        if has_guess and is_of_data(error) and segment.largest_bytes <= self._mover.room:
            return True
        return super()._may_repeat_in_numpy(error, segment)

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
                known.plans[places] = SpreadPlan(Lowered(segment, self.user), self._mover, traffic)
        traffic.runs += 1
        traffic.gained += (
            segment.effort[1] * _PLANNED_SHARE * (1 - 1 / self._mover.leader.cluster.ranks)
        )
        return known.plans[places]

    def _traffic_of(self, segment: Segment) -> Traffic:
        if len(self._traffic) > _MOST_KINDS:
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
        if not large or may_keep_addresses():
            return
        references, views = count_holders(self.user)
        for at, size, identity in large:
            is_given = segment.give_away(
                at, views.get(identity, []), references, lambda it: self._mover.put(it, traffic)
            )
            # The first time is an investment.
            if is_given and traffic.gained > 0:
                traffic.moving += size * self._mover.nanoseconds
