"""How many plans, flushes and bytes a recorded call takes. Nothing here reads the clock."""

import tracemalloc
import types

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose
from partita._recording import driver
from recording_support import is_planned

X = np.linspace(0, 1, 300_000)


@pytest.fixture
def plans(monkeypatch):
    """The functions of the engine that have been made for flushes."""
    made, original = [], driver.WholePlan

    def noted(*args):
        made.append(original(*args))
        return made[-1]

    monkeypatch.setattr(driver, "WholePlan", noted)
    return made


def diffuse(u, steps, history):
    t = 0.0
    for step in range(steps):
        t += 0.1
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1] + 1e-6 * t + 1e-9 * step
        history[step] = u[::1000]
    return u


def test_a_longer_loop_makes_no_more_plans(plans):
    counts = []
    for steps in [200, 1000]:
        jitted, ours, theirs = partita.jit(diffuse), *np.zeros((2, steps, 600))
        found = jitted(np.tile(X, 2), steps, ours)
        assert_allclose(found, diffuse(np.tile(X, 2), steps, theirs))
        assert_allclose(ours, theirs)
        counts.append(len(plans))
        plans.clear()
    assert counts[0] == counts[1] == 1


def test_an_integer_that_changes_makes_no_new_plan(plans):
    model = types.SimpleNamespace(n=0)

    def advance(x, model):
        model.n += 1
        return np.sin(x) * model.n

    for jitted, argument in [
        (partita.jit(advance), lambda n: model),
        (partita.jit(lambda x, n: np.sin(x) * n), lambda n: n),
    ]:
        for n in range(1, 40):
            assert_allclose(jitted(X, argument(n)), np.sin(X) * n)
        assert (jitted._plans_made, len(plans)) == (1, 1)
        plans.clear()


def test_small_work_is_never_planned(plans):
    def relax(n):
        u = np.zeros((n, n))
        u[0] = 1
        for _ in range(400):
            v = u.copy()
            v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
            if abs(v - u).max() < 1e-9:
                break
            u = v
        return u

    jitted = partita.jit(relax)
    assert jitted(41).tobytes() == relax(41).tobytes()
    assert not plans and not jitted._entries
    assert "Loops that ran as machine code" in jitted.explain()
    assert_allclose(jitted(800), relax(800))
    assert plans


def test_a_loop_notices_when_its_arrays_have_grown():
    def refine(sizes):
        totals = []
        for n in sizes:
            u = np.linspace(0, 1, n)
            for _ in range(2000 if n < 100 else 100):
                u = np.sqrt(u * u + 1e-3)
            totals.append(u[-1])
        return totals

    jitted, sizes = partita.jit(refine), [10, 20, 40, 600_000]
    assert_allclose(jitted(sizes), refine(sizes))
    assert is_planned(jitted)


def test_indices_from_an_array_give_the_plan_of_a_range(plans):
    indices = np.arange(9)

    def collide(f, over):
        for i in over():
            f[:, :, i] = np.sin(f[:, :, i]) + np.random.rand() * 0
        return f

    jitted = partita.jit(collide, tile=1000)
    for over in [lambda: range(9), lambda: indices]:
        assert_allclose(jitted(np.ones((50, 50, 9)), over), np.sin(1))
    assert len(plans) == 1


def test_many_arrays_in_one_argument_are_not_compared():
    arrays = [np.full(3, float(i)) for i in range(10_000)]
    jitted = partita.jit(lambda arrays: sum(arrays))
    assert_allclose(jitted(arrays), sum(arrays))
    assert not jitted._entries


def test_attributes_and_helpers_do_not_break_fusion():
    class Wave:
        def __init__(self):
            self.u, self.v, self.steps = X.copy(), X.copy(), 0

        @property
        def force(self):
            return np.roll(self.u, 1) - 2 * self.u + np.roll(self.u, -1)

        def step(self):
            self.v = self.v + 0.1 * self.force
            self.u += 0.1 * self.v
            self.steps += 1

    def run(wave):
        np.random.rand()
        for _ in range(3):
            wave.step()

    ours, theirs, jitted = Wave(), Wave(), partita.jit(run)
    jitted(ours), run(theirs)
    assert_allclose([ours.u, ours.v], [theirs.u, theirs.v], atol=1e-12)
    assert [cause for _, cause, *_ in jitted._last.flushes] == ["return"]


