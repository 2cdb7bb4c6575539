"""Indexing a spread array by arrays of indices leaves its pieces where they are."""

import numpy as np
import partita
import pytest
from numpy.testing import assert_array_equal


def stored(a, i, j):
    a = a * 1
    a[i % len(a), j] = np.arange(len(i))
    return a


def rows_stored(a, i, j):
    a = a * 1
    a[i[:40]] = j[:40, None]
    return a


def added(a, i, j):
    a = a * 1
    np.add.at(a, (i // 9, j // 9), 0.1 * i)
    return a


PROGRAMS = {
    "elements": lambda a, i, j: a[i, j],
    "rows": lambda a, i, j: a[i[:30]],
    "columns": lambda a, i, j: a[:, j[:30]],
    "a grid of indices": lambda a, i, j: a[i[:50, None], j[:60]],
    "of a view": lambda a, i, j: a[::-3, 5:].T[j % 900, i % 300],
    "of a result": lambda a, i, j: 2 * (a * a).ravel()[i * j],
    "one row": lambda a, i, j: a[i[3]],
    "stored": stored,
    "rows stored": rows_stored,
    "added": added,
}
CLUSTERS = {"3 ranks": (3, 2), "16 ranks": (16, 1), "large": (8, 32)}


def planned(function, args, cluster, **options):
    cluster = partita.Cluster.simulated(CLUSTERS[cluster][0], cores=CLUSTERS[cluster][1])
    handles = [partita.put(it, cluster=cluster) for it in args]
    plan = partita.compile(function, *handles, cluster=cluster, outputs="resident", **options)
    return plan, handles


def arguments():
    rng = np.random.default_rng(0)
    return rng.normal(size=(1500, 1400)), *rng.integers(-1400, 1400, (2, 3000))


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_equals_numpy_and_sends_little_of_the_table(name, cluster):
    plan, handles = planned(PROGRAMS[name], args := arguments(), cluster)
    assert_array_equal(np.asarray(plan(*handles)), PROGRAMS[name](*args), strict=True)
    assert plan.last_run.bytes_sent < args[0].nbytes / 2


@pytest.mark.parametrize("name", ["elements", "stored", "added"])
def test_an_index_outside_the_table_raises(name):
    a, i, j = arguments()
    j[77] = 14_000
    plan, handles = planned(PROGRAMS[name], (a, i, j), "3 ranks")
    with pytest.raises(IndexError, match=r"out of bounds.* size 1400"):
        plan(*handles)


def permuted_back(x, order):
    back = np.zeros_like(x)
    back[order] = x
    return back


@pytest.mark.parametrize("cluster", ["16 ranks", "large"])
@pytest.mark.parametrize("function", [lambda x, order: x[order], permuted_back])
def test_a_permutation_fits_in_less_than_the_array(function, cluster):
    rng = np.random.default_rng(1)
    x, order = rng.normal(size=4_000_000), rng.permutation(4_000_000)
    plan, handles = planned(function, (x, order), cluster, memory=x.nbytes * 3 // 4)
    assert_array_equal(np.asarray(plan(*handles)), function(x, order))
