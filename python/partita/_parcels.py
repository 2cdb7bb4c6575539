"""How tasks, results, keys and exceptions travel between ranks."""

from __future__ import annotations

import io
import marshal
import pickle
import traceback
from collections.abc import Hashable
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from partita._jit import Jitted
from partita._run_errors import RemoteError

# A smaller buffer is cheaper to copy than to send as a message of its own.
_ATTACHMENT_BYTES = 32 << 10

Packed = tuple[bytes, list[NDArray[np.uint8]]]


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
            return Jitted, (obj.__wrapped__, obj._settings.given)
        return super().reducer_override(obj)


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


def pack_keys(keys: list[Hashable]) -> bytes:
    packed: bytes = cloudpickle.dumps(keys)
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
    try:
        packed: bytes = cloudpickle.dumps((likeness, frames))
        pickle.loads(packed)
    except Exception:
        packed = pickle.dumps((RemoteError(text), frames))
    return text, packed
