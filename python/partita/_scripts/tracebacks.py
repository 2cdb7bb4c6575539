"""Reports an uncaught exception as Python would, with none of Partita's frames."""

from __future__ import annotations

import os
import sys
from types import TracebackType
from typing import NoReturn

from partita._recording.sites import DEFERRED

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def _place(entry: TracebackType) -> tuple[str, int]:
    return entry.tb_frame.f_code.co_filename, entry.tb_lineno


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    is_importing = False
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_filename.startswith(_PACKAGE):
            # Python hides the frames of an import, unless another's come between them.
            while kept and _place(kept[-1])[0].startswith("<frozen importlib"):
                is_importing = bool(kept.pop())
        elif code.co_name == DEFERRED:
            # It names the operation's line, which is news only if the flush came at a later one.
            kept += [entry] * (not kept or _place(kept[-1]) != _place(entry))
        elif not (is_importing and code.co_filename.startswith("<frozen importlib")):
            kept.append(entry)
        entry = entry.tb_next
    for outer, inner in zip(kept, [*kept[1:], None], strict=False):
        outer.tb_next = inner
    return kept[0] if kept else None


def hide_our_frames(error: BaseException) -> None:
    """In the exception, and in all that are printed with it."""
    seen: set[int] = set()
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (it := waiting.pop()) is not None and id(it) not in seen:
            seen.add(id(it))
            it.__traceback__ = _without_ours(it.__traceback__)
            waiting += it.__cause__, it.__context__
            waiting += it.exceptions if isinstance(it, BaseExceptionGroup) else ()


def _print(error: BaseException) -> None:
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    try:
        sys.excepthook(*details)
    except SystemExit:
        raise
    except BaseException as second:
        hide_our_frames(second)
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(second), second, second.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)


def exit_with(error: BaseException) -> NoReturn:
    """Prints the script's exception, and ends with the status that Python gives for it."""
    hide_our_frames(error)
    _print(error)
    if type(error) is not KeyboardInterrupt:
        raise SystemExit(1)
    # Python ends by SIGINT, after `atexit`, only if the interrupt reaches it. A shell's loop
    # stops for that, and not for a status.
    hook = sys.excepthook
    sys.excepthook = lambda *_: setattr(sys, "excepthook", hook)
    raise KeyboardInterrupt
