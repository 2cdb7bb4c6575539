"""Paths that only large arrays take give NumPy's results: sorts, tallies and stencils in place."""

import numpy as np
import partita
import pytest
from more_programs import gray_scott
from programs import heat
from science_programs import SCIENCE_WORKLOADS
from timing import check_equal
from trace_support import Whole

OPTIONS = {
    "one core": {"cluster": partita.Cluster.local(1)},
    "three cores": {"cluster": partita.Cluster.local(3)},
    "tiled": {"cluster": partita.Cluster.simulated(3), "scheduler": "round-robin", "tile": 9000},
}
N = 40_000


@pytest.mark.parametrize("name", SCIENCE_WORKLOADS)
def test_science_programs_equal_numpy(name):
    workload = SCIENCE_WORKLOADS[name]
    args = workload.inputs(0.05)
    check_equal(name, Whole(workload.function)(*args), workload.function(*args))


def with_special_values(rng, n):
    x = rng.standard_normal(n)
    x[rng.integers(0, n, n // 4)] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan], n // 4)
    return x


KEYS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "single": lambda rng, n: rng.standard_normal(n, dtype=np.float32),
    "special": with_special_values,
    "close beside a far one": lambda rng, n: np.r_[
        1 + rng.integers(0, 99, n - 1) * 2.0**-52, -1e300
    ],
    "every scale": lambda rng, n: rng.integers(-(2**63), 2**63 - 1, n) >> rng.integers(0, 63, n),
    "unsigned": lambda rng, n: rng.integers(0, 2**64 - 1, n, dtype=np.uint64, endpoint=True),
    "few values": lambda rng, n: rng.integers(-3, 3, n, dtype=np.int8),
    "bools": lambda rng, n: rng.random(n) < 0.5,
    "ascending": lambda rng, n: np.arange(n) // 3,
    "descending": lambda rng, n: -(np.arange(n) // 3),
}


@pytest.mark.parametrize("shape", [(N,), (4, 1000), (20, 49)])
@pytest.mark.parametrize("kind", KEYS)
def test_sorts_are_stable_to_the_bit(kind, shape):
    x = KEYS[kind](np.random.default_rng(1), np.prod(shape)).reshape(shape)
    values, positions = Whole(lambda x: (np.sort(x), np.argsort(x)))(x)
    expected = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(positions, expected)
    assert values.tobytes() == np.take_along_axis(x, expected, -1).tobytes()


def folded(ufunc, start, shape, index, values):
    table = np.full(shape, start)
    ufunc.at(table, index, values)
    return table


TALLIES = [
    lambda i, x: np.bincount(i, minlength=70),
    lambda i, x: (np.bincount(i, x[:, 0] ** 2, 70) / np.bincount(i // 2, minlength=70).max())[i],
    lambda i, x: np.histogram(x, 30)[0][3:9],
    lambda i, x: folded(np.add, 0.0, (50, 3), i - 50, np.sin(x)),
    lambda i, x: folded(np.add, 0.0, (50, 7), (i, i % 7), x[:, 1]),
    lambda i, x: folded(np.add, 1.0, 50, i, 2.0),
    lambda i, x: folded(np.maximum, -np.inf, 50, i, x[:, 2]),
]


@pytest.mark.parametrize("where", OPTIONS)
@pytest.mark.parametrize("program", TALLIES)
def test_tallies_equal_numpy(program, where):
    rng = np.random.default_rng(2)
    args = rng.integers(0, 50, N), rng.standard_normal((N, 3))
    check_equal(where, Whole(program, **OPTIONS[where])(*args), program(*args))


def test_a_histogram_stores_no_index():
    x = partita.spec((4_000_000,), "float64")
    plan = partita.compile(lambda x: np.histogram(x, 50, (0, 1))[0], x, **OPTIONS["three cores"])
    assert plan.peak_memory[0] < 4_000_000


@pytest.mark.parametrize("where", OPTIONS)
@pytest.mark.parametrize(
    "program",
    [
        lambda x, i: x[i] + 1,
        lambda x, i: (x[i] + 1)[::2],
        lambda x, i: (x[i] + 1)[:-3].sum(),
        lambda x, i: np.diagonal(x[i.reshape(200, 200)] + 1),
        lambda x, i: folded(np.add, 0.0, 50, i, 1.0)[:3],
    ],
)
def test_a_bad_index_raises_even_where_nothing_reads_it(program, where):
    i = np.zeros(N, dtype=int)
    i[-3] = 50
    with pytest.raises(IndexError, match="50"):
        Whole(program, **OPTIONS[where])(np.ones(50), i)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_division_by_powers_of_two_rounds_down(dtype):
    def program(x):
        return [result for k in (1, 2, 64) for result in (x // k, x % k)]

    limits = np.iinfo(dtype)
    x = np.random.default_rng(3).integers(limits.min, limits.max, 99, dtype, endpoint=True)
    np.testing.assert_array_equal(Whole(program)(x), program(x), strict=True)


def test_sweeps_of_a_stencil_share_one_array():
    u = np.random.default_rng(4).random((2800, 750))
    expected = heat(u)
    for where in ["one core", "three cores"]:
        jitted = Whole(heat, **OPTIONS[where])
        check_equal(where, jitted(u), expected)
        assert jitted.plan(u).peak_memory[0] < 1.4 * u.nbytes


def test_periodic_stencils_write_back_after_their_last_reader():
    u, v = 0.5 * np.random.default_rng(5).random((2, 2100, 1000))
    jitted = Whole(gray_scott, cluster=partita.Cluster.simulated(1, cores=2, seed=1))
    check_equal("gray_scott", jitted(u, v), gray_scott(u, v))
