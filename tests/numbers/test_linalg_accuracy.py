"""No routine of `np.linalg` is much less accurate than NumPy's."""

import numpy as np
import partita
import pytest

SIDE = 48
WIDE = np.clongdouble
CASES = [
    (dtype, 10.0**digits)
    for dtypes, reach in [(["f4", "c8"], [1, 4, 6]), (["f8", "c16"], [1, 7, 13])]
    for dtype in dtypes
    for digits in reach
]


def eliminate(a, b):
    """The solution and the determinant, in extended precision."""
    rows, determinant = np.hstack([a, b]).astype(WIDE), WIDE(1)
    for k in range(SIDE):
        pivot = k + abs(rows[k:, k]).argmax()
        rows[[k, pivot]] = rows[[pivot, k]]
        determinant *= rows[k, k] if pivot == k else -rows[k, k]
        rows[k] /= rows[k, k]
        rows[k + 1 :] -= np.outer(rows[k + 1 :, k], rows[k])
    for k in reversed(range(SIDE)):
        rows[:k] -= np.outer(rows[:k, k], rows[k])
    return rows[:, SIDE:], determinant


def wide_cholesky(a):
    a = a.astype(WIDE)
    for k in range(SIDE):
        a[k:, k] /= np.sqrt(a[k, k].real)
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k + 1 :, k].conj())
    return np.tril(a)


def gap(got, exact):
    return abs(got - exact).max() / abs(exact).max()


def rebuilt(left, values, right):
    return (left.astype(WIDE) * values) @ right.astype(WIDE)


def solution_error(x, a, b):
    return gap(x, eliminate(a, b)[0])


def inverse_error(x, a, _):
    return solution_error(x, a, np.eye(SIDE))


# Each routine, and the error of its result. Vectors are judged by the matrix that they give back.
ROUTINES = {
    "solve": (np.linalg.solve, solution_error),
    "lstsq": (lambda a, b: np.linalg.lstsq(a, b, 0)[0], solution_error),
    "inv_times": (lambda a, b: np.linalg.inv(a) @ b, solution_error),
    "inv": (lambda a, _: np.linalg.inv(a), inverse_error),
    "pinv": (lambda a, _: np.linalg.pinv(a), inverse_error),
    "det": (lambda a, _: np.linalg.det(a), lambda x, a, b: gap(x, eliminate(a, b)[1])),
    "slogdet": (
        lambda a, _: np.linalg.slogdet(a)[1],
        lambda x, a, b: abs(x - np.log(abs(eliminate(a, b)[1]))),
    ),
    "cholesky": (lambda a, _: np.linalg.cholesky(a), lambda x, a, _: gap(x, wide_cholesky(a))),
    "solve_with_factor": (
        lambda a, b: np.linalg.solve(np.linalg.cholesky(a).T, b),
        lambda x, a, b: solution_error(x, wide_cholesky(a).T, b),
    ),
    "qr": (lambda a, _: np.linalg.qr(a), lambda x, a, _: gap(rebuilt(x[0], 1, x[1]), a)),
    "eigh": (
        lambda a, _: np.linalg.eigh(a),
        lambda x, a, _: gap(rebuilt(x[1], x[0], x[1].conj().T), a),
    ),
    "svd": (lambda a, _: np.linalg.svd(a), lambda x, a, _: gap(rebuilt(*x), a)),
}


def system(seed, dtype, condition):
    """A positive definite matrix whose determinant is near 1, and right sides."""
    rng, unit = np.random.default_rng(seed), 1j if "c" in dtype else 1
    q, b = rng.normal(size=(2, SIDE, SIDE)) + unit * rng.normal(size=(2, SIDE, SIDE))
    q = np.linalg.qr(q)[0]
    a = (q * condition ** np.linspace(-0.5, 0.5, SIDE)) @ q.conj().T
    return ((a + a.conj().T) / 2).astype(dtype), b[:, :3].astype(dtype)


@pytest.mark.parametrize(("dtype", "condition"), CASES)
@pytest.mark.parametrize("name", ROUTINES)
def test_errors_are_near_numpys(name, dtype, condition):
    routine, error = ROUTINES[name]
    systems = [system(seed, dtype, condition) for seed in range(4)]
    allowed = 10 * max(error(routine(*args), *args) for args in systems) + 10 * np.finfo(dtype).eps
    for tile in [None, 20]:
        plan = partita.compile(routine, *systems[0], tile=tile)
        assert max(error(plan(*args), *args) for args in systems) <= allowed


def test_a_gaussian_kernel_in_single_precision_has_a_factor():
    x = np.linspace(0, 5, 200)
    kernel = (np.exp(-0.5 * (x[:, None] - x) ** 2) + 1e-6 * np.eye(200)).astype("f4")
    got = partita.compile(lambda k: np.linalg.cholesky(k), kernel)(kernel)
    np.testing.assert_allclose(got, np.linalg.cholesky(kernel), atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["eigvalsh", "svdvals", "eigh", "svd"])
def test_a_large_spectrum_takes_all_cores_and_has_the_same_bits_each_time(name):
    def function(a):
        found = getattr(np.linalg, name)(a)
        if name == "eigh":
            return (found[1] * found[0]) @ found[1].T
        return (found[0] * found[1]) @ found[2] if name == "svd" else found

    a = np.random.default_rng(1).normal(size=(800, 800))
    a += a.T
    one, four = (
        partita.compile(function, a, cluster=partita.Cluster.simulated(1, cores=cores))
        for cores in (1, 4)
    )
    assert four.makespan < one.makespan / 2
    np.testing.assert_allclose(first := four(a), function(a), atol=1e-10)
    np.testing.assert_array_equal(four(a), first)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_eigenvalues_of_tiny_matrices_at_any_scale(n, dtype):
    rng = np.random.default_rng(n)
    a = (rng.normal(size=(600, n, n, 2)) @ ([1, 1j] if dtype is complex else [1, 0])).astype(dtype)
    a[:200] = np.round(a[:200])
    a[200:300] = np.eye(n) + 1e-9 * a[200:300]
    a[300:400] *= 10.0 ** rng.integers(-20, 20, (100, n, n))
    a[400:] *= 10.0 ** rng.integers(-300, 300, (200, 1, 1))
    expected = np.linalg.eigvalsh(a)
    error = abs(partita.compile(lambda a: np.linalg.eigvalsh(a), a)(a) - expected)
    assert (error <= 1e-14 * abs(expected).max(-1, keepdims=True)).all()
