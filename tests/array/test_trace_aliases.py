"""Results share memory with arguments, and with each other, where NumPy's do."""

import gc
import itertools
import weakref

import numpy as np
import partita
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parity_support import PLACES
from test_trace_views import LAYOUTS, block, derivations, seeded
from trace_support import Interpreted, Whole, assert_same


def assert_aliases_alike(jitted, function, make_args):
    """A write through any argument or result shows in the same others as in NumPy."""
    ours, theirs = make_args(), make_args()
    found, expected = [*ours, *jitted(*ours)], [*theirs, *function(*theirs)]
    assert_same(found, expected)
    for step, (one, other) in enumerate(zip(found, expected, strict=True)):
        if isinstance(other, np.ndarray) and other.flags.writeable:
            for array in (one, other):
                array[...] = 100 * step + np.arange(array.size).reshape(array.shape)
            assert_same(found, expected)


@seeded
@given(st.sampled_from(list(LAYOUTS)), st.data())
def test_random_views_of_arguments_and_of_new_arrays(layout, data):
    models, steps = [LAYOUTS[layout](block())], []
    for _ in range(data.draw(st.integers(1, 7))):
        source = data.draw(st.integers(max(0, len(models) - 3), len(models) - 1))
        steps.append((source, data.draw(derivations(models[source]))))
        models.append(steps[-1][1](models[source]))
    kept = data.draw(st.sets(st.integers(0, len(steps)), min_size=2))

    def function(a):
        arrays = [a]
        for source, derive in steps:
            arrays.append(derive(arrays[source]))
        return [arrays[i] for i in kept]

    assert_aliases_alike(Interpreted(function), function, lambda: (LAYOUTS[layout](block()),))


def written_then_viewed(a):
    inner = a[1, 1:-1]
    a += 1
    return inner, a.T


def rows_by_value(a):
    b, k = a * 2, a[:, 0, 0].argmax()
    return a[k], a[k - 2, :, k], b[k], b[:, 1], b[1 - k][k]


def parts(a):
    z = a + 1j
    return z.imag, z[0], z.real.T


def windows(a):
    b = -a
    view = np.lib.stride_tricks.sliding_window_view
    return view(a, 2, 1), view(b, (2, 3), (1, 2)), b


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("layout", ["c", "fortran", "swapped", "reversed"])
@pytest.mark.parametrize(
    "function",
    [
        written_then_viewed,
        rows_by_value,
        parts,
        windows,
        lambda a: ((b := a + 1)[:, 1:], b[:, :-1], b[0, 0, 0]),
        lambda a: (a.reshape(-1), a.diagonal(), np.broadcast_to(a[0, 0], (3, 4)), a[:0]),
    ],
)
def test_views_from_real_calls(function, layout, place):
    jitted = Whole(function, **PLACES[place])
    for _ in range(2):
        assert_aliases_alike(jitted, function, lambda: (LAYOUTS[layout](block()),))


def test_a_view_is_of_the_very_array_and_keeps_it_alive():
    a = np.arange(9.0)
    assert Whole(lambda a: a[2:])(a).base is a
    assert Whole(lambda a: a[2:], static="a")(a).base is a
    assert not Whole(lambda a: np.broadcast_to(a, (2, 9)))(a).flags.writeable
    view, alive = Whole(lambda a: a[1:])(a[::2]), weakref.ref(a)
    del a
    gc.collect()
    assert alive() is not None
    assert view.tolist() == [2, 4, 6, 8]


def test_views_that_an_object_keeps():
    class Grid:
        def __init__(self):
            self.u = np.zeros(5)

        def mark(self):
            self.inner = self.u[1:-1]
            self.v = self.u + 1
            self.tail = self.v[3:]

        def bump(self):
            self.inner += 1
            self.tail *= 3
            return self.u + self.v

    ours, theirs = Grid(), Grid()
    mark, bump = Whole(Grid.mark), Whole(Grid.bump)
    for _ in range(2):
        mark(ours), theirs.mark()
        assert_same(bump(ours), theirs.bump())
        assert_same(vars(ours), vars(theirs))


def test_views_that_do_not_overlap_keep_no_base_alive():
    results = Whole(lambda a: ((b := a + 1)[0], b[-1], b[1:-1, 0]))(np.zeros((500, 500)))
    owners = [result if result.base is None else memoryview(result.base) for result in results]
    assert [owner.nbytes for owner in owners] == [result.nbytes for result in results]
    assert not any(itertools.starmap(np.may_share_memory, itertools.combinations(results, 2)))


def test_resident_and_saved_results_are_arrays_of_their_own(tmp_path):
    def function(a):
        return a[1:], a[a[:, 0, 0].argmax()]

    for result, expected in zip(
        Whole(function, outputs="resident")(block()), function(block()), strict=True
    ):
        assert isinstance(result, partita.Resident)
        assert_same(np.asarray(result), expected)
    partita.compile(function, block()).save(tmp_path / "plan")
    assert_same(partita.load_plan(tmp_path / "plan")(block()), function(block()))


def test_under_mpi_a_rank_that_has_the_argument_gets_a_view(launch):
    launch("""
        import numpy as np, partita

        rank, a = partita.world().rank, np.arange(6.0).reshape(3, 2)
        function = lambda a: (a[1:], a[a[:, 0].argmax()], (b := a + 1), b.T)
        for options, given, is_view in [
            ({}, a, True),
            ({}, partita.spec(a.shape, float) if rank else a, rank == 0),
            ({"inputs": "root"}, a + rank, rank == 0),
        ]:
            found = partita.compile(function, given, **options)(given)
            assert all(map(np.array_equal, found, function(a)))
            own = given if isinstance(given, np.ndarray) else a
            assert [np.shares_memory(x, own) for x in found[:2]] == [is_view] * 2
            assert np.shares_memory(*found[2:])
    """)
