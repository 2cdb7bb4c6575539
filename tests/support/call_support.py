"""What the tests of calls share with the scripts that they launch."""

import numpy as np
import partita
from programs import WORKLOADS

SPREAD = {"scheduler": "round-robin", "tile": 7}
"""Options that spread even a tiny program over every rank, in uneven tiles."""

SIZES = {"kalman": 23, "solve_products": 20, "option_prices": 101, "correlation": 45}


def workload(name):
    """A benchmark's function, and small arguments for it."""
    function, make, _ = WORKLOADS[name]
    arguments = make(np.random.default_rng(7), SIZES[name])
    return function, ((arguments[0][:, :17].copy(),) if name == "correlation" else arguments)


def solve(a, b):
    return np.linalg.solve(a, b) + 1.0


SOLVE_LINE = f"call_support.py:{solve.__code__.co_firstlineno + 1}"


def system():
    """Arguments for `solve`."""
    rng = np.random.default_rng(1)
    return 9 * np.eye(20) + rng.standard_normal((20, 20)), rng.standard_normal((20, 15))


def conjugate_gradient(a, b, tolerance=1e-24):
    def step(state):
        x, r, p, rr, rounds = state
        ap = a @ p
        alpha = rr / (p @ ap)
        r = r - alpha * ap
        return x + alpha * p, r, r + (r @ r) / rr * p, r @ r, rounds + 1

    start = np.zeros_like(b), b, b, b @ b, 0
    x, *_, rounds = partita.while_loop(lambda state: state[3] > tolerance, step, start)
    return x, rounds


def assert_same(got, expected):
    """The same structure, dtypes and shapes, and values within 1e-9 of the largest."""
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    assert type(got) is type(expected)
    tolerance = 1e-9 * np.max(np.abs(expected), initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance, strict=True)
