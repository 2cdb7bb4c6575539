"""Messages that an `spmd` function places by hand."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from partita._calls.switches import switches
from partita._factories import Made, make
from partita._mpi.transcript import Channel, note, replay
from partita._native import record
from partita._tracing.refusals import current, is_tracing
from partita._tracing.spec import spec
from partita.errors import MessageError

Shape = SupportsIndex | Iterable[SupportsIndex]


class Request(metaclass=Made):
    """A message that has been started. One that is never awaited is awaited as the call ends.

    It has the message's `direction`, `peer`, `tag`, `shape` and `dtype`.
    """

    _made_by = "partita.isend or partita.irecv"

    def __init__(self, handle: Any, direction: str, peer: int, tag: int, like: Any) -> None:
        self._handle = handle
        self._result: Any = None
        self.direction, self.peer, self.tag = direction, peer, tag
        self.shape: tuple[int, ...] = like.shape
        self.dtype: np.dtype[Any] = like.dtype

    def wait(self) -> Any:
        """The array that was received, or a send's token. Only what uses it waits."""
        if self._result is None:
            self._result = record.wait(self._handle)
        return self._result

    def __repr__(self) -> str:
        what = f"{self.dtype}{list(self.shape)}"
        return f"<Request: {self.direction} of {what}, rank {self.peer}, tag {self.tag}>"


def _address(name: str, peer: SupportsIndex, tag: SupportsIndex) -> tuple[int, int]:
    """The checker refuses the numbers that are too large for the cluster or for MPI."""
    if not is_tracing():
        if replay.messages is not None:
            return operator.index(peer), operator.index(tag)
        raise RuntimeError(f"partita.{name} works only inside a function given to partita.spmd")
    current().has_messages = True
    return _number(name, "rank", peer), _number(name, "tag", tag)


def _number(name: str, kind: str, given: object) -> int:
    if not isinstance(given, SupportsIndex):
        raise TypeError(f"{current().location()}: {name} needs an integer {kind}, not {given!r}")
    number = operator.index(given)
    if not 0 <= number < 2**32:
        raise MessageError(f"{current().location()}: {name} cannot use {kind} {number}")
    return number


def isend(x: Any, dest: SupportsIndex, tag: SupportsIndex = 0) -> Request:
    """Starts sending `x`, as it is now, to rank `dest`."""
    peer, tag = _address("send", dest, tag)
    if not is_tracing():
        replay.compare(("send", peer, tag), np.asarray(x))
        return _replayed(np.True_, ("send", peer, tag), np.asarray(x))
    array = current().as_array(x)
    if switches.verifying:
        note(("send", peer, tag), array)
    return make(Request, record.isend(array, peer, tag), "send", peer, tag, array)


def irecv(shape: Shape, dtype: DTypeLike, source: SupportsIndex, tag: SupportsIndex = 0) -> Request:
    """Starts receiving an array from rank `source`. Equal tags match in program order."""
    peer, tag = _address("recv", source, tag)
    if not np.dtype(dtype).isnative:
        raise MessageError(
            f"{current().location()}: recv cannot use dtype {np.dtype(dtype)}, as messages are in "
            "this machine's byte order"
        )
    if not is_tracing():
        array = replay.next(("receive", peer, tag))
        return _replayed(array, ("receive", peer, tag), array)
    handle = record.irecv(spec(shape, dtype), peer, tag)
    request = make(Request, handle, "receive", peer, tag, handle)
    if switches.verifying:
        note(("receive", peer, tag), request.wait())
    return request


def _replayed(result: Any, channel: Channel, like: Any) -> Request:
    request = make(Request, None, *channel, like)
    request._result = result
    return request


def send(x: Any, dest: SupportsIndex, tag: SupportsIndex = 0) -> Any:
    """Sends `x` to rank `dest`, and gives a token: a bool that is true once it has gone.

    The message is sent whether or not the token is used, and only what uses the token waits.
    """
    return isend(x, dest, tag).wait()


def recv(shape: Shape, dtype: DTypeLike, source: SupportsIndex, tag: SupportsIndex = 0) -> Any:
    """The array that rank `source` sends with this tag. Only what uses it waits."""
    return irecv(shape, dtype, source, tag).wait()
