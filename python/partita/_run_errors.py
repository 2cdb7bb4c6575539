"""Errors that planning or a call can raise, and how one rank's exception reaches the others."""

from __future__ import annotations

import pickle
import traceback

from numpy.linalg import LinAlgError


class ArgumentError(TypeError):
    """The arguments do not suit the plan."""


class InfeasibleError(ValueError):
    """No plan meets the limits that were set."""


class DisagreementError(ValueError):
    """The ranks did not all make the same call."""


class MessageError(ValueError):
    """Hand-placed messages do not fit together."""


class CommunicationError(RuntimeError):
    """MPI could not start, or another rank has exited or not arrived."""


class DeviceError(RuntimeError):
    """A device or its driver is missing, or has failed."""


class RemoteError(RuntimeError):
    """Another rank raised an exception that this one cannot rebuild."""


class InternalError(RuntimeError):
    """A fault in Partita itself."""


class PerformanceWarning(UserWarning):
    """Results are right, but something makes them slower than they need be."""


_OWN = (
    ArgumentError,
    InfeasibleError,
    DisagreementError,
    MessageError,
    CommunicationError,
    DeviceError,
    InternalError,
)
_BORROWED = (LinAlgError, IndexError, ValueError, MemoryError, KeyboardInterrupt)
_BY_NAME: dict[str, type[BaseException]] = {kind.__name__: kind for kind in _OWN + _BORROWED}

for _kind in (*_OWN, RemoteError, PerformanceWarning):
    _kind.__module__ = "partita"


def from_engine(name: str, message: str) -> BaseException:
    """The exception for an error of the engine."""
    return _BY_NAME[name](message)


def encode(error: BaseException) -> tuple[str, bytes]:
    """An exception as text and, where it survives pickling, as bytes."""
    text = "".join(traceback.format_exception_only(error)).strip()
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-3)).rstrip()
    try:
        return text, pickle.dumps((error, frames))
    except Exception:
        return text, b""


def from_host(
    original: BaseException | None, encoded: bytes, text: str, place: str | None
) -> BaseException:
    """The user's own exception on the rank that raised it, and its likeness on the others."""
    error, frames = (original, "") if original is not None else _decode(encoded, text)
    if place:
        error.add_note(f"Raised {place}:\n{frames}" if frames else f"Raised {place}")
    return error


def _decode(encoded: bytes, text: str) -> tuple[BaseException, str]:
    try:
        error, frames = pickle.loads(encoded)
    except Exception:
        return RemoteError(text), ""
    return error, frames
