"""What happened in one recorded call, in words."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from partita._recording.sites import Site, named

_CAUSES = {
    "return": "the function returns",
    "exception": "an exception leaves the function",
    "round": "a loop has recorded enough rounds",
    "length": "many operations are waiting",
    "value": "Python needs an array's values",
    "mask": "a mask decides a length",
    "scalar": "{} gives a number",
    "fallible": "{} may raise an error",
    "call": "{} needs real arrays",
    "object": "a {} may use any array",
    "attribute": "the attribute {} may use any array",
    "statement": "the statement may run any code",
}
#: What a flush without a plan says, by the reason.
UNPLANNED = {
    "small": "too little work for a plan to save time",
    "new": "not repeated often enough yet to repay planning",
    "unsupported": "no plan can hold one of its views or selections",
    "failed": "the plan met an error, or a floating-point warning",
    "alone": "the ranks are no longer in step",
}
_SHOWN = 25


def name_of(subject: Any) -> str:
    if isinstance(subject, str):
        return f"`{subject}`"
    if not callable(subject) or isinstance(subject, ModuleType):
        return f"`{type(subject).__name__}`"
    try:
        name = subject.__name__
    except Exception:
        name = None
    return f"`{name if type(name) is str else type(subject).__name__}`"


def _time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


@dataclass
class _Tally:
    times: int = 0
    operations: int = 0
    seconds: float = 0.0


class Explanation:
    """Adds up alike events, so its size does not grow with a loop's rounds."""

    def __init__(self, name: str, why_not_whole: str) -> None:
        self._name, self._why_not_whole = name, why_not_whole
        self.seconds = 0.0
        self.plans, self.planning_seconds = 0, 0.0
        self._flushes: dict[tuple[Site | None, str, str, str], _Tally] = {}
        self._calls: dict[tuple[Site | None, str], _Tally] = {}
        self._plain: dict[Site, bool] = {}
        self._unrewritten: dict[str, None] = {}

    def note_flush(
        self,
        site: Site | None,
        cause: str,
        subject: Any,
        why_unplanned: str,
        operations: int,
        seconds: float,
    ) -> None:
        name = "" if subject is None else name_of(subject if cause != "object" else type(subject))
        tally = self._flushes.setdefault((site, cause, name, why_unplanned), _Tally())
        tally.times += 1
        tally.operations += operations
        tally.seconds += seconds

    def note_call(self, function: Any, site: Site, seconds: float) -> None:
        tally = self._calls.setdefault((site, name_of(function)), _Tally())
        tally.times += 1
        tally.seconds += seconds

    def note_plain(self, site: Site, has_recorded: bool) -> None:
        self._plain[site] = has_recorded or self._plain.get(site, False)

    def note_unrewritten(self, function: Any) -> None:
        self._unrewritten[name_of(function)] = None

    def __str__(self) -> str:
        flushes = sorted(self._flushes.items(), key=lambda item: -item[1].seconds)
        planned = sum(tally.seconds for (*_, why), tally in flushes if not why)
        lines = [
            f"{self._name} ran as Python in {_time(self.seconds)}, with large operations recorded.",
            f"It is not one plan because {self._why_not_whole}",
            f"Plans took {_time(planned)}, of which {_time(self.planning_seconds)} went to making "
            f"{self.plans}.",
        ]
        rows = []
        for (site, cause, name, why), tally in flushes:
            engine = f"by NumPy: {UNPLANNED[why]}" if why else "by a plan"
            rows.append(
                f"{named(site)}: {_CAUSES[cause].format(name)}. {tally.times} x "
                f"{tally.operations / tally.times:.0f} operations in {_time(tally.seconds)}, "
                f"{engine}{_source(site)}"
            )
        lines += _section("Flushes, where recorded operations ran:", rows)
        calls = sorted(self._calls.items(), key=lambda item: -item[1].seconds)
        rows = [
            f"{named(site)}: {name}, {tally.times} x, {_time(tally.seconds)}{_source(site)}"
            for (site, name), tally in calls
        ]
        for site, has_recorded in self._plain.items():
            why = (
                "its operations do not repeat, or gain nothing"
                if has_recorded
                else "its arrays are small"
            )
            rows.append(f"{named(site)}: most rounds of this loop, since {why}{_source(site)}")
        rows += [
            f"{name}, whose source could not be found or rewritten" for name in self._unrewritten
        ]
        lines += _section("Left to NumPy and other libraries:", rows)
        return "\n".join([*lines, "", f"What would help most: {self._advice(planned)}"])

    def _advice(self, planned: float) -> str:
        options = [(planned, "more cores or ranks. Most of the time is spent in plans already.")]
        for (site, name), tally in self._calls.items():
            advice = f"doing without {name} at {named(site)}, which runs outside any plan."
            options.append((tally.seconds, advice))
        for (site, cause, name, why), tally in self._flushes.items():
            if why and cause not in ("return", "round"):
                advice = (
                    f"flushing less often at {named(site)}, where {_CAUSES[cause].format(name)}."
                )
                options.append((tally.seconds, advice))
        counted = sum(tally.seconds for tally in (*self._flushes.values(), *self._calls.values()))
        if self._unrewritten:
            advice = f"defining {next(iter(self._unrewritten))} in a file, with `def` or `lambda`."
        elif self._plain:
            loop = named(next(reversed(self._plain)))
            advice = f"working on whole, larger arrays in the loop at {loop}."
        else:
            advice = (
                "working on larger arrays. Most of the time is spent in Python and in libraries."
            )
        return max([*options, (self.seconds - counted, advice)], key=lambda option: option[0])[1]


def _source(site: Site | None) -> str:
    text = "" if site is None else linecache.getline(*site[:2]).strip()
    return f"\n      {text}" if text else ""


def _section(title: str, rows: list[str]) -> list[str]:
    more = [f"and {len(rows) - _SHOWN} more, each of which took less"] if len(rows) > _SHOWN else []
    return ["", title, *(f"  {row}" for row in (*rows[:_SHOWN], *more))] if rows else []
