"""What the library's functions do beyond equalling NumPy: their limits, and their graphs."""

import numpy as np
import partita
import pytest
from parity_support import check
from partita import errors
from partita._tracing import trace
from trace_support import Whole

RNG = np.random.default_rng(2)


def graph(function, *shapes):
    return str(trace(function, [partita.spec(shape, "float64") for shape in shapes], {}).graph)


def test_rearrangements_need_no_gather():
    def rearrange(a):
        padded = np.pad(np.roll(np.tile(a, 2), (1, -2), (0, 1)), 3, "reflect")
        return np.diff(np.triu(np.delete(np.repeat(padded, 2, 0), [1, 4], 1)))

    assert "gather" not in graph(rearrange, (6, 5)).lower()
    assert "gather" in graph(lambda a: a[[0, 2, 1]], (6, 5)).lower()


def test_einsum_makes_no_large_intermediate():
    n = 100_000
    text = graph(lambda *x: np.einsum("ik,jk,jl,l->i", *x), (n, 3), (n, 3), (n, 4), (4,))
    assert f"{n}, 3" in text
    assert f"{n}, {n}" not in text


def test_einsum_takes_more_operands_than_it_can_order_exactly():
    def chain(a):
        return np.einsum(*(x for i in range(14) for x in (a, [i, i + 1])), optimize="greedy")

    assert check(chain, lambda: [np.arange(9.0).reshape(3, 3) / 10])


def test_bincount_refuses_to_grow():
    count = Whole(lambda x: np.bincount(x, minlength=3))
    assert count(np.array([2, 0, 2])).tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="raise minlength"):
        count(np.array([2, 0, 3]))
    with pytest.raises(errors.DataDependentShapeError, match="minlength"):
        Whole(lambda x: np.bincount(x))(np.array([1]))
    assert Whole(lambda x: np.bincount(x), static="x")(np.array([2])).tolist() == [0, 0, 1]


def test_residuals_of_a_deficient_fit_raise_only_if_they_are_used():
    a, b = np.ones((5, 2)), RNG.standard_normal(5)
    assert check(lambda a, b: np.linalg.lstsq(a, b)[0], lambda: (a, b))
    for use in (lambda a, b: np.linalg.lstsq(a, b), lambda a, b: np.linalg.lstsq(a, b)[1][0] + 1):
        with pytest.raises(ValueError, match="does not have full rank"):
            Whole(use)(a, b)


def test_weights_that_sum_to_zero_raise():
    for function in (lambda x, w: np.average(x, weights=w), lambda x, w: np.cov(x, aweights=w)):
        with pytest.raises(ZeroDivisionError, match="Weights sum to zero"):
            Whole(function)(np.ones(3), np.zeros(3))


def test_a_determinant_survives_factors_that_overflow():
    assert check(lambda a: np.linalg.det(a), lambda: [np.diag([1e200, 1e200, -1e-200, 1e-200])])


@pytest.mark.parametrize("length", [0, 1, 32, 33, 34, 64, 65])
def test_searchsorted_finds_every_place(length):
    def search(a, v):
        return np.searchsorted(a, v), np.searchsorted(a, v, "right")

    assert check(search, lambda: (np.arange(length) // 2 * 2.0, np.arange(-1, length + 2)), tile=20)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.pad(a, 1, "median"),
        lambda a: np.quantile(a, 0.5, method="nearest"),
        lambda a: np.linalg.qr(a, "raw"),
        lambda a: np.sort(a, order="field"),
        lambda a: np.linalg.eig(a),
        lambda a: np.roll(a, a.argmax()),
    ],
)
def test_an_unsupported_option_is_refused_at_its_line(call):
    with pytest.raises(errors.UnsupportedOperationError, match=r"test_library\.py:\d+"):
        Whole(call)(np.eye(3))


def test_scipy_is_not_imported(run_script):
    run_script(
        """
        import sys, numpy as np, partita
        partita.compile(lambda a: np.linalg.inv(a).sum(), np.eye(3))(np.eye(3))
        assert "scipy" not in sys.modules
        """
    )


@pytest.mark.parametrize("offset", [10**21, -(10**21)])
def test_a_diagonal_may_lie_any_distance_outside(offset):
    found = partita.compile(lambda: np.eye(3, 4, offset))()
    np.testing.assert_array_equal(found, np.eye(3, 4, offset), strict=True)
