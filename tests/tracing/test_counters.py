"""Counts and logs that a traced function keeps are right after every call."""

import sys
from collections import defaultdict, deque

import numpy as np
import pytest
from partita import errors
from trace_support import Interpreted, assert_same

X = np.array([1.0, -2.0, 3.0])
CALLS = 0
THIS_MODULE = sys.modules[__name__]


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

    jitted, CALLS = Interpreted(function), 10
    jitted(X), jitted(X * 2)
    assert (count, CALLS, by_kind, cell) == (4, 12, {"f": 2, "g": 5}, [2])
    assert log == [["called"]] * 2 and log[0] is not log[1]
    count, log = 100, ["other"]
    jitted(X * 3)
    assert (count, log, list(sums)) == (102, ["other", ["called"]], [2, 4, 6])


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
    from test_counters import CALLS

    return CALLS


@pytest.mark.parametrize(
    "read",
    [
        by_import,
        lambda: getattr(THIS_MODULE, "CALLS", None),
        lambda: globals()["CALLS"],
        lambda: globals().get("CALLS"),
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
