"""When planning pays. Everything is counted in rough nanoseconds, and nothing reads the clock."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

from partita._native import record

if TYPE_CHECKING:
    from partita._calls.options import Settings

#: What the first call of a function may spend on a plan that it has not earned.
ALLOWANCE = 9e6
#: What a call of a plan costs beyond its work.
CALL = 15e3
#: What it costs a flush to run one.
FLUSH = 50e3
_COMPILED_BELOW = 220.0
#: On two cores, stencils gain alike from plans and from compiling on grids of about 200².
_PLANNED_ABOVE = 12.0
#: With less work in each node than this, a plan is no faster than a compiled loop.
_LEAST_WORK_OF_NODE = 8e3
_TRACED_NODE = 12e3
_TRACED_LINE = 2e3
_SHARE_FOR_TRACING = 0.05
#: The nodes that a trace may have, for each call that has gone without one.
_NODES_PER_CALL = 2_000
_MOST_NODES = 200_000
#: Options that ask for a schedule, however little work there is.
_SCHEDULING = ("tile", "scheduler", "order", "comptime", "commtime", "max_makespan")


def planning_cost(nodes: float, work: float) -> float:
    """Larger arrays have more tiles to place."""
    return 1e6 + nodes * (20e3 + 60 * math.sqrt(min(work / max(nodes, 1), 4e6)))


@dataclasses.dataclass(frozen=True)
class Limits:
    """The native recorder reads all but `planned_work`."""

    large: int = 4096
    steps_of_rounds: int = 64
    recipe_bytes: int = 16 << 20
    vast_bytes: int = 1 << 30
    patience: float = 150e3
    #: A loop is compiled if its recorded work is less than so many times what Python wastes on it.
    #: With infinity, every loop is compiled from its first round.
    compiled_below: float = 0.0
    #: It stays recorded while plans save more than so many times that waste.
    planned_above: float = math.inf
    remembers_loops: bool = False
    #: Whether other ranks run the same Python.
    is_collective: bool = False
    #: A loop whose rounds ask for values becomes one plan once it has taken so long.
    planned_after: float = 1.5e8
    #: A flush with this much work is planned, whether or not that pays.
    planned_work: float = math.inf

    @property
    def packed(self) -> int:
        """A call whose data decides a length is left to NumPy if its arrays have fewer elements."""
        return 8 * self.large


def limits_for(settings: Settings) -> Limits:
    if any(settings.given.get(name) is not None for name in _SCHEDULING):
        return Limits(large=1, patience=math.inf, planned_work=0)
    if (budget := settings.memory) is None:
        return Limits(
            compiled_below=_COMPILED_BELOW, planned_above=_PLANNED_ABOVE, remembers_loops=True
        )
    # NumPy would take at least a byte for each eighth of a nanosecond, and keep to no budget.
    return Limits(
        recipe_bytes=min(budget // 16, 16 << 20),
        vast_bytes=budget // 4,
        compiled_below=_COMPILED_BELOW,
        planned_above=_PLANNED_ABOVE,
        planned_work=budget / 128,
    )


@functools.lru_cache(maxsize=64)
def on_cores(limits: Limits, cores: int, is_collective: bool) -> Limits:
    """The limits on a cluster that has so many cores in all."""
    return dataclasses.replace(
        limits,
        # An operation of a compiled loop uses one core, and that of a plan uses all.
        compiled_below=limits.compiled_below / min(cores, 8),
        planned_above=limits.planned_above / min(cores, 2),
        # Ranks must decide alike, whatever each has run before.
        remembers_loops=limits.remembers_loops and not is_collective,
        is_collective=is_collective,
    )


class TracingDebt:
    """What tracing a function for ever new arguments has cost, less a share of its calls' work."""

    def __init__(self) -> None:
        self._owed = self._instalment = 0.0

    def note_trace(self, nodes: int, work: float) -> None:
        self._owed += nodes * _TRACED_NODE
        self._instalment = _SHARE_FOR_TRACING * max(work, CALL)

    def note_call(self) -> bool:
        """Says whether the call may be recorded."""
        self._owed = max(self._owed - self._instalment, 0.0)
        return self._owed <= ALLOWANCE


class TooCostly(BaseException):
    """Ends an attempt to trace a whole function. No handler of the user's should catch it."""


class Budget:
    """Ends such an attempt once it costs more than `calls` of its plan would save."""

    def __init__(self, calls: int, is_wanted: bool, has_hot_loops: bool = False) -> None:
        self._calls, self._is_wanted, self._has_hot_loops = calls, is_wanted, has_hot_loops
        self.is_needed = self.is_traced = False
        self.nodes, self.work, self.saving = 0, 0.0, 0.0
        #: What each call spends on copies of arrays that have gaps.
        self.copying = 0.0
        self._spent = 0.0

    @property
    def is_optional(self) -> bool:
        return not (self.is_needed or self._is_wanted)

    def needs_plan(self) -> None:
        self.is_needed = True

    def copies(self, nbytes: int) -> None:
        self.copying += nbytes / 8

    @property
    def copies_too_much(self) -> bool:
        return self.copying > max(self.saving, CALL) and self.is_optional

    def line(self) -> None:
        self.spend(_TRACED_LINE)

    def spend(self, nanoseconds: float) -> None:
        self._spent += nanoseconds
        self.count()
        if self.is_needed:
            return
        if self._is_wanted:
            is_over = self._spent + self.nodes * _TRACED_NODE > _MOST_NODES * _TRACED_NODE
        else:
            cost = self._spent + self.nodes * _TRACED_NODE + self.cost()
            # Python's own lines are saved too, and cost it a fiftieth of what they cost a trace.
            credit = ALLOWANCE + self._calls * (0.5 * self.saving + 0.02 * self._spent)
            is_over = cost > credit or self.nodes > min(self._calls * _NODES_PER_CALL, _MOST_NODES)
            if self._has_hot_loops:
                is_over |= self._spent + self.nodes * _LEAST_WORK_OF_NODE > self.work + 2e6
        if is_over:
            raise TooCostly

    def cost(self) -> float:
        return planning_cost(self.nodes, self.work)

    def count(self) -> None:
        self.nodes, work, saving = record.effort_since(self.nodes)
        self.work, self.saving = self.work + work, self.saving + saving
