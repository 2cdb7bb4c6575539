"""Runs one script in this process, from its start to its exit status."""

from __future__ import annotations

import sys
from contextlib import nullcontext

from partita import errors
from partita._calls.switches import switches
from partita._scripts import summary, tracebacks
from partita._scripts.command_line import Request, UsageError, check_target
from partita._scripts.engine import Engine
from partita._scripts.imports import OwnModules
from partita._scripts.main_module import MainModule, own_paths
from partita._tracing.origins import UserCode


def _start_engine(request: Request) -> Engine | None:
    options = request.options
    user = UserCode.of_script(request.target, own_paths(request))
    explanation = summary.explanation_for(request)
    try:
        engine = Engine(user, explanation, options.get("--memory"), options.get("--devices"))
    except (ValueError, errors.DeviceError) as error:
        raise UsageError(error) from None
    check_target(request)
    summary.arrange(request, user, explanation)
    if getattr(sys.excepthook, "__module__", "").startswith("partita."):
        # That one aborts the job, before the script's `atexit` handlers have run.
        sys.excepthook = sys.__excepthook__
    # A debugger or a coverage tool must see the lines as they were written.
    if sys.gettrace() is not None and "--memory" not in options:
        return None
    OwnModules(user).install()
    return engine


def _choose_engine(request: Request) -> Engine | None:
    if not switches.disabled:
        return _start_engine(request)
    check_target(request)
    for option in request.options:
        print(f"partita: PARTITA_DISABLE is set, so {option} does nothing", file=sys.stderr)
    return None


def run(request: Request) -> None:
    engine = _choose_engine(request)
    main = MainModule(request)
    try:
        # No variable holds the recording: a saved traceback would keep it, and with it the
        # script's globals, in a cycle that Python cannot collect.
        with engine.recording() if engine else nullcontext():
            main.run(has_hooks=engine is not None)
    except SystemExit:
        raise
    except BaseException as error:
        uncaught = error
    else:
        return
    tracebacks.exit_with(uncaught)
