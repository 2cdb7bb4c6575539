"""Lets `PARTITA_VERIFY` run an `spmd` function in NumPy, on the messages that its plan had."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from partita._calls.verifying import array_difference
from partita._native import record
from partita._tracing.refusals import current
from partita._tracing.spec import spec
from partita.errors import VerificationError

#: A direction, a peer and a tag. Its messages pair up in order.
Channel = tuple[str, int, int]

_clock = itertools.count()


class Note:
    """A task that keeps what one message carried, each time that it is sent or received."""

    def __init__(self, channel: Channel, stretch: int) -> None:
        self.channel, self.stretch = channel, stretch
        self.seen: list[tuple[int, NDArray[Any]]] = []
        self.token: Any = None

    def __call__(self, array: NDArray[Any], *_: NDArray[Any]) -> list[Any]:
        self.seen.append((next(_clock), array.copy()))
        return [True]


def note(channel: Channel, array: Any) -> None:
    """Adds a `Note` to the trace. Those of one channel run in order."""
    session = current()
    earlier = (it for it in reversed(session.host_functions) if type(it) is Note)
    last = next((it for it in earlier if it.channel == channel), None)
    after = [last.token] if last is not None and last.stretch == session.stretch else []
    new = Note(channel, session.stretch)
    call = len(session.host_functions), "verify", [spec((), bool)], 0, None
    (new.token,) = record.host(call, [array, *after])
    session.host_functions.append(new)


def take_notes(functions: Iterable[object]) -> dict[Channel, deque[NDArray[Any]]]:
    """What each channel has carried since this was last asked."""
    notes = [it for it in functions if type(it) is Note]
    seen = [(time, it.channel, array) for it in notes for time, array in it.seen]
    for it in notes:
        it.seen = []
    messages: dict[Channel, deque[NDArray[Any]]] = defaultdict(deque)
    for _, channel, array in sorted(seen, key=lambda entry: entry[0]):
        messages[channel].append(array)
    return messages


class _Replay(threading.local):
    messages: dict[Channel, deque[NDArray[Any]]] | None = None

    @contextlib.contextmanager
    def of(self, messages: dict[Channel, deque[NDArray[Any]]]) -> Iterator[None]:
        self.messages = messages
        try:
            yield
        finally:
            self.messages = None

    def next(self, channel: Channel) -> NDArray[Any]:
        if self.messages is None or not self.messages[channel]:
            direction, peer, tag = channel
            raise VerificationError(
                f"NumPy makes a {direction} that the plan did not, with rank {peer} and tag {tag}"
            )
        return self.messages[channel].popleft()

    def compare(self, channel: Channel, sent: NDArray[Any]) -> None:
        if (difference := array_difference(self.next(channel), sent)) is not None:
            _, peer, tag = channel
            raise VerificationError(f"the message to rank {peer} with tag {tag} {difference}")


replay = _Replay()
