"""What `--explain`, `--report` and `--verify` say when the script has ended."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from partita._calls.switches import switches
from partita._recording.explanation import Explanation
from partita._reports.script_page import script_page
from partita._scripts.command_line import Request, UsageError
from partita._scripts.profile import Profile
from partita._scripts.sampler import Sampler
from partita._tracing.origins import UserCode

#: How many plans are kept alive, so that a report can draw the longest.
_KEPT_PLANS = 32


def explanation_for(request: Request) -> Explanation:
    name = "<stdin>" if request.target == "-" else os.path.basename(request.target.rstrip("/"))
    return Explanation(name, "", _KEPT_PLANS if "--report" in request.options else 0)


def _say(text: str) -> None:
    """After the script's output, and to the real stream even if the script has replaced it."""
    with suppress(Exception):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print(text, file=sys.__stderr__ or sys.stderr, flush=True)


def _count(flushes: int) -> str:
    return "1 flush" if flushes == 1 else f"{flushes} flushes"


def _verdict(explanation: Explanation) -> str:
    agreed = sum(tally.times for (*_, why), tally in explanation.flushes.items() if not why)
    if explanation.differences:
        return (
            f"partita: {_count(explanation.differences)} differed from NumPy, and {agreed} agreed"
        )
    if agreed:
        return f"partita: verified {_count(agreed)} against NumPy, and found no difference"
    return "partita: no flush ran as a plan, so there was nothing to verify"


def _writable(path: str) -> str:
    """The whole path, since the script may change its folder. A long run must not be in vain."""
    whole = os.path.abspath(path)
    if not path.endswith((".html", ".htm")):
        raise UsageError(f"--report writes a web page, so {path} must end in .html")
    place = whole if os.path.exists(whole) else os.path.dirname(whole)
    is_folder = os.path.isdir(os.path.dirname(whole)) and not os.path.isdir(whole)
    if not is_folder or not os.access(place, os.W_OK):
        raise UsageError(f"cannot write the report to {path}")
    return whole


def _tell(profile: Profile, is_printed: bool, report: str | None) -> None:
    if is_printed:
        _say(f"\n{profile}")
    if report is not None:
        try:
            with open(report, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(script_page(profile))
        except OSError as error:
            _say(f"partita: cannot write the report to {report}: {error.strerror}")


def arrange(request: Request, user: UserCode, explanation: Explanation) -> None:
    """It is said after the script's own `atexit` handlers, and not by processes that it forks."""
    options, process = request.options, os.getpid()
    report = _writable(options["--report"]) if "--report" in options else None
    sampler = Sampler(user) if report or "--explain" in options else None
    switches.verifying |= "--verify" in options

    @atexit.register
    def finish() -> None:
        if os.getpid() != process:
            return
        if sampler is not None:
            _tell(Profile(explanation, sampler.stop()), "--explain" in options, report)
        if "--verify" in options:
            _say(_verdict(explanation))
