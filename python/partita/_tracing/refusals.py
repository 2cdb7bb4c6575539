"""The current trace, and errors that end it even if the traced code catches them."""

from __future__ import annotations

import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from partita import errors
from partita._native import record
from partita._tracing.origins import is_ours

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

_JIT_RUNS_IT = "partita.jit runs such code on every call"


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


def is_clone(frame: FrameType) -> bool:
    """Only clones have builtins that are not a plain dict."""
    return type(frame.f_builtins) is not dict


def is_users_request(frame: FrameType) -> bool:
    """Whether what the frame asks of a stand-in is for the traced function, not for a message."""
    if is_clone(frame) or "_RELAYS_CALLS" in frame.f_globals:
        return True
    return is_tracing() and not is_ours(frame.f_code.co_filename)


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


def impure_refusal(what: str, instead: str = "use it outside the function") -> errors.TraceError:
    return refusal(
        errors.UnsupportedOperationError,
        f"{what} may read or change something that a plan cannot watch, and would run only once; "
        f"{instead}, or wrap it with partita.op. {_JIT_RUNS_IT}",
    )


def inexact_refusal(what: str) -> errors.TraceError:
    """Ends an attempt by `jit`, which then runs the function itself."""
    return refusal(errors.UnsupportedOperationError, f"{what} needs the function to really run")


def leave_to_numpy(what: str) -> None:
    """Refuses what a plan may do in its own way, if the trace must be NumPy's to the letter."""
    if current().must_equal_numpy:
        raise inexact_refusal(what)


def leave_to_numpy_where(condition: Any, what: str) -> None:
    """Fails the run for data that only the library handles, which then repeats the flush.

    A whole plan may be called where nothing repeats it, so `jit` makes none.
    """
    if current().limit is not None:
        leave_to_numpy(what)
    record.check(condition, f"a plan cannot give {what}")


def text_refusal() -> errors.TraceError:
    return refusal(
        errors.UnsupportedOperationError,
        "this makes text from a value that is known only when the program runs; return the value "
        f"instead. {_JIT_RUNS_IT}",
    )


def random_refusal() -> errors.TraceError:
    return refusal(
        errors.RandomWhileTracingError,
        "random numbers drawn while tracing would be the same on every call; "
        f"draw them outside the function and pass them as an argument. {_JIT_RUNS_IT}",
    )


def reading_refusal() -> errors.TraceError:
    return refusal(
        errors.UnsupportedOperationError,
        "a file used while tracing would not be read again, nor written; use partita.load and "
        f"partita.save, or read it outside the function and pass what it holds. {_JIT_RUNS_IT}",
    )


def exception(kind: str, message: str) -> Exception:
    """The exception for an error of the native tracer."""
    if kind in ERRORS:
        return ERRORS[kind](message)
    refused, advice = _REFUSALS[kind]
    return refusal(refused, message + advice)
