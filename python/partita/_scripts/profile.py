"""Where a script's time went, line by line, and what to change first."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from partita._calls.switches import switches
from partita._recording import sources
from partita._recording.explanation import Explanation, duration
from partita._recording.sites import Site, named
from partita._scripts.sampler import Line, Samples, Where

_SHOWN = 15


class Row(NamedTuple):
    #: There is none for the flush at the end.
    line: Line | None
    #: For each member of `Where`.
    seconds: list[float]

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.line[0])}:{self.line[1]}" if self.line else "the end"

    @property
    def source(self) -> str:
        return sources.line(*self.line) if self.line else ""


def _line(site: Site | None) -> Line | None:
    return site and site[:2]


def _rows(explanation: Explanation, samples: Samples) -> list[Row]:
    times: defaultdict[Line | None, list[float]] = defaultdict(lambda: [0.0] * len(Where))
    # Samples favour flushes, which give up the GIL. What they got too much belongs to the rest.
    surplus = samples.in_flushes - sum(tally.seconds for tally in explanation.flushes.values())
    scale = 1 + max(surplus, 0.0) / (sum(samples.by_line.values()) or 1.0)
    for (line, where), seconds in samples.by_line.items():
        times[line][where] += scale * seconds
    for site, seconds in explanation.library_calls.items():
        # A library's compiled function has no frame, so its samples look like the line's own.
        row = times[site[:2]]
        misplaced = min(row[Where.NUMPY], max(seconds - row[Where.LIBRARIES], 0.0))
        row[Where.NUMPY] -= misplaced
        row[Where.LIBRARIES] += misplaced
    for (at, _, _, why_unplanned), tally in explanation.flushes.items():
        times[_line(at)][Where.NUMPY if why_unplanned else Where.PARTITA] += tally.seconds
    for at, tally in explanation.moves.items():
        # The same seconds have been sampled, or timed with a flush.
        row, twice = times[_line(at)], tally.seconds
        for where in (Where.PARTITA, Where.NUMPY, Where.LIBRARIES):
            taken = min(row[where], twice)
            row[where], twice = row[where] - taken, twice - taken
        row[Where.MOVING] += tally.seconds
    return sorted((Row(*item) for item in times.items()), key=lambda row: -sum(row.seconds))


class Profile:
    """Flushes and moves are timed, and the rest is sampled."""

    #: For each member of `Where`.
    titles = ("Partita", "NumPy, Python", "Libraries", "Moving data")

    def __init__(self, explanation: Explanation, samples: Samples) -> None:
        self.explanation, self._samples = explanation, samples
        self.rows = _rows(explanation, samples)
        self.totals = [sum(row.seconds[where] for row in self.rows) for where in Where]

    @property
    def headline(self) -> str:
        it = self.explanation
        text = f"{it.name} ran in {duration(self._samples.seconds)}."
        if it.loops:
            compiling = sum(loop.compiling_seconds for loop in it.loops.values())
            text += f" Compiling its loops took {duration(compiling)}."
        if not it.plans:
            return text + " Nothing in it repaid a plan." * (not it.loops)
        return (
            f"{text} Making {it.plans} plan{'s' * (it.plans > 1)} took "
            f"{duration(it.planning_seconds)}.\nA plan's time counts at the line that flushes it"
            f"{', with the run in NumPy that verifies it' * switches.verifying}."
        )

    @property
    def advice(self) -> str:
        if not self.rows:
            return "nothing. The script was too short to measure."
        if 2 * self.totals[Where.PARTITA] > sum(self.totals):
            in_loops = sum(loop.seconds for loop in self.explanation.loops.values())
            if 2 * in_loops > self.totals[Where.PARTITA]:
                return self.explanation.advice_on_compiled_loops
            if 2 * self.explanation.planning_seconds > self.totals[Where.PARTITA]:
                return "nothing yet. Most of the time went to planning, which a longer run repays."
            return "more cores or ranks. Most of the time is spent in plans already."
        cells = ((row, where) for row in self.rows for where in Where if where != Where.PARTITA)
        row, where = max(cells, key=lambda cell: cell[0].seconds[cell[1]])
        if where == Where.MOVING:
            return f"using a part of the array at {row.place}, or using it less often."
        if where == Where.NUMPY:
            return self._advice_on_numpy(row)
        if row.source.startswith(("import ", "from ")):
            return f"nothing yet. The import at {row.place} took longest, and happens only once."
        return f"calling the library at {row.place} less often. Partita runs it as it is."

    def _advice_on_numpy(self, row: Row) -> str:
        half, it = row.seconds[Where.NUMPY] / 2, self.explanation
        if row.line in self._samples.callbacks:
            name = self._samples.callbacks[row.line]
            # It gets one element at a time, which `jit` would only slow down.
            if (caller := it.vectorised.get(f"`{name}`")) is not None:
                return f"doing without `{name}` at {named(caller)}, which runs outside any plan."
            return f"`@partita.jit` on `{name}`. A library calls it, so it is not recorded."
        for (site, name), tally in it.calls.items():
            if _line(site) == row.line and tally.seconds > half:
                return f"doing without {name} at {row.place}, which runs outside any plan."
        for (at, cause, name, why), tally in it.flushes.items():
            is_demand = cause not in ("return", "round", "exception")
            if why and is_demand and _line(at) == row.line and tally.seconds > half:
                return f"flushing less often at {row.place}, where {it.cause_of(cause, name)}."
        if it.refusals:
            return it.advice_on_refusals
        return f"fewer operations on larger arrays at {row.place}, the slowest line outside plans."

    def _table(self) -> list[str]:
        def cells(seconds: list[float]) -> list[str]:
            return [duration(it) if it else "" for it in seconds]

        least = sum(self.totals) / 200
        shown = [row for row in self.rows[:_SHOWN] if sum(row.seconds) >= least]
        table = [
            ["Line", *self.titles, ""],
            *([row.place, *cells(row.seconds), row.source[:60]] for row in shown),
            ["All lines", *cells(self.totals), ""],
        ]
        first, *widths, _ = (max(map(len, column)) for column in zip(*table, strict=True))
        return [
            "  ".join([place.ljust(first), *map(str.rjust, times, widths), source]).rstrip()
            for place, *times, source in table
        ]

    def __str__(self) -> str:
        lines = [self.headline, "", *self._table(), *self.explanation.details()]
        return "\n".join([*lines, "", f"What would help most: {self.advice}"])
