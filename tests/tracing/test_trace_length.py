"""A trace that would pass the limit on nodes is refused."""

import numpy as np
import pytest
from partita.errors import TraceTooLongError
from trace_support import Interpreted, check

X = np.arange(3.0)


def halved(x):
    return x / 2


def plain(x):
    for i in range(10**7):
        x = halved(x) + [1, 2][i % 2]
    return x


def nested(x):
    n = 1000
    for _ in range(n):
        for j in range(1, n + 1):
            for k in range(n - 1):
                x[: k % 3] += x[j % 3]


def endless(x):
    for _ in range(10**30):
        x += 1


@pytest.mark.parametrize("function", [plain, nested, endless])
def test_a_long_loop_that_cannot_stay_rolled_is_refused_at_the_limit(function, monkeypatch):
    monkeypatch.setenv("PARTITA_MAX_NODES", "1000")
    with pytest.raises(TraceTooLongError, match=r"length.py:\d+: .* 1000 nodes.*partita\.repeat"):
        Interpreted(function)(X.copy())


def breaks(x):
    for i in range(10**9):
        x = x + 1
        if i == 20:
            break
    return x


def returns(x):
    for i in range(10**9):
        x = x + 1
        if i == 20:
            return x
    return None


def thins_out(x):
    for i in range(5000):
        x = x + 1 if i < 20 else x
    return x


def at_first(x, i):
    return x + 1 if i < 20 else x


def thins_out_in_a_helper(x):
    for i in range(5000):
        x = at_first(x, i)
    return x


def shrinks(x):
    for i in range(5000):
        for _ in range(2 - i // 10):
            x = x + 1
    return x


def runs_out(x):
    steps = iter(range(20))
    try:
        for _ in range(10**9):
            x = x + next(steps)
    except StopIteration:
        return x


def is_abandoned(x):
    def states(x):
        for _ in range(10**9):
            x = x + 1
            yield x

    return [state for state, _ in zip(states(x), range(20), strict=False)]


def fits(x):
    for i in range(90):
        x = x + i
    return x, range(5)[::-1].index(1), isinstance(range(3), range)


@pytest.mark.parametrize(
    "function",
    [breaks, returns, thins_out, thins_out_in_a_helper, shrinks, runs_out, is_abandoned, fits],
)
def test_a_loop_that_may_stay_under_the_limit_is_traced(function, monkeypatch):
    monkeypatch.setenv("PARTITA_MAX_NODES", "400")
    check(function, lambda: (X,))


def test_any_other_trace_is_refused_at_the_limit(monkeypatch):
    def function(x):
        while True:
            x = x + 1

    monkeypatch.setenv("PARTITA_MAX_NODES", "1_000")
    with pytest.raises(TraceTooLongError, match=r"length.py:\d+: .* 1000 nodes.*PARTITA_MAX_NODES"):
        Interpreted(function)(X)


@pytest.mark.parametrize("text", ["many", "0", "1e6", "9" * 30])
def test_a_bad_limit_is_named(text, monkeypatch):
    monkeypatch.setenv("PARTITA_MAX_NODES", text)
    with pytest.raises(ValueError, match="PARTITA_MAX_NODES must be an integer"):
        Interpreted(halved)(X)
