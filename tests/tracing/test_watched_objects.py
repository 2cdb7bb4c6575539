"""Sets, and the attributes of libraries, never go stale."""

import numpy as np
import pytest
from partita import errors
from trace_support import Interpreted, assert_same

X = np.array([1.0, -2.0, 3.0])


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
