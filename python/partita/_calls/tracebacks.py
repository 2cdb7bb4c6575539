"""Keeps the tracer's own frames out of the user's tracebacks."""

from types import TracebackType

from partita._tracing.origins import is_ours
from partita.errors import TraceError


def shorten(error: Exception) -> None:
    """Drops Partita's frames, but for those that raised an error other than a refusal."""
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    kept: TracebackType | None = None
    is_cause = not isinstance(error, TraceError)
    for step in reversed(steps):
        is_users = not is_ours(step.tb_frame.f_code.co_filename)
        if is_users or is_cause:
            kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
        is_cause = is_cause and not is_users
    error.__traceback__ = kept
