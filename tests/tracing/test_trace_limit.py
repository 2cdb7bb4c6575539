"""A trace with a limit counts its work, and refuses whatever a plan would do otherwise."""

import itertools

import numpy as np
import partita
import pytest
import scipy.linalg
from partita import errors
from partita._tracing import spec, trace

X = np.array([1.0, -2.0, 3.0])
TABLE = np.ones(3)
ECHO = partita.op(lambda x: x, lambda x: x)


class Spent(BaseException):
    pass


class Limit:
    def __init__(self):
        self.lines, self.nanoseconds, self.is_needed = 0, 0, False

    def line(self):
        self.lines += 1
        if self.lines > 1000:
            raise Spent

    def spend(self, nanoseconds):
        self.nanoseconds += nanoseconds
        if self.nanoseconds > 1e7:
            raise Spent

    def needs_plan(self):
        self.is_needed = True


def attempt(function, x=X):
    return trace(function, (x,), {}, limit=Limit())


def stubborn(x):
    while True:
        try:
            with np.errstate(all="ignore"):
                while True:
                    x = -x
        except BaseException:
            pass


def converges(x):
    u = np.ones((300, 300))
    while u.max() > 0:
        u = u / 2


@pytest.mark.parametrize(
    "function",
    [
        stubborn,
        converges,
        lambda x: sum(range(10**12)),
        lambda x: sum(itertools.count()),
        lambda x: sum(np.zeros(10**5) + x[0]),
        lambda x: np.kaiser(10**8, 1),
    ],
)
def test_the_limit_ends_a_long_trace(function):
    before = np.geterr()
    with pytest.raises(Spent):
        attempt(function)
    assert np.geterr() == before


WRITER = partita.op(lambda x: TABLE.fill(1) or x, lambda x: x)


def writes_before_an_op(x):
    x += 1
    return ECHO(x)


def shares(x):
    return WRITER(x) + TABLE


def handles(x):
    try:
        return x @ np.ones(7)
    except ValueError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        writes_before_an_op,
        shares,
        handles,
        lambda x: x + scipy.linalg.expm(np.eye(3))[0],
        lambda x: max(x.sum(), 0),
        lambda x: x * (np.float64(1) / 0),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_an_attempt_refuses_what_would_differ_from_python(function):
    trace(function, (X,), {})
    with pytest.raises(errors.UnsupportedOperationError, match="really run"):
        attempt(function)


@pytest.mark.filterwarnings("error")
def test_a_trace_says_what_it_holds():
    def quiet(x):
        with np.errstate(divide="ignore", invalid="ignore", over="warn"):
            return max(x[0], x[1]) / x

    with np.errstate(all="raise"):
        traced = attempt(quiet)
    assert (traced.ignored_float_errors, traced.has_ops) == (9, 0)
    assert attempt(lambda x: ECHO(np.sin(x))).has_ops


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: partita.repeat(3, lambda y: y * 2, x), X),
        (lambda x: partita.put(x), X),
        (lambda x: partita.load("absent.npy", "f8", 3), X),
        (lambda x: x * 2, spec(3)),
    ],
)
def test_the_limit_learns_that_a_plan_is_needed(function, x):
    limit = Limit()
    trace(function, (x,), {}, limit=limit)
    assert limit.is_needed
