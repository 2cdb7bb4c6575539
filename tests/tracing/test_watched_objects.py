"""Sets, and the objects and attributes of libraries, never go stale."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.stats
from partita import errors
from trace_support import Interpreted, assert_same

X = np.array([1.0, -2.0, 3.0])


def test_objects_of_scipy_never_go_stale():
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
    normal, points = scipy.stats.norm(), scipy.stats.qmc.Halton(1, scramble=False)
    steady = Interpreted(lambda x: x * spline(0.5) + normal.pdf(0.5))
    for _ in range(2):
        spline.c[...] *= 2
        assert_same(steady(X), steady.function(X))
    traces = len(steady.traces)
    np.random.random()
    steady(X)
    assert len(steady.traces) == traces

    drawing = Interpreted(lambda x: x[0] * points.random(1)[0, 0])
    assert [drawing(X) for _ in range(3)] == [0, 0.5, 0.25]


def test_a_set_that_was_empty_is_watched():
    flags = set()
    jitted = Interpreted(lambda x: -x if "negate" in flags else x)
    assert_same(jitted(X), X)
    flags.add("negate")
    assert_same(jitted(X), -X)


def test_attributes_of_numpy_never_go_stale(monkeypatch):
    jitted = Interpreted(lambda x: np.sin(x) * getattr(np, "gain", 1) + np.pi)
    changes = [("gain", 2.0), ("gain", X.copy()), ("pi", 3), ("sin", lambda x: x + np.zeros(3))]
    for name, value in [("e", np.e), *changes]:
        monkeypatch.setattr(np, name, value, raising=False)
        assert_same(jitted(X), jitted.function(X))
    np.gain[0] = 7
    assert_same(jitted(X), jitted.function(X))
    assert len(jitted.traces) == 5
    with pytest.raises(errors.UnsupportedOperationError, match="attribute of numpy"):
        Interpreted(lambda x: setattr(np, "gain", 3))(X)
