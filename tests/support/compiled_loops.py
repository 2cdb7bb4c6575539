"""Makes `jit` compile every loop from its first round, however short it is."""

import contextlib
import math
from unittest import mock

import partita
from partita._calls.jit import Jitted
from partita._recording import economy


@contextlib.contextmanager
def eagerly():
    """For the functions that are jitted and called inside. None becomes one whole plan."""
    limits = economy.Limits(compiled_below=math.inf)
    with (
        mock.patch.object(economy, "limits_for", lambda settings: limits),
        mock.patch.object(Jitted, "_key", lambda *_: None),
    ):
        yield


def run_eagerly(function, *args, **options):
    """The function's value, and what `explain` says of the call."""
    with eagerly():
        jitted = partita.jit(function, **options)
        return jitted(*args), jitted.explain()


def is_compiled(explanation):
    """Whether a loop ran as machine code, and none stayed in Python."""
    return "ran as machine code" in explanation and "stayed in Python" not in explanation


def is_native(explanation):
    """Whether those loops have left nothing to Python either."""
    return is_compiled(explanation) and "Left to Python inside" not in explanation
