"""Cores and ranks share sorts and scans of one long row, and factors of tall matrices."""

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose, assert_array_equal

CLUSTERS = [
    partita.Cluster.local(2),
    partita.Cluster.local(7),
    partita.Cluster.simulated(3, cores=2),
]


def shared(function, x, cluster, **options):
    plan = partita.compile(function, x, cluster=cluster, scheduler="heft", **options)
    assert len(plan.schedule) > 3
    return plan(x)


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "?"])
@pytest.mark.parametrize("spread", [3, 1e9])
def test_sorts_are_stable(cluster, dtype, spread):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=150_001) * spread).astype(int).astype(dtype)
    if x.dtype.kind == "f":
        x[::11] = np.nan
        x *= rng.choice([-1, 1], len(x))

    def sorts(x):
        return np.sort(x[::-1], kind="stable"), np.argsort(x, kind="stable")

    for found, expected in zip(shared(sorts, x, cluster), sorts(x), strict=True):
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_scans_of_integers_and_extremes_are_exact(cluster):
    def scans(x):
        floats = np.where(x == 77, np.nan, x)
        return np.cumsum(x), np.cumprod(x | 1), np.minimum.accumulate(floats), np.cumsum(x > 0)

    x = np.random.default_rng(1).integers(-(10**5), 10**5, 300_007)
    x[200_000] = 77
    for pair in zip(shared(scans, x, cluster), scans(x), strict=True):
        assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_running_sum_of_positive_floats_never_falls(cluster):
    x = np.random.default_rng(2).random(400_001) ** 60
    found = shared(lambda x: np.cumsum(x), x, cluster)
    assert_allclose(found, np.cumsum(x), rtol=1e-12)
    assert (np.diff(found) >= 0).all()
    exact = partita.compile(lambda x: np.cumsum(x), x, cluster=cluster, rewrites="exact")
    assert_array_equal(exact(x), np.cumsum(x))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
@pytest.mark.parametrize("shape", [(140_001, 1), (50_003, 7), (9001, 40)])
def test_a_tall_matrix_has_numpys_factors(dtype, shape):
    rng = np.random.default_rng(3)
    a = (rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype == "c16" else 0)).astype(
        dtype
    )

    def factors(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        values = np.linalg.svd(a, compute_uv=False)
        return (
            *np.linalg.qr(a),
            s,
            values,
            u * s @ vh,
            u.conj().T @ u,
            np.linalg.lstsq(a, a[::-1, 0])[0],
        )

    for found, expected in zip(shared(factors, a, CLUSTERS[0]), factors(a), strict=True):
        scale = 1000 * np.finfo(dtype).eps * max(np.abs(expected).max(), 0.1)
        assert_allclose(found, expected, rtol=0, atol=scale, strict=True)
