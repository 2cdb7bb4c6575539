"""Under `jit`, state that no trace can watch is right after every call."""

import sys
import threading
import typing
from collections import Counter, deque

import numpy as np
import partita
import scipy.interpolate
import scipy.stats
from trace_support import assert_same

X = np.array([1.0, -2.0, 3.0])
CALLS = 0
SCALE = 2.0
TABLE = np.arange(3.0)


def test_counts_and_logs_grow_on_every_call():
    global CALLS
    count, log, sums, by_kind, cell = 0, [], deque(), {"f": 0, "g": 5}, [0]

    def function(x):
        global CALLS
        nonlocal count
        count += 2
        CALLS += 1
        by_kind["f"] += 1
        cell[0] += 1
        log.append(["called"])
        sums.append(x.sum())
        return x + 1

    jitted, CALLS = partita.jit(function), 10
    jitted(X), jitted(X * 2)
    assert (count, CALLS, by_kind, cell) == (4, 12, {"f": 2, "g": 5}, [2])
    assert log == [["called"]] * 2 and log[0] is not log[1]
    count, log = 100, ["other"]
    jitted(X * 3)
    assert (count, log, list(sums)) == (102, ["other", ["called"]], [2, 4, 6])


def test_a_counter_that_is_read_by_eval_is_current():
    def function(x):
        global CALLS
        CALLS += 1
        return x * eval("abs(CALLS)", globals())

    jitted = partita.jit(function)
    for _ in range(3):
        assert_same(jitted(X), X * CALLS)


def test_a_counter_object_counts_again_after_it_is_cleared():
    counts = Counter()

    def function(x):
        counts["calls"] += 1

    jitted = partita.jit(function)
    for _ in range(2):
        counts.clear()
        jitted(X), jitted(X)
        assert counts == {"calls": 2}


def test_objects_of_scipy_never_go_stale():
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
    normal, points = scipy.stats.norm(), scipy.stats.qmc.Halton(1, scramble=False)
    steady = partita.jit(lambda x: x * spline(0.5) + normal.pdf(0.5))
    for _ in range(2):
        spline.c[...] *= 2
        assert_same(steady(X), steady.__wrapped__(X))

    drawing = partita.jit(lambda x: x[0] * points.random(1)[0, 0])
    assert [drawing(X) for _ in range(3)] == [0, 0.5, 0.25]


class Settings(dict):
    __getattr__ = dict.__getitem__


def test_objects_that_cannot_be_replaced_are_watched():
    settings, line, counter = (
        Settings(gain=2, table=np.ones(3)),
        np.poly1d([1.0, 2.0]),
        iter(range(9)),
    )
    jitted = partita.jit(lambda x: x * settings.gain + settings.table * line(1))
    assert_same(jitted(X), jitted.__wrapped__(X))
    assert_same(jitted(X), jitted.__wrapped__(X))
    settings["gain"] = 3
    assert_same(jitted(X), jitted.__wrapped__(X))
    settings.table[0] = 5
    assert_same(jitted(X), jitted.__wrapped__(X))
    line.coeffs[0] = 4
    assert_same(jitted(X), jitted.__wrapped__(X))
    jitted = partita.jit(lambda x: x * next(counter))
    assert_same([jitted(X), jitted(X)], [X * 0, X])


class Gains(typing.NamedTuple):
    first: float

    def apply(self, x):
        return x * self.first * SCALE + TABLE.sum()


def test_globals_of_code_that_is_not_cloned_are_watched(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "TABLE", TABLE.copy())
    jitted = partita.jit(lambda x, gains: gains.apply(x))
    assert_same(jitted(X, Gains(1.0)), jitted.__wrapped__(X, Gains(1.0)))
    assert_same(jitted(X, Gains(2.0)), jitted.__wrapped__(X, Gains(2.0)))
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 7.0)
    assert_same(jitted(X, Gains(2.0)), jitted.__wrapped__(X, Gains(2.0)))
    TABLE[0] = 9
    assert_same(jitted(X, Gains(2.0)), jitted.__wrapped__(X, Gains(2.0)))


def test_other_threads_see_numpy():
    kinds = []

    def function(x):
        thread = threading.Thread(target=lambda: kinds.append(type(np.zeros(3))))
        thread.start()
        thread.join()
        return x + 1

    partita.jit(function)(X)
    assert kinds == [np.ndarray]


def arrays_of_objects(jit, monkeypatch):
    ragged = np.array([X.copy(), X[:2].copy()], object)
    jitted = jit(lambda x: x * ragged[0])
    yield jitted(X)
    ragged[0][1] = 9
    yield jitted(X)


def test_arrays_of_objects_are_current(monkeypatch):
    expected = list(arrays_of_objects(lambda function: function, monkeypatch))
    assert_same(list(arrays_of_objects(partita.jit, monkeypatch)), expected)
