"""A whole plan is never stale, and making one has no effect: all else is refused at its line."""

import collections
import contextlib
import dataclasses
import enum
import fractions
import functools
import gc
import itertools
import logging
import operator
import os
import random
import sys
import textwrap
import threading
import time
import typing
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import partita
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.typing import NDArray
from partita import errors
from trace_support import Interpreted, Whole, assert_same, check

X = np.array([1.0, -2.0, 3.0])
LOG = logging.getLogger("purity")
BUFFER = np.zeros(3)
TICKS = itertools.count()
SEEN = []
HERE = Path(__file__)
NOW = time.time
FLAGS = {"a"}
STAMPS = collections.defaultdict(time.time)
FRAME = pd.DataFrame({"a": [1.0]})


@functools.cache
def cached():
    return np.ones(3)


class Pair(typing.NamedTuple):
    first: float
    second: int = 2

    def peek(self):
        SEEN.append("peek")
        return BUFFER.sum()


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2

    def weight(self):
        SEEN.append("weight")


class Holder(enum.Enum):
    LIST = [1]  # noqa: RUF012


class Settings(dict):
    pass


class Noisy:
    def __del__(self):
        SEEN.append("del")


SETTINGS = Settings()

REFUSED = [
    lambda x: print("step"),
    lambda x: sys.stdout.write("step"),
    lambda x: list(map(print, [1])),
    lambda x: sorted([1], key=print),
    lambda x: functools.partial(print, 1)(),
    lambda x: LOG.error("step"),
    lambda x: warnings.warn("step", stacklevel=1),
    lambda x: x * time.time(),
    lambda x: x * NOW(),
    lambda x: x * STAMPS["now"],
    lambda x: open("made", "w"),  # noqa: SIM115
    lambda x: Path("made").touch(),
    lambda x: max([Path("made")], key=Path.touch),
    lambda x: os.mkdir("made"),
    lambda x: np.save("made", np.ones(3)),
    lambda x: np.ones(3).tofile("made"),
    lambda x: np.memmap("made", mode="w+", shape=3),
    lambda x: pd.read_csv("data.csv"),
    lambda x: HERE.read_text(),
    lambda x: os.path.exists("data.csv"),
    lambda x: sys.stdin.readline(),
    lambda x: os.environ.setdefault("PURITY", "1"),
    lambda x: threading.Thread(target=len).start(),
    lambda x: x * next(TICKS),
    lambda x: x * cached(),
    lambda x: eval("1"),
    lambda x: exec("pass"),
    lambda x: input(),
    lambda x: __import__("this"),
    lambda x: np.seterr(all="ignore"),
    lambda x: np.set_printoptions(precision=2),
    lambda x: random.Random().random(),
    lambda x: x * FRAME["a"],
    lambda x: setattr(LOG, "level", 5),
    lambda x: Pair(1.0).peek(),
    lambda x: Mode.FAST.weight(),
    lambda x: Holder.LIST.value.append(2),
    lambda x: SETTINGS["gain"],
    lambda x: SETTINGS.update(a=1),
    lambda x: Noisy(),
    lambda x: partita.world().barrier(),
    lambda x: len(f"{x.sum():.3e}"),
    lambda x: len(str(x)),
    lambda x: len(repr([x[x > 0]])),
    lambda x: len("%s" % x[0]),  # noqa: UP031
    lambda x: id(x) % 7,
    lambda x: setattr(Mode, "extra", 1),
    lambda x: FLAGS.add("b"),
    lambda x: scipy.sparse.csr_array(np.eye(2)),
    lambda x: collections.Counter("ab"),
]