def test_a_mask_does_not_break_fusion():
    def soften(x):
        np.random.rand()
        y = x - 0.3
        y[y > 0] = y[y > 0] ** -1.5
        return y

    jitted = partita.jit(soften)
    # NumPy repeats the first runs, to see whether the plan's floating-point errors are its own too.
    for _ in range(6):
        assert_allclose(jitted(X), soften(X))
    assert list(jitted._last.flushes) == [(None, "return", "", "")]


def test_a_large_temporary_is_never_stored(plans):
    def normalised(x):
        offsets = x[:, None] - x
        kernel = np.exp(-(offsets**2))
        top = kernel.max()
        np.random.rand()
        return (kernel / top).sum(axis=1)

    x = np.linspace(0, 1, 2000)
    jitted, expected = partita.jit(normalised), normalised(x)
    tracemalloc.start()
    try:
        found, (_, peak) = jitted(x), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_allclose(found, expected)
    assert max(peak, *(plan.engine.peak_memory()[0] for plan in plans)) < 2000**2


def test_files_stream_within_the_budget_around_a_print(tmp_path, plans, capsys):
    @partita.jit(memory="8 MiB")
    def standardise(source, target):
        x = partita.load(source)
        mean = x.mean()
        print(f"{mean:.3f}")
        partita.save(target, (x - mean) / x.std(axis=0))

    x = np.random.default_rng(0).random((40_000, 50))
    for order in "CF":
        np.save(tmp_path / "x.npy", np.asarray(x, order=order))
        standardise(tmp_path / "x.npy", tmp_path / "z.npy")
        assert capsys.readouterr().out == f"{x.mean():.3f}\n"
        assert_allclose(np.load(tmp_path / "z.npy"), (x - x.mean()) / x.std(axis=0), atol=1e-12)
        assert "by NumPy" not in standardise.explain()
    assert plans


def test_a_flush_over_the_budget_is_refused():
    @partita.jit(memory="1 MiB")
    def double(x):
        np.random.rand()
        return np.sin(x) * 2

    with pytest.raises(partita.InfeasibleError):
        double(X)


def test_explain_names_lines_causes_and_what_would_help():
    def program(x):
        y = np.sin(x) * 2
        if y.max() > 1:
            y = np.trim_zeros(np.cos(y))
        return y

    jitted, first = partita.jit(program), program.__code__.co_firstlineno
    assert jitted.explain() == "program has not been called yet."
    jitted(X)
    text, file = jitted.explain(), "test_planning_pays.py"
    assert f"{file}:{first + 2}: `max` gives a number. 1 x 3 operations in " in text
    assert f"{file}:{first + 3}: `trim_zeros` needs real arrays" in text
    assert f"{file}:{first + 3}: `trim_zeros`, 1 x" in text.partition("Left to NumPy")[2]
    assert "if y.max() > 1:" in text and "What would help most: " in text
    pure = partita.jit(lambda x: np.sin(x) * 2)
    pure(X)
    assert pure.explain().startswith("<lambda> ran as one plan, with no flush.")


UNEQUAL_PASTS = """
import sys, numpy as np, partita

def work(x, small):
    for i in range(24):
        sys.getsizeof(i)
        if i < 9:
            for_now, later = small[: 5000 + i], small[: 5100 + i]
            small[0] = (np.sqrt(for_now * 2 + 1) - for_now).sum() * 0
            small[0] = (np.sqrt(later * 2 + 1) - later).sum() * 0
        else:
            x = np.sin(x) * 0.5 + np.cos(x)
            x[0] = x.sum() * 0
    return x

def call(function):
    return function(np.linspace(0, 1, 300_000), np.ones(6000))

if partita.world().rank == 0:
    call(partita.jit(work, cluster=partita.Cluster.local(1)))
jitted = partita.jit(work)
np.testing.assert_allclose(call(jitted), call(work))
assert "by a plan" in jitted.explain()
"""


def test_ranks_decide_alike_whatever_each_has_recorded_before(launch):
    done = launch(UNEQUAL_PASTS, 2, check=False)
    assert done.returncode == 0, done.stderr
