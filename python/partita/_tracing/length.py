"""The limit on the length of a trace, and seeing early that a loop will pass it."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from partita._native import MAX_NODES, record
from partita._tracing import steady_loops
from partita._tracing.handlers import would_catch
from partita._tracing.refusals import active, current, exception

#: After this many rounds that each recorded as much as the last, the rest are taken to do so too.
_ALIKE_ROUNDS = 4


def max_nodes() -> int:
    text = os.environ.get("PARTITA_MAX_NODES", "").strip()
    try:
        most = int(text) if text else MAX_NODES
    except ValueError:
        most = 0
    # Values are numbered in 32 bits, and a node may have several.
    if not 1 <= most <= 10**9:
        raise ValueError(f"PARTITA_MAX_NODES must be an integer from 1 to 1000000000, not {text!r}")
    return most


@dataclass
class OpenLoop:
    """A steady loop that is being unrolled."""

    frame: FrameType
    #: The rounds that have not begun.
    left: int


def watched_range(*args: int) -> Iterable[int]:
    """`range`, as the traced function calls it."""
    rounds, frame = range(*args), sys._getframe(1)
    if active.session is None or not steady_loops.is_starting(frame):
        return rounds
    count = max(0, -((rounds.start - rounds.stop) // rounds.step))  # `len` may overflow.
    return _watched(rounds, OpenLoop(frame, count)) if count > 1 else rounds


def _watched(rounds: range, loop: OpenLoop) -> Iterator[int]:
    loops, items, marks = current().open_loops, iter(rounds), []
    loops.append(loop)
    try:
        for item in items:
            # The first round does not count: it reads the globals, and makes the constants.
            marks.append(record.operations())
            if len(marks) == _ALIKE_ROUNDS + 2:
                lengths = {b - a for a, b in itertools.pairwise(marks[1:])}
                if len(lengths) == 1:
                    _refuse_if_too_long(loop, len(marks) - 1, lengths.pop(), marks[-1])
            loop.left -= 1
            yield item
            if len(marks) == _ALIKE_ROUNDS + 2:
                break
        for item in items:
            loop.left -= 1
            yield item
    finally:
        loops[:] = [other for other in loops if other is not loop]


def _refuse_if_too_long(loop: OpenLoop, done: int, each: int, recorded: int) -> None:
    session, rounds = current(), loop.left
    # A steady loop around this one repeats it, with the same length, in each of its rounds.
    repeated = done + loop.left
    for outer in reversed(session.open_loops):
        if outer is not loop and outer.frame is loop.frame:
            rounds += outer.left * repeated
            repeated *= outer.left + 1
    if recorded + rounds * each <= session.max_nodes:
        return
    frames = list(session.frames())
    helpers = session.capture.codes - {frame.f_code for frame in frames}
    if any(map(steady_loops.branches, helpers)) or any(would_catch(f, None) for f in frames):
        return
    raise exception(
        "TooLong",
        f"this loop has at least {rounds} more rounds of {each} nodes each, so the program would "
        f"unroll into more than {session.max_nodes} nodes",
    )
