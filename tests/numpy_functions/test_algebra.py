"""Rewritten algebra and tiled factorisations give NumPy's results."""

import numpy as np
import partita
import pytest
from more_programs import MORE_WORKLOADS
from timing import check_equal
from trace_support import Whole

N = 130
OPTIONS = {
    "local": {},
    "tiled": {"cluster": partita.Cluster.simulated(3), "scheduler": "round-robin", "tile": 37},
}


def least_squares(a, b):
    q, r = np.linalg.qr(a)
    return np.linalg.solve(r, q.T @ b), np.linalg.solve(r.T, r.T @ b)


def both_triangles(a, b):
    factor = np.linalg.cholesky(a @ a.T)
    return np.linalg.solve(factor.T, np.linalg.solve(factor, b)), factor


def inverse_used_twice(a, b):
    inverse = np.linalg.inv(a)
    return inverse @ b, b.T @ inverse


PROGRAMS = [
    least_squares,
    both_triangles,
    inverse_used_twice,
    lambda a, b: np.linalg.inv(a) @ b[:, 0],
    lambda a, b: b.T @ np.linalg.inv(a) @ a.T,
    lambda a, b: a @ a @ a.T @ b,
    lambda a, b: (a.T @ a)[3:50, 40:] + 1.0,
    lambda a, b: np.linalg.cholesky(np.exp(-((a - a.T) ** 2)) + N * np.eye(N)),
]


@pytest.mark.parametrize("where", OPTIONS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_rewritten_algebra_equals_numpy(program, where):
    rng = np.random.default_rng(0)
    args = np.eye(N) + 0.03 * rng.standard_normal((N, N)), rng.standard_normal((N, 3))
    check_equal(where, Whole(program, **OPTIONS[where])(*args), program(*args))


@pytest.mark.parametrize(
    "program", [lambda a: np.linalg.inv(a) @ a, lambda a: np.linalg.solve(np.linalg.qr(a)[1], a)]
)
def test_rewritten_solves_still_raise_on_a_singular_matrix(program):
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        Whole(program)(np.diag([1.0, 0.0, 2.0]))


@pytest.mark.parametrize("tile", [None, 50])
@pytest.mark.parametrize("diagonal", [0.0, 1e-14])
def test_lu_is_as_stable_as_lapack_where_diagonal_tiles_are_singular(diagonal, tile):
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((2, 400, 400))
    a[:200, :200] *= diagonal
    a[200:, 200:] *= diagonal
    cluster = partita.Cluster.simulated(2, cores=2)
    solve = Whole(lambda a, b: np.linalg.solve(a, b), cluster=cluster, tile=tile)

    def backward_error(x):
        return np.linalg.norm(a @ x - b) / (np.linalg.norm(a) * np.linalg.norm(x))

    assert backward_error(solve(a, b)) < 4 * backward_error(np.linalg.solve(a, b))


@pytest.mark.parametrize("where", OPTIONS)
@pytest.mark.parametrize("name", MORE_WORKLOADS)
def test_further_benchmark_programs_equal_numpy(name, where):
    workload = MORE_WORKLOADS[name]
    args = workload.inputs(64 / workload.size)
    result = Whole(workload.function, **OPTIONS[where])(*args)
    check_equal(name, result, workload.function(*args))


CANCELLATIONS = [
    lambda a, b: np.sqrt(a * a - b * b),
    lambda a, b: a * b[::-1] - b * a[::-1],
    lambda a, b: np.sqrt(0.1 * a - (0.1 * a).min()),
    lambda a, b: np.sqrt(0.1 * a + abs((0.1 * a).min())),
    lambda a, b: np.sqrt((0.7 * a).max(1, keepdims=True) - 0.7 * a),
    lambda a, b: np.sqrt((0.3 * a + 1) - (0.3 * a + 1).min() + 0 * (0.3 * a).max()),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rows", [5, 40_001])
@pytest.mark.parametrize("program", CANCELLATIONS)
def test_equal_products_cancel_exactly(program, rows, dtype):
    a = np.random.default_rng(0).standard_normal((rows, 3)).astype(dtype)
    found, expected = Whole(program)(a, a.copy()), program(a, a)
    assert not np.isnan(found).any()
    np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("sides", [(2, 2, 2), (3, 3, 1), (1, 4, 3), (3, 2, 4), (3, 3, 3)])
def test_stacks_of_tiny_products_equal_numpy(sides):
    (m, k, n), rng = sides, np.random.default_rng(0)
    a, b = rng.standard_normal((3, 401, m, k)), rng.standard_normal((401, k, n))
    check_equal("stack", Whole(lambda a, b: a @ b)(a, b), a @ b)
