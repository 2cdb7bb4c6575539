"""Floating-point errors of plans warn, raise or pass as `np.errstate` says."""

import warnings

import numpy as np
import partita
import pytest
from recording_support import is_planned

X = np.linspace(1, 2, 400_000)


def logarithm(x):
    y = np.sin(x)
    return np.log(-y)


def impure_logarithm(x):
    np.random.rand()
    return logarithm(x)


LINE = logarithm.__code__.co_firstlineno + 2
CALLERS = {
    "jit": lambda: partita.jit(logarithm),
    "recorded": lambda: partita.jit(impure_logarithm),
    "compile": lambda: partita.compile(logarithm, X),
    "budget": lambda: partita.compile(logarithm, X, memory="64 MiB"),
}


@pytest.mark.parametrize("make", CALLERS.values(), ids=CALLERS)
def test_every_call_reports_at_the_users_line(make):
    function = make()
    for _ in range(7):
        with warnings.catch_warnings(record=True, action="always") as warned:
            assert np.isnan(function(X)).all()
        assert [(it.category, it.filename, it.lineno) for it in warned] == [
            (RuntimeWarning, __file__, LINE)
        ]
        assert "invalid value encountered in log" in str(warned[0].message)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match="in log"):
        function(X)
    with warnings.catch_warnings(action="error"):
        with np.errstate(invalid="ignore"):
            function(X)
        assert np.isfinite(function(-X)).all()


def test_elements_outside_a_mask_report_nothing():
    def invert(x):
        y = np.floor(x) - 1
        y[y > 0] = 1 / y[y > 0]
        return y

    jitted = partita.jit(invert)
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert np.array_equal(jitted(X), invert(X))
    assert is_planned(jitted) and not warned
    with np.errstate(all="raise"):
        assert np.array_equal(partita.compile(invert, X)(X), invert(X))
