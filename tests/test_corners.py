"""Corners in which a trace or a rewrite could differ from NumPy without a word."""

import math
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import partita
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from parity_support import check
from partita import errors
from trace_support import Interpreted, assert_same

X = np.array([1.0, -2.0, 3.0])
CALLS = 0
THIS_MODULE = sys.modules[__name__]


def test_counts_and_logs_grow_on_every_call_of_one_trace():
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

    jitted, CALLS = Interpreted(function), 10
    jitted(X), jitted(X * 2)
    assert (count, CALLS, by_kind, cell) == (4, 12, {"f": 2, "g": 5}, [2])
    assert log == [["called"]] * 2 and log[0] is not log[1]
    count, log = 100, ["other"]
    jitted(X * 3)
    assert (count, log, list(sums)) == (102, ["other", ["called"]], [2, 4, 6])
    assert len(jitted.traces) == 1


def test_counts_under_new_keys_and_queues_that_fill():
    counts, latest = defaultdict(int), deque(maxlen=2)

    def function(x, key):
        counts[key] += 1
        latest.append(key)
        return x

    jitted, keys = Interpreted(function), [1, 2, 1, 1, 3, 2, 2, 1]
    for done, key in enumerate(keys, 1):
        jitted(X, key)
        assert list(latest) == keys[:done][-2:]
    assert counts == {1: 4, 2: 3, 3: 1}


def counter(count):
    def tick():
        nonlocal count
        count += 1

    return tick, lambda: count


def test_counters_with_one_name_stay_apart():
    ticks, reads = zip(counter(0), counter(10), counter(0.5), strict=True)
    jitted = Interpreted(lambda x: [tick() for tick in ticks])
    for _ in range(3):
        jitted(X)
    assert [read() for read in reads] == [3, 13, 3.5]


def by_import():
    from test_corners import CALLS

    return CALLS


@pytest.mark.parametrize(
    "read",
    [
        by_import,
        lambda: getattr(THIS_MODULE, "CALLS", None),
        lambda: globals()["CALLS"],
        lambda: globals().get("CALLS"),
        lambda: eval("abs(CALLS)", globals()),
    ],
)
def test_a_counter_that_is_read_through_its_module_is_current(read):
    def function(x):
        global CALLS
        CALLS += 1
        return x * read()

    jitted = Interpreted(function)
    for _ in range(3):
        assert_same(jitted(X), X * CALLS)


def test_globals_is_written_and_searched_by_name_but_not_listed():
    def function(x):
        globals()["CALLS"] += 2
        return x * CALLS + ("X" in globals()) + 2 * ("abs" in globals())

    jitted, before = Interpreted(function), CALLS
    for calls in (before + 2, before + 4):
        assert_same(jitted(X), X * calls + 1)
        assert calls == CALLS
    with pytest.raises(errors.UnsupportedOperationError, match="one name at a time"):
        Interpreted(lambda x: x * len(list(globals())))(X)


def test_a_count_leaves_the_other_items_alone():
    counts = {"calls": 0, "note": 0}

    def function(x):
        counts["calls"] += 1

    jitted = Interpreted(function)
    jitted(X)
    counts["note"] = "text"
    jitted(X)
    assert counts == {"calls": 2, "note": "text"}


def test_a_counter_object_counts_again_after_it_is_cleared():
    counts = Counter()

    def function(x):
        counts["calls"] += 1

    jitted = Interpreted(function)
    for _ in range(2):
        counts.clear()
        jitted(X), jitted(X)
        assert counts == {"calls": 2}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("pick", [np.take, np.repeat])
def test_takes_and_repeats_are_in_c_order_so_that_ravel_is_a_view(pick, axis, order):
    def function(x):
        picked = pick(x, [2, 0, 1], axis)
        picked.ravel()[::2] = -1
        return picked

    check(function, lambda: [np.arange(27.0).reshape(3, 3, 3).copy(order)])


def test_a_set_that_was_empty_is_watched():
    flags = set()
    jitted = Interpreted(lambda x: -x if "negate" in flags else x)
    assert_same(jitted(X), X)
    flags.add("negate")
    assert_same(jitted(X), -X)


@pytest.mark.parametrize("function", [math.sin, math.sqrt, math.log, math.exp, math.atan])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_math_refuses_the_infinities_that_python_does(function, value):
    check(lambda x: function(x[0]), lambda: [np.array([value])])


