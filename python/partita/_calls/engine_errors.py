"""How the engine's errors become exceptions, and how one rank's exception reaches the others."""

from __future__ import annotations

import builtins
import pickle
import traceback

from numpy.linalg import LinAlgError

from partita import errors
from partita._sparse import outlines
from partita.errors import RemoteError


def from_engine(name: str, message: str, is_of_data: bool) -> BaseException:
    """The exception for an error of the engine, which names its class."""
    kinds = {**vars(builtins), **vars(errors), "LinAlgError": LinAlgError}
    error: BaseException = kinds[name](message)
    if is_of_data:
        vars(error)["_is_of_data"] = True
        outlines.forget()
    return error


def is_of_data(error: BaseException) -> bool:
    """Whether a plan stopped at the values in an array, as at a singular matrix."""
    return "_is_of_data" in vars(error)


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
