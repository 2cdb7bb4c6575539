"""The current trace, and errors that end it even if the traced code catches them."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np

from partita import errors

if TYPE_CHECKING:
    from partita._tracing.session import Session

ERRORS: dict[str, type[Exception]] = {
    "Value": ValueError,
    "Type": TypeError,
    "Index": IndexError,
    "Axis": np.exceptions.AxisError,
    "Overflow": OverflowError,
    "ZeroDivision": ZeroDivisionError,
    "LinAlg": np.linalg.LinAlgError,
    "OS": OSError,
}

_REFUSALS: dict[str, tuple[type[errors.TraceError], str]] = {
    "Unsupported": (errors.UnsupportedOperationError, ""),
    "DynamicShape": (errors.DataDependentShapeError, ""),
    "Escaped": (errors.EscapedTracerError, "; return the array from the function instead"),
    "TooLong": (
        errors.TraceTooLongError,
        "; run a loop with partita.repeat, which traces its body once, or vectorise it, or raise "
        "the limit with PARTITA_MAX_NODES",
    ),
}


class _Active(threading.local):
    session: Session | None = None


active = _Active()


def is_tracing() -> bool:
    """Whether this thread is inside a function that is being traced."""
    return active.session is not None


def current() -> Session:
    if active.session is None:
        raise exception("Escaped", "a traced value was used after its function returned")
    return active.session


def refusal(kind: type[errors.TraceError], message: str) -> errors.TraceError:
    """An error for the caller to raise.

    The trace remembers it, since a handler that swallowed it would take a path that NumPy does not.
    """
    session = active.session
    error = kind(message if session is None else f"{session.location()}: {message}")
    if session is not None and session.refusal is None:
        session.refusal = error
    return error


def unsupported(what: str, instead: str = "") -> errors.TraceError:
    return refusal(
        errors.UnsupportedOperationError,
        f"{what} is not supported on traced arrays; {instead and f'use {instead}, '}"
        "call it outside the jitted function, or wrap it with partita.op",
    )


def random_refusal() -> errors.TraceError:
    return refusal(
        errors.RandomWhileTracingError,
        "random numbers drawn while tracing would be the same on every call; "
        "draw them outside the jitted function and pass them as an argument",
    )


def reading_refusal() -> errors.TraceError:
    return refusal(
        errors.UnsupportedOperationError,
        "a file read while tracing would not be read again; use partita.load, or read it outside "
        "the jitted function and pass what it holds as an argument",
    )


def exception(kind: str, message: str) -> Exception:
    """The exception for an error of the native tracer."""
    if kind in ERRORS:
        return ERRORS[kind](message)
    refused, advice = _REFUSALS[kind]
    return refusal(refused, message + advice)