@pytest.mark.parametrize("function", REFUSED, ids=lambda f: f.__code__.co_firstlineno)
def test_impure_code_is_refused_before_it_runs(function, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    before = sys.gettrace(), np.geterr(), repr(TICKS), LOG.level
    with pytest.raises(errors.TraceError, match=f"purity.py:{function.__code__.co_firstlineno}: "):
        partita.compile(function, X)
    assert (sys.gettrace(), np.geterr(), repr(TICKS), LOG.level) == before
    assert not any([*capsys.readouterr(), caplog.text, SEEN, SETTINGS, STAMPS, os.listdir()])
    assert (FLAGS, Holder.LIST.value, hasattr(Mode, "extra")) == ({"a"}, [1], False)


def test_no_hdf5_file_is_opened(tmp_path):
    import h5py  # A new Python may lack it for a while.

    path = str(tmp_path / "made")
    with pytest.raises(errors.TraceError, match=r"purity\.py:\d+: "):
        partita.compile(lambda x: h5py.File(path, "w"), X)
    assert not os.listdir(tmp_path)


def test_the_refusal_says_what_runs_such_code():
    with pytest.raises(errors.UnsupportedOperationError, match=r"`print` .* partita\.jit runs"):
        partita.compile(lambda x: print(x), X)


def test_uncloned_code_stays_refused_after_a_swallowed_refusal():
    def function(x):
        for _ in range(3):
            with contextlib.suppress(BaseException):
                Pair(1.0).peek()

    with pytest.raises(errors.UnsupportedOperationError, match=r"Pair\.peek"):
        partita.compile(function, X)
    assert not SEEN


@dataclasses.dataclass
class State:
    steps: int = 0
    made: typing.ClassVar[int] = 0


def test_a_trace_that_fails_has_changed_nothing():
    state, x = State(), X.copy()

    def function(x):
        x += 1
        BUFFER[:] = 5
        state.steps += 1
        state.__class__.made = 1
        SEEN.append(1)
        raise KeyError

    with pytest.raises(KeyError):
        partita.compile(function, x)
    assert (list(x), BUFFER.any(), state.steps, State.made, SEEN) == (list(X), False, 0, 0, [])


def test_stored_attributes_of_libraries_are_read_again(monkeypatch):
    wrapper = textwrap.TextWrapper()
    wrapper.k, wrapper.table = 2.0, X.copy()
    monkeypatch.setattr(textwrap, "TABLE", X.copy(), raising=False)

    def function(x, m):
        assert m is not None and isinstance(m, textwrap.TextWrapper)
        assert type(m) is textwrap.TextWrapper and not hasattr(m, "absent")
        return m.k * x + wrapper.table + textwrap.TABLE + sys.float_info.epsilon

    plan = partita.compile(function, X, wrapper)
    for wrapper.k in (2.0, 3.0):
        wrapper.table, textwrap.TABLE = wrapper.table + 1, textwrap.TABLE * 2
        assert_same(plan(X, wrapper), function(X, wrapper))


def test_the_environment_is_read_again(monkeypatch):
    def function(x):
        return x * float(os.getenv("GAIN", "1")) + ("GAIN" in os.environ)

    whole, plan = Whole(function), partita.compile(function, X)
    assert_same(whole(X), X)
    monkeypatch.setenv("GAIN", "3")
    assert_same(whole(X), X * 3 + 1)
    with pytest.raises(errors.ArgumentError, match="getenv"):
        plan(X)


def test_an_op_gets_unknown_objects_themselves():
    scale = partita.op(lambda x, frame: x * frame["a"][0], lambda x, frame: x)
    assert_same(Whole(lambda x: scale(x, FRAME))(X), X)


def test_listed_code_is_traced():
    @contextlib.contextmanager
    def quietly():
        with np.errstate(all="ignore"):
            yield

    def function(x, pair, mode):
        import math
        from fractions import Fraction

        def steps(n: int | None) -> typing.Iterator[NDArray[np.float64]]:
            yield from itertools.islice(itertools.count(1), n)

        @dataclasses.dataclass
        class Local:
            value: float

        with quietly():
            total = functools.reduce(operator.add, (x * i for i in steps(pair.second)))
        total = total * {Mode.FAST: 2, Mode.SLOW: 3}[mode] * mode.value + Local(math.pi).value
        total += scipy.linalg.expm(np.eye(3))[0] * scipy.stats.norm.pdf(0.5)
        names = (HERE.parent / "a.npy").name, os.path.join("a", f"{np.arange(3)[1]}")
        counts = collections.Counter("aab")["a"], float(Fraction(1, 2)), partita.world().size
        return total, pair._replace(first=x.sum()), names, counts, mode is Mode.SLOW, "a" in FLAGS

    for mode in Mode:
        check(function, lambda mode=mode: (X, Pair(1.0), mode))


def test_mutable_results_are_new_on_each_call():
    whole = Whole(
        lambda x: ({1}, bytearray(2), np.array(["a"]), [Mode.FAST, fractions.Fraction(1)])
    )
    first, second = whole(X), whole(X)
    assert repr(first) == repr(second) and not any(map(operator.is_, first, second))


def test_a_caught_error_of_float_arithmetic_is_guarded():
    def function(x, h):
        try:
            return x * (1 / h)
        except ZeroDivisionError:
            return -x

    for values in ([0.0, 2.0], [2.0, 0.0]):
        jitted = Interpreted(function)
        for h in values:
            assert_same(jitted(X, h), function(X, h))


def test_is_between_objects_is_guarded():
    jitted, state = Interpreted(lambda x, a, b: x if a is b else -x), State()
    assert_same([jitted(X, state, State()), jitted(X, state, state)], [-X, X])


def test_what_super_finds_is_guarded():
    class Base:
        def gain(self):
            return 2

    class Derived(Base):
        def gain(self):
            return super().gain() + 1

    jitted, derived = Interpreted(lambda x, d: x * d.gain()), Derived()
    assert_same(jitted(X, derived), X * 3)
    Base.gain = lambda self: 4
    assert_same(jitted(X, derived), X * 5)


def test_the_collectors_callbacks_are_no_part_of_a_trace():
    phases = []

    class Counter:
        def __call__(self, phase, info):
            phases.append(phase)

    def function(x):
        return x + len([[[]] for _ in range(3000)])

    for callback in (Counter(), Counter().__call__, functools.partial(lambda *_: phases.append(0))):
        thresholds = gc.get_threshold()
        gc.callbacks.append(callback)
        gc.set_threshold(100)
        try:
            assert_same(partita.compile(function, X)(X), X + 3000)
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(callback)
    assert phases


def test_captured_arrays_are_compared_between_ranks(launch):
    launch("""
        import numpy as np, partita, pytest

        class Model:
            def total(self):
                return np.sin(self.w).sum()

        model, rank = Model(), partita.world().rank
        model.w = np.full(1000, float(rank))
        with pytest.raises(partita.DisagreementError, match=r"self.w"):
            partita.compile(Model.total, model)(model)
        model.w = np.ones(1000)
        for inputs in ("auto", "root"):
            found = partita.compile(Model.total, model, inputs=inputs)(model)
            assert np.isclose(found, model.total())
    """)
