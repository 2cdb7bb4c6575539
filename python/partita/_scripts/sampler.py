"""Finds out which lines take the time between flushes, which no hook measures."""

from __future__ import annotations

import _thread
import itertools
import opcode
import os
import sys
import time
from collections import defaultdict
from enum import IntEnum
from types import FrameType
from typing import NamedTuple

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


def _stack(frame: FrameType | None) -> list[FrameType]:
    """From the innermost outwards."""
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack


def _working(frame: FrameType | None) -> FrameType | None:
    """A compiled loop keeps the GIL until it enters Python, where nothing has happened yet."""
    if frame is None or frame.f_back is None or frame.f_back.f_code is not Nest.run.__code__:
        return frame
    is_new = frame.f_code.co_code[frame.f_lasti] == opcode.opmap["RESUME"]
    return frame.f_back if is_new else frame


def _owner(frame: FrameType) -> Where:
    file = frame.f_code.co_filename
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
        self._command = _stack(sys._getframe())[-1].f_code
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
                self._note(sys._current_frames().get(self._thread), now - last)
                last = now
        finally:
            self._sampling.release()

    def _is_own(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_generated = code.co_filename in ("<string>", "<timeit-src>")
        return self._user.wrote(code) and code is not self._command and not is_generated

    def _note(self, frame: FrameType | None, seconds: float) -> None:
        """Counts them for the user's innermost line, unless a flush is being timed."""
        stack = _stack(_working(frame))
        if any(it.f_code in _TIMED for it in stack):
            self._in_flushes += seconds
            return
        at = next((at for at, it in enumerate(stack) if self._is_own(it)), None)
        if at is None:
            return
        own = stack[at]
        line = own.f_code.co_filename, own.f_lineno or own.f_code.co_firstlineno
        self._by_line[line, _owner(stack[at - 1]) if at else Where.NUMPY] += seconds
        for called, caller in itertools.pairwise(stack[at:]):
            if not self._is_own(caller):
                name = called.f_code.co_name
                if _owner(caller) != Where.PARTITA and name.isidentifier():
                    self._callbacks[line] = name
                break
