"""Pending arrays are never seen as anything but NumPy's, whoever comes across them."""

import ctypes
import importlib
import os
import signal
import sys
import threading
import traceback
import types
import warnings
import weakref

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recording_support import defined, is_planned, recorded

X = np.arange(12.0).reshape(3, 4)


@pytest.fixture(params=["planned", "deferred", "planned recipes"])
def lazy(request):
    return lambda function: recorded(function, request.param)


def test_arrays_that_outlive_the_call_are_plain(lazy):
    kept = types.SimpleNamespace(items=[])

    def keep(x):
        y = x * 2
        kept.whole, kept.row = y, y[1]
        kept.items.append(x.T + 1)
        z = x - 1
        return lambda: z

    closure = lazy(keep)(X)
    assert {type(it) for it in (kept.whole, kept.row, kept.items[0], closure())} == {np.ndarray}
    assert kept.row.base is kept.whole and kept.whole.base is None
    assert kept.items[0].flags.f_contiguous
    assert_array_equal([kept.whole, kept.items[0].T, closure()], [X * 2, X + 1, X - 1])
    kept.items[0].resize(20, refcheck=False)
    assert_array_equal(kept.items[0], [*(X + 1).ravel(), *[0] * 8])


def test_types_and_buffers(lazy):
    def look(x):
        y = x + 1
        facts = isinstance(y, np.ndarray), type(y), len(y), y.shape, y.strides, y.T.strides
        total = y.sum()
        return facts, type(total), bytes(memoryview(x * 3)), hasattr(x - 1, "mean")

    assert lazy(look)(X) == look(X)


def test_a_destructor_sees_the_values(lazy):
    state, seen = types.SimpleNamespace(), []

    class Witness:
        def __del__(self):
            seen.append([np.asarray(state.u).tolist(), (state.v + 1).tolist(), np.sum(state.w)])

    def function(x):
        witness = Witness()
        state.u, state.v, state.w = x * 2, x[0] - 1, x + 1
        del witness
        return state.u + 1

    assert_array_equal(lazy(function)(X), X * 2 + 1)
    assert seen == [[(X * 2).tolist(), X[0].tolist(), (X + 1).sum()]]


def test_another_thread_sees_the_values(lazy):
    state, seen = types.SimpleNamespace(u=None), []

    def watch():
        while state.u is None:
            pass
        seen.append(np.array(state.u))

    def function(x):
        state.u = x * 2
        while not seen:
            pass
        return state.u + 1

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = lazy(function)(X)
    watcher.join()
    assert_array_equal([seen[0], result], [X * 2, X * 2 + 1])


def test_threads_record_apart():
    def relax(u, rounds):
        for _ in range(rounds):
            u = (u + np.roll(u, 1, 0)) / 2
        return u

    jitted, results = recorded(relax), {}
    work = lambda n: results.update({n: jitted(X + n, 50 + n)})  # noqa: E731
    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert_allclose([results[n] for n in range(4)], [relax(X + n, 50 + n) for n in range(4)])


@pytest.mark.parametrize("delay", [0.05, 0.11, 0.17])
def test_ctrl_c_leaves_the_state_whole(delay):
    state = types.SimpleNamespace(u=np.zeros(200_000), v=np.zeros(200_000), steps=0)

    @partita.jit
    def run():
        while True:
            state.u = state.u + 1
            state.v += 1
            state.steps += 1

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            run()
    finally:
        signal.signal(signal.SIGINT, before)
    assert type(state.u) is np.ndarray
    assert {*np.unique(state.u), *np.unique(state.v)} <= {state.steps, state.steps + 1}


def test_callbacks_generators_and_classes(lazy):
    class Base:
        def force(self, x):
            return -x

    class Spring(Base):
        def __init__(self, k):
            self.__k = k

        def force(self, x):
            return super().force(x) * self.__k

        def __call__(self, x, *, shift=1):
            return self.force(x) + shift

    def steps(x):
        while True:
            x = x + (yield x * 2)

    def function(x):
        stepper, spring = steps(x + 1), Spring(x + 2)
        first = next(stepper)
        rows = np.apply_along_axis(lambda row: row + first[0], 1, spring(x))
        match first.shape, rows:
            case (3, columns), found:
                return found * columns + stepper.send(rows), {i: -r for i, r in enumerate(x - 1)}[2]

    for found, expected in zip(lazy(function)(X), function(X), strict=True):
        assert_array_equal(found, expected)


def test_an_error_stops_what_follows_it(lazy):
    def function(x, picks, state):
        try:
            x += 1
            y = x[picks + 1]
            state.count += 1
            x += 10
        except IndexError as error:
            return str(error)
        return y

    def outcome(call, picks):
        x, state = X.copy(), types.SimpleNamespace(count=0)
        return str(call(x, picks, state)), x.tolist(), state.count

    for picks in (np.array([0, 1]), np.array([0, 2])):
        assert outcome(lazy(function), picks) == outcome(function, picks)


def test_tracebacks_and_warnings_name_the_line(lazy):
    def function(x):
        y = np.log(x)
        z = y + 1
        return z @ z

    first = function.__code__.co_firstlineno
    with (
        pytest.warns(RuntimeWarning, match="divide by zero encountered in log") as warned,
        pytest.raises(ValueError, match="mismatch in its core dimension") as caught,
    ):
        lazy(function)(X)
    assert [(it.filename, it.lineno) for it in warned] == [(__file__, first + 1)]
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.lineno, last.name) == (__file__, first + 3, "function")


