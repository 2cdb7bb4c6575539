"""Makes `jit` compile every loop from its first round, however short it is."""

import contextlib
import copy
import math
import operator
import traceback
from unittest import mock

import numpy as np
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


def outcome(function, args):
    """What a call gives or raises, and what it leaves in copies of its arguments."""
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except Exception as error:
        lines = [(it.name, it.lineno) for it in traceback.extract_tb(error.__traceback__)]
        return (type(error), str(error), lines[-1]), args


def assert_same(found, expected, rtol=0.0):
    """The same types and layouts too."""
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, rtol)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        if rtol and np.asarray(expected).dtype.kind in "fc":
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)
        if isinstance(expected, np.ndarray) and expected.size > 1:
            layout = operator.attrgetter("c_contiguous", "f_contiguous", "writeable")
            assert layout(found.flags) == layout(expected.flags)
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_same(sorted(vars(found).items()), sorted(vars(expected).items()), rtol)
    else:
        assert found == expected


def like_python(function, *args, rtol=0.0, **options):
    """Checks a function against Python, and gives what `explain` says of the call."""
    expected = outcome(function, args)
    with eagerly():
        jitted = partita.jit(function, **options)
        assert_same(outcome(jitted, args), expected, rtol)
        return jitted.explain()
