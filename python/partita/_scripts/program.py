"""Runs one script in this process, from its start to its exit status."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext

from partita import errors
from partita._calls.switches import switches
from partita._recording.explanation import Explanation
from partita._scripts import tracebacks
from partita._scripts.command_line import Request, UsageError
from partita._scripts.engine import Engine
from partita._scripts.imports import OwnModules
from partita._scripts.main_module import MainModule, own_paths
from partita._tracing.origins import UserCode


def _start_engine(request: Request) -> Engine:
    options = request.options
    user = UserCode.of_script(request.target, own_paths(request))
    explanation = Explanation(os.path.basename(request.target), "it is a script.")
    switches.verifying |= "--verify" in options
    try:
        engine = Engine(user, explanation, options.get("--memory"), options.get("--devices"))
    except (ValueError, errors.DeviceError) as error:
        raise UsageError(error) from None
    OwnModules(user).install()
    return engine


def run(request: Request) -> None:
    engine = None if switches.disabled else _start_engine(request)
    if engine is not None and getattr(sys.excepthook, "__module__", "").startswith("partita."):
        # That one aborts the job, before the script's `atexit` handlers have run.
        sys.excepthook = sys.__excepthook__
    main = MainModule(request)
    recording: AbstractContextManager[None] = engine.recording() if engine else nullcontext()
    try:
        with recording:
            main.run(has_hooks=engine is not None)
    except SystemExit:
        raise
    except BaseException as error:
        uncaught = error
    else:
        return
    tracebacks.exit_with(uncaught)
