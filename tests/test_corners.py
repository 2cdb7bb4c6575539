"""Corners in which a trace or a rewrite could differ from NumPy without a word."""

import functools
import itertools
import math
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import partita
import pytest
import scipy.interpolate
import scipy.stats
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


REARRANGED = {
    "delete a list": lambda x, axis: np.delete(x, [0, 2], axis),
    "delete by a mask": lambda x, axis: np.delete(x, [False, True, False, False], axis),
    "delete one": lambda x, axis: np.delete(x, [1], axis),
    "delete a slice": lambda x, axis: np.delete(x, slice(1, 3), axis),
    "insert": lambda x, axis: np.insert(x, 1, 0, axis),
    "block": lambda x, axis: np.block([[x, x]]),
    "select": lambda x, axis: np.select([x > 5], [x]),
    "interp": lambda x, axis: np.interp(x, [0, 99], [0, 99]),
    "searchsorted": lambda x, axis: np.searchsorted(np.arange(64), x),
}


@pytest.mark.parametrize("name", REARRANGED)
def test_layouts_are_numpys_since_they_decide_whether_a_reshape_is_a_view(name):
    def in_memory_order(x):
        return [REARRANGED[name](x, axis).ravel("K") for axis in range(3)]

    for axes in itertools.permutations(range(3)):
        x = np.arange(64.0).reshape(4, 4, 4).transpose(axes)
        assert_same(Interpreted(in_memory_order)(x), in_memory_order(x))


def test_results_are_read_only_where_numpys_are():
    table = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])

    def results(x):
        outer = np.outer(x, x)
        return x.imag, outer.diagonal(), np.broadcast_to(x + 1, (2, 3)), -x, np.atleast_2d(table.x)

    for function in (results, partita.jit(results)):
        assert [x.flags.writeable for x in function(X)] == [False, False, False, True, True]


def test_match_and_singledispatch_see_the_class_that_numpy_gives():
    gains = [2.0]

    @functools.singledispatch
    def scaled(x):
        return 0.0

    scaled.register(np.ndarray, lambda x: x * gains[0])

    def kind(value):
        match value:
            case np.ndarray():
                return 1
            case float():
                return 2
        return 0

    def function(x, dt):
        return (
            scaled(x),
            [kind(v) for v in (x, x[0], x[x > 0], dt, x.argmax())],
            x.__class__.__name__,
        )

    jitted = Interpreted(function)
    for gains[0] in (2.0, 3.0):
        assert_same(jitted(X, 0.5), function(X, 0.5))


def test_objects_of_scipy_never_go_stale():
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
    normal, points = scipy.stats.norm(), scipy.stats.qmc.Halton(1, scramble=False)
    steady = Interpreted(lambda x: x * spline(0.5) + normal.pdf(0.5))
    for _ in range(2):
        spline.c[...] *= 2
        assert_same(steady(X), steady.function(X))
    traces = len(steady.traces)
    np.random.random()
    steady(X)
    assert len(steady.traces) == traces

    drawing = Interpreted(lambda x: x[0] * points.random(1)[0, 0])
    assert [drawing(X) for _ in range(3)] == [0, 0.5, 0.25]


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


PYTHON_NUMBERS = [round, math.floor, math.exp, math.log, math.lgamma, math.atanh, math.degrees]
PYTHON_NUMBERS += [
    lambda x: int(x),
    lambda x: math.pow(x, -2),
    lambda x: math.pow(x, 2),
    lambda x: 1 / float(x),
]


@pytest.mark.parametrize("function", PYTHON_NUMBERS)
def test_python_numbers_raise_what_python_does(function):
    for value in (np.nan, np.inf, -np.inf, 0.0, 1.0, -2.0, 1e4):
        check(lambda x: function(x[0]), lambda value=value: [np.array([value])], ["one rank"])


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
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error), match=r"NaN to integer|out of bounds for"):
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
