"""Takes a loop over from Python at the start of a round, and leaves all as Python would have."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ast
import builtins
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from partita._calls import float_errors
from partita._loops import frames, syntax, unbound
from partita._loops.building import BROKEN, DONE, HANDED_BACK, RETURNED, Built, build
from partita._loops.places import LOCALS, UNBOUND
from partita._loops.refusal import Refusal, quoted
from partita._native import LoopEnding, Pending, filled, hooks
from partita._recording.sites import Site, relay_at

if TYPE_CHECKING:
    from partita._recording.driver import Driver

#: A loop keeps so many programs, for as many sets of helpers and classes.
_MOST_PROGRAMS = 4
#: The signals whose handlers commonly save a program's state.
_SAVING_SIGNALS = tuple(
    getattr(_signal, f"SIG{name}")
    for name in ("INT", "TERM", "HUP", "ALRM", "USR1", "USR2", "XCPU")
)
_ALL_ITEMS = 2**64 - 1
_HANDED_BACK = {
    "object": "{}, which works on an object that may run any code",
    "doubts": "{}, which keeps needing Python",
    "unsteady": "a variable that takes too many types",
    "no machine code": "this system, which allows no generated code",
}


class Start(NamedTuple):
    """What the native module needs for one run."""

    values: list[tuple[int, Any]]
    shared: list[tuple[int, Any, str]]
    relay: Callable[[int], Any]
    raise_unbound: Callable[[int], NoReturn]
    cores: int
    is_strict: bool
    is_eager: bool
    is_alone: bool
    is_watched: bool


class Verdict(NamedTuple):
    """What the loop's statement does next."""

    is_over: bool = False
    skipped: int = 0
    work: float = 0.0
    has_failed: bool = False
    result: tuple[Any] | None = None
    failure: tuple[BaseException, Callable[[], None]] | None = None


def _is_watched() -> bool:
    handlers = map(_signal.getsignal, _SAVING_SIGNALS)
    return any(callable(it) and it is not _signal.default_int_handler for it in handlers)


class Nest:
    """One loop of the user's code, with the loops and the helpers inside it."""

    def __init__(self, loop: ast.For | ast.While, function: ast.AST | None) -> None:
        self._loop, self._function = loop, function
        self._programs: list[Built] = []

    def run(
        self,
        driver: Driver,
        site: Site,
        cells: FunctionType | None,
        leaves: list[Any],
        position: int,
        is_eager: bool,
    ) -> Verdict:
        """`leaves` are what a `for` runs over, and `position` is the number of this round."""
        frame, started = sys._getframe(1), time.perf_counter()
        try:
            built, values = self._prepared(frame, cells, leaves, driver)
        except Refusal as refusal:
            file, line = refusal.file or site[0], refusal.line or site[1]
            driver.explanation.note_refusal(site, refusal.what, (file, line, 0, False))
            return Verdict(has_failed=True)
        given = [
            (at, values[path]) for at, path, _ in built.variables if values[path] is not UNBOUND
        ]
        given += [*zip(built.leaves, leaves, strict=True), (built.position, position)]
        pending = [value for _, value in given if type(value) is Pending]
        if not driver.may_fill(pending):
            return Verdict()
        hooks.flushed(None, site)
        for array in pending:
            filled(array)
        start = Start(
            given,
            [
                (at, values[parent], key)
                for at, _, (parent, key, _) in built.variables
                if parent != LOCALS and type(key) is str
            ],
            lambda at: relay_at(built.spots[at].file, built.spots[at].node.lineno),
            unbound.raise_unbound,
            driver.cores,
            float_errors.may_raise(),
            is_eager,
            threading.active_count() == 1,
            _is_watched(),
        )
        ending = built.program.run(start)
        if built.assigned:
            final = ending.values
            frames.assign_locals(
                frame, {name: final[at] for at, name in built.assigned if at in final}
            )
        self._report(built, ending, driver, site, time.perf_counter() - started)
        if (error := ending.error) is None:
            return self._verdict(built, ending, position)
        spot = built.spots[ending.at]
        if type(error) is unbound.Unbound:
            error = unbound.error_for(error.args[0], spot, built, values, frame.f_code)
        return Verdict(work=ending.work, failure=(error, frames.relocation(error, spot)))

    def _prepared(
        self, frame: FrameType, cells: FunctionType | None, leaves: list[Any], driver: Driver
    ) -> tuple[Built, list[Any]]:
        if sys.gettrace() is not None:
            raise Refusal("a debugger, or another tool that traces lines")
        if np.geterr()["under"] != "ignore":
            raise Refusal("`np.errstate`, which asks about underflow")
        if self._function is None and frame.f_locals is not frame.f_globals:
            raise Refusal("`exec`, which has given it variables of its own")
        for leaf in leaves:
            if not (
                syntax.is_sequence(leaf) or type(leaf) is Pending or hasattr(leaf, "__index__")
            ):
                raise Refusal(
                    f"its `{type(leaf).__name__}`, which is no range, array, list or tuple"
                )
        closure = (
            dict(zip(cells.__code__.co_freevars, cells.__closure__ or (), strict=True))
            if cells
            else {}
        )
        variables = frame.f_locals if self._function else {}
        roots = [variables, frame.f_globals, closure, vars(builtins)]
        try:
            for built in self._programs:
                if (values := built.paths.values(roots)) is not None:
                    return built, values
            try:
                built = build(self._loop, self._function, frame.f_code, roots, driver.user)
            except RecursionError:
                raise Refusal("how deeply its expressions and helpers are nested") from None
            self._programs = [built, *self._programs[: _MOST_PROGRAMS - 1]]
            if (values := built.paths.values(roots)) is None:
                raise Refusal("an attribute that gives a new object each time")
            return built, values
        finally:
            frames.release(variables)

    def _report(
        self, built: Built, ending: LoopEnding, driver: Driver, site: Site, seconds: float
    ) -> None:
        def site_of(at: int) -> Site:
            return built.spots[at].file, built.spots[at].node.lineno, 0, False

        driver.explanation.note_loop(site, seconds, ending)
        for at, count in ending.steps:
            driver.explanation.note_steps(site_of(at), built.spots[at].node, count)
        if ending.code == HANDED_BACK and ending.why in _HANDED_BACK:
            what = _HANDED_BACK[ending.why].format(quoted(built.spots[ending.at].node))
            driver.explanation.note_refusal(site, what, site_of(ending.at))
        for at, flags, ufunc in ending.warnings:
            for message in float_errors.warnings_of(flags, ufunc):
                relay_at(*site_of(at)[:2])(warnings.warn, message, RuntimeWarning)

    def _verdict(self, built: Built, ending: LoopEnding, position: int) -> Verdict:
        verdict = Verdict(work=ending.work)
        if ending.code == HANDED_BACK:
            skipped = ending.values[built.position] - 1 - position
            return verdict._replace(skipped=skipped, has_failed=ending.why != "changed")
        if ending.code == DONE and self._loop.orelse:
            return verdict._replace(skipped=_ALL_ITEMS)
        assert ending.code in (DONE, BROKEN, RETURNED)
        result = (ending.values[built.result],) if ending.code == RETURNED else None
        return verdict._replace(is_over=True, result=result)
