"""Vector sorts, merges and searches give NumPy's bits at every length, in every type."""

import numpy as np
import partita
import pytest
from numpy.testing import assert_array_equal

REAL = ["f8", "f4", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1", "?"]
CLUSTERS = [partita.Cluster.local(1), partita.Cluster.local(5), partita.Cluster.simulated(3)]


def values(rng, shape, dtype, is_special):
    """Over all of an integer's range. Special floats have both zeros, and NaNs that differ."""
    if np.dtype(dtype).kind != "f":
        x = rng.integers(0, 2**64, shape, np.uint64) >> rng.integers(0, 64, shape, np.uint64)
        x = np.where(rng.random(shape) < 0.5, x, ~x)
        return x % 2 == 0 if dtype == "?" else x.astype(dtype)
    x = rng.standard_normal(shape).astype(dtype)
    odd = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45], dtype)
    return np.where(rng.random(shape) < 0.3 * is_special, rng.choice(odd, shape), x)


def planned(function, x, cluster):
    return partita.compile(function, x, cluster=cluster, scheduler="heft")(x)


@pytest.mark.parametrize("dtype", REAL)
def test_rows_of_any_length_and_layout_are_sorted_stably(dtype):
    rng = np.random.default_rng(0)
    for length in [1, 7, 17, 64, 129, 256, 257, 1031, 66_000]:
        x = values(rng, (length, 3), dtype, length % 2)
        rows = x.T.copy()
        for function, given, axis in [(np.sort, rows, 1), (lambda x: np.sort(x, 0), x, 0)]:
            found = planned(function, given, CLUSTERS[0])
            assert found.tobytes() == np.sort(given, axis, stable=True).tobytes(), length


@pytest.mark.parametrize("cores", [2, 5])
@pytest.mark.parametrize("dtype", REAL)
def test_merges_keep_the_order_of_zeros_and_nans(dtype, cores):
    x = values(np.random.default_rng(cores), 100_003, dtype, True)
    found = planned(lambda x: np.sort(x), x, partita.Cluster.local(cores))
    assert found.tobytes() == np.sort(x, stable=True).tobytes()


def extremes(x):
    return x.argmax(), x.argmin(), x.T.argmax(), x.argmax(-1), x.argmin(-1), x[0].argmin()


@pytest.mark.parametrize("dtype", REAL)
def test_the_first_extreme_is_found(dtype):
    rng = np.random.default_rng(1)
    for shape, cluster in zip([(7, 9001), (40, 33, 32), (1200, 45)], CLUSTERS, strict=True):
        x = values(rng, shape, dtype, len(shape) == 3)
        if len(shape) == 2:
            x = np.clip(x, *np.sort(x, None)[[3, -4]])
        for found, expected in zip(planned(extremes, x, cluster), extremes(x), strict=True):
            assert_array_equal(found, expected, strict=True)
