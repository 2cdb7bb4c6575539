"""Sees each Python function start during a trace, and stops those that no stand-in could."""

from __future__ import annotations

import functools
import gc
import inspect
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from partita._tracing import trust
from partita._tracing.origins import is_ours
from partita._tracing.refusals import (
    impure_refusal,
    inexact_refusal,
    is_clone,
    reading_refusal,
)

if TYPE_CHECKING:
    from partita._tracing.session import Session

#: A stand-in may raise where the real object would not.
_HANDLING = "handling an exception"


class _Rearm:
    """Python drops a trace function that raises, and then this, which puts it back."""

    def __init__(self, watchdog: Watchdog, frame: FrameType, local: Any) -> None:
        self._watchdog, self._frame, self._local = watchdog, frame, local

    def __del__(self) -> None:
        if self._watchdog.is_active:
            sys.settrace(self._watchdog.on_call)
            self._frame.f_trace = self._local


class Watchdog:
    """The trace functions of one trace. With a limit, they also count the lines of the clones."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = threading.get_ident()
        #: The files whose code needs no look.
        self._quiet = {__file__}
        #: How many pieces of work are under way that the function did not ask for.
        self._asides = 0
        self._has_raised = False
        self.is_active = False

    def watch(self, work: Callable[[], Any]) -> Any:
        """No context manager, whose exit Ctrl-C could skip and leave to the garbage collector."""
        before, self.is_active = sys.gettrace(), True
        gc.callbacks.append(self._on_collection)
        try:
            sys.settrace(self.on_call)
            result = work()
            self._session.line()  # The limit has not seen what the last line recorded.
            if self._has_raised:
                raise inexact_refusal(_HANDLING)
            return result
        finally:
            self.is_active = False
            sys.settrace(before)
            gc.callbacks.remove(self._on_collection)

    def _on_collection(self, phase: str, info: object) -> None:
        if threading.get_ident() == self._thread:
            self._asides = self._asides + 1 if phase == "start" else max(self._asides - 1, 0)

    def on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        if frame.f_code.co_filename in self._quiet or self._asides:
            return None
        if is_clone(frame):
            return None if self._session.limit is None else self._on_line
        try:
            return self._examine(frame)
        except BaseException as error:
            self._raise(error, frame, None)

    def _examine(self, frame: FrameType) -> Any:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        file, caller = code.co_filename, frame.f_back or frame
        is_asked = is_clone(caller) or "_RELAYS_CALLS" in caller.f_globals
        if file == "<string>":
            if module.startswith("namedtuple_") or code.co_qualname.startswith("__create_fn__"):
                return None
            if not is_asked and not is_ours(caller.f_code.co_filename):
                return None  # A library wrote it.
        is_users = self._session.user.wrote(code)
        if is_ours(file) or (not is_users and trust.is_pure_module(module)):
            self._quiet.add(file)
            return None
        is_limits = caller.f_code is type(self._session)._tell.__code__
        is_aside = is_limits or code.co_name in ("_find_and_load", "__del__")
        if is_aside or _hears_collector(code) or (is_users and _handles_signal(frame)):
            self._asides += 1
            frame.f_trace_lines = False
            return self._on_aside
        if is_users:
            raise impure_refusal(f"`{code.co_qualname}`, which a trace cannot look into,")
        if code.co_name == "_showwarnmsg" and self._session.limit is not None:
            # Python has noted it as shown, and would skip it when the function runs for real.
            warnings._filters_mutated()  # type: ignore[attr-defined]
            raise inexact_refusal("a warning")
        if not is_asked or trust.is_pure_path_code(module, code.co_qualname):
            return None
        if module.startswith("importlib.") or code.co_name == "_showwarnmsg":
            return None
        if code.co_name in ("open", "read_text", "read_bytes"):
            raise reading_refusal()
        raise impure_refusal(f"`{module}.{code.co_qualname}`")

    def _on_aside(self, frame: FrameType, event: str, arg: object) -> Any:
        self._asides -= event == "return"
        return self._on_aside

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "line" and self.is_active:
            try:
                if self._has_raised:
                    inexact_refusal(_HANDLING)
                self._session.line()
            except BaseException as error:
                self._raise(error, frame, self._on_line)
        elif event == "exception" and issubclass(arg[0], Exception):
            self._has_raised |= arg[0] is not StopIteration
        return self._on_line

    def _raise(self, error: BaseException, frame: FrameType, local: Any) -> NoReturn:
        frame.f_trace = _Rearm(self, frame, local)  # type: ignore[assignment]
        raise error


def _hears_collector(code: CodeType) -> bool:
    """Older callbacks run before ours can say that a collection starts."""
    callbacks = [it.func if type(it) is functools.partial else it for it in gc.callbacks]
    functions = (it if inspect.isroutine(it) else type(it).__call__ for it in callbacks)
    return any(getattr(it, "__code__", None) is code for it in functions)


def _handles_signal(frame: FrameType) -> bool:
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
