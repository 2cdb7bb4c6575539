"""A script in one process that has devices. Its large arrays stay on them from flush to flush.

That is a job of one rank, whose spread arrays are resident ones. The engine leaves those on the
device that made them.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from partita._clusters.cluster import Cluster
from partita._native import Segment, filled
from partita._recording.driver import Driver, Known
from partita._recording.economy import planning_cost
from partita._recording.explanation import Explanation
from partita._recording.lowering import Delivery, Plan
from partita._recording.signals import signals_deferred
from partita._recording.sites import Site
from partita._scripts.driver import LeadingDriver, SpreadPlan
from partita._scripts.spread import Mover, Traffic
from partita._scripts.summons import Leader
from partita._tracing.origins import UserCode

#: To move one byte over a bus, with the copies on the host.
_NANOSECONDS = 0.3
#: A plan on a device spares at least this share of NumPy's time, beside one on the cores.
_SPARED_SHARE = 0.1


class _DevicePlan:
    """Counts what its runs gain. Keeping arrays for devices that stay idle gains nothing."""

    def __init__(self, plan: Plan, traffic: Traffic, explanation: Explanation) -> None:
        self.lowered, self.engine = plan.lowered, plan.engine
        self._plan, self._traffic, self._explanation = plan, traffic, explanation

    def run(self, segment: Segment) -> Delivery:
        work, delivery = segment.effort[1], self._plan.run(segment)
        *_, tasks, uploaded, downloaded = self.engine.last_run() or (0, 0, 0)
        self._explanation.note_devices(tasks, uploaded, downloaded)
        if type(self._plan) is SpreadPlan:
            if tasks:
                self._traffic.gained += work * _SPARED_SHARE
            else:
                self._traffic.moving += segment.largest_bytes * _NANOSECONDS
        return delivery


class DeviceDriver(LeadingDriver):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        #: For each site, the nanoseconds that moving parts would have saved over planning again.
        self._regrets: dict[Site | None, float] = {}

    def team(self) -> None:
        """There are no other ranks."""

    def flush(
        self, segment: Segment, cause: str, subject: Any, site: Site | None, horizon: float
    ) -> tuple[bool, bool]:
        with signals_deferred():
            plans = self.explanation.plans
            outcome = super().flush(segment, cause, subject, site, horizon)
            if self.explanation.plans > plans and (parts := segment.used_in_part()):
                self._weigh_planning(segment, site, parts)
            return outcome

    def _weigh_planning(
        self, segment: Segment, site: Site | None, parts: list[tuple[Any, int]]
    ) -> None:
        """On a device `history[step]` needs a plan for each step, and on the host one serves all.

        So such arrays come home once the plans have cost more than that does.
        """
        if site not in self._regrets:
            self._regrets[site] = 0.0
            return
        moving = sum(size for _, size in parts) * _NANOSECONDS
        self._regrets[site] += max(planning_cost(*segment.effort[:2]) - moving, 0)
        if self._regrets[site] > sum(array.nbytes for array, _ in parts) * _NANOSECONDS:
            del self._regrets[site]
            for array, _ in parts:
                filled(array)

    def _plan(self, segment: Segment, known: Known) -> Plan:
        plan = super()._plan(segment, known)
        return _DevicePlan(plan, self._traffic_of(segment), self.explanation)


def driver_for(
    cluster: Cluster, memory: int | None, user: UserCode, explanation: Explanation
) -> Callable[..., Driver]:
    mover = Mover(Leader(cluster, memory), user, explanation)
    # The process would have had all of these arrays without devices too.
    mover.room, mover.nanoseconds = sys.maxsize, _NANOSECONDS
    explanation.moved_between = "the host and its devices"
    # A forked process cannot reach them.
    os.register_at_fork(before=Driver.fetch_all)
    return functools.partial(DeviceDriver, mover, {})
