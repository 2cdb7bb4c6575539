"""Finds out which lines take the time between flushes, which no hook measures."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections import defaultdict
from enum import IntEnum
from types import FrameType
from typing import NamedTuple

import numpy as np

from partita._recording.driver import Driver
from partita._tracing.origins import UserCode, is_ours

_INTERVAL = 0.005
_NUMPY = os.path.join(os.path.dirname(np.__file__), "")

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


def _owner(file: str | None) -> Where:
    if file is None or file.startswith(_NUMPY):
        return Where.NUMPY
    return Where.PARTITA if is_ours(file) else Where.LIBRARIES


class Sampler:
    """Looks at the stack of the thread that made it, from one that `threading` does not list."""

    def __init__(self, user: UserCode) -> None:
        self._user, self._thread = user, _thread.get_ident()
        self._started = time.perf_counter()
        self._by_line: defaultdict[tuple[Line, Where], float] = defaultdict(float)
        self._going_on, self._sampling = _thread.allocate_lock(), _thread.allocate_lock()
        self._going_on.acquire()
        self._sampling.acquire()
        _thread.start_new_thread(self._sample, ())

    def stop(self) -> Samples:
        self._going_on.release()
        with self._sampling:
            return Samples(time.perf_counter() - self._started, dict(self._by_line))

    def _sample(self) -> None:
        last, clock = self._started, time.perf_counter
        try:
            while not self._going_on.acquire(timeout=_INTERVAL):
                # Compiled code may have kept this thread waiting, so samples differ in weight.
                found, now = self._place(sys._current_frames().get(self._thread)), clock()
                if found is not None:
                    self._by_line[found] += now - last
                last = now
        finally:
            self._sampling.release()

    def _place(self, frame: FrameType | None) -> tuple[Line, Where] | None:
        """The user's innermost line and what it has called, unless a flush is being timed."""
        found, callee = None, None
        while frame is not None:
            code = frame.f_code
            if code is Driver.flush.__code__:
                return None
            if found is None and self._user.wrote(code) and code.co_filename != "<string>":
                found = (code.co_filename, frame.f_lineno or code.co_firstlineno), _owner(callee)
            callee, frame = code.co_filename, frame.f_back
        return found
