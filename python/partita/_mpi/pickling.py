"""How tasks, results, keys and exceptions travel between ranks."""

from __future__ import annotations

import io
import marshal
import pickle
import traceback
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from partita._calls.jit import Jitted
from partita._factories import make
from partita.errors import RemoteError

# A smaller buffer is cheaper to copy than to send as a message of its own.
_ATTACHMENT_BYTES = 32 << 10

Packed = tuple[bytes, list[NDArray[np.uint8]]]

# Classes that this rank has sent, and ones that it knows only from another rank's pickle.
_own_classes: weakref.WeakSet[type] = weakref.WeakSet()
_received_classes: weakref.WeakSet[type] = weakref.WeakSet()
# Every rank has its own definition of these, and a copy's instances would equal no key.
_key_classes: weakref.WeakSet[type] = weakref.WeakSet()


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends what the script defines by value, since a worker may never reach its definition."""

    def reducer_override(self, obj: object) -> Any:
        if type(obj) is np.ndarray:
            return NotImplemented
        if isinstance(obj, CodeType):
            # cloudpickle drops the file name, which tracebacks need. In version 2 of this format
            # the bytes do not depend on reference counts, so a callable keeps its digest.
            return marshal.loads, (marshal.dumps(obj, 2),)
        if isinstance(obj, Jitted) and obj.__module__ == "__main__":
            return make, (Jitted, obj.__wrapped__, obj._settings.given)
        if isinstance(obj, type):
            return NotImplemented if obj in _key_classes else self._reduce_class(obj)
        return super().reducer_override(obj)

    def _reduce_class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        if cls not in _received_classes:
            _own_classes.add(cls)
        make, arguments, state, _, _, fill = reduced
        return make, arguments, (fill, state), None, None, _fill_class


def _fill_class(cls: type, filling: tuple[Callable[[type, Any], object], Any]) -> None:
    """A class that comes home keeps its methods, since their copies see stale globals."""
    if cls not in _own_classes:
        _received_classes.add(cls)
        fill, state = filling
        fill(cls, state)


def pack(value: object) -> Packed:
    """A pickle, and the large buffers that it refers to."""
    try:
        return _pack(_ByValue, value)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        # A function whose globals cannot travel, such as an open file, may still go by name.
        try:
            return _pack(pickle.Pickler, value)
        except Exception:
            raise error from None


def _pack(pickler: type[pickle.Pickler], value: object) -> Packed:
    attachments = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _ATTACHMENT_BYTES:
            attachments.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _ATTACHMENT_BYTES

    body = io.BytesIO()
    pickler(body, protocol=5, buffer_callback=stays_inside).dump(value)
    return body.getvalue(), attachments


def unpack(body: Any, attachments: list[Any]) -> Any:
    return pickle.loads(body, buffers=attachments)


class _KeyPickler(pickle.Pickler):
    """Sends classes by name, so that each rank's keys are instances of its own."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type) and obj.__module__ == "__main__":
            return _key_class, (pickle.dumps(obj),)
        return NotImplemented


def _key_class(name: bytes) -> type:
    cls: type = pickle.loads(name)
    _key_classes.add(cls)
    return cls


def _dumps(pickler: type[pickle.Pickler], value: object) -> bytes:
    body = io.BytesIO()
    pickler(body, protocol=5).dump(value)
    return body.getvalue()


def pack_keys(keys: list[Hashable]) -> bytes:
    try:
        packed = _dumps(_KeyPickler, keys)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"a key must be picklable, with its class at the top level of a module: {error}"
        ) from None
    for key, copy in zip(keys, pickle.loads(packed), strict=True):
        if key != copy or hash(key) != hash(copy):
            raise ValueError(
                f"the key {key!r} differs from its pickled copy, so nobody can find it"
            )
    return packed


def pack_error(error: BaseException) -> tuple[str, bytes]:
    """An exception as text, and as the pickle that `_run_errors.from_host` takes."""
    text = "".join(traceback.format_exception_only(error)).strip()
    frames = "".join(traceback.format_exception(error)).rstrip()
    # Another rank's `sys.exit(0)` must not pass for this one's.
    likeness = error if isinstance(error, Exception) else RemoteError(text)
    # By name if it can, so that `except` on another rank knows the class as its own.
    for pickler in (pickle.Pickler, _ByValue):
        with suppress(Exception):
            packed = _dumps(pickler, (likeness, frames))
            pickle.loads(packed)
            return text, packed
    return text, pickle.dumps((RemoteError(text), frames))
