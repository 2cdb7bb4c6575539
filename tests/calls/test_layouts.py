"""Arrays in Fortran's order, or with gaps, are not copied for more than a plan gains."""

import numpy as np
import partita
import pytest
from parity_support import check


def test_a_cheap_function_of_an_array_with_gaps_is_left_to_numpy():
    x = np.arange(2e6)[::2]
    cheap, costly = partita.jit(lambda x: x + 1), partita.jit(lambda x: np.sin(x) + 1)
    for _ in range(3):
        np.testing.assert_array_equal(cheap(x), x + 1)
        np.testing.assert_allclose(costly(x), np.sin(x) + 1, atol=1e-14)
    assert "arrays that have gaps" in cheap.explain()
    assert "ran as one plan" in costly.explain()
    cheap.plan(x)
    cheap(x)
    assert "ran as one plan" in cheap.explain()


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (np.concatenate([a, b]), np.hstack([a[::-1], b, a[:, :1]]) + 1),
        lambda a, b: (np.pad(a, 2), np.roll(b, 3, 0) @ a.T, np.vstack([a, np.ones(190)]).sum(0)),
    ],
)
def test_large_matrices_in_fortran_s_order_are_joined(function):
    a, b = np.random.default_rng(0).standard_normal((2, 190, 200))
    assert check(function, lambda: [a.copy().T, b.copy().T], tile=9000)