def test_attributes_of_numpy_never_go_stale(monkeypatch):
    jitted = Interpreted(lambda x: np.sin(x) * getattr(np, "gain", 1) + np.pi)
    changes = [("gain", 2.0), ("gain", X.copy()), ("pi", 3), ("sin", lambda x: x + np.zeros(3))]
    for name, value in [("e", np.e), *changes]:
        monkeypatch.setattr(np, name, value, raising=False)
        assert_same(jitted(X), jitted.function(X))
    np.gain[0] = 7
    assert_same(jitted(X), jitted.function(X))
    assert len(jitted.traces) == 5
    with pytest.raises(errors.UnsupportedOperationError, match="attribute of numpy"):
        Interpreted(lambda x: setattr(np, "gain", 3))(X)


@pytest.mark.parametrize("key", [0, slice(None), [0]], ids=str)
@pytest.mark.parametrize("dtype", ["i1", "i8", "u1"])
def test_a_scalar_that_does_not_fit_raises_where_numpy_does(dtype, key):
    def store(a, x):
        a[key] = x[0]

    jitted = partita.jit(store)
    for value in [np.nan, np.inf, -np.inf, 1e30, 300.0, -1.5, 127.9, 300]:
        ours, theirs, x = np.zeros(2, dtype), np.zeros(2, dtype), np.array([value])
        try:
            with np.errstate(all="ignore"):
                store(theirs, x)
        except (ValueError, OverflowError):
            with pytest.raises(ValueError, match="NaN, infinite or out of bounds for"):
                jitted(ours, x)
            assert not ours.any()
        else:
            jitted(ours, x)
            # C leaves the cast of a float that does not fit undefined.
            assert not abs(value) < 128 or ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("power", [-2, -3, -8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_powers_reach_subnormal_numbers(dtype, power):
    tiny = float(np.finfo(dtype).smallest_normal)
    x = np.array([tiny ** (1 / power) * f ** (1 / power) for f in (1e-3, 1e-2, 0.1, 4)], dtype)
    np.testing.assert_allclose(partita.jit(lambda x: x**power)(x), x**power, rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_reciprocals_of_integers(dtype):
    x = np.array([0, 1, 2, -1]).astype(dtype)
    lowest = np.iinfo(dtype).min if dtype in ("i4", "i8") else 0
    expected = np.array([lowest, *np.reciprocal(x[1:])], dtype)
    assert_same(partita.jit(lambda x: np.reciprocal(x))(x), expected)


def by_positions(a, v):
    at = np.where(a > 0)
    rows, columns = np.nonzero(a < -1)
    a[at] = np.sqrt(a[at]) + 1
    a[rows, columns] *= 2
    v[np.flatnonzero(v[1:] > v[:-1])] = 0
    a[1:, np.where(v > 0)[0]] -= 1
    a[..., v.nonzero()[0]] += 3
    return a[at].sum(), rows.sum(), at[1].size


def products(a, v):
    rows, m = a[:, 0] > 0, v > 0
    a[~rows], v[~m] = np.nan, np.inf
    kept = a[rows]
    return (
        (v[m] @ v[m], np.dot(v[m], v[m] + 1), v[m].dot(v[m]), np.linalg.norm(v[m])),
        (kept.T @ kept, a[rows, 1] @ kept, (kept @ np.ones(7)).sum(), np.matmul(m[m], m[m])),
    )


def smoothed_twice(a, v):
    windows = sliding_window_view(v, 3)
    for _ in range(2):
        v[1:-1] = windows.mean(-1)
    return windows * 1, sliding_window_view(a, (2, 6)).max((2, 3))


@pytest.mark.parametrize("function", [by_positions, products, smoothed_twice])
def test_positions_products_and_windows(function):
    def arguments():
        rng = np.random.default_rng(5)
        return rng.standard_normal((5, 7)), rng.standard_normal(7)

    assert check(function, arguments)


def shifted_positions(x):
    (at,) = np.where(x < 0)
    at += 1
    return x[at].sum()


@pytest.mark.parametrize(
    "function",
    [
        shifted_positions,
        lambda x: x[x > 0] @ x[x > 1],
        lambda x: np.outer(x, x)[np.where(np.outer(x, x[::-1]) > 0)[::-1]].sum(),
        lambda x: x[:2][np.where(x < 0)].sum(),
    ],
)
def test_positions_and_products_that_are_not_one_mask_are_refused(function):
    with pytest.raises(errors.DataDependentShapeError):
        Interpreted(function)(X)
