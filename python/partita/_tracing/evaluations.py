"""Keeps a loop that branches on constants from computing all earlier rounds again in each."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from partita._array.array import TracedArray
from partita._native import record
from partita._tracing.limit import ELEMENT_NANOSECONDS

if TYPE_CHECKING:
    from partita._tracing.session import Session

#: The interpreter remembers only what it was asked for, so now and then it is asked for the rest.
_EVERY = 4
_LARGEST_KEPT = 1 << 16


class Evaluations:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._count = 0
        #: How many operations had been recorded when the function's arrays were last all known.
        self._settled = 0

    def prepare(self, array: TracedArray) -> None:
        """Charges for the evaluation of `array`, which may need any constant that is in use."""
        session = self._session
        self._count += 1
        is_due = self._count % _EVERY == 0
        if not is_due and session.limit is None:
            return
        variables = (x for frame in session.frames() for x in list(frame.f_locals.values()))
        held = [x for x in variables if type(x) is TracedArray and x.ndim and record.is_constant(x)]
        largest, operations = (
            max(x.size for x in (array, *held)),
            record.effort_since(sys.maxsize)[0],
        )
        session.spend(ELEMENT_NANOSECONDS * largest * max(operations - self._settled, 1))
        if is_due and largest <= _LARGEST_KEPT:
            self._settled = operations
            for constant in held:
                with suppress(Exception):  # An error belongs to the line that needs the value.
                    record.evaluate(constant)