def test_errors_that_raise_do_so_at_their_operation(lazy):
    def function(x, log):
        with np.errstate(divide="raise"):
            y = 1 / x
            log.append("after")
        return y

    log = []
    with pytest.raises(FloatingPointError):
        lazy(function)(X, log)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        lazy(lambda x: [np.log(x), log.append("after")])(X)
    assert log == []


def test_nothing_is_kept_alive(lazy):
    x = X.copy()
    result = lazy(lambda x: (x[1:] * 2 + x.sum()).T)(x)
    references = [weakref.ref(x), weakref.ref(result), weakref.ref(result.base)]
    del x, result
    assert [reference() for reference in references] == [None] * 3


def test_variables_stay_for_code_that_looks_at_them(lazy):
    def function(x):
        y = x * 2
        for _ in range(2):
            x = x + 1
        return eval("y + x"), sorted(locals())

    found, expected = lazy(function)(X), function(X)
    assert_array_equal(found[0], expected[0])
    assert found[1] == expected[1]


def test_deep_recursion_and_long_expressions():
    def descend(x, depth):
        return x if depth == 0 else descend(x + 1, depth - 1)

    depth = sys.getrecursionlimit() - 200
    assert_array_equal(recorded(descend, "deferred")(X, depth), X + depth)
    long = defined(f"def f(x):\n    return x{' + x' * 400}\n", "long")["f"]
    assert_array_equal(recorded(long)(X), X * 401)


def test_code_with_no_source_is_right_and_planned_where_it_is_pure():
    variables, x = {"np": np}, np.linspace(0, 1, 400_000)
    exec(
        "def f(x, log):\n    y = np.sin(x) * 2\n    log and print(end='')\n    return y", variables
    )
    jitted = partita.jit(variables["f"])
    assert_allclose(jitted(x, False), np.sin(x) * 2)
    assert is_planned(jitted)
    assert_allclose(jitted(x, True), np.sin(x) * 2)
    assert "`f`, whose source could not be found" in jitted.explain()


def test_a_file_that_was_edited_since_is_not_trusted(tmp_path, monkeypatch):
    source = "def f(x):\n    return x + {}\n"
    (tmp_path / "since_edited.py").write_text(source.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("since_edited")
    (tmp_path / "since_edited.py").write_text(source.format(2))
    assert_array_equal(recorded(module.f)(X), X + 1)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.real[::-1],
        lambda x: x.imag.T,
        lambda x: x.reshape(2, 6)[:, 1::2],
        lambda x: x.view(float),
        lambda x: np.einsum("ii->i", x[:, :3]),
        lambda x: np.lib.stride_tricks.as_strided(x, (2, 2), (16, 16)),
        lambda x: np.frombuffer(memoryview(x), complex),
    ],
)
def test_writes_show_through_every_kind_of_view(view, lazy):
    def function(x, part):
        before = x * 2
        part *= 3
        between = x + 1
        x -= 1
        return before, between, x, part + 1

    ours, theirs = X * (1 + 2j), X * (1 + 2j)
    pairs = zip(lazy(function)(ours, view(ours)), function(theirs, view(theirs)), strict=True)
    for found, expected in pairs:
        assert_array_equal(found, expected, strict=True)


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


def test_recursion_that_records_nothing_takes_no_extra_frames(lazy):
    depth = sys.getrecursionlimit() - 200
    function = lazy(lambda x: (x * 2, [depth_of(n) for n in (3, 3, depth, depth)]))
    assert function(X)[1] == [3, 3, depth, depth]


SHADOWED = 0.5


def test_a_comprehension_leaves_the_global_that_it_hides(lazy):
    def function(x):
        labels = [str(SHADOWED) for SHADOWED in (1, 2)]
        return x * SHADOWED + len(labels)

    assert_array_equal(lazy(function)(X), function(X))


def test_an_array_can_be_resized(lazy):
    def function(x):
        y = x * 2
        y.resize(20)
        return y

    assert_array_equal(lazy(function)(X), function(X))


def test_an_address_stays_valid_while_its_variable_exists(lazy):
    def function(x):
        y = x * 2
        address, reference = y.ctypes.data, weakref.ref(y)
        z = x + 1
        other = weakref.ref(z)
        return ctypes.c_double.from_address(address + 8).value, reference() is None, other() is None

    assert lazy(function)(X) == (2.0, False, False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_array_that_is_computed_again_keeps_its_errstate():
    def function(x):
        inverse = 1 / (x[:, None] - x)
        with np.errstate(all="raise"):
            first = inverse[0, 1]
        later = 1 / (x[:, None] - x)
        before = np.seterr(all="raise")
        second = later[1, 0]
        np.seterr(**before)
        return first, second

    assert recorded(function, "recipes")(np.arange(40.0)) == (-1, 1)


def test_unused_work_raises_where_errors_do():
    def function(x):
        np.log(x - 1)
        return x + 1

    jitted, x = partita.jit(function), np.ones(100_000)
    with np.errstate(all="ignore"):
        jitted(x)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        jitted(x)


def test_an_impossible_array_raises_at_its_line(lazy):
    def function():
        try:
            return np.ones((10**8, 10**7))
        except MemoryError:
            return None

    assert lazy(function)() is None
