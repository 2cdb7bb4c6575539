"""Finds out which lines take the time between flushes, which no hook measures."""

from __future__ import annotations

import _thread
import itertools
import opcode
import operator
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from partita._loops.nest import Nest
from partita._loops.planned import PlannedLoop
from partita._recording.driver import Driver
from partita._tracing.origins import UserCode, is_ours

_INTERVAL = 0.005
#: How long a sample waits for the GIL. Otherwise most would land where it is given up anyway.
_PATIENCE = 0.00005
_NUMPY = os.path.join(os.path.dirname(np.__file__), "")
#: Their time is measured, and not sampled.
_TIMED = Driver.flush.__code__, PlannedLoop.run.__code__

#: A file and a line in it.
Line = tuple[str, int]


class Where(IntEnum):
    """Whose code takes the time."""

    PARTITA = 0
    #: With the script's own Python, from which compiled code cannot be told by its frames.
    NUMPY = 1
    LIBRARIES = 2
    MOVING = 3


class Samples(NamedTuple):
    seconds: float
    by_line: dict[tuple[Line, Where], float]
    #: For the lines that a library has called, the name of the user's function that it called.
    callbacks: dict[Line, str]
    #: These seconds are in no line's count.
    in_flushes: float


def _stack(thread: int) -> list[tuple[CodeType, int | None]]:
    """Each frame's code and line, from the innermost outwards.

    A frame that is held keeps its variables alive after its function has returned. So no bytecode
    runs between taking the frames and dropping them, and the thread cannot go on meanwhile.
    """
    innermost = map(dict.get, map(operator.call, [sys._current_frames]), [thread])
    steps: Iterator[Any] = itertools.chain(innermost, itertools.repeat("f_back"))
    frames = itertools.takewhile(bool, itertools.accumulate(steps, getattr))
    stack = list(map(operator.attrgetter("f_code", "f_lineno", "f_lasti"), frames))
    if len(stack) > 1 and stack[1][0] is Nest.run.__code__:
        # A compiled loop keeps the GIL until it enters Python, where nothing has happened yet.
        code, _, offset = stack[0]
        if code.co_code[offset] == opcode.opmap["RESUME"]:
            del stack[0]
    return [(code, line) for code, line, _ in stack]


def _owner(code: CodeType) -> Where:
    file = code.co_filename
    if file.startswith(_NUMPY):
        return Where.NUMPY
    return Where.PARTITA if is_ours(file) else Where.LIBRARIES


class Sampler:
    """Looks at the stack of the thread that made it, from one that `threading` does not list."""

    def __init__(self, user: UserCode) -> None:
        self._user, self._thread = user, _thread.get_ident()
        self._started, self._in_flushes = time.perf_counter(), 0.0
        self._by_line: defaultdict[tuple[Line, Where], float] = defaultdict(float)
        self._callbacks: dict[Line, str] = {}
        #: The `partita` command is a script too, and lies outside the installed packages.
        self._command = _stack(self._thread)[-1][0]
        self._going_on, self._sampling = _thread.allocate_lock(), _thread.allocate_lock()
        self._going_on.acquire()
        self._sampling.acquire()
        sys.setswitchinterval(_PATIENCE)
        _thread.start_new_thread(self._sample, ())

    def stop(self) -> Samples:
        self._going_on.release()
        with self._sampling:
            seconds = time.perf_counter() - self._started
            return Samples(seconds, dict(self._by_line), self._callbacks, self._in_flushes)

    def _sample(self) -> None:
        last, clock = self._started, time.perf_counter
        try:
            while not self._going_on.acquire(timeout=_INTERVAL):
                # Compiled code may have kept this thread waiting, so samples differ in weight.
                now = clock()
                self._note(_stack(self._thread), now - last)
                last = now
        finally:
            self._sampling.release()

    def _is_own(self, code: CodeType) -> bool:
        is_generated = code.co_filename in ("<string>", "<timeit-src>")
        return self._user.wrote(code) and code is not self._command and not is_generated

    def _note(self, stack: list[tuple[CodeType, int | None]], seconds: float) -> None:
        """Counts them for the user's innermost line, unless a flush is being timed."""
        codes = [code for code, _ in stack]
        if any(code in _TIMED for code in codes):
            self._in_flushes += seconds
            return
        at = next((at for at, it in enumerate(codes) if self._is_own(it)), None)
        if at is None:
            return
        own, number = stack[at]
        line = own.co_filename, number or own.co_firstlineno
        self._by_line[line, _owner(codes[at - 1]) if at else Where.NUMPY] += seconds
        for called, caller in itertools.pairwise(codes[at:]):
            if not self._is_own(caller):
                name = called.co_name
                if _owner(caller) != Where.PARTITA and name.isidentifier():
                    self._callbacks[line] = name
                break
