"""With many ranks and as many indices as elements, the indices are sorted to meet the table."""

import math

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose

RANKS = 64
LENGTH = 530_001


def run(function, *args):
    cluster = partita.Cluster.simulated(RANKS, cores=4)
    handles = [partita.put(it, cluster=cluster) for it in args]
    plan = partita.compile(function, *handles, cluster=cluster, outputs="resident")
    assert any("argsort" in task.operations for task in plan.schedule)
    return np.asarray(plan(*handles))


def any_bits(shape, dtype):
    """NaNs of all kinds among them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape).copy()


def uneven_indices(length, count, seed=1):
    """A third name one element, a third are in order, and the rest have either sign."""
    at = np.random.default_rng(seed).integers(-length, length, count)
    at[: count // 3], at[-(count // 3) :] = 5 % length, np.arange(count // 3) % length
    return at


def stored(table, at, values):
    table = table.copy()
    table[at] = values
    return table


def folded(ufunc):
    def fold(table, at, values):
        table = table.copy()
        ufunc.at(table, at, values)
        return table

    return fold


def test_a_gather_keeps_every_bit():
    x, at = any_bits((LENGTH,), "f8"), uneven_indices(LENGTH, LENGTH + 9)
    assert run(lambda x, at: x[at], x, at).tobytes() == x[at].tobytes()


def test_a_gather_of_rows_by_two_indices():
    x = any_bits((500, 360, 3), "c8")
    i, j = uneven_indices(500, 180_000), uneven_indices(360, 180_000, seed=2)
    assert run(lambda x, i, j: x[i, j], x, i, j).tobytes() == x[i, j].tobytes()


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_the_last_store_wins(dtype):
    args = (
        any_bits((LENGTH,), dtype),
        uneven_indices(LENGTH, LENGTH),
        any_bits((LENGTH,), dtype)[::-1],
    )
    assert run(stored, *args).tobytes() == stored(*args).tobytes()


def test_counts():
    at = uneven_indices(LENGTH, LENGTH + 2) % LENGTH
    found = run(lambda at: np.bincount(at, minlength=LENGTH), at)
    assert found.tobytes() == np.bincount(at, minlength=LENGTH).tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_a_fold_does_not_mix_neighbours(ufunc):
    rng, at = np.random.default_rng(3), uneven_indices(LENGTH, LENGTH) % LENGTH
    values = rng.random(LENGTH) * 10.0 ** (at % 7 * 40)
    table = np.full(LENGTH, -0.0)
    table[100::50], table[101::50] = np.inf, -np.inf
    found, expected = run(folded(ufunc), table, at, values), folded(ufunc)(table, at, values)
    assert_allclose(found, expected, rtol=1e-12)
    assert np.array_equal(np.signbit(found), np.signbit(expected))


def test_a_fold_of_bits():
    args = any_bits((LENGTH,), "u2"), uneven_indices(LENGTH, LENGTH), any_bits((LENGTH,), "u2")
    fold = folded(np.bitwise_and)
    assert run(fold, *args).tobytes() == fold(*args).tobytes()


@pytest.mark.parametrize("index", [LENGTH, -LENGTH - 1])
def test_an_index_outside_the_table_raises(index):
    at = uneven_indices(LENGTH, LENGTH)
    at[77_777] = index
    with pytest.raises(IndexError, match=rf"index {index} is out of bounds.* size {LENGTH}"):
        run(lambda x, at: x[at], np.ones(LENGTH), at)


VAST = 2**32
VAST_PROGRAMS = {
    "gather": lambda x, at: x[at],
    "store": lambda x, at: stored(x, at, x),
    "count": lambda x, at: np.bincount(at, minlength=VAST),
}


@pytest.mark.parametrize(("ranks", "shares"), [(16, 3), (128, 11)], ids=["by pieces", "by sorting"])
@pytest.mark.parametrize("name", VAST_PROGRAMS)
def test_no_rank_holds_the_table(name, ranks, shares):
    specs = [partita.spec((VAST,), dtype, resident=True) for dtype in ("f8", "i8")]
    cluster = partita.Cluster.simulated(ranks, cores=64)
    plan = partita.compile(
        VAST_PROGRAMS[name], *specs, cluster=cluster, outputs="resident", memory="1 TiB"
    )
    each = 8 * VAST / ranks
    assert 2 * each + max(plan.peak_memory) <= shares * 3 * each
