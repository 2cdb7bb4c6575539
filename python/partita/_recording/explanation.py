"""What happened in one recorded call, in words."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from dataclasses import dataclass
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from partita._loops.refusal import quoted
from partita._native import Function, LoopEnding
from partita._recording import sources
from partita._recording.sites import Site, named
from partita.errors import VerificationError

_CAUSES = {
    "return": "the function returns",
    "exception": "an exception leaves the function",
    "round": "a loop has recorded enough rounds",
    "loop": "a batch of this loop's rounds runs as one plan",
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
_ENDS_OF_SCRIPTS = {"return": "the script ends", "exception": "an exception ends the script"}
#: What a flush without a plan says, by the reason.
UNPLANNED = {
    "small": "too little work for a plan to save time",
    "new": "not repeated often enough yet to repay planning",
    "unsupported": "no plan can hold one of its views or selections",
    "failed": "the plan met an error, or a floating-point warning",
    "own": "each rank draws its own random numbers",
    "alone": "the ranks are no longer in step",
}
_SHOWN = 25
#: About what a compiled loop spends on a call that it leaves to Python, at the least.
_STEP_SECONDS = 1e-7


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


def _is_a_librarys(function: Any) -> bool:
    """Whether it is compiled code, and neither NumPy's nor Python's own."""
    owner = function.__self__ if issubclass(type(function), BuiltinFunctionType) else function
    module = owner.__name__ if type(owner) is ModuleType else type(owner).__module__
    return str(module).partition(".")[0] not in ("numpy", "builtins", "_operator")


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


@dataclass
class Tally:
    times: int = 0
    operations: int = 0
    seconds: float = 0.0


@dataclass
class CompiledLoop:
    times: int = 0
    seconds: float = 0.0
    #: "cores", or "ranks" if they have ever helped.
    spread_over: str = ""
    compilations: int = 0
    compiling_seconds: float = 0.0


class Explanation:
    """Adds up alike events, so its size does not grow with a loop's rounds.

    A script is never tried as one plan, and so has no `why_not_whole`.
    """

    def __init__(self, name: str, why_not_whole: str, kept_plans: int = 0) -> None:
        self.name, self._why_not_whole, self._kept_plans = name, why_not_whole, kept_plans
        #: How many flushes have differed from NumPy. The program may have caught the errors.
        self.differences = 0
        self.seconds = 0.0
        self.plans, self.planning_seconds = 0, 0.0
        self.flushes: dict[tuple[Site | None, str, str, str], Tally] = {}
        self.calls: dict[tuple[Site | None, str], Tally] = {}
        #: The calls whose data decides a length, and that our kernels have made between plans.
        self.packed: dict[tuple[Site, str], Tally] = {}
        #: Those of `calls` that are not NumPy's, in seconds.
        self.library_calls: dict[Site, float] = {}
        #: Where each function that `np.vectorize` has wrapped was called, by its name.
        self.vectorised: dict[str, Site] = {}
        #: Their `operations` are bytes.
        self.moves: dict[Site | None, Tally] = {}
        self.moved_between = "rank 0 and the others"
        #: The tasks that devices have run, and the bytes that plans moved up and down for them.
        self._on_devices = 0, 0, 0
        #: The plans that have run longest, with their seconds.
        self.runs: dict[Function, tuple[Site | None, float]] = {}
        self.plain: dict[Site, bool] = {}
        self.loops: dict[Site, CompiledLoop] = {}
        #: How often compiled loops have left each expression to Python.
        self._steps: Counter[tuple[Site, ast.AST]] = Counter()
        self._helpers: dict[ast.AST, str] = {}
        #: For a loop that stays in Python, the construct that keeps it there, and where that is.
        self.refusals: dict[Site, tuple[str, Site]] = {}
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
        tally = self.flushes.setdefault((site, cause, name, why_unplanned), Tally())
        tally.times += 1
        tally.operations += operations
        tally.seconds += seconds
        if why_unplanned == "failed" and isinstance(sys.exception(), VerificationError):
            self.differences += 1

    def note_call(self, function: Any, site: Site, seconds: float) -> None:
        tally = self.calls.setdefault((site, name_of(function)), Tally())
        tally.times += 1
        tally.seconds += seconds
        if type(function) is np.vectorize:
            self.vectorised[name_of(function)] = site
        if _is_a_librarys(function):
            self.library_calls[site] = seconds + self.library_calls.get(site, 0.0)

    def note_packed(self, function: Any, site: Site, seconds: float) -> None:
        tally = self.packed.setdefault((site, function.__name__), Tally())
        tally.times += 1
        tally.seconds += seconds

    def note_move(self, site: Site | None, size: int, seconds: float) -> None:
        """So many bytes went between rank 0 and the others, outside any plan."""
        tally = self.moves.setdefault(site, Tally())
        tally.times += 1
        tally.operations += size
        tally.seconds += seconds

    def note_devices(self, tasks: int, uploaded: int, downloaded: int) -> None:
        before = self._on_devices
        self._on_devices = before[0] + tasks, before[1] + uploaded, before[2] + downloaded

    def note_run(self, site: Site | None, engine: Function, seconds: float) -> None:
        """A plan has run, in the flush at this site."""
        if not self._kept_plans:
            return
        if engine not in self.runs and len(self.runs) == self._kept_plans:
            del self.runs[min(self.runs, key=lambda it: self.runs[it][1])]
        self.runs[engine] = site, seconds + self.runs.get(engine, (None, 0.0))[1]

    def note_plain(self, site: Site, has_recorded: bool) -> None:
        self.plain[site] = has_recorded or self.plain.get(site, False)

    def note_loop(self, site: Site, seconds: float, ending: LoopEnding) -> None:
        loop = self.loops.setdefault(site, CompiledLoop())
        loop.times += 1
        loop.seconds += seconds
        loop.spread_over = max(loop.spread_over, ending.spread_over or "")
        loop.compilations += ending.compilations
        loop.compiling_seconds += ending.compiling_seconds

    def note_steps(self, site: Site, node: ast.AST, count: int) -> None:
        self._steps[site, node] += count

    def note_helper(self, call: ast.AST, what: str, where: Site) -> None:
        """The call is left to Python because of something in the function that it calls."""
        self._helpers[call] = f", because of {what}, at {named(where)}"

    def note_refusal(self, loop: Site, what: str, where: Site) -> None:
        self.refusals[loop] = what, where

    def _why_in_python(self, loop: Site) -> str:
        what, where = self.refusals[loop]
        return f"{what}, at {named(where)}"

    def note_unrewritten(self, function: Any) -> None:
        self._unrewritten[name_of(function)] = None

    def cause_of(self, cause: str, name: str) -> str:
        causes = _CAUSES if self._why_not_whole else _CAUSES | _ENDS_OF_SCRIPTS
        return causes[cause].format(name)

    def __str__(self) -> str:
        planned = sum(tally.seconds for (*_, why), tally in self.flushes.items() if not why)
        lines = [
            f"{self.name} ran as Python in {duration(self.seconds)}, "
            "with large operations recorded.",
            f"It is not one plan because {self._why_not_whole}",
            f"Plans took {duration(planned)}, of which {duration(self.planning_seconds)} "
            f"went to making {self.plans}.",
        ]
        advice = f"What would help most: {self._advice(planned)}"
        return "\n".join([*lines, *self.details(), "", advice])

    def details(self) -> list[str]:
        """The lines that list the flushes, and what was left out of them."""
        flushes = sorted(self.flushes.items(), key=lambda item: -item[1].seconds)
        rows = []
        for (site, cause, name, why), tally in flushes:
            engine = f"by NumPy: {UNPLANNED[why]}" if why else "by a plan"
            rows.append(
                f"{named(site)}: {self.cause_of(cause, name)}. {tally.times} x "
                f"{tally.operations / tally.times:.0f} operations in {duration(tally.seconds)}, "
                f"{engine}{_source(site)}"
            )
        lines = _section("Flushes, where recorded operations ran:", rows)
        packed = sorted(self.packed.items(), key=lambda item: -item[1].seconds)
        rows = [
            f"{named(site)}: `{name}`, {tally.times} x, {duration(tally.seconds)}{_source(site)}"
            for (site, name), tally in packed
        ]
        lines += _section("Run in parallel between plans, since data decides a length:", rows)
        lines += self._on_loops()
        calls = sorted(self.calls.items(), key=lambda item: -item[1].seconds)
        rows = [
            f"{named(site)}: {name}, {tally.times} x, {duration(tally.seconds)}{_source(site)}"
            for (site, name), tally in calls
        ]
        for site, has_recorded in self.plain.items():
            if site in self.refusals or site in self.loops:
                continue
            why = (
                "its operations do not repeat, or gain nothing"
                if has_recorded
                else "it is too short to repay compiling"
            )
            rows.append(f"{named(site)}: most rounds of this loop, since {why}{_source(site)}")
        rows += [
            f"{name}, whose source could not be found or rewritten" for name in self._unrewritten
        ]
        lines += _section("Left to NumPy and other libraries:", rows)
        rows = [
            f"{named(site)}: {tally.times} x, {tally.operations / 2**20:.1f} MiB in all, "
            f"{duration(tally.seconds)}{_source(site)}"
            for site, tally in sorted(self.moves.items(), key=lambda item: -item[1].seconds)
        ]
        lines += _section(f"Moved between {self.moved_between}:", rows)
        tasks, up, down = self._on_devices
        row = (
            f"{tasks} tasks, for which {up / 2**20:.1f} MiB went up and {down / 2**20:.1f} MiB down"
        )
        return lines + _section("Run on devices:", [row] * (tasks > 0))

    def _on_loops(self) -> list[str]:
        rows = [
            f"{named(site)}: {loop.times} x, {duration(loop.seconds)}"
            + f", of which {duration(loop.compiling_seconds)} compiling" * (loop.compilations > 0)
            + f", on several {loop.spread_over}" * bool(loop.spread_over)
            + _source(site)
            for site, loop in sorted(self.loops.items(), key=lambda item: -item[1].seconds)
        ]
        lines = _section("Loops that ran as machine code:", rows)
        rows = [
            f"{named(site)}: {quoted(node)}, {count} x{self._helpers.get(node, '')}"
            for (site, node), count in self._steps.most_common()
        ]
        lines += _section("Left to Python inside those loops:", rows)
        rows = [
            f"{named(site)}: because of {self._why_in_python(site)}{_source(site)}"
            for site in self.refusals
        ]
        return lines + _section("Loops that stayed in Python:", rows)

    @property
    def advice_on_compiled_loops(self) -> str:
        seconds = sum(loop.seconds for loop in self.loops.values())
        for (site, node), count in self._steps.most_common(1):
            if count * _STEP_SECONDS > seconds / 10:
                return f"doing without {quoted(node)} at {named(site)}, which Python must compute."
        return "nothing simple. Most of the time is spent in compiled loops already."

    @property
    def advice_on_refusals(self) -> str:
        site = next(iter(self.refusals))
        return f"letting the loop at {named(site)} do without {self._why_in_python(site)}."

    def _advice(self, planned: float) -> str:
        packed = sum(tally.seconds for tally in self.packed.values())
        options = [
            (planned + packed, "more cores or ranks. Most of the time is spent in plans already.")
        ]
        for (site, name), tally in self.calls.items():
            advice = f"doing without {name} at {named(site)}, which runs outside any plan."
            options.append((tally.seconds, advice))
        for (site, cause, name, why), tally in self.flushes.items():
            if why and cause not in ("return", "round"):
                advice = (
                    f"flushing less often at {named(site)}, where {self.cause_of(cause, name)}."
                )
                options.append((tally.seconds, advice))
        counted = sum(tally.seconds for tally in (*self.flushes.values(), *self.calls.values()))
        compiled = sum(loop.seconds for loop in self.loops.values())
        options.append((compiled, self.advice_on_compiled_loops))
        counted += compiled + packed
        if self._unrewritten:
            advice = f"defining {next(iter(self._unrewritten))} in a file, with `def` or `lambda`."
        elif self.refusals:
            advice = self.advice_on_refusals
        elif self.plain:
            loop = named(next(reversed(self.plain)))
            advice = f"working on whole, larger arrays in the loop at {loop}."
        else:
            advice = (
                "working on larger arrays. Most of the time is spent in Python and in libraries."
            )
        return max([*options, (self.seconds - counted, advice)], key=lambda option: option[0])[1]


def _source(site: Site | None) -> str:
    text = "" if site is None else sources.line(*site[:2])
    return f"\n      {text}" if text else ""


def _section(title: str, rows: list[str]) -> list[str]:
    more = [f"and {len(rows) - _SHOWN} more, each of which took less"] if len(rows) > _SHOWN else []
    return ["", title, *(f"  {row}" for row in (*rows[:_SHOWN], *more))] if rows else []
